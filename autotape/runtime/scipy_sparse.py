"""Lets an operator between one of SciPy's own sparse arrays and a tensor be recorded."""

import importlib
import sys
from typing import Any

import numpy as np

from autotape.runtime.state import local

_OPERATORS = frozenset({"__matmul__", "__mul__", "__truediv__"})


def _must_answer(operand: Any) -> bool:
    """A mutable array always does. A Tensor or a Variable does if it cannot leave for SciPy."""
    if hasattr(operand, "_storage") or local.state.trace is not None:
        return True
    is_tracked = any(recorder.tracks(operand) for recorder in local.state.recorders)
    return is_tracked or not operand._current()._is_readable()


def make_scipy_give_way(operand: Any) -> np.ndarray | None:
    """For `__array__` to return, if not None.

    SciPy's operators ignore NumPy's protocols. They let the other operand answer only if it
    converts to an array of one object.
    """
    frame: Any = sys._getframe(1).f_back
    while frame and frame.f_globals.get("__name__", "").startswith("scipy.sparse._"):
        if frame.f_code.co_name in _OPERATORS and _must_answer(operand):
            return np.empty((), object)
        frame = frame.f_back
    return None


def is_taken_over(operand: Any, other: Any) -> bool:
    """Whether `other` is SciPy's sparse array, and the operator is `operand`'s to answer."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(other) and _must_answer(operand)


def sparse_operator(sparse: Any, method: str, operand: Any) -> Any:
    """That method of the sparse array's differentiable version. It is imported only if needed."""
    return importlib.import_module("autotape.scipy._scientific.sparse.operators").call(
        sparse, method, operand
    )
