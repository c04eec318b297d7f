"""The two operators that mean more in a twin than autotape's arrays know."""

from typing import Any

import numpy as np

from autotape.libraries.classes import type_of
from autotape.numpy._arrays.array import Proxy, scalar
from autotape.numpy._arrays.array_likes import array_in
from autotape.numpy._arrays.host import can_be_read

_PYTHONS = (float, int, complex, bool)


def check_divisor(x: Any, y: Any) -> None:
    """Python's numbers raise where NumPy's give inf, and libraries catch that."""
    kind = type(y)
    if kind is float or kind is scalar or kind is int or (kind is Proxy and not y.ndim):
        is_zero = y == 0
        if is_zero is False or is_zero is np.False_:
            return
        if type_of(x) in _PYTHONS and type_of(y) in _PYTHONS:
            if (kind in _PYTHONS or can_be_read(y)) and is_zero:
                type_of(x)(1) / type_of(y)(0)  # For Python's own error


def divide(x: Any, y: Any) -> Any:
    check_divisor(x, y)
    return x / y


def matmul(x: Any, y: Any) -> Any:
    """One of NumPy's own arrays would ask the other operand's `__array__` for another such."""
    if type(x) is np.ndarray:
        return x @ array_in(y)
    return (array_in(x) if type(y) is np.ndarray and not hasattr(x, "__matmul__") else x) @ y
