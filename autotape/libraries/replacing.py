"""Puts one of autotape's arrays in place of one of NumPy's own, which cannot take a recorded value.

A library's object that was made before the tape holds NumPy's arrays, and its methods write into
them. The new array takes the old one's place in every variable, attribute, list and dict that the
writing function can reach, and so does a new view for each view. That changes nothing for the
program if no other reference is left, and then the old array is freed. If it lives on, a later read
would miss the write, so this raises.
"""

import functools
import gc
import weakref
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.ir.surroundings import attributes_of
from autotape.libraries.holders import note_holder
from autotape.numpy._arrays.array import ndarray, of_numpy
from autotape.numpy._arrays.buffer import address
from autotape.numpy._arrays.subclasses import holding
from autotape.runtime.tensor import Operand
from autotape.support.location import user_location

_MAX_DEPTH = 6  # The most steps from a variable to the array
_MAX_OBJECTS = 100_000
_NOT_SEARCHED = (type, ModuleType, FunctionType, Operand, str, float, int)
Setter = Callable[[Any], None]


def replace(box: list[Any], scope: FunctionType | None) -> None:
    """Replaces `box[0]`, to which the caller must keep no other reference."""
    owner = _owner(box[0])
    if not box[0].flags.writeable:
        raise ValueError("assignment destination is read-only")
    new = of_numpy(np.array(owner))
    is_copied = owner.base is None and type(new) is ndarray and new.strides == owner.strides
    start, old = address(owner), weakref.ref(owner)
    del owner
    replaced: list[tuple[Setter, weakref.ref, Any]] = []
    views: dict[tuple, Any] = {}
    roots = [box, *(scope.__closure__ or ()), scope.__globals__] if scope else [box]
    for value, put in _arrays_near(roots) if is_copied else ():
        if _owner(value) is old():
            layout = address(value) - start, value.shape, value.strides, value.dtype
            key = id(value), *layout
            if key not in views:
                views[key] = _counterpart(value, new, value is old(), layout)
            replaced.append((put, weakref.ref(value), (layout, type(value), _attributes(value))))
            put(views[key])
        del value
        if old() is None:
            return
    _restore(replaced, old())
    raise CutGradientError(
        f"At {user_location()}, a recorded value is written into one of NumPy's own arrays, which "
        "other code also refers to. Make that array, or the object that holds it, inside the "
        "function that is differentiated, with `import autotape.numpy as np`."
    )


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _view(array: np.ndarray, layout: tuple) -> np.ndarray:
    offset, shape, strides, dtype = layout
    return np.ndarray(shape, dtype, np.asarray(array).ravel("K"), offset, strides)


def _counterpart(value: np.ndarray, new: Any, is_owner: bool, layout: tuple) -> Any:
    """The view of `new` that `value` is of the old array."""
    view = new if is_owner else new._viewed(_view(new._layout(), layout))
    if not value.flags.writeable:
        view.setflags(write=False)
    return view if type(value) is np.ndarray else holding(type(value), view, _attributes(value))


def _restore(replaced: list[tuple[Setter, weakref.ref, Any]], owner: Any) -> None:
    for put, reference, (layout, cls, attributes) in replaced:
        if (value := reference()) is None:  # A view that only the replaced references kept alive
            value = _view(owner, layout).view(cls)
            _attributes(value).update(attributes)
        put(value)


def _attributes(array: np.ndarray) -> dict[str, Any]:
    return getattr(array, "__dict__", {})


def _arrays_near(roots: list[Any]) -> Iterator[tuple[np.ndarray, Setter]]:
    """NumPy's arrays, nearest first, each with a function that puts another in its place."""
    seen: set[int] = set()
    level: list[tuple[Any, tuple]] = [(root, ()) for root in roots]
    for _ in range(_MAX_DEPTH):
        following = []
        for holder, objects in level:
            if id(holder) in seen or len(seen) > _MAX_OBJECTS:
                continue
            seen.add(id(holder))
            keys, get, put = _places(holder)
            if not isinstance(holder, dict | list | tuple | CellType):
                objects = (*objects, holder)
            for key in keys:
                if issubclass(type(get(key)), np.ndarray):
                    if put is not None:
                        yield get(key), functools.partial(_put, put, key, objects)
                elif not issubclass(type(get(key)), _NOT_SEARCHED):
                    following.append((get(key), objects))
        level = following


def _put(put: Callable[[Any, Any], None], key: Any, objects: tuple, value: Any) -> None:
    put(key, value)
    for holder in objects:
        note_holder(holder)


def _places(holder: Any) -> tuple[Any, Callable[[Any], Any], Any]:
    """The keys of its parts, and functions that get and set one. None of its own code runs."""
    if isinstance(holder, dict):
        keys = list(dict.keys(holder))
        return (
            keys,
            functools.partial(dict.get, holder),
            functools.partial(dict.__setitem__, holder),
        )
    if type(holder) is list:
        return range(len(holder)), holder.__getitem__, holder.__setitem__
    if isinstance(holder, tuple):
        return range(len(holder)), functools.partial(tuple.__getitem__, holder), None
    if type(holder) is CellType:  # An empty one is of a variable that has no value yet.
        names = ["cell_contents"] if gc.get_referents(holder) else []
    else:
        names = list(attributes_of(holder))
    get, put = object.__getattribute__, object.__setattr__
    return names, functools.partial(get, holder), functools.partial(put, holder)
