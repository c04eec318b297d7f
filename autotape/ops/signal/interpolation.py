"""Piecewise linear interpolation."""

import math
from typing import Any

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ops.elementwise.absorbing import weighted
from autotape.ops.elementwise.arithmetic import abs
from autotape.ops.elementwise.casts import floating, widened
from autotape.ops.elementwise.selection import where
from autotape.ops.half_precision import narrowed
from autotape.ops.indexing.gather import gather
from autotape.ops.shaping.joining import concat
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


@op("InterpolationKnots")
def _knots(x: Any, xp: Any) -> Any:
    """The knots on either side of each point."""
    start = jnp.clip(jnp.searchsorted(xp, x, "right") - 1, 0, max(len(xp) - 2, 0))
    return start, jnp.minimum(start + 1, len(xp) - 1)


@op("PeriodicOrder")
def _periodic_order(xp: Any) -> Any:
    order = jnp.argsort(xp)
    return jnp.concatenate([order[-1:], order, order[:1]])


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    """The line through `fp` at rising `xp`, read at `x`. A knot has the slope on its right.

    The last knot has the slope on its left. Gradients flow to every argument.
    """
    x, xp, fp = floating(x), floating(xp), floating(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise InvalidArgumentError(
            f"interp got shapes {xp.shape} and {fp.shape}. Give non-empty vectors of one length."
        )
    left, right, period = (z if z is None else to_tensor(z) for z in (left, right, period))
    operands = x, xp, fp, left, right, period
    x, xp, fp = widened(x), widened(xp), widened(fp)
    if period is not None:
        period = abs(period)
        x, xp = x % period, xp % period
        order = _periodic_order(xp)
        xp, fp = gather(xp, order), gather(fp, order)
        xp = concat([xp[:1] - period, xp[1:-1], xp[-1:] + period])
    start, end = _knots(x, xp)
    knot = gather(xp, start)  # These indices need no check of their range.
    below, above, width = x < xp[0], x > xp[-1], gather(xp, end) - knot
    flat = below | above | (width == 0) | (knot == -math.inf)
    share = where(flat, 1, where(flat, 0, x - knot) / where(flat, 1, width))
    inside = weighted(1 - share, gather(fp, start)) + weighted(share, gather(fp, end))
    outside = where(below, fp[0] if left is None else left, fp[-1] if right is None else right)
    return narrowed(where(below | above, outside, inside), *operands)
