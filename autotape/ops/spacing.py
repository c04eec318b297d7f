"""Values spaced between two ends, to which gradients flow."""

from typing import Any

from autotape.gradients.core_ops import with_shape
from autotape.ops.arguments import shape_of
from autotape.ops.arithmetic import floor
from autotape.ops.casts import asarray, floating, like
from autotape.ops.exponential import exp, log
from autotape.ops.ranges import along, iota
from autotape.ops.reductions import widened
from autotape.ops.selection import where
from autotape.ops.shapes import broadcast_arrays, moveaxis
from autotape.runtime.convert import checked_dtype
from autotape.runtime.tensor import Tensor


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    axis: int = 0,
    device: Any = None,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, along the new axis `axis`."""
    (num,) = shape_of("linspace", num)
    start, stop = broadcast_arrays(floating(start), floating(stop))
    model = start + stop
    positions = with_shape(iota(num), along(0, model.ndim + 1, num))
    steps = max(num - bool(endpoint), 1)
    share = like(positions, widened(model)) / steps
    values = start * (1 - share) + stop * share
    values = where(positions == 0, start, where(positions == steps, stop, values))
    dtype = model.dtype if dtype is None else checked_dtype(dtype)
    if dtype.kind in "iu":
        # Multiplying before dividing keeps whole numbers whole.
        values = floor(start + (stop - start) * like(positions, share) / steps)
    return asarray(moveaxis(values, 0, axis), dtype, device)


def logspace(
    start: Any, stop: Any, /, num: int = 50, endpoint: bool = True, base: float = 10.0
) -> Tensor:
    """`base` to the powers `linspace(start, stop, num)`."""
    return base ** linspace(start, stop, num, endpoint)


def geomspace(start: Any, stop: Any, /, num: int = 50, endpoint: bool = True) -> Tensor:
    """`num` values from `start` to `stop`, of one sign, with a constant ratio."""
    start, stop = floating(start), floating(stop)
    direction = start / abs(start)
    return direction * exp(linspace(log(abs(start)), log(stop / direction), num, endpoint))
