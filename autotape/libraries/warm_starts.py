"""Gives an iteration that starts at its solution the solution's slope, or refuses one.

Its slope starts as that of the guess, and converges as fast as its value would. So a loop that ends
at once, or after too few trips, has the right value and the wrong slope. Such a loop is run again
with a probe on its guess, and then once more, from the guess shifted by

    -(the last residual's slope by the guess)^-1 (that residual - its value)

This is zero, so each run takes the same path to the same values. For the derivatives it is a step
of Newton's method, and one more run gains each further order.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotape.errors import CutGradientError, FailedPreconditionError
from autotape.libraries.probes import (
    Probe,
    Values,
    copied,
    is_moving,
    is_real,
    plus,
    reals,
    refusing_zero,
    shape_of,
    size_of,
    uneven_weights,
)
from autotape.libraries.residuals import largest_slope, residuals
from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.rules import highest_order

FINE = 1e-5  # A loop with a wider tolerance also stops early at nearby inputs.
_NEAR = 1e-3  # A gap above this is that of an ordinary start.
_CONVERGED = 1e-6  # A gap that has shrunk by this factor has taken the slope's error with it.
_SUDDEN = 1e-3  # So has one that shrank by this in its last trip, as under Newton's method.
_FORGOTTEN = 1e-7  # A variable's slope by the guess, below which the guess does not matter
_LUCKY = 8  # Trips, after which `brackets.py` has found a bisection
_MOST_COUPLED = 1000  # Unknowns, for which a dense Jacobian is taken
STARTS_THERE = (
    "At {}, a solver's guess is already its solution, so the result has the slope of the guess. "
    "Start it from another guess, or solve the same equation with brentq or root of "
    "autotape.scipy.optimize on the library's forward function."
)

Step = Callable[[list[Any]], Any]  # From the residuals, to the shift of all the unknowns' elements


class Again(FailedPreconditionError):
    """Leaves a loop that is to run again. As one of autotape's errors, it passes any `except`."""


class Iteration(NamedTuple):
    """What its syntax says of a loop with a test of convergence. Variables are given by number."""

    unknowns: tuple[int, ...]  # Those that it improves, and that its test depends on
    stale: tuple[int, ...]  # Others that feed those, and would not follow a shift of them
    can_repeat: bool


class _Test:
    """One of convergence. Its values are read only once the loop has ended."""

    def __init__(self, is_head: bool) -> None:
        self.is_head = is_head  # Whether it is that of a `while`, and so follows its trip
        self.gap: Any = None
        self.tolerance: Any = None
        self.trip = 0
        self.gaps: list[Any] = []  # The first and the last two, since the first trip began

    def has_passed(self) -> bool:
        return size_of(self.gap) <= size_of(self.tolerance) <= FINE and is_moving(self.gap)

    def is_early(self) -> bool:
        first = size_of(self.gaps[0])
        if not first < _NEAR:
            return False
        return size_of(self.gap) > max(_CONVERGED * first, _SUDDEN * size_of(self.gaps[-2]))

    def has_stalled(self) -> bool:
        """Whether the slope's error is surely large, since the gap has hardly shrunk."""
        return not self.gaps or size_of(self.gap) >= _SUDDEN * size_of(self.gaps[0])


class WarmStart:
    """Watches the runs of a loop. `start` has what it carries, as that was before the first."""

    def __init__(self, line: str, iteration: Iteration, start: Values) -> None:
        self._line, self._iteration, self._start = line, iteration, _kept(start)
        self._tests: dict[int, _Test] = {}
        self._probe: Probe | None = None
        self._unknowns: list[Any] = []
        self._runs_left: int | None = None
        self._trips = 0  # Of the first run

    def note(self, site: int, gap: Any, tolerance: Any, trip: int, is_head: bool) -> None:
        """A test of whether `gap` is within the tolerance."""
        test = self._tests.get(site) or self._tests.setdefault(site, _Test(is_head))
        test.gap, test.tolerance, test.trip = gap, tolerance, trip
        if trip:
            test.gaps[1:] = test.gaps[1:][-1:]
            test.gaps.append(gap)

    def restart(self) -> Values:
        """The variables for another run."""
        start, self._tests = _kept(self._start), {}
        if self._runs_left:
            self._probe = Probe((sum(np.size(start[key]) for key in self._unknowns),))
            start |= self._shifted(start, self._probe.zero)
        return start

    def _shifted(self, start: Values, shift: Any) -> Values:
        changes, offset = {}, 0
        for key in self._unknowns:
            x = start[key]
            part = shift[offset : (offset := offset + np.size(x))].reshape(shape_of(x))
            changes[key] = plus(x, part)
        return changes

    def passed(self, trips: int) -> list[_Test]:
        """The tests that have ended the loop."""
        return [x for x in self._tests.values() if x.trip == trips and x.has_passed()]

    def finish(self, trips: int, variables: Callable[[], Values]) -> Values:
        """After a run's last trip. It raises `Again`, or gives new values for the variables."""
        if self._runs_left is None:
            return self._after_first_run(trips, variables)
        if trips != self._trips:  # It has a state that its variables do not hold.
            raise CutGradientError(STARTS_THERE.format(self._line))
        if (probe := self._probe) is None or not (passed := self.passed(trips)):
            return {}
        parts = [x for test in passed for x in residuals(probe.recording, test.gap)]
        with np.errstate(all="ignore"):
            step, is_unknown = self._newton_step(probe, parts, passed, variables())
        if step is None:
            # Either there are too few equations, or the residual is from before the loop.
            is_stuck = all(x.has_stalled() for x in passed) if is_unknown else not (trips or parts)
            now = variables() if is_stuck else {}
            left = {
                k: x
                for k, x in now.items()
                if is_real(x) and size_of(probe.slope([x])) > _FORGOTTEN
            }
            gain = size_of(probe.slope(parts)) if left else 0.0
            self.close()
            return self._refused(passed, left, gain)
        self.close()
        self._start |= self._shifted(self._start, step(_flat(parts) - _flat_values(parts)))
        self._runs_left -= 1
        raise Again(self)

    def _after_first_run(self, trips: int, variables: Callable[[], Values]) -> Values:
        histories = [x for x in self._tests.values() if len(x.gaps) > 1]
        is_early = trips <= 1 or (bool(histories) and all(x.is_early() for x in histories))
        if not (is_early or trips <= _LUCKY):
            return {}
        now, iteration = variables(), self._iteration
        unknowns = {k: x for k, x in now.items() if _is_in(k, iteration.unknowns)}
        is_constant = not any(map(is_moving, unknowns.values()))
        if not (is_early or is_constant) or not (passed := self.passed(trips)):
            return {}
        # A guess may be an integer, but then a trip makes a float of it.
        unknowns = {
            k: x for k, x in unknowns.items() if is_real(x) or (_is_number(x) and not trips)
        }
        self._unknowns = [key for key in unknowns if _is_number(self._start.get(key))]
        is_stale = any(is_moving(x) for k, x in self._start.items() if _is_in(k, iteration.stale))
        if is_early and self._unknowns and iteration.can_repeat and not is_stale:
            self._runs_left, self._trips = highest_order(), trips
            raise Again(self)
        if is_constant:  # As when a midpoint happens to be the root
            constants = {k: x for k, x in now.items() if is_real(x) and not is_moving(x)}
            return self._refused(passed, unknowns | constants)
        is_stuck = not trips or (trips > 1 and all(x.has_stalled() for x in passed))
        return self._refused(passed, unknowns if is_stuck else {})

    def _newton_step(
        self, probe: Probe, parts: list[Any], passed: list[_Test], now: Values
    ) -> tuple[Step | None, bool]:
        """The step if one is needed, and otherwise whether that is for want of equations."""
        if not parts or not all(is_real(x) for x in parts):
            return None, bool(parts)
        # A trip of Newton's method forgets the guess in first derivatives. The probe counts as one.
        ends = [
            now[key] * uneven_weights(now[key]) for key in self._unknowns if is_real(now.get(key))
        ]
        if highest_order() <= 2 or any(x.is_head and x.trip for x in passed):
            if size_of(probe.slope(ends)) < _FORGOTTEN:
                return None, False
        step, is_unknown = _inverse(probe, _flat(parts))
        if step is None:
            return None, is_unknown
        # The residual must vanish right by the guess. One that only decays does so far away.
        guess = size_of(_flat_values([self._start[key] for key in self._unknowns]))
        is_near = size_of(step(_flat_values(parts))) <= (_NEAR * guess or FINE)
        return step if is_near else None, False

    def _refused(self, passed: list[_Test], variables: Values, gain: float = 1e-3) -> Values:
        """Unless the guess has come with the right slope, as a formula's does.

        `gain` is the residual's slope by the guess. Where that is unknown, it is taken to be low.
        """
        for test in passed if variables else ():
            slope = largest_slope(test.gap, is_gap=True)
            if slope <= max(10 * size_of(test.tolerance), 1e-12):
                continue
            guesses = [x for key in self._unknowns if is_moving(x := self._start[key])]
            if not slope < _CONVERGED * gain * max(map(largest_slope, guesses), default=0):
                zero = refusing_zero(test.gap, STARTS_THERE.format(self._line))
                return {key: plus(x, zero) for key, x in variables.items()}
        return {}

    def close(self) -> None:
        if self._probe:
            self._probe.close()
            self._probe = None


def _inverse(probe: Probe, residual: Any) -> tuple[Step | None, bool]:
    """The step that cancels a change of the residual, or whether there are too few equations."""
    count = probe.zero.size
    if residual.size == count:  # Each element may have an equation of its own.
        weights, slope = uneven_weights(residual), probe.slope([residual])
        if count == 1 or np.allclose(probe.slope([residual * weights]), weights * slope, 1e-9, 0):
            factors = np.where(np.isfinite(1 / slope), -1 / slope, 0)
            return (lambda change: factors * change) if factors.any() else None, False
    if max(residual.size, count) > _MOST_COUPLED:
        return None, True
    jacobian = probe.slopes(residual)
    if not np.isfinite(jacobian).all() or not jacobian.any():
        return None, False
    rows = abs(jacobian).max(1, keepdims=True)
    rows[rows == 0] = 1
    columns = abs(jacobian / rows).max(0)
    scaled = jacobian / rows / np.where(columns, columns, 1)
    if np.linalg.matrix_rank(scaled, 1e-9) < np.count_nonzero(columns):
        return None, True
    inverse = -np.linalg.pinv(scaled) / rows.T * np.where(columns, 1 / columns, 0)[:, None]
    return lambda change: inverse @ change, False


def _flat(parts: list[Any]) -> Any:
    return np.concatenate([asarray(x).reshape(-1) for x in parts])


def _flat_values(parts: list[Any]) -> Any:
    return np.concatenate([np.ravel(reals(x)) for x in parts])


def _kept(variables: Values) -> Values:
    """With copies of their lists too, to which a run may append."""
    return {k: x.copy() if type(x) is list else x for k, x in copied(variables).items()}


def _is_in(key: Any, numbers: tuple[int, ...]) -> bool:
    return (key if type(key) is int else key[0]) in numbers


def _is_number(x: Any) -> bool:
    """A guess may be one of Python's integers."""
    return type(x) is int or (is_real(x) and reals(x) is not None)


def solved_at(guess: Any, residual: Any, function: Callable[[Any], Any]) -> Any:
    """A solver's result, where it has found by luck that `function(guess)` is zero."""
    if not (_is_number(guess) and is_moving(residual) and size_of(residual) <= FINE):
        return guess
    if shape_of(residual) != shape_of(guess):
        return guess
    with contextlib.closing(Probe((np.size(guess),))) as probe, np.errstate(all="ignore"):
        residual = function(plus(guess, probe.zero.reshape(shape_of(guess))))
        step = _inverse(probe, _flat([residual]))[0] if is_real(residual) else None
    for _ in range(highest_order() if step else 0):
        shift = step(_flat([residual]) - _flat_values([residual]))  # type: ignore[misc]
        guess = plus(guess, shift.reshape(shape_of(guess)))
        residual = function(guess)  # It may also store results of its own.
    return guess
