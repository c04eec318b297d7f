"""Gives a result that ops computed the memory order that NumPy would have given it.

Code can see that order: `ravel("K")` follows it, and it decides whether `reshape` gives a view. A
tensor has none, so NumPy's function is run on stand-ins with the operands' strides, once for each
set of layouts. A result that is not in C order becomes a view of its transposed tensor.
"""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autotape.ir.caches import Cache
from autotape.numpy._arrays.array import in_order, ndarray, unproxied
from autotape.numpy._arrays.host import can_be_read, substituted, value_of
from autotape.runtime.mutable import axis_order
from autotape.runtime.state import current_trace, recording_only
from autotape.runtime.tensor import Operand

Function = Callable[..., Any]

# These need no stand-ins. The first give a matrix in C order whatever their operands' order is.
GIVING_C_MATRICES = frozenset({
    np.dot, np.inner, np.linalg.cholesky, np.linalg.inv, np.linalg.solve, np.matmul, np.outer,
})  # fmt: skip
# Like ufuncs, these give C order if all their operands have it.
KEEPING_C_ORDER = GIVING_C_MATRICES | {
    np.all, np.amax, np.amin, np.any, np.argmax, np.argmin, np.clip, np.column_stack,
    np.concatenate, np.cumprod, np.cumsum, np.diag, np.diff, np.hstack, np.linalg.norm, np.max,
    np.mean, np.min, np.prod, np.repeat, np.roll, np.round, np.sort, np.stack, np.std, np.sum,
    np.take, np.tile, np.var, np.vstack, np.where,
}  # fmt: skip
_orders: Cache[tuple] = Cache("memory orders of results", 4096)


def is_in_c_order(value: Any) -> bool:
    """Whether the strides of each array in it shrink from axis to axis. They may leave gaps."""
    value = unproxied(value)
    if type(value) is tuple or type(value) is list:
        return all(map(is_in_c_order, value))
    layout = value._view if type(value) is ndarray else value
    if type(layout) is not np.ndarray:
        return True
    strides = [abs(s) for n, s in zip(layout.shape, layout.strides, strict=True) if n > 1]
    return all(outer > inner for outer, inner in zip(strides, [*strides[1:], 0], strict=False))


def in_numpys_order(result: Any, real: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
    """`result`, of a version of `real`, laid out as that of `real(*args, **kwargs)`."""
    results = result if isinstance(result, tuple | list) else (result,)
    if not any(map(_has_order, results)) or getattr(current_trace(), "is_template", False):
        return result
    if real in GIVING_C_MATRICES and "order" not in kwargs:
        if result.ndim == 2 and result._view is None:
            return result
    is_ufunc = isinstance(real, np.ufunc)
    if (is_ufunc or real in KEEPING_C_ORDER) and "order" not in kwargs:
        if is_in_c_order((results, args, tuple(kwargs.values()))):
            return result
    storages: list[Any] = []
    key = real, _described((args, tuple(kwargs.items())), storages)
    if (orders := _orders.get(key)) is None:
        with recording_only(()):  # Values that are read there cut no derivative.
            _orders.put(key, orders := _orders_in_numpy(real, args, kwargs))
    if len(orders) != len(results):
        return result
    ordered = [
        y if not _has_order(y) or y._storage in storages else in_order(y, order)
        for y, order in zip(results, orders, strict=True)
    ]
    if results is not result:
        return ordered[0]
    return getattr(type(result), "_make", type(result))(ordered)


def gathered_in_numpys_order(result: Any, array: Any, index: Any) -> Any:
    """For `array[index]` with an advanced index, whose axes NumPy puts outermost in memory."""
    if not _has_order(result):
        return result
    index = substituted(index, lambda x: _stand_in(x) if type(x) is ndarray else _filled(x))
    return in_order(result, axis_order(array._layout()[index]))


def _has_order(result: Any) -> bool:
    if type(result) is not ndarray or 0 in (shape := result.shape):
        return False
    return len(shape) - shape.count(1) > 1


def _described(value: Any, storages: list[Any]) -> Any:
    """All of an argument that bears on the order. `storages` gets those of its arrays."""
    value = unproxied(value)
    kind = type(value)
    if kind is tuple or kind is list:
        return tuple([_described(item, storages) for item in value])
    if kind is ndarray:
        storages.append(value._storage)
        return value.shape, value.dtype, value._view is None or value._view.strides
    if kind is np.ndarray:
        return value.shape, value.dtype, value.strides
    if isinstance(value, Operand | jax.Array):
        return value.shape, value.dtype
    return value if value is None or isinstance(value, int | str | np.integer) else kind


def _orders_in_numpy(real: Function, args: tuple, kwargs: dict[str, Any]) -> tuple:
    """A function that checks its operands, such as the edges of bins, may need their values."""
    for replace in (_stand_in, _values_or_stand_in):
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                found = real(*substituted(args, replace), **substituted(kwargs, replace))
        except (ValueError, IndexError):
            continue
        results = found if isinstance(found, tuple | list) else (found,)
        return tuple(axis_order(y) if isinstance(y, np.ndarray) else None for y in results)
    return ()


def _values_or_stand_in(operand: Operand) -> Any:
    return value_of(operand) if can_be_read(operand) else _stand_in(operand)


def _filled(operand: Operand) -> Any:
    """Integers and masks keep their values, which may be sizes. Floats are made up."""
    if operand.dtype.kind in "iub":
        return value_of(operand) if can_be_read(operand) else np.zeros(operand.shape, operand.dtype)
    shape = operand.shape
    values = np.full(shape, 0.5, operand.dtype)
    if len(shape) > 1:  # Any factorization takes such matrices.
        np.einsum("...ii->...i", values[..., : min(shape[-2:]), : min(shape[-2:])])[...] = 1
    return values[()]


def _stand_in(operand: Operand) -> Any:
    values = _filled(operand)
    view = operand._view if type(operand) is ndarray else None
    if view is None or view.ndim < 2 or not view.size:
        return values
    low, high = np.lib.array_utils.byte_bounds(view)
    memory, offset = np.empty(high - low, np.uint8), view.ctypes.data - low
    stand_in = np.ndarray(view.shape, view.dtype, memory, offset, view.strides)
    stand_in[...] = values
    return stand_in
