"""Writes in a twin. One of NumPy's own arrays is replaced before it takes a recorded value."""

import functools
import operator
from types import FunctionType
from typing import Any

import numpy as np
from scipy.sparse import issparse

from autotape.libraries.calls import redirected
from autotape.libraries.compiled import call_compiled, is_compiled, module_of
from autotape.libraries.flows import WRITING
from autotape.libraries.operators import check_divisor
from autotape.libraries.replacing import replace
from autotape.libraries.values import is_recorded
from autotape.numpy._arrays.array import ndarray, scalar
from autotape.numpy._arrays.array_likes import array_in
from autotape.numpy._arrays.objects import array_of_objects, is_of_objects, refuse_records
from autotape.scipy._scientific.sparse.array import make_writable

_ORDINARY = frozenset({ndarray, scalar, list, dict, float, int})


def needs_replacing(array: Any, *values: Any) -> bool:
    """An array of objects can hold a recorded scalar as it is."""
    is_numpys = issubclass(type(array), np.ndarray) and array.dtype.kind in "biufc"
    return is_numpys and is_recorded(*values)


class _Target:
    __slots__ = ("_box", "_scope")

    def __init__(self, container: Any, scope: FunctionType) -> None:
        self._box, self._scope = [container], scope

    def __getitem__(self, index: Any) -> Any:
        return self._box[0][index]

    def __setitem__(self, index: Any, value: Any) -> None:
        box = self._box
        if needs_replacing(box[0], value):
            replace(box, self._scope)
        elif issparse(box[0]) and is_recorded(value):
            make_writable(box[0])
        elif isinstance(box[0], np.ndarray) and box[0].dtype.kind in "OV" and is_recorded(value):
            refuse_records(box[0].dtype)
            if np.broadcast_to(False, box[0].shape)[index].ndim:  # One element takes it whole.
                value = array_of_objects(value)
        if isinstance(box[0], np.ndarray | np.generic) or not is_compiled(type(box[0])):
            box[0][index] = value
        else:
            call_compiled(functools.partial(operator.setitem, box[0]), (index, value), {})


def target(container: Any, scope: FunctionType) -> Any:
    """What takes the place of `container` in `container[index] = value`."""
    return container if type(container) in _ORDINARY else _Target(container, scope)


def writing(function: Any, scope: FunctionType) -> Any:
    """`redirected`, for a function that may write into its first argument, or into `out`."""
    if not callable(function) or module_of(function).partition(".")[0] != "numpy":
        return redirected(function)
    name, owner = getattr(function, "__name__", ""), [getattr(function, "__self__", None)]
    if name in WRITING and isinstance(owner[0], np.ndarray):
        function = None  # A bound method refers to its array.

    def call(*args: Any, **kwargs: Any) -> Any:
        has_out = "out" in kwargs
        # Nothing but the box may refer to the array that is written to, which comes first.
        box = [kwargs.pop("out")] if has_out else [owner.pop()] if function is None else []
        box, args = [*box, *args], ()
        if box and (has_out or name in WRITING) and needs_replacing(box[0], box[1:], kwargs, owner):
            replace(box, scope)
        if has_out:
            kwargs["out"] = box.pop(0)
        return redirected(function or getattr(box.pop(0), name))(*box, **kwargs)

    return call


def in_place(name: str, x: Any, y: Any, scope: FunctionType) -> Any:
    """The new value of `x`, after `x += y` or its kin."""
    if name == "itruediv":
        check_divisor(x, y)
    if type(x) not in _ORDINARY and needs_replacing(x, y):
        box, x = [x], None  # Nothing but the box may refer to it.
        replace(box, scope)
        x, y = box[0], array_in(y)
    elif type(x) not in _ORDINARY and issparse(x) and is_recorded(y):
        make_writable(x)
    elif is_of_objects(x) and is_recorded(y):
        y = array_of_objects(y)
    return getattr(operator, name)(x, y)
