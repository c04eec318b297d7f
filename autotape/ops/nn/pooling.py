"""Pooling over the spatial axes of a (batch, *space, channels) tensor."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import ones
from autotape.gradients.declare import op
from autotape.ops.elementwise.casts import floating, like, stop_gradient, widened
from autotape.ops.nn import max_pool_kernels, window_forms
from autotape.ops.nn.convolution_kernels import transposed
from autotape.ops.nn.window_geometry import Sizes, Window, per_axis, placed
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

_MAX_UNROLLED = 4
# Code that slices once for each element of the window compiles slowly beyond this size.
_MAX_TAPS = 32


def _cut(x: Any, window: Window, fill: Any = 0) -> Any:
    """Each spatial axis becomes two: the window's position, and the place within it."""
    axes = list(
        enumerate(zip(window.counts(x.shape[1:-1]), window.shape, window.strides, strict=True), 1)
    )
    x = jnp.pad(x, window.padding_of_all_axes, constant_values=fill)
    for axis, (count, size, stride) in reversed(axes):
        if size == stride or count <= 1:
            tiles = jax.lax.slice_in_dim(x, 0, count * size, axis=axis)
            x = tiles.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :])
        else:
            extent = (count - 1) * stride + 1
            taps = [jax.lax.slice_in_dim(x, i, i + extent, stride, axis) for i in range(size)]
            x = jnp.stack(taps, axis + 1)
    return x


def _inner_axes(window: Window) -> Sizes:
    return tuple(range(2, 2 * len(window.shape) + 1, 2))


def _totals(x: Any, window: Window) -> Any:
    return _cut(x, window).sum(_inner_axes(window))


@op(
    "SumPool",
    lambda g, x_spec, window: _spread(g, shape=x_spec.shape, window=window),
    holomorphic=False,
    selects=True,
    form=window_forms.SUMS,
)
def _sum_pool(x: Any, *, window: Window) -> Any:
    return _totals(x, window)


@op(
    "SumPoolGradient",
    lambda g, window: _sum_pool(g, window=window),
    holomorphic=False,
    form=window_forms.SPREAD,
)
def _spread(x: Any, *, shape: Sizes, window: Window) -> Any:
    return transposed(lambda whole: _totals(whole, window), shape, x)


def _is_padded(window: Window) -> bool:
    return any(map(any, window.padding))


def _folded(combine: Any, windows: Any, window: Window) -> Any:
    """Each window's elements combined. On a CPU, XLA fuses this but not a reduction."""
    for axis, size in zip(_inner_axes(window), window.shape, strict=True):
        if size > _MAX_UNROLLED:
            windows = combine.reduce(windows, axis, keepdims=True)
        else:
            windows = functools.reduce(combine, jnp.split(windows, size, axis))
    return windows


def _shares(y: Any, x: Any, pooled: Any, window: Window) -> Any:
    """`y`, cut into windows, over the number of each one's largest values, and 0 at the others."""
    values = _cut(x, window)
    chosen = (values == jnp.expand_dims(pooled, _inner_axes(window))) | (values != values)
    if _is_padded(window):
        chosen &= _cut(jnp.ones((1, *x.shape[1:-1], 1), bool), window)
    ties = _folded(jnp.add, chosen.astype(jnp.int32), window)
    return jnp.where(chosen, y / ties.astype(y.dtype), 0)


@op(
    "MaxPoolTangent",
    lambda g, x, pooled, window: _share_out(g, x, pooled, window=window),
    rectifies=True,
)
def _mean_of_chosen(y: Any, x: Any, pooled: Any, *, window: Window) -> Any:
    return _shares(_cut(y, window), x, pooled, window).sum(_inner_axes(window))


@op(
    "MaxPoolGradient",
    lambda g, x, pooled, window: _mean_of_chosen(g, x, pooled, window=window),
    rectifies=True,
    form=window_forms.SHARE_OUT,
)
def _share_out(y: Any, x: Any, pooled: Any, *, window: Window) -> Any:
    if _has_few_taps(x.shape, window):
        return max_pool_kernels.gradient(y, x, pooled, window)
    shares = _shares(jnp.expand_dims(y, _inner_axes(window)), x, pooled, window)
    return transposed(lambda whole: _cut(whole, window), x.shape, shares)


def _has_few_taps(shape: Sizes, window: Window) -> bool:
    return math.prod(window.shape) <= _MAX_TAPS and 0 not in shape


def _max_pool_gradient(g: Tensor, x: Tensor, out: Tensor, window: Window) -> Tensor:
    return _share_out(widened(g), stop_gradient(x), stop_gradient(out), window=window)


@op("MaxPool", _max_pool_gradient, rectifies=True, form=window_forms.LARGEST)
def _max_pool(x: Any, *, window: Window) -> Any:
    on_cpu = functools.partial(_max_pool_on_cpu, window=window)
    if 0 in x.shape or 0 in window.counts(x.shape[1:-1]):
        return on_cpu(x)
    native = functools.partial(_native_max_pool, window=window)
    return jax.lax.platform_dependent(x, cpu=on_cpu, default=native)


def _native_max_pool(x: Any, window: Window) -> Any:
    sizes, strides = (1, *window.shape, 1), (1, *window.strides, 1)
    lowest = np.array(_lowest(x.dtype), x.dtype)
    return jax.lax.reduce_window(x, lowest, jax.lax.max, sizes, strides, window.padding_of_all_axes)


def _max_pool_on_cpu(x: Any, window: Window) -> Any:
    if _has_few_taps(x.shape, window):
        return max_pool_kernels.largest(x, window, _lowest(x.dtype))
    windows = _cut(x, window, _lowest(x.dtype))
    return _folded(jnp.maximum, windows, window).squeeze(_inner_axes(window))


def _lowest(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.floating):
        return -math.inf
    return False if dtype == jnp.bool_ else jnp.iinfo(dtype).min


def _window(name: str, x: Tensor, window_shape: Any, strides: Any, padding: Any) -> Window:
    rank = x.ndim - 2
    if rank < 1:
        raise InvalidArgumentError(
            f"{name} got x of shape {x.shape}. Pass it as (batch, *space, channels)."
        )
    shape = per_axis(name, "window_shape", window_shape, rank)
    strides = shape if strides is None else per_axis(name, "strides", strides, rank)
    window = placed(name, Window(shape, strides, (1,) * rank), padding, x.shape[1:-1])
    if any(max(pad) >= size for pad, size in zip(window.padding, shape, strict=True)):
        raise InvalidArgumentError(
            f"{name} got padding {window.padding} for a window of {shape}, so a window could hold "
            "only padding. Pad by less than the window's size."
        )
    return window


def max_pool(x: Any, window_shape: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """The largest value in each window. Ties split its gradient equally, as do NaNs.

    Args:
        x: Of shape `(batch, *space, channels)`.
        window_shape, strides: An integer, or one for each spatial axis. By default they are equal.
        padding: As for `conv`, but padding is never the largest value.

    >>> at.nn.max_pool(at.arange(4.0).reshape(1, 4, 1), 2).ravel()
    Tensor([1., 3.], shape=(2,), dtype=float32)
    """
    x = to_tensor(x)
    if spec_of(x).is_complex:
        raise InvalidArgumentError(f"max_pool cannot order {x.dtype} values. Pass real ones.")
    return _max_pool(x, window=_window("max_pool", x, window_shape, strides, padding))


def avg_pool(
    x: Any,
    window_shape: Any,
    strides: Any = None,
    padding: Any = "VALID",
    *,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window.

    Args:
        x, window_shape, strides, padding: As for `max_pool`.
        count_include_pad: Counts padding as zeros, instead of leaving it out.

    >>> at.nn.avg_pool(at.arange(4.0).reshape(1, 4, 1), 2).ravel()
    Tensor([0.5, 2.5], shape=(2,), dtype=float32)
    """
    x = floating(x)
    window = _window("avg_pool", x, window_shape, strides, padding)
    totals = _sum_pool(widened(x), window=window)
    if count_include_pad or not _is_padded(window):
        return like(totals / math.prod(window.shape), x)
    inside = ones(shape=(1, *x.shape[1:-1], 1), dtype=np.dtype(np.float32))
    return like(totals / like(_sum_pool(inside, window=window), totals), x)
