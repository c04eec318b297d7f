"""Keeps an iteration that starts at its solution running until its slope has converged too.

Its slope starts as that of the guess, and converges as fast as its value would. At any nearby input
the loop would go on, so its test is made to fail until its variables have forgotten the guess. That
moves the result by no more than the loop's own tolerance allows.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.libraries.brackets import Changes
from autotape.libraries.probes import (
    Probe,
    is_moving,
    is_real,
    plus,
    reals,
    refusing_zero,
    shape_of,
)
from autotape.scipy._scientific.rules import highest_order

_FINE = 1e-5  # A loop with a wider tolerance also stops early at nearby inputs.
_CONVERGED = 1e-5  # A gap that has shrunk by this factor has taken the slope's error with it.
_SUDDEN = 1e-3  # So has one that shrank by this in its last trip, as under Newton's method.
_FORGOTTEN = 1e-9
_MOST_TRIPS = 1000
STARTS_THERE = (
    "At {}, a solver's guess is already its solution, so the result has the slope of the guess. "
    "Start it from another guess, or solve the same equation with autotape.scipy.optimize.brentq "
    "or root on the library's forward function."
)


def _size(x: Any) -> float | None:
    values = reals(x)
    return (
        values if values is None else float(abs(values).max() if shape_of(values) else abs(values))
    )


class WarmStart:
    """Watches one run of a loop."""

    def __init__(self, line: str) -> None:
        self.is_prolonged = False
        self._line, self._is_done = line, False
        self._gaps: dict[Hashable, tuple[float, float]] = {}  # The first and the last of each test
        self._probe: Probe | None = None
        self._slopes: list[float] = []  # Of the variables by the probe, at the start of each trip
        self._steering: Any = None
        self._least_trips = 0
        self._finite: list[int] = []

    def must_go_on(self, site: Hashable, gap: Any, tolerance: Any, is_first_trip: bool) -> bool:
        """Whether the test that `gap` is within `tolerance` has to fail, although it is."""
        if self._is_done or (size := _size(gap)) is None or (limit := _size(tolerance)) is None:
            return False
        first, last = self._gaps.get(site, (size, size))
        if not (site in self._gaps or is_moving(gap)):
            return False
        is_new, self._gaps[site] = site not in self._gaps, (first, size)
        if not size <= limit <= _FINE:
            return False
        if self.is_prolonged:
            return True
        if is_new:
            self.is_prolonged = is_first_trip
        else:
            self.is_prolonged = first < 1e2 * _FINE and size > max(
                _CONVERGED * first, _SUDDEN * last
            )
        if self.is_prolonged:
            self._steering, self._least_trips = gap, highest_order()
        return self.is_prolonged

    def advance(self, variables: list[Any]) -> Changes:
        """At the start of a trip of a prolonged loop, given what it carries."""
        floats = {i: x for i, x in enumerate(variables) if is_real(x) and reals(x) is not None}
        if self._probe is None:
            self._probe = Probe()
            self._finite = [i for i, x in floats.items() if np.isfinite(reals(x)).all()]
            floats = {i: plus(x, self._probe.zero * _weights(x)) for i, x in floats.items()}
            self._slopes.append(self._slope(floats))
            return floats
        if self._has_converged(floats):
            self.close()
        elif len(self._slopes) > _MOST_TRIPS:
            raise self.error()
        return {}

    def _slope(self, floats: dict[int, Any]) -> float:
        assert self._probe is not None
        return float(self._probe.slope([x * _weights(x) for x in floats.values()]))

    def _has_converged(self, floats: dict[int, Any]) -> bool:
        """A sum never forgets its start, so it is enough that the slope no longer changes."""
        if not all(np.isfinite(reals(floats[i])).all() for i in self._finite if i in floats):
            raise self.error()
        self._slopes.append(self._slope(floats))
        steps = abs(np.diff(self._slopes))
        if len(steps) < self._least_trips:
            return False
        is_forgotten = abs(self._slopes[-1]) <= _FORGOTTEN * abs(self._slopes[0])
        return is_forgotten or (len(steps) > 1 and steps[-1] <= _FORGOTTEN * steps.max())

    def finish(self, variables: list[Any], carried: int) -> Changes:
        """If the loop has ended in another way, refuses the slope of what remembers the guess."""
        if (probe := self._probe) is None:
            return {}
        floats = {i: x for i, x in enumerate(variables) if is_real(x) and reals(x) is not None}
        if self._has_converged({i: x for i, x in floats.items() if i < carried}):
            return {}
        least = 1e-6 * abs(self._slopes[0])
        left = {i: x for i, x in floats.items() if not abs(self._slope({i: x})) <= least}
        zero = refusing_zero(self._steering, STARTS_THERE.format(self._line))
        return {i: plus(x, zero) for i, x in left.items() if probe.reaches(x)}

    def error(self) -> Exception:
        return CutGradientError(STARTS_THERE.format(self._line))

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self.is_prolonged, self._is_done, self._probe = False, True, None


def _weights(x: Any) -> Any:
    """Uneven ones, since an iteration may treat equal changes of all elements in a special way."""
    shape = shape_of(x)
    return 2 + np.cos(np.arange(x.size)).reshape(shape) if shape else 1.0
