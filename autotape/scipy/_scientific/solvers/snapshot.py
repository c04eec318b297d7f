"""Lets a function be called later with its surroundings as they were."""

import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autotape.ir.settings import in_64_bits
from autotape.ir.surroundings import globals_named, is_users, reachable
from autotape.numpy._arrays.array import ndarray
from autotape.support.contexts import context

_MAX_COPY_BYTES = 2**24
_UNBOUND = object()


class _Place:
    """Something that can change, with what it held at first."""

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], Any], is_same: Any) -> None:
        self.get, self.put, self.first, self._is_same = get, put, get(), is_same

    def has_changed(self) -> bool:
        return not self._is_same(self.first, self.get())


def _same_items(old: Any, new: Any) -> bool:
    if isinstance(old, dict):
        old, new = [*old, *old.values()], [*new, *new.values()]
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _refill(mapping: dict, items: dict) -> None:
    mapping.clear()
    mapping.update(items)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


def _bind(home: types.CellType | dict, name: str, value: Any) -> None:
    if isinstance(home, dict):
        home.pop(name, None) if value is _UNBOUND else home.update({name: value})
    elif value is not _UNBOUND:
        home.cell_contents = value


def _places(item: Any) -> Iterator[_Place]:
    partial = functools.partial
    if isinstance(item, types.FunctionType) and is_users(item):
        for cell in item.__closure__ or ():
            yield _Place(partial(_contents, cell), partial(_bind, cell, ""), operator.is_)
        for home, name in globals_named(item):
            yield _Place(
                partial(home.get, name, _UNBOUND), partial(_bind, home, name), operator.is_
            )
    elif type(item) is list:
        yield _Place(item.copy, partial(item.__setitem__, slice(None)), _same_items)
    elif type(item) is ndarray:
        storage = item._storage
        if storage.tensor is not None or storage.memory().nbytes <= _MAX_COPY_BYTES:
            yield _Place(partial(in_64_bits, storage.whole), storage.replace, operator.is_)
    elif type(item) is np.ndarray:
        if item.flags.writeable and item.nbytes <= _MAX_COPY_BYTES:
            yield _Place(
                item.copy, partial(np.copyto, item), lambda x, y: x.tobytes() == y.tobytes()
            )
    elif isinstance(item, dict):
        yield _Place(partial(dict, item), partial(_refill, item), _same_items)
    elif is_users(item) or isinstance(item, types.SimpleNamespace):
        if type(attributes := getattr(item, "__dict__", None)) is dict:
            yield from _places(attributes)


class Snapshot:
    """The names, containers, attributes and arrays near a function."""

    def __init__(self, f: Any) -> None:
        distinct = {id(item): item for item in reachable(f)}.values()
        self._places = [place for item in distinct for place in _places(item)]

    @context
    def restored(self) -> Iterator[Any]:
        """A context in which those that have changed since are as they were."""
        changed = [(place, place.get()) for place in self._places if place.has_changed()]
        yield lambda: [place.put(present) for place, present in changed]
        for place, _ in changed:
            place.put(place.first)
