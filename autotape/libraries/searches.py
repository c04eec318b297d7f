"""Watches a library's loop, whose result may lack its slope because comparisons have chosen it.

The twin tells a `Search` of each trip, and takes new values for the loop's variables from it. They
equal the old ones, and differ in their slopes. `brackets.py` and `warm_starts.py` decide on those.
"""

import operator
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from autotape.libraries.brackets import NO_SLOPE, Brackets
from autotape.libraries.probes import is_moving, is_real, plus, reals, refusing_zero, shape_of
from autotape.libraries.refusals import refusal_in
from autotape.libraries.values import is_recorded
from autotape.libraries.warm_starts import FINE, STARTS_THERE, WarmStart, size_of
from autotape.libraries.widths import Values
from autotape.runtime.tensor import Operand
from autotape.support.location import user_location

_OPERATORS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
_TRACED_TRIPS = 5  # Fewer may only prepare for another method.


class _Running(threading.local):
    def __init__(self) -> None:
        self.searches: list[Search] = []
        self.handed_on: Search | None = None  # By a function that is about to call itself


_running = _Running()


def ordered(site: int, name: str, x: Any, y: Any) -> Any:
    """`x < y` or its kin, anywhere in a twin, since a search may compare in another function."""
    answer = _OPERATORS[name](x, y)
    if _running.searches and (isinstance(x, Operand) or isinstance(y, Operand)):
        _tell(site, answer, x, y)
    return answer


def signed(site: int, x: Any) -> Any:
    """The argument of `sign` or its kin."""
    if _running.searches and isinstance(x, Operand) and is_real(x):
        _tell(site, x < 0, x, 0.0)
    return x


def _tell(site: int, answer: Any, x: Any, y: Any) -> None:
    for depth, search in enumerate(reversed(_running.searches)):
        if brackets := search._brackets:
            brackets.decide((depth, site), answer, x, y)
            if brackets.probe:  # Its ties are its own, and say nothing of a search around it.
                x = y = None


def guessed(guess: Any, residual: Callable[[], Any]) -> Any:
    """A solver's result. A constant that solves a recorded equation lacks the root's slope."""
    if (is_real(guess) or type(guess) is int) and is_moving(gap := _read(residual)):
        if size_of(gap) <= FINE and not is_recorded(guess):
            return plus(guess, refusing_zero(gap, STARTS_THERE.format(user_location())))
    return guess


def _read(variable: Callable[[], Any]) -> Any:
    try:
        return variable()
    except (NameError, AttributeError, LookupError, TypeError):  # It has no value yet.
        return None


class Search:
    """One run of a loop. `readers` give what it writes, and first the `carried` variables."""

    def __init__(self, carried: int, selects: bool, *readers: Callable[[], Any]) -> None:
        self._readers, self._carried, self._selects = readers, carried, selects
        self._code, self._trips = readers[0].__code__, 0
        self._brackets: Brackets | None = None
        self._warm_start: WarmStart | None = None
        self._open = _running.searches
        self.changes: Values = {}  # By the readers' positions

    def __enter__(self) -> Self:
        if self not in self._open:
            self._open.append(self)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if _running.handed_on is self:
            _running.handed_on = None
        start = self._warm_start
        was_prolonged = start is not None and start.is_prolonged
        self._close()
        if start and was_prolonged and isinstance(error, Exception) and not refusal_in(error):
            raise start.error() from error

    def _close(self) -> None:
        if self in self._open:
            self._open.remove(self)
        for watcher in (self._brackets, self._warm_start):
            if watcher:
                watcher.close()
        self._brackets = self._warm_start = None

    def hand_on(self) -> None:
        _running.handed_on = self

    def _line(self) -> str:
        return f"{self._code.co_filename}:{self._code.co_firstlineno}"

    def advance(self) -> Values:
        """At the start of each trip."""
        self._trips += 1
        start, changes = self._warm_start, {}
        if start and start.is_prolonged:
            changes = start.advance()
        if self._brackets or self._trips == 1:
            variables = self._variables(False) | changes
            brackets = self._brackets = self._brackets or Brackets(self._line())
            if self._selects and self._trips == _TRACED_TRIPS and brackets.unseen:
                changes |= self._refused(variables, brackets.unseen)
            changes |= brackets.advance(variables)
            if not brackets.is_watching or len(variables) < 2:
                self._brackets = None
        return self._take(changes)

    def _refused(self, variables: Values, operands: list[Any]) -> Values:
        """In a trace or a batch there are no values to watch, so the loop's form must do."""
        message = NO_SLOPE.format(self._line(), "it runs in a trace or a vmap, with no values")
        zero = refusing_zero(sum(x.sum() for x in operands), message)
        return {key: plus(x, zero) for key, x in variables.items() if is_real(x)}

    def converges(self, site: int, name: str, x: Any, y: Any, is_flag: bool) -> Any:
        """`ordered` or `==`, in a test that ends the loop."""
        answer = x == y if name == "eq" else ordered(site, name, x, y)
        if not (isinstance(x, Operand) or isinstance(y, Operand)):
            return answer
        # The tolerance is the side that is constant, or else the one on the right.
        is_left = isinstance(x, Operand) and (is_moving(x) or not is_moving(y))
        gap, tolerance = (x, y) if is_left else (y, x)
        if not self._must_go_on(site, gap, size_of(tolerance), is_flag):
            return answer
        return _filled(answer, name != "eq" and (name in ("gt", "ge")) == is_left)

    def closeness(self, site: int, function: Any, is_flag: bool) -> Callable[..., Any]:
        """`isclose` or `allclose`, in a test that ends the loop."""

        def compare(x: Any, y: Any, /, *args: Any, **kwargs: Any) -> Any:
            answer = function(x, y, *args, **kwargs)
            if not (is_real(x) and is_real(y) and (is_moving(x) or is_moving(y))):
                return answer
            gap = (x - y) / max(1.0, size_of(y))
            limit = size_of(gap) if np.all(reals(answer)) else -1.0
            return _filled(answer, False) if self._must_go_on(site, gap, limit, is_flag) else answer

        return compare

    def _must_go_on(self, site: int, gap: Any, limit: float, is_flag: bool) -> bool:
        self._warm_start = self._warm_start or WarmStart(self._line(), self._variables)
        return self._warm_start.must_go_on(site, gap, limit, self._trips <= 1, is_flag)

    def finish(self) -> Values:
        """After the last trip."""
        changes = {}
        if self._brackets and self._brackets.probe:
            changes = self._brackets.finish(self._brackets.probe, self._variables(True))
        elif self._warm_start:
            changes = self._warm_start.finish()
        self._close()
        return self._take(changes)

    def _variables(self, are_all: bool) -> Values:
        """By a reader's position, and for an item of a pair also by the item's."""
        found: Values = {}
        for i, reader in enumerate(self._readers if are_all else self._readers[: self._carried]):
            if type(x := _read(reader)) in (tuple, list) and len(x) == 2:
                found[i, 0], found[i, 1] = x
            else:
                found[i] = x
        return found

    def _take(self, changes: Values) -> Values:
        self.changes = {}
        for key, x in changes.items():
            if type(key) is int:
                self.changes[key] = x
            elif type(pair := self.changes.get(key[0]) or self._readers[key[0]]()) is list:
                pair[key[1]] = x
            else:
                self.changes[key[0]] = (pair[0], x) if key[1] else (x, pair[1])
        return self.changes


def _filled(answer: Any, value: bool) -> Any:
    return value if type(answer) is bool else np.full(shape_of(answer), value)[()]


def resumed_search(carried: int, selects: bool, *readers: Callable[[], Any]) -> Search:
    """For a function that ends by calling itself, so that each call is a trip."""
    search, _running.handed_on = _running.handed_on, None
    if search is None or search._code is not readers[0].__code__:
        return Search(carried, selects, *readers)
    search._readers = readers
    return search
