"""The JAX kernels of a convolution and of its two transposes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ops.nn import depthwise_kernels
from autotape.ops.nn.fusion_boundary import computed_once
from autotape.ops.nn.window_geometry import Sizes, Window

# Code that slices once for each element of the window compiles slowly beyond this size.
_MAX_TAPS = 64
# The patches of this many output positions stay in the cache.
_CHUNK_ROWS = 2048
# Gathering patches of so few channels, for so short a sum, is slower than elementwise work.
_FEW_CHANNELS, _FEW_TERMS = 8, 32


def transposed(linear: Callable[[Any], Any], shape: Sizes, g: Any) -> Any:
    """The transpose of a linear function of arrays of `shape`, applied to `g`."""
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, g.dtype))(g)[0]


def _padded(x: Any, window: Window) -> Any:
    """The channels are merged into the last spatial axis, so that the copy has long rows."""
    *outer, (before, after), _ = window.padding_of_all_axes
    channels = x.shape[-1]
    rows = jnp.pad(x.reshape(*x.shape[:-2], -1), (*outer, (before * channels, after * channels)))
    return rows.reshape(*rows.shape[:-1], -1, channels)


def _taps(x: Any, window: Window) -> list[Any]:
    """For each element of the window, the inputs that it meets."""
    padded, counts = _padded(x, window), window.counts(x.shape[1:-1])
    strides = np.array((1, *window.strides, 1))
    extent = (np.array((x.shape[0], *counts, x.shape[-1])) - 1) * strides + 1
    starts = (np.pad(np.multiply(tap, window.dilation), 1) for tap in np.ndindex(window.shape))
    return [
        jax.lax.slice(padded, s.tolist(), (s + extent).tolist(), strides.tolist()) for s in starts
    ]


def _native(x: Any, w: Any, window: Window, groups: int, spacing: Sizes | None = None) -> Any:
    """`spacing` spreads `x` out with zeros.

    Within a loop or a branch, XLA's CPU backend runs any other layout with naive code, a thousand
    times as slowly. So the CPU's gradients transpose their operands into this one.
    """
    last = x.ndim - 1
    layout = (0, last, *range(1, last))
    return jax.lax.conv_general_dilated(
        x,
        w,
        window.strides,
        window.padding,
        lhs_dilation=spacing,
        rhs_dilation=window.dilation,
        dimension_numbers=jax.lax.ConvDimensionNumbers(
            layout, (last, last - 1, *range(last - 1)), layout
        ),
        feature_group_count=groups,
    )


def _is_depthwise(shape: Sizes, groups: int) -> bool:
    return groups > 1 and shape[-2] == 1 and math.prod(shape[:-2]) <= _MAX_TAPS


def _of_few_terms(x: Any, w: Any, window: Window) -> Any:
    """Each input that a window meets, times a row of weights."""
    inputs = [part for tap in _taps(x, window) for part in jnp.split(tap, x.shape[-1], -1)]
    rows = w.reshape(-1, *[1] * (x.ndim - 1), w.shape[-1])
    return computed_once(functools.reduce(jnp.add, map(jnp.multiply, inputs, rows)))


def _on_cpu(x: Any, w: Any, window: Window, groups: int) -> Any:
    if _is_depthwise(w.shape, groups):
        return depthwise_kernels.forward(x, w, window)
    fills_vectors = w.shape[-1] % 8 == 0 and w.dtype.kind == "f"
    has_few_terms = math.prod(w.shape[:-1]) <= _FEW_TERMS and x.shape[-1] <= _FEW_CHANNELS
    if groups == 1 and has_few_terms and fills_vectors:
        return _of_few_terms(x, w, window)
    return _native(x, w, window, groups)


def _native_input_gradient(g: Any, w: Any, shape: Sizes, window: Window, groups: int) -> Any:
    return transposed(lambda x: _native(x, w, window, groups), shape, g)


def _covered(g: Any, window: Window) -> Sizes:
    """How much of each padded axis the windows reach."""
    axes = zip(g.shape[1:-1], window.strides, window.spans, strict=True)
    return tuple((count - 1) * stride + span for count, stride, span in axes)


def _input_gradient_on_cpu(g: Any, w: Any, shape: Sizes, window: Window, groups: int) -> Any:
    if _is_depthwise(w.shape, groups):
        return depthwise_kernels.input_gradient(g, w, shape, window)
    axes = zip(shape[1:-1], _covered(g, window), window.spans, window.padding, strict=True)
    padding = tuple(
        (span - 1 - pad[0], size + pad[0] + span - 1 - n) for size, n, span, pad in axes
    )
    by_group = jnp.flip(w, range(w.ndim - 2)).reshape(*w.shape[:-1], groups, -1)
    flipped = by_group.swapaxes(-3, -1).reshape(*window.shape, -1, shape[-1])
    dense = window._replace(strides=(1,) * len(padding), padding=padding)
    return _native(g, flipped, dense, groups, window.strides)


def _native_weight_gradient(x: Any, g: Any, shape: Sizes, window: Window, groups: int) -> Any:
    return transposed(lambda w: _native(x, w, window, groups), shape, g)


def _weight_gradient_on_cpu(x: Any, g: Any, shape: Sizes, window: Window, groups: int) -> Any:
    if groups == 1 and math.prod(window.shape) == 1:
        positions = [tuple(range(g.ndim - 1))] * 2
        return jnp.tensordot(_taps(x, window)[0], g, positions).reshape(shape)
    if groups == 1:  # `g` slides over `x`, with the examples as the channels.
        axes = zip(x.shape[1:-1], _covered(g, window), window.padding, strict=True)
        padding = tuple((before, n - size - before) for size, n, (before, _) in axes)
        sliding = Window(g.shape[1:-1], window.dilation, window.strides, padding)
        return jnp.moveaxis(_native(x.swapaxes(0, -1), jnp.moveaxis(g, 0, -2), sliding, 1), 0, -2)
    if math.prod(window.shape) > _MAX_TAPS:
        return _native_weight_gradient(x, g, shape, window, groups)
    if _is_depthwise(shape, groups):
        return depthwise_kernels.weight_gradient(x, g, shape, window)
    return _grouped_weight_gradient(x, g, shape, window, groups)


def _grouped_weight_gradient(x: Any, g: Any, shape: Sizes, window: Window, groups: int) -> Any:
    """Matrix products of patches, a few examples at a time; XLA's own is slower on CPU."""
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
    kernels = (
        functools.partial(f, shape=shape, window=window, groups=groups)
        for f in (_input_gradient_on_cpu, _native_input_gradient)
    )
    return _bilinear(g, w, shape, *kernels)


def weight_gradient(x: Any, g: Any, shape: Sizes, window: Window, groups: int) -> Any:
    kernels = (
        functools.partial(f, shape=shape, window=window, groups=groups)
        for f in (_weight_gradient_on_cpu, _native_weight_gradient)
    )
    return _bilinear(x, g, shape, *kernels)
