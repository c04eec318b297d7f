"""Watches a library's loop, whose result may lack its slope because comparisons have chosen it.

The twin tells a `Search` of each trip, and takes new values for the loop's variables from it. They
equal the old ones, and differ in their slopes. `brackets.py` and `warm_starts.py` decide on those.
"""

import operator
import threading
from collections.abc import Callable
from types import MemberDescriptorType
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
from autotape.libraries.warm_starts import Iteration, WarmStart, check_guess
from autotape.numpy._arrays.array import ndarray
from autotape.runtime.tensor import Operand

Reader = Callable[[], Any]

_OPERATORS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
_LOOKUPS = [kind.__getitem__ for kind in (dict, list, tuple, np.ndarray)]
_UNSET = object()
_UNSEEN = "it runs in a trace or a vmap, with no values"
_TRACED_TRIPS = 5  # Fewer may only prepare for another method.


class _Form(NamedTuple):
    carries: int  # How many variables, from one trip to the next
    states: tuple[int, ...]  # See `Loop.states`.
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
    if _running.searches:
        _tell(site, answer, x, y)
    return answer


def signed(site: int, x: Any) -> Any:
    """The argument of `sign` or its kin."""
    if _running.searches and isinstance(x, Operand) and is_real(x):
        _tell(site, x < 0, x, 0.0)
    return x


def _tell(site: int, answer: Any, x: Any, y: Any) -> None:
    is_ours = issubclass(type(x), Operand) or issubclass(type(y), Operand)
    for depth, search in enumerate(reversed(_running.searches)):
        # A function may give a constant on one side of a tie, as `max(x, 0.0)` does.
        if (brackets := search._brackets) and (is_ours or (depth, site) in brackets.decisions):
            brackets.decide((depth, site), answer, x, y)
            if brackets.probe:  # Its ties are its own, and say nothing of a search around it.
                x = y = None


def guessed(guess: Any, residual: Reader) -> Any:
    check_guess(_line_of(residual), guess, _read(residual))
    return guess


def _line_of(reader: Reader) -> str:
    return f"{reader.__code__.co_filename}:{reader.__code__.co_firstlineno}"


def _read(reader: Reader) -> Any:
    try:
        return reader()
    except Exception:  # An index that is not yet valid may raise anything.
        return _UNSET


def peeked(owner: Any, key: Any, is_attribute: bool = False) -> Any:
    """For a reader, an item, or the owner of an attribute, if none of the library's code would run.

    A property, a `__getitem__` or a `defaultdict` may count its reads, or keep its first result.
    """
    kind = type(owner)
    if is_attribute:
        field = getattr(kind, key, None)
        is_computed = hasattr(field, "__get__") and type(field) is not MemberDescriptorType
        if is_computed or (hasattr(kind, "__getattr__") and key not in vars(owner)):
            raise AttributeError(key)
        return owner
    is_stored = kind.__getitem__ in _LOOKUPS or issubclass(kind, Operand)
    if not is_stored or (issubclass(kind, dict) and key not in owner):
        raise KeyError(key)
    return item(owner, key)


class Search:
    """One loop, from its start. `readers` give what it writes, and first what it carries."""

    def __init__(self, form: tuple, iteration: Any, *readers: Reader) -> None:
        self._readers, self._form = readers, _Form(*form)
        self._trips = self._depth = 0
        self._brackets: Brackets | None = None
        self._warm_start: WarmStart | None = None
        self._open = _running.searches
        self.changes: Values = {}  # By the readers' positions
        if iteration:
            start = self._variables(False)
            self._warm_start = WarmStart(_line_of(readers[0]), Iteration(*iteration), start)

    def __enter__(self) -> Self:
        if not self._depth:
            self._open.append(self)
        self._depth += 1
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._depth -= 1
        if _running.handed_on is self:
            _running.handed_on = None
        self._close()

    def _close(self) -> None:
        if self in self._open:
            self._open.remove(self)
        if self._brackets:
            self._brackets.close()
        self._brackets = None

    def hand_on(self) -> None:
        _running.handed_on = self

    def advance(self) -> Values:
        """At the start of each trip."""
        self._trips += 1
        if not (self._brackets or self._trips == 1):
            return {}
        if self._brackets and not self._brackets.has_heard():  # A search compares on each trip.
            self._brackets = None
            return {}
        if self._brackets and self._brackets.sleeps():
            return {}
        variables, changes = self._variables(False), {}
        line, form = _line_of(self._readers[0]), self._form
        brackets = self._brackets = self._brackets or Brackets(line, form.states, form.yields)
        if self._form.selects and self._trips == _TRACED_TRIPS and brackets.unseen:
            changes = self._refused(variables, brackets.unseen)
        changes |= brackets.advance(variables)
        if not brackets.is_watching or len(variables) < 2:
            self._brackets = None
        return self._take(changes)

    def _refused(self, variables: Values, operands: list[Any]) -> Values:
        """In a trace or a batch there are no values to watch, so the loop's form must do."""
        message = NO_SLOPE.format(_line_of(self._readers[0]), _UNSEEN)
        zero = refusing_zero(sum(x.sum() for x in operands), message)
        return {key: plus(x, zero) for key, x in variables.items() if is_real(x)}

    def converges(self, site: int, name: str, x: Any, y: Any, is_later: bool) -> Any:
        """`ordered` or `==`, in a test that ends the loop."""
        if self._warm_start and (issubclass(type(x), Operand) or issubclass(type(y), Operand)):
            # The tolerance is the side that is constant, or else the one on the right.
            is_left = type(y) is float or (type(x) is not float and is_moving(x))
            gap, tolerance = (x, y) if is_left else (y, x)
            self._warm_start.note(site, gap, tolerance, self._trips, is_later)
        return x == y if name == "eq" else ordered(site, name, x, y)

    def closeness(self, site: int, function: Any, is_later: bool) -> Callable[..., Any]:
        """`isclose` or `allclose`, in a test that ends the loop."""

        def compare(*args: Any, **kwargs: Any) -> Any:
            answer, pair = function(*args, **kwargs), args[:2]
            are_numbers = len(pair) == 2 and all(is_real(x) or type(x) is int for x in pair)
            if self._warm_start and are_numbers and any(map(is_moving, pair)):
                gap = (pair[0] - pair[1]) / max(1.0, size_of(pair[1]))
                limit = size_of(gap) if np.all(reals(answer)) else np.nan
                self._warm_start.note(site, gap, limit, self._trips, is_later)
            return answer

        return compare

    def finish(self) -> Values:
        """After the last trip."""
        changes, is_probed = {}, bool(self._brackets and self._brackets.probe)
        if self._brackets and (is_probed or self._brackets.unreached):
            passed = self._warm_start.passed(self._trips) if self._warm_start else []
            changes = self._brackets.finish(self._variables(True), [x.gap for x in passed])
        if not (changes or is_probed) and self._warm_start and self in self._open:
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
            else:
                self.changes[key[0]] = (pair[0], x) if key[1] else (x, pair[1])
        return self.changes

    def written(self, number: int) -> Any:
        """The change of a variable that the loop updates in place, so that others may share it."""
        old, new = _read(self._readers[number]), self.changes[number]
        if not (type(old) is ndarray and old.shape == np.shape(new) and is_real(old)):
            return new
        old[...] = new
        return old


def resumed_search(form: tuple, iteration: Any, *readers: Reader) -> Search:
    """For a function that ends by calling itself, so that each call is a trip."""
    search, _running.handed_on = _running.handed_on, None
    if search is None or search._readers[0].__code__ is not readers[0].__code__:
        return Search(form, iteration, *readers)
    search._readers = readers
    return search
