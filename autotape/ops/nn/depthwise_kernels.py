"""Depthwise convolution for a CPU, as sums of shifted products. XLA's own is 50 times slower.

Each product gathers its own rows of channels. XLA fuses that into one vectorised loop, whereas it
copies a padded input that slices share, and does not vectorise slices that are padded one by one.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ops.nn.fusion_boundary import computed_once
from autotape.ops.nn.window_geometry import Sizes, Window

# The weight gradient writes out this many products, and so reduces that many times less data.
_MAX_SLABS = 32


def _total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def _grid(shape: Sizes) -> list[Any]:
    return [jax.lax.broadcasted_iota(np.int32, shape, axis) for axis in range(len(shape))]


def _read(x: Any, example: Any, positions: Sequence[Any], valid: Any = True) -> Any:
    """The channels at these spatial positions, or zeros outside of `x`."""
    row = example
    for position, size in zip(positions, x.shape[1:-1], strict=True):
        row = row * size + jax.lax.clamp(np.int32(0), position, np.int32(size - 1))
        valid &= (position >= 0) & (position < size)
    numbers = jax.lax.GatherDimensionNumbers((row.ndim,), (0,), (0,))
    rows, sizes = x.reshape(-1, x.shape[-1]), (1, x.shape[-1])
    found = jax.lax.gather(rows, row[..., None], numbers, sizes, mode="promise_in_bounds")
    return jnp.where(valid[..., None], found, 0)


def _offsets(tap: Sequence[Any], window: Window) -> list[Any]:
    axes = zip(tap, window.dilation, window.padding, strict=True)
    return [place * gap - before for place, gap, (before, _) in axes]


def _met(x: Any, example: Any, outputs: Sequence[Any], tap: Sequence[Any], window: Window) -> Any:
    """The inputs that a place in the window meets at these output positions."""
    axes = zip(outputs, window.strides, _offsets(tap, window), strict=True)
    return _read(x, example, [i * stride + offset for i, stride, offset in axes])


def _weight(w: Any, tap: Sizes) -> Any:
    return w[tap].reshape(*[1] * (w.ndim - 1), -1)


def _repeated(x: Any, channels: int) -> Any:
    return jnp.repeat(x, channels // x.shape[-1], -1)


def forward(x: Any, w: Any, window: Window) -> Any:
    example, *outputs = _grid((x.shape[0], *window.counts(x.shape[1:-1])))
    x = _repeated(x, w.shape[-1])
    terms = (_met(x, example, outputs, t, window) * _weight(w, t) for t in np.ndindex(window.shape))
    return computed_once(_total(terms))


def input_gradient(g: Any, w: Any, shape: Sizes, window: Window) -> Any:
    example, *inputs = _grid(shape[:-1])

    def term(tap: Sizes) -> Any:
        outputs, valid = [], True
        for i, stride, offset in zip(inputs, window.strides, _offsets(tap, window), strict=True):
            outputs.append(jax.lax.div(i - offset, np.int32(stride)))
            valid &= outputs[-1] * stride == i - offset
        return _read(g, example, outputs, valid) * _weight(w, tap)

    total = computed_once(_total(map(term, np.ndindex(window.shape))))
    return total if total.shape == shape else total.reshape(*shape, -1).sum(-1)


def weight_gradient(x: Any, g: Any, shape: Sizes, window: Window) -> Any:
    """Adds up slabs of rows for all taps in one loop, while an example is in the cache.

    A reduction is only fast on a whole array, so XLA would first write out every product.
    """
    x, (batch, rows, *others, _), rank = _repeated(x, g.shape[-1]), g.shape, len(window.shape)
    height = -(-rows // _MAX_SLABS)
    whole = rows - rows % height

    def over(starts: range, size: int) -> Any:
        example, *rest = _grid((batch, *window.shape, size, *others))
        tap, (first, *later) = rest[:rank], rest[rank:]
        taps = tuple(range(1, rank + 1))
        total = _total(
            _met(x, example, [first + start, *later], tap, window)
            * jnp.expand_dims(g[:, start : start + size], taps)
            for start in starts
        )
        # A selection keeps the sum out of the reduction's library call, which would unfuse it.
        total = jnp.where(total == 0, 0, total)
        return total.sum((0, *range(rank + 1, 2 * rank + 1)))

    total = over(range(0, whole, height), height)
    if whole < rows:
        total += over(range(whole, whole + 1), rows - whole)
    return total.reshape(shape)
