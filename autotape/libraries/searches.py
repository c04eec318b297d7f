"""Watches a library's loop, whose result may lack its slope because comparisons have chosen it.

The twin tells a `Search` of each trip, and takes new values for the loop's variables from it. They
equal the old ones, and differ in their slopes. `brackets.py` and `warm_starts.py` decide on those.
"""

import operator
import threading
from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np

from autotape.libraries.brackets import BISECTS, Brackets, Changes
from autotape.libraries.probes import is_moving, is_real, plus, reals, refusing_zero, shape_of
from autotape.libraries.refusals import refusal_in
from autotape.libraries.values import is_recorded
from autotape.libraries.warm_starts import STARTS_THERE, WarmStart
from autotape.numpy._arrays.host import can_be_read
from autotape.runtime.tensor import Operand
from autotape.support.location import user_location

_OPERATORS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq")}
_TRACED_TRIPS = 5  # Fewer may only prepare for another method.


class _Running(threading.local):
    def __init__(self) -> None:
        self.listeners: list[Brackets] = []
        self.handed_on: Search | None = None  # By a function that is about to call itself


_running = _Running()


def ordered(site: Hashable, name: str, x: Any, y: Any) -> Any:
    """`x < y` or its kin, anywhere in a twin, since a search may compare in another function."""
    answer = _OPERATORS[name](x, y)
    if _running.listeners and (isinstance(x, Operand) or isinstance(y, Operand)):
        for listener in _running.listeners:
            listener.decide(site, answer, x, y)
    return answer


def signed(site: Hashable, x: Any) -> Any:
    """The argument of `sign` or its kin."""
    if _running.listeners and isinstance(x, Operand) and (values := reals(x)) is not None:
        for listener in _running.listeners:
            listener.decide(site, values < 0, x, 0.0)
    return x


def guessed(guess: Any, residual: Callable[[], Any]) -> Any:
    """A solver's result. A constant that solves a recorded equation lacks the root's slope."""
    if (is_real(guess) or type(guess) is int) and is_moving(gap := _read(residual)):
        if (size := reals(gap)) is not None and np.all(abs(size) < 1e-9) and not is_recorded(guess):
            return plus(guess, refusing_zero(gap, STARTS_THERE.format(user_location())))
    return guess


def _read(variable: Callable[[], Any]) -> Any:
    try:
        return variable()
    except (NameError, AttributeError, LookupError, TypeError):  # It has no value yet.
        return None


class Search:
    """One run of a loop. `variables` read what it writes, and first the `carried` ones."""

    def __init__(self, carried: int, selects: bool, *variables: Callable[[], Any]) -> None:
        self._variables, self._carried, self._selects = variables, carried, selects
        self._code, self._trips = variables[0].__code__, 0
        self._line = f"{self._code.co_filename}:{self._code.co_firstlineno}"
        self._brackets = Brackets(self._line) if carried > 1 else None
        self._warm_start: WarmStart | None = None
        self._listeners = _running.listeners
        self.changes: Changes = {}

    def hand_on(self) -> None:
        _running.handed_on = self

    def __enter__(self) -> Self:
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
        self._stop_listening()
        if self._warm_start:
            self._warm_start.close()

    def _stop_listening(self) -> None:
        if self._brackets:
            if self._brackets in self._listeners:
                self._listeners.remove(self._brackets)
            self._brackets.close()
            self._brackets = None

    def advance(self) -> Changes:
        """At the start of each trip."""
        self._trips += 1
        start, brackets, self.changes = self._warm_start, self._brackets, {}
        if start and start.is_prolonged:
            self.changes = start.advance(self._values(self._carried))
        if brackets:
            values = [self.changes.get(i, x) for i, x in enumerate(self._values(self._carried))]
            if self._trips == 1:
                self._listeners.append(brackets)
            if self._selects and self._trips == _TRACED_TRIPS:
                self.changes |= self._refused_unseen(values)
            self.changes |= brackets.advance(values)
            if not brackets.is_watching:
                self._stop_listening()
        return self.changes

    def _refused_unseen(self, values: list[Any]) -> Changes:
        """In a trace or a batch there are no values to watch, so the loop's form must do."""
        unseen = [x for x in values if isinstance(x, Operand) and not can_be_read(x)]
        steering = [x for x in self._values() if isinstance(x, Operand) and is_real(x)]
        if not unseen or not steering:
            return {}
        zero = refusing_zero(sum(x.sum() for x in steering), BISECTS.format(self._line))
        return {i: plus(x, zero) for i, x in enumerate(values) if is_real(x)}

    def converges(self, site: Hashable, name: str, x: Any, y: Any) -> Any:
        """`ordered` or `==`, in a test that ends the loop."""
        answer = x == y if name == "eq" else ordered(site, name, x, y)
        # The tolerance is the side that is constant, or else the one on the right.
        is_left = isinstance(x, Operand)
        if not (is_left or isinstance(y, Operand)):
            return answer
        self._warm_start = start = self._warm_start or WarmStart(self._line)
        if not start.must_go_on(site, *((x, y) if is_left else (y, x)), self._trips <= 1):
            return answer
        failure = name != "eq" and (name in ("gt", "ge")) == is_left
        return failure if type(answer) is bool else np.full(shape_of(answer), failure)[()]

    def finish(self) -> Changes:
        """After the last trip."""
        start, brackets, self.changes = self._warm_start, self._brackets, {}
        if brackets and brackets.is_probing:
            self.changes = brackets.finish(self._values())
        elif start and start.is_prolonged:
            self.changes = start.finish(self._values(), self._carried)
        self._close()
        return self.changes

    def _values(self, count: int | None = None) -> list[Any]:
        return list(map(_read, self._variables[:count]))


def resumed_search(carried: int, selects: bool, *variables: Callable[[], Any]) -> Search:
    """For a function that ends by calling itself, so that each call is a trip."""
    search, _running.handed_on = _running.handed_on, None
    if search is None or search._code is not variables[0].__code__:
        return Search(carried, selects, *variables)
    search._variables = variables
    return search
