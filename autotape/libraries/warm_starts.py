"""Refuses the slope of an iteration that starts at its solution.

Its slope starts as that of the guess, and converges as fast as its value would. So a loop that ends
at once, or after too few trips, has the right value and the wrong slope. Only more trips could mend
that, and they would repeat whatever the loop's functions do, such as drawing random numbers.

Those functions may also have stored results at the guess, which no gradient would lead back to the
loop. So where the slope is surely that of the guess, it raises at once.
"""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from autotape.errors import CutGradientError
from autotape.libraries.probes import (
    Values,
    contents,
    is_moving,
    is_real,
    plus,
    refusing_zero,
    size_of,
)
from autotape.libraries.residuals import largest_slope
from autotape.runtime.state import active_recorders

_FINE = 1e-5  # A loop with a wider tolerance also stops early at nearby inputs.
_NEAR = 1e-3  # A gap above this is that of an ordinary start.
_CONVERGED = 1e-3  # A gap that has shrunk by this factor has taken the slope's error with it.
_EXACT = 1e-9  # Of a gap's slope to its guess's, if the guess is a formula for the solution
_LUCKY = 8  # Trips, after which `brackets.py` has found a bisection
_STARTS_THERE = (
    "At {}, a loop's test of convergence passes at once or nearly so, as when a solver's guess is "
    "already its solution, so the result may have the slope of the guess. Start it from another "
    "guess, or solve the same equation with brentq or root of autotape.scipy.optimize on the "
    "library's forward function."
)

# For each tape and loop: the size of its last guess, and how many in a row were like it
_streaks: weakref.WeakKeyDictionary[Any, dict[str, tuple[float, int]]] = weakref.WeakKeyDictionary()


class Iteration(NamedTuple):
    """What its syntax says of a loop with a test of convergence. Variables are given by number."""

    tested: tuple[int, ...]  # Those that it updates, and that its test depends on
    unknowns: tuple[int, ...]  # The same, without mere sums and products, such as a series has
    is_newton: bool  # Whether one step is enough to forget the slope of the guess
    is_steered: bool  # Whether only comparisons move them, as they do the ends of a bracket


class _Test:
    """One of convergence. Its values are read only once the loop has ended."""

    def __init__(self, is_later: bool) -> None:
        self.is_later = is_later  # Whether a trip takes a step of Newton's method before it
        self.gap: Any = None
        self.tolerance: Any = None
        self.first: Any = None  # The gap, once the first trip has begun
        self.trip = 0

    def has_passed(self) -> bool:
        return size_of(self.gap) <= size_of(self.tolerance) <= _FINE and is_moving(self.gap)

    def has_stalled(self) -> bool:
        return _CONVERGED * size_of(self.first) <= size_of(self.gap) and size_of(self.first) < _NEAR


class WarmStart:
    """Watches a loop. `start` has what it carries, as that was before the first trip."""

    def __init__(self, line: str, iteration: Iteration, start: Values) -> None:
        self._line, self._iteration, self._start = line, iteration, start
        self._contents = list(map(contents, start.values()))
        self._tests: dict[int, _Test] = {}

    def note(self, site: int, gap: Any, tolerance: Any, trip: int, is_later: bool) -> None:
        """A test of whether `gap` is within the tolerance."""
        test = self._tests.get(site) or self._tests.setdefault(site, _Test(is_later))
        test.gap, test.tolerance, test.trip = gap, tolerance, trip
        if trip and test.first is None:
            test.first = gap

    def passed(self, trips: int) -> list[_Test]:
        """The tests that have ended the loop."""
        return [x for x in self._tests.values() if x.trip == trips and x.has_passed()]

    def finish(self, trips: int, variables: Callable[[], Values]) -> Values:
        """After the last trip. It gives new values for the variables."""
        tested, unknowns, is_newton, is_steered = self._iteration
        if (is_newton and trips > _LUCKY) or not (passed := self.passed(trips)):
            return {}
        if trips <= 1:
            is_stuck = not (trips and any(x.is_later for x in passed))
        else:
            is_stuck = not is_newton and all(x.has_stalled() for x in passed)
        is_stuck &= bool(unknowns)
        now = variables() if trips <= _LUCKY and not is_stuck else {}
        is_constant = not any(map(is_moving, _among(now, tested).values()))
        is_lucky = is_steered and trips > 0  # As when a midpoint happens to be the root
        guessed = self._contents if unknowns and trips == 1 else []
        suspects = {
            key: x
            for key, x in now.items()
            if is_real(x)
            if is_lucky or (is_constant and not is_moving(x)) or _is_among(x, guessed)
        }
        guesses = _among(self._start, unknowns).values()
        if not (is_stuck or suspects) or _has_settled(self._line, guesses):
            return {}
        for test in passed:
            if not _follows(test.gap, size_of(test.tolerance), guesses):
                _streaks.clear()
                if is_stuck:
                    raise CutGradientError(_STARTS_THERE.format(self._line))
                zero = refusing_zero(test.gap, _STARTS_THERE.format(self._line))
                return {key: plus(x, zero) for key, x in suspects.items()}
        return {}


def _among(variables: Values, numbers: tuple[int, ...]) -> Values:
    return {k: x for k, x in variables.items() if (k if type(k) is int else k[0]) in numbers}


def _is_among(x: Any, earlier: list[Any]) -> bool:
    return any(contents(x) is y for y in earlier)


def _has_settled(line: str, guesses: Iterable[Any]) -> bool:
    """Whether to trust a recorded guess like those that have just been found to follow.

    Time steps at a steady state have one each, and a check takes a pass over the tape. So four are
    checked for each doubling of their number.
    """
    sizes = [size_of(x) for x in guesses if is_moving(x)]
    if not sizes or not (recorders := active_recorders()):
        return False
    streaks, size = _streaks.setdefault(recorders[-1], {}), sum(sizes)
    last, count = streaks.get(line, (size, 0))
    count = count + 1 if abs(size - last) <= _NEAR * size else 1
    streaks[line] = size, count
    return count % (1 << max(0, count.bit_length() - 3)) != 0


def _follows(gap: Any, tolerance: float, guesses: Iterable[Any]) -> bool:
    """Whether the gap stays closed as the inputs move, so that the guess has the right slope."""
    if (slope := largest_slope(gap, is_gap=True)) <= max(10 * tolerance, 1e-12):
        return True
    # Time steps that have settled leave a slope of the tolerance times the e-foldings it took.
    share = max(_EXACT, 100 * tolerance)
    return slope < share * max(map(largest_slope, filter(is_moving, guesses)), default=0)


def check_guess(line: str, guess: Any, residual: Any) -> None:
    """Of a solver that returns its guess, since it has found the residual there to be zero."""
    if is_moving(residual) and (size := size_of(residual)) <= _FINE:
        if not _follows(abs(residual), size, [guess]):
            raise CutGradientError(_STARTS_THERE.format(line))
