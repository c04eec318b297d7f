"""Finds a search that closes a bracket, and gives its result a slope or refuses one.

Recorded values only steer such a search, so its result has the slope of the first bracket. A loop
is one if the distance between two of its variables shrinks by the same factor on each trip, or one
variable halves, while a comparison of recorded values changes its answer and nears a tie.

A search for a minimum compares two trial values. The minimum moves so as to keep them tied, which
gives its slope. A bisection is refused, since the function that it solves often stores results of
its own, and those would keep the bracket's slope.
"""

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.gradients.forward import forward_errors_postponed
from autotape.libraries.probes import (
    Probe,
    anywhere,
    is_moving,
    is_real,
    plus,
    reals,
    refusing_zero,
    shape_of,
)
from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.rules import remainder, with_rule

Changes = dict[int, Any]  # New values for a loop's variables, by their positions

_ENOUGH = 4  # Trips in a row that shrink a width by the factor of the one before
_PATIENCE = 32  # Trips, after which a loop in which nothing shrinks is no longer watched
_MOST_VARIABLES = 12  # Beyond these, only the pairs that come first are tried.
BISECTS = (
    "At {}, a loop finds its result by bisection, which gives it no slope. Use another of the "
    "library's methods, or solve the same equation with autotape.scipy.optimize.brentq on the "
    "library's forward function."
)
_NOT_SMOOTH = (
    "At {}, a loop searches for a minimum or a maximum, and the slope of this result cannot be "
    "found from its comparisons. Use another of the library's methods, or call "
    "autotape.scipy.optimize.minimize_scalar on the library's forward function."
)


class _Decision:
    """One comparison of recorded values. Each element of an array has its own counts."""

    def __init__(self, answer: Any, x: Any, y: Any, steering: Any) -> None:
        self.answer, self.x, self.y, self.steering = answer, x, y, steering
        self.margin = self.widest = abs(x - y)
        self.flips: Any = 0
        self.moves = (False, False)  # Whether each side has changed

    def note(self, answer: Any, x: Any, y: Any) -> None:
        self.flips = self.flips + (answer != self.answer)
        if not all(self.moves):
            left, right = self.moves
            self.moves = (
                left or anywhere(abs(x - self.x) > 0),
                right or anywhere(abs(y - self.y) > 0),
            )
        self.answer, self.x, self.y, self.margin = answer, x, y, abs(x - y)
        self.widest = np.fmax(self.widest, self.margin)


class _Width:
    """The distance between two variables, or the size of one."""

    def __init__(self, ends: tuple[int, ...], a: Any, b: Any) -> None:
        self.ends, self.starts, self.a, self.b = ends, (a, b), a, b
        self.first = self.size = abs(a - b)
        self.factor: Any = 0.5 if len(ends) == 1 else np.nan
        self.count: Any = 0
        self.flips_before: dict[Hashable, Any] = {}  # When it last began to shrink

    def note(self, a: Any, b: Any, epsilon: float) -> None:
        size, noise = abs(a - b), 4 * epsilon * (abs(a) + abs(b))
        is_steady = abs(size - self.factor * self.size) <= 1e-2 * size + noise
        is_lost = size <= 16 * noise  # Rounding hides the factor.
        shrinks = is_steady & (size < 0.9 * self.size)
        self.count = (self.count + shrinks) * (shrinks | is_lost | (size == self.size))
        if len(self.ends) == 2:
            keeps = (self.count > 0) | is_lost
            if type(size) is float:
                self.factor = self.factor if keeps or not self.size else size / self.size
            else:
                self.factor = np.where(keeps, self.factor, size / self.size)
        self.a, self.b, self.size = a, b, size

    def is_inside(self) -> Any:
        """Whether both ends have moved. If not, the result is an end, and has its slope."""
        return len(self.ends) == 1 or (self.a != self.starts[0]) & (self.b != self.starts[1])

    def is_steered_by(self, site: Hashable, decision: _Decision) -> bool:
        if shape_of(decision.margin) != shape_of(self.size):
            return False
        # A line search also halves its step, but its comparison changes only once.
        flips = decision.flips - self.flips_before.get(site, 0)
        is_steering = (flips > 1) if len(self.ends) == 1 else (decision.flips > 0)
        closeness = np.fmax(np.sqrt(np.divide(self.size, self.first)), 1e-4)
        nears_a_tie = decision.margin <= 2 * closeness * decision.widest
        return anywhere((self.count >= _ENOUGH) & self.is_inside() & is_steering & nears_a_tie)


class Brackets:
    """Watches one run of a loop."""

    def __init__(self, line: str) -> None:
        self.is_watching = True
        self._line, self._trips = line, 0
        self._widths: dict[tuple[int, ...], _Width] = {}
        self._decisions: dict[Hashable, _Decision] = {}
        self._found: tuple[_Width, Hashable] | None = None
        self._probe: Probe | None = None
        self._ties: list[tuple[Any, Any, Any]] = []  # A margin, the width, and where it is clear

    @property
    def is_probing(self) -> bool:
        return self._probe is not None

    def decide(self, site: Hashable, answer: Any, x: Any, y: Any) -> None:
        if self._found and site != self._found[1]:
            return
        known = self._decisions.get(site)
        steering = known.steering if known else x if is_moving(x) else y if is_moving(y) else None
        if steering is None:
            return
        values = answer, left, right = reals(answer), reals(x), reals(y)
        if any(value is None for value in values):
            return
        with np.errstate(all="ignore"):
            if known and shape_of(known.answer) == shape_of(answer):
                known.note(answer, left, right)
            else:
                self._decisions[site] = _Decision(answer, left, right, steering)
            if self._found and self._probe and self._probe.reaches(x) and self._probe.reaches(y):
                width, epsilon = self._found[0], _epsilon(x)
                is_clear = abs(left - right) >= 1e3 * epsilon * abs(left)
                is_clear = is_clear & (width.size >= epsilon**0.5 * abs(width.a))
                if anywhere(is_clear) and shape_of(answer) == shape_of(width.size):
                    self._ties.append((x - y, width.size, is_clear))

    def advance(self, variables: list[Any]) -> Changes:
        """At the start of a trip, given what the loop carries."""
        self._trips += 1
        values = {i: x for i, x in enumerate(map(reals, variables)) if x is not None}
        with np.errstate(all="ignore"):
            self._measure(variables, values)
            if self._found:
                return {}
            shrinking = [x for x in self._widths.values() if anywhere(x.count > 0)]
            self.is_watching = bool(shrinking) or self._trips < _PATIENCE
            for width, (site, decision) in itertools.product(shrinking, self._decisions.items()):
                if width.is_steered_by(site, decision):
                    if all(is_real(variables[i]) for i in width.ends):
                        self._found = width, site
                        return self._mark(width, site, variables, values)
        return {}

    def _measure(self, variables: list[Any], values: dict[int, Any]) -> None:
        some = list(values)[:_MOST_VARIABLES]
        groups: Any = [*itertools.combinations(some, 2), *zip(some, strict=True)]
        for ends in [self._found[0].ends] if self._found else groups:
            a, b = values.get(ends[0]), values.get(ends[1]) if len(ends) == 2 else 0.0
            if a is None or b is None:
                continue
            if shape_of(a) and shape_of(b) and a.shape != b.shape:
                continue
            width = self._widths.get(ends)
            if width is None or shape_of(width.size) != (shape_of(a) or shape_of(b)):
                self._widths[ends] = _Width(ends, a, b)
                continue
            width.note(a, b, _epsilon(variables[ends[0]]))
            if len(ends) == 1 and not anywhere(width.count > 0):
                width.flips_before = {site: x.flips for site, x in self._decisions.items()}

    def _mark(
        self, width: _Width, site: Hashable, variables: list[Any], values: dict[int, Any]
    ) -> Changes:
        """Adds a zero to the ends, and to the trial points between them."""
        decision, shape = self._decisions[site], shape_of(width.size)
        if all(decision.moves) and anywhere(abs(width.factor - 0.5) > 1e-2):
            self._probe = Probe(shape)
            zero = self._probe.zero
        else:
            zero = self._refusal(width, site)
        marked = set(width.ends)
        for i, x in values.items() if len(width.ends) == 2 else ():
            if is_real(variables[i]) and shape_of(x) == shape:
                if not anywhere((x - width.a) * (x - width.b) > 0):
                    marked.add(i)
        return {i: plus(variables[i], zero) for i in marked}

    def _refusal(self, width: _Width, site: Hashable) -> Any:
        """A zero that refuses a gradient, unless the loop goes on to finish by another method."""
        decision, message = self._decisions[site], BISECTS.format(self._line)

        def rule(*_: Any) -> list[None]:
            if width.is_steered_by(site, decision):
                raise CutGradientError(message)
            return [None]

        with forward_errors_postponed():
            return with_rule("bisection", [decision.steering], [np.float64(-0.0)], rule)[0]

    def finish(self, variables: list[Any]) -> Changes:
        """Moves all that the loop has written as the minimum moves."""
        if not (self._found and (probe := self._probe)):
            return {}
        width, decision = self._found[0], self._decisions[self._found[1]]
        reached = {i: x for i, x in enumerate(variables) if is_real(x) and probe.reaches(x)}
        alike = {i: x for i, x in reached.items() if shape_of(x) == shape_of(width.size)}
        with np.errstate(all="ignore"):
            shift = self._shift(probe, width)
            slopes = {i: probe.slope([x]) for i, x in alike.items() if shift is not None}
            changes = {
                i: plus(reached[i], shift * np.where(np.isfinite(slope), slope, 0))
                for i, slope in slopes.items()
            }
        if others := reached.keys() - changes.keys():
            zero = refusing_zero(decision.steering, _NOT_SMOOTH.format(self._line))
            changes |= {i: plus(reached[i], zero) for i in others}
        return changes

    def _shift(self, probe: Probe, width: _Width) -> Any:
        """A zero with the slope that the trial points lack, or None if no tie shows it."""
        wanted = missing = np.asarray(width.is_inside() & np.isfinite(width.size))
        margin, size = asarray(np.zeros(wanted.shape)), np.zeros(wanted.shape)
        for tie, then, is_clear in reversed(self._ties):
            if (taken := missing & is_clear).any():
                margin = np.where(taken, tie, margin)
                size, missing = np.where(taken, then, size), missing & ~taken
        if missing.any():
            return None
        slope, value = probe.slope([margin]), reals(margin)
        # At a smooth minimum, a shift within the bracket would make the tie exact.
        if not (~wanted | (abs(value) < 2 * size * abs(slope))).all():
            return None
        shift = (margin - value) * np.where(wanted, -1 / slope, 0)
        return asarray(shift + remainder(f"The search at {self._line}", margin, 1))

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self.is_watching, self._probe, self._ties = False, None, []


def _epsilon(x: Any) -> float:
    return 1.2e-7 if getattr(x, "itemsize", 8) < 8 else 2.3e-16
