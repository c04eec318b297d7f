"""What a function can see besides its arguments, to tell whether its last trace still holds."""

import functools
import sys
import types
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from autotape.ir.attributes import ByIdentity, freeze

MAX_OBJECTS = 2000
_LIBRARIES = {"autotape", "jax", "jaxlib", "numpy", "scipy", *sys.stdlib_module_names}
_VALUES = (int, float, complex, str, bytes, np.generic, type(None))
_CONTAINERS = (tuple, list, dict, set, types.SimpleNamespace)


def surroundings(f: Any) -> Hashable:
    """A value that changes with `f`'s closure, globals and attributes, and with what those hold.

    It looks at the nearest `MAX_OBJECTS` objects, and not into libraries.
    """
    found: list[Any] = []
    for item, parts in _walk(f):
        if isinstance(item, _VALUES):
            found.append(freeze(item))
        elif isinstance(item, np.ndarray):
            found.append((item.dtype, item.shape, hash(item.tobytes())))
        else:
            stands_for_parts = type(item) in (*_CONTAINERS, types.MethodType)
            found.append((type(item), len(parts)) if stands_for_parts else ByIdentity(item))
    return tuple(found)


def reachable(f: Any) -> Iterator[Any]:
    """The objects that `surroundings` looks at, the nearest first."""
    return (item for item, _ in _walk(f))


def _walk(f: Any) -> Iterator[tuple[Any, list[Any]]]:
    queue, seen = [f], set()
    for item in queue:
        if isinstance(item, (*_VALUES, np.ndarray)):
            yield item, []
        elif id(item) not in seen:
            seen.add(id(item))
            parts = _parts(item)
            yield item, parts
            queue += parts[: max(0, MAX_OBJECTS - len(queue))]


def _parts(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return [part for pair in item.items() for part in pair]
    if isinstance(item, tuple | list | set):
        return list(item)
    if isinstance(item, types.MethodType):
        return [item.__func__, item.__self__]
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, types.SimpleNamespace):
        return [vars(item)]
    home = item if isinstance(item, types.FunctionType | type) else type(item)
    if str(home.__module__).partition(".")[0] in _LIBRARIES:
        if hasattr(type(item), "_pin"):  # A mutable array
            return [item._storage._version]
        wrapped = getattr(item, "__dict__", {}).get("__wrapped__")
        return [] if wrapped is None else [wrapped]
    if isinstance(item, types.FunctionType):
        named = [item.__globals__.get(name) for name in _names(item.__code__)]
        return [*map(_contents, item.__closure__ or ()), *named, item.__defaults__]
    own = list(getattr(item, "__dict__", {}).values())
    return own if isinstance(item, type) else [*own, type(item)]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The name is not bound yet.
        return None
