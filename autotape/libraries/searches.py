"""Watches a library's loop, whose result may lack its slope because comparisons have chosen it.

The twin tells a `Search` of each trip, and takes new values for the loop's variables from it. They
equal the old ones, and differ in their slopes. `brackets.py` and `warm_starts.py` decide on those.
"""

import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from autotape.libraries.brackets import NO_SLOPE, Brackets
from autotape.libraries.operators import item
from autotape.libraries.probes import (
    Values,
    is_moving,
    is_real,
    plus,
    reals,
    refusing_zero,
    size_of,
)
from autotape.libraries.warm_starts import Again, Iteration, WarmStart, solved_at
from autotape.numpy._arrays.array import ndarray
from autotape.runtime.tensor import Operand

Reader = Callable[[], Any]

_OPERATORS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
_UNSET = object()
_TRACED_TRIPS = 5  # Fewer may only prepare for another method.


class _Form(NamedTuple):
    carries: int  # How many variables, from one trip to the next
    selects: bool  # Whether it picks its ends with `where`
    yields: bool


class _Running(threading.local):
    def __init__(self) -> None:
        self.searches: list[Search] = []
        self.handed_on: Search | None = None  # By a function that is about to call itself


_running = _Running()


def ordered(site: int, name: str, x: Any, y: Any) -> Any:
    """`x < y` or its kin, anywhere in a twin, since a search may compare in another function."""
    answer = _OPERATORS[name](x, y)
    if _running.searches and (issubclass(type(x), Operand) or issubclass(type(y), Operand)):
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


def guessed(guess: Any, residual: Reader, function: Callable[[Any], Any]) -> Any:
    return solved_at(guess, _read(residual), function)


def _read(reader: Reader) -> Any:
    try:
        return reader()
    except Exception:  # A property that has no value yet may raise anything.
        return _UNSET


def peeked(container: Any, key: Any) -> Any:
    """An item, for a reader. It must not add one to a `defaultdict`."""
    if isinstance(container, dict) and key not in container:
        raise KeyError(key)
    return item(container, key)


class Search:
    """One loop, from its start. `readers` give what it writes, and first what it carries."""

    def __init__(self, form: tuple, iteration: Any, *readers: Reader) -> None:
        self._readers, self._form = readers, _Form(*form)
        self._iteration, self._first_readers = iteration, readers
        self._trips = self._depth = 0
        self._brackets: Brackets | None = None
        self._warm_start: WarmStart | None = None
        self._open = _running.searches
        self._is_due = True
        self.changes: Values = {}  # By the readers' positions

    def __enter__(self) -> Self:
        if not self._depth:
            self._open.append(self)
        self._depth += 1
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        self._depth -= 1
        if _running.handed_on is self:
            _running.handed_on = None
        self._close()
        is_own = kind is Again and error.args == (self._warm_start,)
        self._is_due = is_own and not self._depth
        return self._is_due

    def _close(self) -> None:
        if self in self._open:
            self._open.remove(self)
        for watcher in (self._brackets, self._warm_start):
            if watcher:
                watcher.close()
        self._brackets = None

    def hand_on(self) -> None:
        _running.handed_on = self

    def _line(self) -> str:
        code = self._readers[0].__code__
        return f"{code.co_filename}:{code.co_firstlineno}"

    def is_due(self) -> bool:
        """Whether the loop is to run, for the first time or again. An inner call runs once."""
        return self._is_due or self._depth > 0

    def begin(self) -> Values:
        """Before each run of a loop that has a test of convergence."""
        if self._depth > 1:
            return {}
        if self._warm_start:
            self._readers, self._trips = self._first_readers, 0
            now, start = self._variables(False), self._warm_start.restart()
            return self._take({k: x for k, x in start.items() if now.get(k, _UNSET) is not x})
        start = self._variables(False)
        self._warm_start = WarmStart(self._line(), Iteration(*self._iteration), start)
        return {}

    def advance(self) -> Values:
        """At the start of each trip."""
        self._trips += 1
        if not (self._brackets or self._trips == 1):
            return {}
        if self._brackets and not self._brackets.has_heard():  # A search compares on each trip.
            self._brackets = None
            return {}
        variables, changes = self._variables(False), {}
        brackets = self._brackets = self._brackets or Brackets(self._line(), self._form.yields)
        if self._form.selects and self._trips == _TRACED_TRIPS and brackets.unseen:
            changes = self._refused(variables, brackets.unseen)
        changes |= brackets.advance(variables)
        if not brackets.is_watching or len(variables) < 2:
            self._brackets = None
        return self._take(changes)

    def _refused(self, variables: Values, operands: list[Any]) -> Values:
        """In a trace or a batch there are no values to watch, so the loop's form must do."""
        message = NO_SLOPE.format(self._line(), "it runs in a trace or a vmap, with no values")
        zero = refusing_zero(sum(x.sum() for x in operands), message)
        return {key: plus(x, zero) for key, x in variables.items() if is_real(x)}

    def converges(self, site: int, name: str, x: Any, y: Any, is_head: bool) -> Any:
        """`ordered` or `==`, in a test that ends the loop."""
        if self._warm_start and (issubclass(type(x), Operand) or issubclass(type(y), Operand)):
            # The tolerance is the side that is constant, or else the one on the right.
            is_left = type(y) is float or (type(x) is not float and is_moving(x))
            gap, tolerance = (x, y) if is_left else (y, x)
            self._warm_start.note(site, gap, tolerance, self._trips, is_head)
        return x == y if name == "eq" else ordered(site, name, x, y)

    def closeness(self, site: int, function: Any, is_head: bool) -> Callable[..., Any]:
        """`isclose` or `allclose`, in a test that ends the loop."""

        def compare(*args: Any, **kwargs: Any) -> Any:
            answer, pair = function(*args, **kwargs), args[:2]
            are_numbers = len(pair) == 2 and all(is_real(x) or type(x) is int for x in pair)
            if self._warm_start and are_numbers and any(map(is_moving, pair)):
                gap = (pair[0] - pair[1]) / max(1.0, size_of(pair[1]))
                limit = size_of(gap) if np.all(reals(answer)) else np.nan
                self._warm_start.note(site, gap, limit, self._trips, is_head)
            return answer

        return compare

    def finish(self, is_guessed: bool = False) -> Values:
        """After the last trip. `guessed` sees to a result that it is given."""
        changes = {}
        if self._brackets and self._brackets.probe:
            passed = self._warm_start.passed(self._trips) if self._warm_start else []
            changes = self._brackets.finish(self._variables(True), [x.gap for x in passed])
        elif self._warm_start and self in self._open and not is_guessed:
            changes = self._warm_start.finish(self._trips, lambda: self._variables(True))
        self._close()
        return self._take(changes)

    def _variables(self, are_all: bool) -> Values:
        """By a reader's position, and for an item of a pair also by the item's."""
        found: Values = {}
        for i, reader in enumerate(
            self._readers if are_all else self._readers[: self._form.carries]
        ):
            if type(x := _read(reader)) in (tuple, list) and len(x) == 2:
                found[i, 0], found[i, 1] = x
            elif x is not _UNSET:
                found[i] = x
        return found

    def _take(self, changes: Values) -> Values:
        self.changes = {}
        for key, x in changes.items():
            if type(key) is int:
                self.changes[key] = x
            elif type(pair := self.changes.get(key[0]) or self._readers[key[0]]()) is list:
                pair[key[1]] = x
                del pair[2:]  # A run that is undone may have appended to it.
            else:
                self.changes[key[0]] = (pair[0], x) if key[1] else (x, pair[1])
        return self.changes

    def written(self, number: int) -> Any:
        """The change of a variable that the loop updates in place, so that others may share it."""
        old, new = _read(self._readers[number]), self.changes[number]
        if type(old) is list and type(new) is list:
            old[:] = new
        elif type(old) is ndarray and old.shape == np.shape(new) and is_real(old):
            old[...] = new
        else:
            return new
        return old


def resumed_search(form: tuple, iteration: Any, *readers: Reader) -> Search:
    """For a function that ends by calling itself, so that each call is a trip."""
    search, _running.handed_on = _running.handed_on, None
    if search is None or search._readers[0].__code__ is not readers[0].__code__:
        return Search(form, iteration, *readers)
    search._readers = readers
    return search
