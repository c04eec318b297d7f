"""What a function can see besides its arguments, to tell whether its last trace still holds."""

import argparse
import array
import collections.abc
import functools
import gc
import itertools
import sys
import sysconfig
import types
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from autotape.ir.attributes import ByIdentity, freeze
from autotape.ir.caches import memoized

MAX_OBJECTS = 20_000
_NEAR_OBJECTS = 2_000
# Their objects hold caches and locks, and none of a user's data.
_OPAQUE = {"autotape", "jax", "jaxlib", "numpy", *sys.stdlib_module_names}
_INSTALLED = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})
_VALUES = (int, float, complex, str, bytes, np.generic, type(None))
_BUFFERS = (np.ndarray, bytearray, array.array)
_CONTAINERS = (tuple, list, dict, set, types.SimpleNamespace, types.MethodType)
_HOLDERS = (
    collections.abc.Collection, types.SimpleNamespace, argparse.Namespace, types.MethodType,
    functools.partial, property, staticmethod, classmethod,
)  # fmt: skip


def surroundings(f: Any) -> Hashable:
    """A value that changes with `f`'s closure, globals and attributes, and with what those hold.

    It leaves out libraries' globals. Past `MAX_OBJECTS` objects, it equals no other value.
    """
    found: list[Any] = []
    for item, parts in _walk(f):
        if len(found) + len(parts) > MAX_OBJECTS:
            return object()
        if isinstance(item, _VALUES):
            found.append(freeze(item))
        elif isinstance(item, _BUFFERS):
            values = np.asarray(item)
            found.append((values.dtype, values.shape, hash(values.tobytes())))
        else:
            stands_for_parts = type(item) in _CONTAINERS
            found.append((type(item), len(parts)) if stands_for_parts else ByIdentity(item))
    return tuple(found)


def reachable(f: Any) -> Iterator[Any]:
    """The nearest of the objects that `surroundings` looks at."""
    return (item for item, _ in itertools.islice(_walk(f), _NEAR_OBJECTS))


def users_code(f: Any) -> list[Any]:
    """The functions and callable objects near `f` that are of no library."""
    return [item for item in reachable(f) if callable(item) and is_users(item)]


def is_users(item: Any) -> bool:
    return not _is_library(_home(item))


def globals_named(f: types.FunctionType) -> list[tuple[dict[str, Any], str]]:
    """The globals that `f` may read, of its own module and of the user's modules that it names."""
    names, homes = dict.fromkeys(_names(f.__code__)), [f.__globals__]
    for value in map(f.__globals__.get, names):
        if type(value) is types.ModuleType and not _is_library(value.__name__):
            homes.append(vars(value))
    return [(home, name) for home in homes for name in names if name in home]


def _walk(f: Any) -> Iterator[tuple[Any, list[Any]]]:
    queue, seen = [f], set()
    for item in queue:
        if isinstance(item, (*_VALUES, *_BUFFERS)):
            yield item, []
        elif id(item) not in seen:
            seen.add(id(item))
            parts = _parts(item)
            yield item, parts
            queue += parts[: MAX_OBJECTS + 1]


def _home(item: Any) -> str:
    is_code = isinstance(item, type) or hasattr(type(item), "__code__")
    return str((item if is_code else type(item)).__module__)


@memoized("modules of libraries", 4096)
def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in _OPAQUE or file.startswith(_INSTALLED)


def _parts(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return [*itertools.chain(*item.items()), *getattr(item, "__dict__", {}).values()]
    if type(item) in (tuple, list):
        return list(item)
    home = _home(item)
    if isinstance(item, types.FunctionType):
        return _parts_of_function(item, home)
    if isinstance(item, functools.cached_property):
        return [item.func]
    if isinstance(item, type):
        return [] if _is_library(home) else [*vars(item).values(), *item.__bases__]
    if hasattr(type(item), "_pin"):  # A mutable array
        return [item._storage._version]
    if hasattr(type(item), "__code__"):  # A compiled function
        return [getattr(item, "__wrapped__", None)]
    package = home.partition(".")[0]
    if package not in _OPAQUE or (isinstance(item, _HOLDERS) and package != "autotape"):
        getattr(item, "__dict__", None)  # Its first use changes how the attributes are held.
        return gc.get_referents(item)
    wrapped = getattr(item, "__dict__", {}).get("__wrapped__")
    return [] if wrapped is None else [wrapped]


def _parts_of_function(f: types.FunctionType, home: str) -> list[Any]:
    if home.partition(".")[0] in _OPAQUE:
        return [vars(f).get("__wrapped__")]
    parts = [*map(_contents, f.__closure__ or ()), f.__defaults__, f.__kwdefaults__, vars(f)]
    if _is_library(home):
        return parts
    names = list(_names(f.__code__))
    parts += map(f.__globals__.get, names)
    modules: list[Any] = []
    for part in parts:  # Of a user's module, the attributes that the code may name
        if type(part) is types.ModuleType and part not in modules:
            modules.append(part)
            parts += [] if _is_library(part.__name__) else map(vars(part).get, names)
    return parts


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
