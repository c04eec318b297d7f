"""Variance and standard deviation."""

from typing import Any

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import with_kept_axes
from autotape.gradients.declare import op
from autotape.ops.casts import floating
from autotape.ops.reductions import Axes, count, mean, reduced_axes, widened
from autotape.ops.selection import where
from autotape.runtime.tensor import Tensor


def _first(x: Any, axis: Axes) -> Any:
    return x[tuple(slice(0, 1) if i in axis else slice(None) for i in range(x.ndim))]


def deviations(x: Tensor, axis: Axes) -> Tensor:
    """`x` minus its mean. Shifting first makes this exactly 0 where all values are equal."""
    x = widened(x)
    shifted = x - _first(x, axis)
    return shifted - mean(shifted, axis, keepdims=True)


def _wide_deviations(x: Any, axis: Axes) -> Any:
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    shifted = x - _first(x, axis)
    return jnp.abs(shifted - jnp.mean(shifted, axis, keepdims=True))


def _freedom(x: Any, axis: Axes, correction: float) -> float:
    freedom = count(x, axis) - correction
    return float(freedom) if freedom > 0 else float("nan")


def _var_gradient(g: Tensor, x: Tensor, axis: Axes, correction: float) -> Tensor:
    scale = 2 / _freedom(x, axis, correction)
    return with_kept_axes(g, x.shape, axis) * (deviations(x, axis) * scale)


@op("Var", _var_gradient, holomorphic=False)
def _var(x: Any, *, axis: Axes, correction: float, keepdims: bool) -> Any:
    squares = jnp.sum(jnp.square(_wide_deviations(x, axis)), axis, keepdims=keepdims)
    return (squares / _freedom(x, axis, correction)).astype(x.real.dtype)


def _std_gradient(g: Tensor, x: Tensor, out: Tensor, axis: Axes, correction: float) -> Tensor:
    spread = with_kept_axes(out, x.shape, axis)
    scores = where(spread == 0, 0, deviations(x, axis) / where(spread == 0, 1, spread))
    return with_kept_axes(g, x.shape, axis) * (scores / _freedom(x, axis, correction))


@op("Std", _std_gradient, holomorphic=False)
def _std(x: Any, *, axis: Axes, correction: float, keepdims: bool) -> Any:
    distances = _wide_deviations(x, axis)
    # Scaled, so that the squares neither overflow nor underflow
    largest = jnp.max(distances, axis, keepdims=True, initial=0)
    scale = jnp.where(largest == 0, 1, largest)
    squares = jnp.sum(jnp.square(distances / scale), axis, keepdims=True)
    result = (scale * jnp.sqrt(squares / _freedom(x, axis, correction))).astype(x.real.dtype)
    return result if keepdims else jnp.squeeze(result, axis)


def _moment(
    kernel: Any, name: str, x: Any, axis: Any, correction: float, ddof: float, keepdims: bool
) -> Tensor:
    if correction and ddof:
        raise InvalidArgumentError(f"{name} got both correction and ddof. They are one argument.")
    x = floating(x)
    axes = reduced_axes(name, x, axis)
    return kernel(x, axis=axes, correction=float(correction or ddof), keepdims=bool(keepdims))


def var(
    x: Any, /, axis: Any = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance over `axis`, with divisor `n - correction`. `ddof` is NumPy's name for it."""
    return _moment(_var, "var", x, axis, correction, ddof, keepdims)


def std(
    x: Any, /, axis: Any = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The standard deviation; see `var`. Its gradient is 0 where all values are equal."""
    return _moment(_std, "std", x, axis, correction, ddof, keepdims)
