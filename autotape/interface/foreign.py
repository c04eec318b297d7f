"""Tells which operands belong to another array library, which then gets its turn to answer."""

from typing import Any

import jax
import numpy as np

from autotape.runtime.tensor import Operand

_OURS = (Operand, np.ndarray, np.generic, jax.Array, str, list, tuple)


def opts_out(value: Any) -> bool:
    """Whether its type asks, in NumPy's way, to handle every operator itself."""
    return getattr(type(value), "__array_ufunc__", True) is None


def is_foreign(value: Any, method: str) -> bool:
    """Whether it cannot become a tensor, and has a `method` with which it could answer."""
    kind = type(value)
    if kind.__module__ == "builtins" or isinstance(value, _OURS):
        return False
    if getattr(kind, method, None) is getattr(object, method, None):
        return False
    try:
        return np.asarray(value).dtype == object
    except (TypeError, ValueError, RuntimeError):  # Lazy and GPU arrays refuse in all these ways.
        return True
