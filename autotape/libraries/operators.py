"""The operators that mean more in a twin than autotape's arrays know."""

from typing import Any

import numpy as np

from autotape import core
from autotape.libraries.classes import PYTHON_NUMBERS, type_of
from autotape.libraries.texts import Text, looked_up
from autotape.libraries.values import is_recorded, leaves
from autotape.numpy._arrays.array import Proxy, ndarray, scalar
from autotape.numpy._arrays.array_likes import array_in
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import can_be_read, values_of
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.runtime.tensor import Operand

_array_of_proxy = vars(core.ProxyFields)["_array"].__get__  # Its attributes are slow to read.
_MAY_HOLD_ARRAYS = frozenset({ndarray, Proxy, scalar, tuple, Text})
_TAKING_ANY_INDEX = frozenset({ndarray, Proxy, list, tuple, str})


def check_divisor(x: Any, y: Any) -> None:
    """Python's numbers raise where NumPy's give inf, and libraries catch that."""
    kind = type(_array_of_proxy(y) if type(y) is Proxy else y)
    if kind is float or kind is scalar or kind is int:
        is_zero = y == 0
        if is_zero is False or is_zero is np.False_:
            return
        if type_of(x) in PYTHON_NUMBERS and type_of(y) in PYTHON_NUMBERS:
            if (kind in PYTHON_NUMBERS or can_be_read(y)) and is_zero:
                type_of(x)(1) / type_of(y)(0)  # For Python's own error


def divide(x: Any, y: Any) -> Any:
    check_divisor(x, y)
    return x / y


def item(container: Any, index: Any) -> Any:
    """pandas would take a mask of autotape's for a list of labels."""
    if type(index) not in _MAY_HOLD_ARRAYS or type(container) in _TAKING_ANY_INDEX:
        return container[index]
    if isinstance(container, dict):
        return looked_up(container, index, container[index])
    arrays = [x for x in leaves([index]) if issubclass(type(x), Operand)]
    if not arrays or issubclass(type(container), Operand | StandIn):
        return container[index]
    if type(container) is np.ndarray and not all(map(can_be_read, arrays)):
        return asarray(container)[index]
    return container[index if is_recorded(arrays) else values_of(index)]


def matmul(x: Any, y: Any) -> Any:
    """One of NumPy's own arrays would ask the other operand's `__array__` for another such."""
    if type(x) is np.ndarray:
        return x @ array_in(y)
    return (array_in(x) if type(y) is np.ndarray and not hasattr(x, "__matmul__") else x) @ y
