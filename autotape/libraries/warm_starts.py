"""Keeps an iteration that starts at its solution running until its slope has converged too.

Its slope starts as that of the guess, and converges as fast as its value would. At any nearby input
the loop would go on, so its test is made to fail until its variables have forgotten the guess. They
then get back the values with which the loop would have ended, and keep their new slopes.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.libraries.probes import (
    Probe,
    is_moving,
    is_real,
    plus,
    reals,
    shape_of,
    uneven_weights,
)
from autotape.libraries.widths import Values
from autotape.scipy._scientific.rules import highest_order

FINE = 1e-5  # A loop with a wider tolerance also stops early at nearby inputs.
_NEAR = 1e-3  # A first gap above this is that of an ordinary start.
_CONVERGED = 1e-5  # A gap that has shrunk by this factor has taken the slope's error with it.
_SUDDEN = 1e-3  # So has one that shrank by this in its last trip, as under Newton's method.
_FORGOTTEN = 1e-9
_MOST_TRIPS = 1000
STARTS_THERE = (
    "At {}, a solver's guess is already its solution, so the result has the slope of the guess. "
    "Start it from another guess, or solve the same equation with brentq or root of "
    "autotape.scipy.optimize on the library's forward function."
)


def size_of(x: Any) -> float:
    """Of its largest element, or NaN if it has no real values."""
    if (values := reals(x)) is None:
        return np.nan
    return float(abs(values).max()) if shape_of(values) else abs(values)


class WarmStart:
    """Watches one run of a loop. `variables` gives what it carries, or with True all it writes."""

    def __init__(self, line: str, variables: Callable[[bool], Values]) -> None:
        self.is_prolonged = self._is_done = False
        self._line, self._variables = line, variables
        self._gaps: dict[Hashable, tuple[float, float]] = {}  # The first and the last of each test
        self._probe: Probe | None = None
        self._slopes: list[float] = []  # Of the variables by the probe, at the start of each trip
        self._ending: Values = {}  # The variables as the loop would have left them
        self._least_trips, self._limit, self._is_flag = 0, 0.0, False

    def must_go_on(
        self, site: Hashable, gap: Any, limit: float, is_first_trip: bool, is_flag: bool
    ) -> bool:
        """Whether a test that `gap` is within `limit` has to fail, although it is.

        A test that sets a flag lets its trip run to the end.
        """
        is_new = site not in self._gaps
        if self._is_done or (is_new and not is_moving(gap)):
            return False
        size = size_of(gap)
        first, last = self._gaps.get(site, (size, size))
        self._gaps[site] = first, size
        if not size <= limit <= FINE:
            return False
        is_early = first < _NEAR and size > max(_CONVERGED * first, _SUDDEN * last)
        if not self.is_prolonged and (is_first_trip if is_new else is_early):
            # A gap that is as large as the variables is one of them, in small units.
            if any(1e3 * size <= size_of(x) for x in self._variables(False).values() if is_real(x)):
                self.is_prolonged, self._least_trips = True, highest_order()
                self._limit, self._is_flag = limit, is_flag
                self._ending = {} if is_flag else _copied(self._variables(True))
        return self.is_prolonged

    def advance(self) -> Values:
        """At the start of a trip of a prolonged loop. Gives new values for its variables."""
        if self._probe is None:
            self._ending = self._ending or _copied(self._variables(True))
            probe = self._probe = Probe()
            probed = {k: plus(x, probe.zero * uneven_weights(x)) for k, x in self._floats().items()}
            self._slopes.append(_slope(probe, probed))
            return probed
        if self._has_converged(self._probe):
            self.close()
        elif len(self._slopes) > _MOST_TRIPS:
            raise self.error()
        return {}

    def _floats(self) -> Values:
        return {k: x for k, x in self._variables(False).items() if is_real(x)}

    def _has_converged(self, probe: Probe) -> bool:
        """A sum never forgets its start, so it is enough that the slope no longer changes."""
        floats = self._floats()
        was_finite = [k for k in floats if np.isfinite(size_of(self._ending.get(k)))]
        has_left = all(last > 1e3 * max(self._limit, FINE) for _, last in self._gaps.values())
        if has_left or not all(np.isfinite(size_of(floats[k])) for k in was_finite):
            raise self.error()
        self._slopes.append(_slope(probe, floats))
        steps = abs(np.diff(self._slopes))
        if len(steps) < self._least_trips:
            return False
        is_forgotten = abs(self._slopes[-1]) <= _FORGOTTEN * abs(self._slopes[0])
        return is_forgotten or (len(steps) > 1 and steps[-1] <= _FORGOTTEN * steps.max())

    def finish(self) -> Values:
        """After the last trip."""
        if self.is_prolonged:  # The loop has run out of trips, or has another way to end.
            if self._is_flag or (self._probe and not self._has_converged(self._probe)):
                raise self.error()
            if not self._probe:
                return {}
        ending, self._ending = self._ending, {}
        now = self._variables(True) if ending else {}
        return {k: self._restored(now[k], old) for k, old in ending.items() if k in now}

    def _restored(self, new: Any, old: Any) -> Any:
        """The old value. It keeps its old slope too if it counts the trips, as a time does."""
        before, after = reals(old), reals(new)
        if not (is_real(old) and is_moving(new)) or shape_of(before) != shape_of(after):
            return old
        if not size_of(after - before) <= _NEAR * max(size_of(before), _NEAR):
            return old
        return (new - (after.astype(new.dtype) if shape_of(after) else after)) + (
            before.astype(new.dtype) if shape_of(before) else before
        )

    def error(self) -> Exception:
        return CutGradientError(STARTS_THERE.format(self._line))

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self.is_prolonged, self._is_done, self._probe = False, True, None


def _copied(variables: Values) -> Values:
    numbers = {k: x for k, x in variables.items() if type(x) is int or is_real(x)}
    return {k: x.copy() if shape_of(x) else x for k, x in numbers.items() if reals(x) is not None}


def _slope(probe: Probe, floats: Values) -> float:
    return float(probe.slope([x * uneven_weights(x) for x in floats.values()]))
