"""Values spaced between two ends, to which gradients flow."""

import math
from typing import Any

import numpy as np

from autotape.gradients.core_ops import with_shape
from autotape.ops.arguments import shape_of
from autotape.ops.elementwise.casts import asarray, floating, like, widened
from autotape.ops.elementwise.exponential import exp, log
from autotape.ops.elementwise.rounding import floor
from autotape.ops.elementwise.selection import where
from autotape.ops.promotion import result_type
from autotape.ops.shaping.ranges import along, iota
from autotape.ops.shaping.shapes import broadcast_arrays, moveaxis
from autotape.runtime.convert import checked_dtype
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`.

    Args:
        start, stop: Numbers, or tensors that broadcast together.
        num, axis: The size and the position of the new axis.
        endpoint: Whether the last value is `stop`, or one step short of it.
        retstep: Also returns the spacing, which is NaN if there is no interval.
        dtype, device: The result's.

    >>> at.linspace(0, 1, 3)
    Tensor([0. , 0.5, 1. ], shape=(3,), dtype=float32)
    """
    (num,) = shape_of("linspace", num)
    steps = max(num - bool(endpoint), 1)
    whole = dtype is not None and checked_dtype(dtype).kind in "iu"
    values: Any
    if {type(start), type(stop)} <= {int, float}:
        # In float64, and the same in every mode: compiled code may fuse the product and the sum.
        values = np.linspace(float(start), float(stop), num, endpoint)
        values = np.floor(values) if whole else values
    else:
        dtype = result_type(to_tensor(start), to_tensor(stop), float) if dtype is None else dtype
        start, stop = broadcast_arrays(floating(start), floating(stop))
        distance = stop - start
        positions = like(with_shape(iota(num), along(0, start.ndim + 1, num)), widened(distance))
        # Multiplying before dividing keeps whole numbers whole.
        offsets = distance * positions / steps if whole else widened(distance) / steps * positions
        values = start + offsets
        values = _with_exact_ends(values, start, stop, endpoint)
        values = floor(values) if whole else values
    values = asarray(values, dtype, device)
    values = moveaxis(values, 0, axis) if axis else values
    if retstep:
        return values, floating(stop - start) / (steps if num > bool(endpoint) else math.nan)
    return values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    """`base` to the powers `linspace(start, stop, num)`."""
    start, stop, _ = broadcast_arrays(start, stop, base)
    return asarray(moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis), dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    """`num` values from `start` to `stop`, of one sign, with a constant ratio."""
    start, stop = floating(start), floating(stop)
    direction = start / abs(start)
    values = direction * exp(linspace(log(abs(start)), log(stop / direction), num, endpoint))
    return asarray(moveaxis(_with_exact_ends(values, start, stop, endpoint), 0, axis), dtype)


def _with_exact_ends(values: Tensor, start: Tensor, stop: Tensor, endpoint: bool) -> Tensor:
    num = values.shape[0]
    positions = with_shape(iota(num), along(0, values.ndim, num))
    return where(positions == 0, start, where(positions == num - bool(endpoint), stop, values))
