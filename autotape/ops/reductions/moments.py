"""Variance and standard deviation."""

import math
from typing import Any

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, with_kept_axes
from autotape.gradients.declare import op
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops.elementwise.arithmetic import sqrt
from autotape.ops.elementwise.casts import astype, floating, like, stop_gradient, widened
from autotape.ops.elementwise.kinks import past_kink
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import at_least_float32
from autotape.ops.reductions.basic import Axes, count, count_nonzero, mean, reduced_axes
from autotape.runtime.tensor import Tensor


def _first(x: Any, axis: Axes) -> Any:
    return x[tuple(slice(0, 1) if i in axis else slice(None) for i in range(x.ndim))]


def deviations(x: Tensor, axis: Axes) -> Tensor:
    """`x` minus its mean. Shifting first makes this exactly 0 where all values are equal."""
    x = widened(x)
    shifted = x - _first(x, axis)
    return shifted - mean(shifted, axis, keepdims=True)


def deviations_kernel(x: Any, axis: Axes) -> Any:
    """`deviations` of a JAX array."""
    x = at_least_float32(x)
    shifted = x - _first(x, axis)
    return shifted - namespace(x).mean(shifted, axis, keepdims=True)


def _freedom(x: Any, axis: Axes, correction: float) -> float:
    freedom = count(x, axis) - correction
    return float(freedom) if freedom > 0 else float("nan")


def _var_gradient(g: Tensor, x: Tensor, axis: Axes, correction: float) -> Tensor:
    scale = 2 / _freedom(x, axis, correction)
    return with_kept_axes(g, x.shape, axis) * (deviations(x, axis) * scale)


@op(
    "Var",
    _var_gradient,
    holomorphic=False,
    form=families.custom(families.reduced, batched=families.shifted_axis),
    mixes="axis",
    smooth=True,
)
def _var(x: Any, *, axis: Axes, correction: float, keepdims: bool) -> Any:
    xp = namespace(x)
    squares = xp.sum(xp.square(xp.abs(deviations_kernel(x, axis))), axis, keepdims=keepdims)
    return (squares / _freedom(x, axis, correction)).astype(x.real.dtype)


def _huge(x: Any) -> float:
    """A power of 2 halfway up the range. In this unit, huge values' deviations do not overflow."""
    return 2.0 ** (jnp.finfo(x.dtype).maxexp // 2)


def _std_gradient(g: Tensor, x: Tensor, out: Tensor, axis: Axes, correction: float) -> Tensor:
    x, out = widened(x), widened(with_kept_axes(out, x.shape, axis))
    x = x * where(out > _huge(x), 1 / _huge(x), 1.0)
    spread = _std(x, axis=axis, correction=correction, keepdims=True)
    scores = where(spread == 0, 0, deviations(x, axis) / where(spread == 0, 1, spread))
    g = with_kept_axes(g, x.shape, axis)
    return past_kink(g * (scores / _freedom(x, axis, correction)), g, spread, x)


@op(
    "Std",
    _std_gradient,
    holomorphic=False,
    form=families.custom(families.reduced, batched=families.shifted_axis),
    mixes="axis",
)
def _std(x: Any, *, axis: Axes, correction: float, keepdims: bool) -> Any:
    xp = namespace(x)
    wide = at_least_float32(x)
    huge = xp.any(xp.abs(wide) > _huge(wide), axis, keepdims=True)
    distances = xp.abs(deviations_kernel(xp.where(huge, wide / _huge(wide), wide), axis))
    # Scaled, so that the squares neither overflow nor underflow
    largest = xp.max(distances, axis, keepdims=True, initial=0)
    scale = xp.where(largest == 0, 1, largest)
    squares = xp.sum(xp.square(distances / scale), axis, keepdims=True)
    result = scale * xp.sqrt(squares / _freedom(x, axis, correction))
    result = xp.where(huge, result * _huge(wide), result).astype(x.real.dtype)
    return result if keepdims else xp.squeeze(result, axis)


def _masked_moment(
    kernel: Any, x: Tensor, mask: Tensor, axes: Axes, correction: float, keepdims: bool
) -> Tensor:
    """Entries outside the mask become the mean of the others, and so add nothing to the spread."""
    wide = widened(x)
    # The second pass makes the mean exact where all values are equal.
    rough = stop_gradient(mean(wide, axes, keepdims=True, where=mask))
    centre = rough + mean(wide - rough, axes, keepdims=True, where=mask)
    size = count_nonzero(mask, axes, keepdims=keepdims)
    filled = where(mask, wide, where(with_kept_axes(size, x.shape, axes) == 0, 0, centre))
    moment = kernel(filled, axis=axes, correction=0.0, keepdims=keepdims)
    defined = (size > correction) & (size > 0)
    ratio = count(x, axes) / where(defined, like(size, moment) - correction, 1)
    result = where(defined, moment * (ratio if kernel is _var else sqrt(ratio)), math.nan)
    return result if wide is x else like(result, x)


def _moment(
    kernel: Any,
    name: str,
    x: Any,
    axis: Any,
    dtype: Any,
    correction: float,
    ddof: float,
    keepdims: bool,
    mask: Any,
) -> Tensor:
    if correction and ddof:
        raise InvalidArgumentError(f"{name} got both correction and ddof. They are one argument.")
    x = floating(x if dtype is None else astype(x, dtype))
    axes, correction, keepdims = reduced_axes(name, x, axis), correction or ddof, bool(keepdims)
    if mask is not None:
        return _masked_moment(kernel, x, broadcast_to(mask, x.shape), axes, correction, keepdims)
    return kernel(x, axis=axes, correction=float(correction), keepdims=keepdims)


def var(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = None,
) -> Tensor:
    """The variance over `axis`, or over all axes.

    Args:
        x, axis, dtype, keepdims, where: As for `sum`.
        correction, ddof: Two names for one number: the divisor is `n - correction`.

    >>> at.var([1.0, 3.0], correction=1)
    Tensor(2., shape=(), dtype=float32)
    """
    return _moment(_var, "var", x, axis, dtype, correction, ddof, keepdims, where)


def std(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = None,
) -> Tensor:
    """The standard deviation. Its gradient is 0 where all values are equal.

    Args:
        x, axis, dtype, correction, ddof, keepdims, where: As for `var`.

    >>> at.std([1.0, 3.0])
    Tensor(1., shape=(), dtype=float32)
    """
    return _moment(_std, "std", x, axis, dtype, correction, ddof, keepdims, where)
