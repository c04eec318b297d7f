"""Max pooling and its gradient as elementwise work on slices, which XLA fuses and vectorises.

On a CPU that is ten times as fast as `reduce_window`, or as stacking the windows.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ops.nn.fusion_boundary import computed_once
from autotape.ops.nn.window_geometry import Sizes, Window

# XLA does not vectorise a loop over more padded slices, so they then share a padded copy.
_MAX_PADDED_TERMS = 4


def _region(x: Any, starts: Iterable[int], counts: Sizes, fill: Any) -> Any:
    """`counts` elements from `starts` on each spatial axis, with `fill` outside of `x`."""
    index, padding = [slice(None)], [(0, 0, 0)]
    for start, count, size in zip(map(int, starts), counts, x.shape[1:-1], strict=True):
        first, last = (min(max(i, 0), size) for i in (start, start + count))
        before = min(max(-start, 0), count)
        index.append(slice(first, last))
        padding.append((before, count - before - (last - first), 0))
    x, padding = x[tuple(index)], [*padding, (0, 0, 0)]
    return jax.lax.pad(x, np.array(fill, x.dtype), padding) if np.any(padding) else x


def _phases(x: Any, window: Window) -> Iterator[tuple[Any, Any]]:
    """For each place in the window, a strided slice, and where the first window meets it."""
    before = [pad[0] for pad in window.padding]
    for place in np.ndindex(window.shape):
        starts, phases = np.divmod(np.subtract(place, before), window.strides)
        first = np.minimum(phases, x.shape[1:-1]).tolist()
        yield jax.lax.slice(x, (0, *first, 0), x.shape, (1, *window.strides, 1)), starts


def largest(x: Any, window: Window, lowest: Any) -> Any:
    """Each slice is padded alone, since XLA copies a padded array that has several users."""
    counts = window.counts(x.shape[1:-1])
    taps = (_region(part, starts, counts, lowest) for part, starts in _phases(x, window))
    return computed_once(functools.reduce(jnp.maximum, taps))


def _is_chosen(x: Any, out: Any) -> Any:
    return (x == out) | (x != x)


def _ties(x: Any, out: Any, window: Window, dtype: Any) -> Any:
    def count(part: Any, starts: Any) -> Any:
        # Only the windows in which this place is not padding
        first = np.maximum(-starts, 0)
        sizes = np.minimum(out.shape[1:-1], part.shape[1:-1] - starts) - first
        sizes = tuple(np.maximum(sizes, 0).tolist())
        chosen = _is_chosen(_region(part, first + starts, sizes, 0), _region(out, first, sizes, 0))
        return _region(chosen.astype(dtype), -first, out.shape[1:-1], 0)

    return functools.reduce(jnp.add, itertools.starmap(count, _phases(x, window)))


def _interleaved(outer: Sequence[int], inner: Sequence[int]) -> Sizes:
    return tuple(itertools.chain.from_iterable(zip(outer, inner, strict=True)))


def gradient(g: Any, x: Any, out: Any, window: Window) -> Any:
    """Each input collects its shares from the windows that hold it, so nothing is scattered.

    An axis is split into cells of one stride. All cells meet the windows around them alike.
    """
    (batch, *space, channels), rank = x.shape, x.ndim - 2
    strides, sizes = np.array(window.strides), np.array(window.shape)
    before = np.array([pad[0] for pad in window.padding])
    cells, whole = (tuple((-(-np.array(space) // strides) * n).tolist()) for n in (1, strides))
    # Cell i meets the windows i + nearest to i + nearest + reach - 1.
    nearest = -((sizes - 1 - before) // strides)
    reach = (strides - 1 + before) // strides - nearest + 1
    sources, origin = [out, g / _ties(x, out, window, g.dtype)], nearest
    if reach.prod() > _MAX_PADDED_TERMS:
        extent = tuple((cells + reach - 1).tolist())
        sources, origin = [_region(a, nearest, extent, 0) for a in sources], 0 * nearest
    split = _region(x, (0,) * rank, whole, 0)
    split = split.reshape(batch, *_interleaved(cells, window.strides), channels)
    inner = tuple(range(2, 2 * rank + 1, 2))

    def term(offset: Sizes) -> Any:
        starts = origin + offset
        top, share = (jnp.expand_dims(_region(a, starts, cells, 0), inner) for a in sources)
        chosen = _is_chosen(split, top)
        first = (strides * (nearest + offset) - before).tolist()
        for axis, start, size in zip(inner, first, window.shape, strict=True):
            if start > 0 or start + size < split.shape[axis]:
                others = [other for other in range(split.ndim) if other != axis]
                phase = jnp.expand_dims(jnp.arange(split.shape[axis]), others)
                chosen &= (phase >= start) & (phase < start + size)
        return jnp.where(chosen, share, 0)

    total = functools.reduce(jnp.add, map(term, np.ndindex(*reach)))
    return _region(total.reshape(batch, *whole, channels), (0,) * rank, tuple(space), 0)
