"""Writes in a twin. One of NumPy's own arrays is replaced before it takes a recorded value."""

import operator
from types import FunctionType
from typing import Any

import numpy as np

from autotape.libraries.compiled import call_compiled, is_compiled
from autotape.libraries.operators import check_divisor
from autotape.libraries.replacing import replace
from autotape.libraries.values import is_recorded
from autotape.numpy._arrays.array import ndarray, scalar
from autotape.numpy._arrays.array_likes import array_in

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
        if type(box[0]) is np.ndarray or not is_compiled(type(box[0])):
            box[0][index] = value
        else:
            call_compiled(box[0].__setitem__, (index, value), {})


def target(container: Any, scope: FunctionType) -> Any:
    """What takes the place of `container` in `container[index] = value`."""
    return container if type(container) in _ORDINARY else _Target(container, scope)


def in_place(name: str, x: Any, y: Any, scope: FunctionType) -> Any:
    """The new value of `x`, after `x += y` or its kin."""
    if name == "itruediv":
        check_divisor(x, y)
    if type(x) not in _ORDINARY and needs_replacing(x, y):
        box, x = [x], None  # Nothing but the box may refer to it.
        replace(box, scope)
        x, y = box[0], array_in(y)
    return getattr(operator, name)(x, y)
