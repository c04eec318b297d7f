"""The JAX kernels of a convolution and of its two transposes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ops.window_geometry import Sizes, Window

# Code that slices once for each element of the window compiles slowly beyond this size.
_MAX_TAPS = 64
# The patches of this many output positions stay in the cache.
_CHUNK_ROWS = 2048
# With so few, gathering patches takes longer than XLA's own weight gradient does.
_FEW_CHANNELS = 8


def transposed(linear: Callable[[Any], Any], shape: Sizes, g: Any) -> Any:
    """The transpose of a linear function of arrays of `shape`, applied to `g`."""
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, g.dtype))(g)[0]


def _taps(x: Any, window: Window) -> list[Any]:
    """For each element of the window, the inputs that it meets."""
    padded, counts = jnp.pad(x, window.padding_of_all_axes), window.counts(x.shape[1:-1])
    strides = np.array((1, *window.strides, 1))
    extent = (np.array((x.shape[0], *counts, x.shape[-1])) - 1) * strides + 1
    starts = (np.pad(np.multiply(tap, window.dilation), 1) for tap in np.ndindex(window.shape))
    return [
        jax.lax.slice(padded, s.tolist(), (s + extent).tolist(), strides.tolist()) for s in starts
    ]


def _native(x: Any, w: Any, window: Window, groups: int) -> Any:
    last = x.ndim - 1
    layout = (0, last, *range(1, last))
    return jax.lax.conv_general_dilated(
        x,
        w,
        window.strides,
        window.padding,
        rhs_dilation=window.dilation,
        dimension_numbers=jax.lax.ConvDimensionNumbers(
            layout, (last, last - 1, *range(last - 1)), layout
        ),
        feature_group_count=groups,
    )


def _on_cpu(x: Any, w: Any, window: Window, groups: int) -> Any:
    if groups == 1 or w.shape[-2] > 1 or math.prod(window.shape) > _MAX_TAPS:
        return _native(x, w, window, groups)
    # XLA's depthwise convolution is many times slower on CPU than a sum of shifted products.
    x = jnp.repeat(x, w.shape[-1] // groups, -1)
    pairs = zip(_taps(x, window), w.reshape(-1, *[1] * (x.ndim - 1), w.shape[-1]), strict=True)
    return functools.reduce(jnp.add, (tap * weight for tap, weight in pairs))


def _native_weight_gradient(x: Any, g: Any, shape: Sizes, window: Window, groups: int) -> Any:
    return transposed(lambda w: _native(x, w, window, groups), shape, g)


def _weight_gradient_on_cpu(x: Any, g: Any, shape: Sizes, window: Window, groups: int) -> Any:
    """Matrix products of patches, a few examples at a time; XLA's own is slower on CPU."""
    if math.prod(window.shape) > _MAX_TAPS or (groups == 1 and x.shape[-1] <= _FEW_CHANNELS):
        return _native_weight_gradient(x, g, shape, window, groups)
    batch, positions = x.shape[0], math.prod(g.shape[1:-1])
    most = max(_CHUNK_ROWS // positions, 1)
    examples = max(size for size in range(1, most + 1) if batch % size == 0)
    rows = examples * positions

    def add_chunk(total: Any, chunk: Any) -> Any:
        taps = [tap.reshape(rows, groups, -1) for tap in _taps(chunk[0], window)]
        patches = jnp.concatenate(taps, -1)
        return total + jnp.einsum("rgp,rgo->gpo", patches, chunk[1].reshape(rows, groups, -1)), None

    chunks = [array.reshape(-1, examples, *array.shape[1:]) for array in (x, g)]
    zeros = jnp.zeros((groups, math.prod(shape[:-1]), shape[-1] // groups), x.dtype)
    return jax.lax.scan(add_chunk, zeros, chunks)[0].swapaxes(0, 1).reshape(shape)


def _bilinear(
    a: Any, b: Any, shape: Sizes, on_cpu: Callable[..., Any], elsewhere: Callable[..., Any]
) -> Any:
    dtype = jnp.result_type(a, b)
    if 0 in (a.size, b.size, *shape):
        return jnp.zeros(shape, dtype)
    wide = jnp.promote_types(dtype, jnp.float32)
    return jax.lax.platform_dependent(
        a.astype(dtype),
        b.astype(dtype),
        cpu=lambda a, b: on_cpu(a.astype(wide), b.astype(wide)).astype(dtype),
        default=elsewhere,
    )


def forward(x: Any, w: Any, window: Window, groups: int) -> Any:
    shape = (x.shape[0], *window.counts(x.shape[1:-1]), w.shape[-1])
    kernels = (functools.partial(f, window=window, groups=groups) for f in (_on_cpu, _native))
    return _bilinear(x, w, shape, *kernels)


def input_gradient(g: Any, w: Any, shape: Sizes, window: Window, groups: int) -> Any:
    def transpose_of(kernel: Callable[..., Any]) -> Callable[..., Any]:
        return lambda g, w: transposed(lambda x: kernel(x, w, window, groups), shape, g)

    return _bilinear(g, w, shape, transpose_of(_on_cpu), transpose_of(_native))


def weight_gradient(x: Any, g: Any, shape: Sizes, window: Window, groups: int) -> Any:
    kernels = (
        functools.partial(f, shape=shape, window=window, groups=groups)
        for f in (_weight_gradient_on_cpu, _native_weight_gradient)
    )
    return _bilinear(x, g, shape, *kernels)
