"""Gives the result of a bisection, a golden-section search or their kin its slope, or refuses one.

Recorded values only steer such a search, so its result would have the slope of the first bracket.
But the bracket closes on a point where one of the loop's comparisons is a tie, and that point moves
with the inputs so as to keep it one. So every few trips, the loop's variables are shifted by

    -(margin - its value) / (the margin's slope by a shift of the bracket)

This is zero, and for the derivatives it is a step of Newton's method. So the slopes, of any order,
converge as the value does, and so do those of whatever the loop's function stores on the side.
"""

import functools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.gradients.forward import forward_errors_postponed
from autotape.libraries.probes import (
    ARRAYS,
    Probe,
    Values,
    anywhere,
    is_moving,
    is_real,
    plus,
    reals,
    refusing_zero,
    shape_of,
    uneven_weights,
)
from autotape.libraries.residuals import residuals
from autotape.libraries.widths import Width, Widths
from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.rules import with_rule

Site = tuple[int, int]  # How many inner loops a comparison is in, and its number

_BOOLS = (bool, np.bool_)
_PATIENCE = 32  # Trips, after which a loop in which nothing shrinks is no longer watched
_SMALL = 16  # Elements, as of a point that is one end of a bracket
_SOONEST = 5  # Trips, before which no bracket could have shown its factor
_PERIOD = 1 / 16  # How much a bracket shrinks from one shift to the next
_GRACE = 4  # Trips for which the probe waits to reach a comparison
_COARSE = 1 / 20  # A bracket that has shrunk by less is a line search's, and is left alone.
_FINE = 2e-4  # Above this, halvings may pick a cell of a grid, which does not move.
NO_SLOPE = (
    "At {}, a loop finds its result by bisection or a like search, and no slope can be found for "
    "it: {}. Use another of the library's methods, or call brentq or minimize_scalar of "
    "autotape.scipy.optimize on the library's forward function."
)
_TOO_WIDE = "it stops at a wide bracket, which a smaller tolerance would mend"
_YIELDS = "it is in a generator"
_APART = "it also moves other variables, which it does not compute from its bracket"
_NO_TIE = "it does not close on a point where a smooth comparison is a tie"


class _Decision:
    """One comparison in the code."""

    def __init__(self, answer: Any) -> None:
        self.answer = answer
        self.steering: Any = None  # A recorded operand, once the answer has changed
        self.margin: Any = None  # In this trip, if it depends on the bracket's position


class Brackets:
    """Watches one run of a loop."""

    def __init__(self, line: str, states: tuple[int, ...], yields: bool) -> None:
        self.is_watching, self._states, self._yields = True, states, yields
        self.unreached: list[Width] = []  # Brackets on which no comparison has depended
        self.probe: Probe | None = None
        self.unseen: list[Any] = []  # The operands of this trip's comparisons that have no values
        self._line, self._trips = line, 0
        self._widths, self.decisions = Widths(), dict[Site, _Decision]()
        self._shapes: set[tuple] = {()}  # Of the comparisons
        self._dismissed: set[tuple] = set()
        self._failure, self._is_steered, self._is_asleep = "", False, False
        # The rest is about the bracket that the probe is on.
        self._width: Width
        self._positions: list[Hashable] = []
        self._steering: Any = None  # Known once a comparison is seen to depend on the bracket
        self._shifted_at: Any = np.inf  # For each element, the width at its last shift
        self._is_exact: Any = False  # For each, whether a further shift could not improve it
        self._due = 0

    def decide(self, site: Site, answer: Any, x: Any, y: Any) -> None:
        """Notes a comparison."""
        if type(answer) not in _BOOLS and (answer := reals(answer)) is None:
            self.unseen += filter(is_moving, (x, y))
            return
        self._shapes.add(shape_of(answer))
        if (decision := self.decisions.get(site)) is None:
            if not self.probe:  # Once there is one, constants look recorded too.
                self.decisions[site] = _Decision(answer)
            return
        if decision.steering is None and not self.probe:
            if shape_of(decision.answer) == shape_of(answer) and anywhere(
                answer != decision.answer
            ):
                decision.steering = next(filter(is_moving, (x, y)), None)
                self._is_steered |= decision.steering is not None
            decision.answer = answer
        if self.probe and decision.steering is not None:
            decision.margin = x - y if self.probe.reaches(x) or self.probe.reaches(y) else None

    def has_heard(self) -> bool:
        """Whether it has been told of a comparison. The first trip may only prepare."""
        return bool(self.decisions or self.unseen) or self._trips < 2

    def sleeps(self) -> bool:
        """Until an answer changes, which is late if the root is very near an end of the bracket."""
        if not self._is_steered and self._trips >= _PATIENCE:
            self._is_asleep, self._trips, self._widths = True, 0, Widths()
        if self._is_asleep:
            self._is_asleep, self.unseen = not self._is_steered, []
        return self._is_asleep

    def advance(self, variables: Values) -> Values:
        """At the start of a trip, given what the loop carries. Gives their new values."""
        self._trips += 1
        self.unseen = []
        self._widths.note({k: x for k, x in variables.items() if self._may_be_steered(x)})
        if self._trips < _SOONEST or not self._is_steered:
            return {}
        with np.errstate(all="ignore"):
            self._widths.measure(self._width if self.probe else None)
            if self.probe and not anywhere(self._width.count):  # Another method has taken over.
                self.close()
            if not self.probe:
                is_promising = self._widths.shrinking or self.unreached
                self.is_watching = self._trips < _PATIENCE * (16 if is_promising else 1)
                return self._probed(variables)
            is_due = self._trips >= self._due and (self._width.has_shrunk or self._steering is None)
            changes = self._shifted(self.probe, variables) if is_due else {}
        for decision in self.decisions.values():
            decision.margin = None
        return changes

    def _may_be_steered(self, x: Any) -> bool:
        """A large array needs a comparison for each element. Reading the others would be slow."""
        shape = shape_of(x) if type(x) in ARRAYS else ()
        return self._trips == 1 or shape in self._shapes or math.prod(shape) <= _SMALL

    def _probed(self, variables: Values) -> Values:
        """Adds the probe to a bracket, if there is one and recorded values may steer it."""
        found = [
            x for x in self._widths.shrinking if x.keys not in self._dismissed and x.is_bracket()
        ]
        flipped = [x for x in self.decisions.values() if x.steering is not None] if found else []
        found.sort(key=lambda width: (-len(width.keys), -np.nanmax(width.size)))
        for width in found if flipped else ():
            if not (positions := self._widths.positions(width)):
                continue
            shape = shape_of(variables[positions[0]])
            if not all(is_real(x := variables[k]) and shape_of(x) == shape for k in positions):
                continue
            if (
                len(width.keys) == 1
                and len({np.sum(reals(variables[k])) for k in width.positions()}) > 1
            ):
                continue  # It searches in several dimensions.
            if self._yields:  # A probe's tape would stay open for as long as the generator waits.
                if width.has_rested or not anywhere(abs(width.factor - 0.5) < 1e-2):
                    continue
                self._failure, self.is_watching = NO_SLOPE.format(self._line, _YIELDS), False
                refusal = self._refusal(flipped)
                return {key: plus(variables[key], refusal) for key in positions}
            refusal = self._refusal(flipped)
            self.probe, self._width, self._positions = Probe(shape), width, positions
            self._steering, self._shifted_at, self._due = None, np.inf, self._trips + 2
            self._is_exact = np.zeros(shape, bool)
            return {key: plus(plus(variables[key], refusal), self.probe.zero) for key in positions}
        return {}

    def _refusal(self, decisions: list[_Decision]) -> Any:
        """A zero that refuses a gradient if the search turns out to have failed."""

        def rule(*_: Any) -> list[None]:
            if self._failure:
                raise CutGradientError(self._failure)
            return [None] * len(decisions)

        with forward_errors_postponed():
            return with_rule("a search", [x.steering for x in decisions], [np.float64(-0.0)], rule)[
                0
            ]

    def _shifted(self, probe: Probe, variables: Values, exits: Sequence[Any] = ()) -> Values:
        """`exits` are the residuals that have ended the loop, which are the closest of ties."""
        decisions = [x for _, x in sorted(self.decisions.items()) if x.margin is not None]
        if self._steering is None and not self._is_confirmed(
            probe, variables, bool(decisions or exits)
        ):
            return {}
        width, shape = self._width, probe.zero.shape
        place = reals(variables[self._positions[0]])
        if place is None or shape_of(place) != shape:
            return {}
        # Any closer, rounding would spoil a difference of two trial values, and its slope.
        scale = abs(place) * np.minimum(abs(place), width.first)
        self._is_exact |= self._shifted_at < np.sqrt(self._widths.epsilon * scale)
        missing = width.is_inside() & (width.count > 0) & ~self._is_exact
        terms: list[Any] = []
        for at, margin in enumerate([*exits, *(x.margin for x in decisions)]):
            if missing.any() and shape_of(margin) == shape:
                term, is_tied = self._newton_step(probe, margin, missing, at < len(exits))
                self._shifted_at = np.where(is_tied, width.size, self._shifted_at)
                self._is_exact |= is_tied & (at < len(exits))
                terms, missing = [*terms, term] if is_tied.any() else terms, missing & ~is_tied
        if not terms:
            return {}
        factor = float(np.nanmin(np.where(width.count > 0, width.factor, np.nan)))
        self._due = self._trips + max(1, round(np.log(_PERIOD) / np.log(factor)))
        # One pass shows that the positions all move as the probe does, and saves one for each.
        total = probe.slope([variables[key] for key in self._positions]) / len(self._positions)
        rigid = self._positions if not anywhere(abs(total - 1) > 1e-9) else []
        shift = functools.reduce(operator.add, terms)
        return {
            key: plus(x, shift) if key in rigid else _moved(probe, x, shift)
            for key, x in variables.items()
            if is_real(x) and probe.reaches(x)
        }

    def _is_confirmed(self, probe: Probe, variables: Values, is_reached: bool) -> bool:
        """An iteration that converges by itself forgets where it was, and a search does not."""
        memory = probe.slope([variables[self._positions[0]]])
        remembers = anywhere(abs(memory - 1) < 0.1)
        if not remembers or self._trips > self._due + _GRACE:
            self.unreached += [self._width] * remembers
            self._dismissed.add(self._width.keys)
            self.close()
        elif is_reached:
            self._steering = next(
                x.steering for x in self.decisions.values() if x.steering is not None
            )
        return self._steering is not None

    def _newton_step(self, probe: Probe, margin: Any, wanted: Any, is_exit: bool) -> tuple:
        """The shift, and where there is one: where the margin's tie lies within the bracket."""
        value, slope = reals(margin), probe.slope([margin])
        is_tied = wanted & np.isfinite(slope) & (abs(value) < 2 * self._width.last * abs(slope))
        is_tied &= (value != 0) | is_exit  # Two trial values may be equal only by rounding.
        if slope.size > 1 and is_tied.any():  # Each element must have a search of its own.
            weights = uneven_weights(margin)
            is_tied &= abs(probe.slope([margin * weights]) / (weights * slope) - 1) < 1e-3
        if not is_tied.any():
            return None, is_tied
        with probe.looking_away():
            step = (margin - value) * np.where(is_tied, -1 / slope, 0)
            return asarray(step if is_tied.all() else np.where(is_tied, step, 0)), is_tied

    def finish(self, variables: Values, gaps: list[Any]) -> Values:
        """After the last trip, given all that the loop has written, and the gaps that ended it."""
        probe, self._due, changes = self.probe, self._trips, {}
        with np.errstate(all="ignore"):
            if probe:
                exits = [x for gap in gaps for x in residuals(probe.recording, gap) if is_real(x)]
                changes = self._shifted(probe, variables, exits)
            if self.probe and self._steering is not None:
                reason = self._verdict(self.probe, variables)
            else:
                reason = _APART if any(_is_closed(x, variables) for x in self.unreached) else ""
        if not reason:
            return changes
        # The first refusal serves a tape. Forward mode has long passed it.
        self._failure = NO_SLOPE.format(self._line, reason)
        steering = next(x.steering for x in self.decisions.values() if x.steering is not None)
        zero = refusing_zero(steering, self._failure)
        return {
            key: plus(x, zero)
            for key, x in variables.items()
            if is_real(x) and (reason is _APART or (probe and probe.reaches(x)))
        }

    def _verdict(self, probe: Probe, variables: Values) -> str:
        """Why the result has no slope, if so. It has one if another method has taken over."""
        width = self._width
        is_search = width.is_inside() & (width.count > 0) & (width.size < _COARSE * width.first)
        # A state that advances with the bracket, as an integrator's does, would miss its shifts.
        states = [variables.get(key) for key in self._states if key not in width.keys]
        if anywhere(is_search) and any(is_real(x) and not probe.reaches(x) for x in states):
            return _APART
        if width.has_rested:
            return ""
        is_fine = self._is_exact | (self._shifted_at <= _FINE * width.first)
        is_recent = self._shifted_at <= 2 * width.last / _PERIOD
        if anywhere(is_search & ~np.array(is_fine | is_recent)):
            return _NO_TIE
        is_halving = abs(width.factor - 0.5) < 1e-2
        return _TOO_WIDE if anywhere(is_search & is_halving & ~np.array(is_fine)) else ""

    def close(self) -> None:
        if self.probe:
            self.probe.close()
            self.probe, self._widths = None, Widths()


def _is_closed(width: Width, variables: Values) -> bool:
    a, b, *_ = *(reals(variables.get(key)) for key in width.keys), 0.0
    return a is not None and b is not None and np.max(abs(a - b)) < _FINE * np.max(width.first)


def _moved(probe: Probe, x: Any, shift: Any) -> Any:
    """What was computed from the bracket, as it would be from the shifted one."""
    if shape_of(x) == shape_of(shift):
        slope = probe.slope([x])
    elif not shape_of(shift):
        slope = probe.slopes(x)
    else:
        return x  # It sums over the elements, as a measure of their progress does.
    return plus(x, shift * np.where(np.isfinite(slope), slope, 0))
