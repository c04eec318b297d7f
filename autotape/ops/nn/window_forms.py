"""Convolution and pooling on NumPy arrays, so that a new shape needs no compilation.

A convolution multiplies a strided view of all the windows, which the core's kernel reads in place,
and NumPy copies a few examples at a time. The ops that keep channels apart use a table of *places*.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autotape import core
from autotape.ir.forms import families, rules
from autotape.ir.forms.vectors import vectors_for
from autotape.ir.spec import Spec
from autotape.ops.nn.window_geometry import Padding, Sizes, Window

_MAX_COPIED_ELEMENTS = 2**20
_MAX_TERMS = 256  # That are added one after another in single precision


def _empty(shape: Sizes, like: np.ndarray) -> np.ndarray:
    vectors = vectors_for(like)
    return vectors.empty(shape) if vectors else np.empty(shape, like.dtype)


def _copy(source: Any, target: np.ndarray) -> None:
    if vectors := vectors_for(target):
        vectors.copy(np.asarray(source, target.dtype), target)
    else:
        target[...] = source


def _inside(shape: Sizes, padding: Padding) -> tuple[slice, ...]:
    """The index of an array of this shape in its padded copy."""
    pairs = zip(shape[1:-1], padding, strict=True)
    return (slice(None), *[slice(before, before + size) for size, (before, _) in pairs])


def _padded(x: np.ndarray, padding: Padding, fill: float = 0) -> np.ndarray:
    """In C order."""
    if x.flags.c_contiguous and not any(map(any, padding)):
        return x
    space = [size + sum(pad) for size, pad in zip(x.shape[1:-1], padding, strict=True)]
    whole, inside = _empty((len(x), *space, x.shape[-1]), x), _inside(x.shape, padding)
    _copy(x, whole[inside])
    for axis, kept in enumerate(inside[1:], 1):
        for edge in slice(kept.start), slice(kept.stop, None):
            _copy(fill, whole[(*inside[:axis], edge)])
    return whole


def _windows(padded: np.ndarray, window: Window, counts: Sizes) -> np.ndarray:
    """A view of shape (batch, *counts, *window, channels)."""
    batch, *space, channel = padded.strides
    strides = [
        step * stride
        for steps in (window.strides, window.dilation)
        for step, stride in zip(steps, space, strict=True)
    ]
    shape = (len(padded), *counts, *window.shape, padded.shape[-1])
    return as_strided(padded, shape, (batch, *strides, channel))


def _few_examples(view: np.ndarray) -> Iterator[slice]:
    step = max(1, _MAX_COPIED_ELEMENTS // view[0].size)
    return (slice(start, start + step) for start in range(0, len(view), step))


def _groups(x: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(x, count, -1) if count > 1 else [x]


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts, -1) if len(parts) > 1 else parts[0]


def _convolved(view: np.ndarray, w: np.ndarray, groups: int) -> np.ndarray:
    leading, vectors = w.ndim - 1, vectors_for(w)

    def of_group(view: np.ndarray, w: np.ndarray) -> np.ndarray:
        if vectors:
            return vectors.multiply_windows(view, leading, w)
        return np.concatenate([np.tensordot(view[at], w, leading) for at in _few_examples(view)])

    return _joined(list(map(of_group, _groups(view, groups), _groups(w, groups))))


def _places(shape: Sizes, window: Window) -> np.ndarray:
    """For images of this shape: the pixel that each tap of each window meets, or -1 for padding."""
    pixels = np.arange(math.prod(shape[1:-1]), dtype=np.int32).reshape(1, *shape[1:-1], 1)
    view = _windows(_padded(pixels, window.padding, -1), window, window.counts(shape[1:-1]))
    return view.reshape(-1, math.prod(window.shape))


def _taps(x: np.ndarray, places: np.ndarray, fill: float = 0) -> Iterator[np.ndarray]:
    """For each tap, what it meets, of shape (batch, windows, channels)."""
    pixels = x.reshape(len(x), -1, x.shape[-1])
    return (np.where(column[:, None] < 0, fill, pixels[:, column]) for column in places.T)


def _is_depthwise(weights: Sizes, groups: int) -> bool:
    return groups > 1 and weights[-2:] == (1, groups)


def _by_channel(x: np.ndarray, places: np.ndarray, w: np.ndarray) -> Any:
    if vectors := vectors_for(x):
        return vectors.convolve_channels(x, places, w)
    return sum(map(np.multiply, _taps(x, places), w.reshape(-1, w.shape[-1])))


def forward(x: Any, w: Any, *, window: Window, groups: int) -> Any:
    counts = window.counts(x.shape[1:-1])
    if _is_depthwise(w.shape, groups):
        return _by_channel(x, _places(x.shape, window), w).reshape(len(x), *counts, -1)
    return _convolved(_windows(_padded(x, window.padding), window, counts), w, groups)


def weight_gradient(x: Any, g: Any, *, shape: Sizes, window: Window, groups: int) -> Any:
    vectors = vectors_for(g)
    if _is_depthwise(shape, groups):
        places = _places(x.shape, window)
        if vectors:
            return vectors.correlate_channels(x, places, g).sum(0, np.float64).reshape(shape)
        return np.reshape(
            [(tap * g.reshape(tap.shape)).sum((0, 1)) for tap in _taps(x, places)], shape
        )
    view, positions = _windows(_padded(x, window.padding), window, g.shape[1:-1]), g.ndim - 1
    summed, taps = range(positions), range(positions, view.ndim - 1)

    def of_group(view: np.ndarray, g: np.ndarray) -> Any:
        if vectors:
            return vectors.multiply_windows(view.transpose(*taps, -1, *summed), positions, g)
        return sum(np.tensordot(view[at], g[at], (summed, summed)) for at in _few_examples(view))

    return _joined(list(map(of_group, _groups(view, groups), _groups(g, groups))))


def input_gradient(g: Any, w: Any, *, shape: Sizes, window: Window, groups: int) -> Any:
    """The inputs of one *phase* lie a stride apart, and get a convolution with some of the taps."""
    if _is_depthwise(w.shape, groups):
        places = _places(shape, window)
        # The window in which each tap meets each pixel. The last row takes the padding.
        meetings = np.full((math.prod(shape[1:-1]) + 1, places.shape[1]), -1, np.int32)
        np.put_along_axis(meetings, places, np.arange(len(places))[:, None], 0)
        return _by_channel(g, meetings[:-1], w).reshape(shape)
    rank = len(window.shape)
    by_group = w.reshape(*w.shape[:-1], groups, -1)
    swapped = by_group.swapaxes(-3, -1).reshape(*window.shape, -1, shape[-1])
    axes = [_phases(window, axis, shape[axis + 1]) for axis in range(rank)]
    padding = tuple(
        (
            max([0, *(-starts[0] for _, _, starts, _ in phases)]),
            max([0, *(starts[-1] + count - size for _, _, starts, count in phases)]),
        )
        for phases, size in zip(axes, g.shape[1:-1], strict=True)
    )
    padded, result = _padded(g, padding), _empty(shape, g)
    if tuple(map(len, axes)) != window.strides:
        _copy(0, result)
    for phase in itertools.product(*axes):
        inputs, taps, starts, counts = zip(*phase, strict=True)
        corner = [slice(s[0] + pad[0], None) for s, pad in zip(starts, padding, strict=True)]
        gaps = tuple(s[1] - s[0] if len(s) > 1 else 1 for s in starts)
        dense = Window(tuple(map(len, taps)), (1,) * rank, gaps)
        view = _windows(padded[:, *corner], dense, counts)
        part = _convolved(view, swapped[np.ix_(*taps)], groups)
        if part.shape == shape:
            return part
        _copy(part, result[:, *inputs])
    return result


def _phases(window: Window, axis: int, size: int) -> list[tuple[slice, list[int], list[int], int]]:
    """Of those that some tap meets: the inputs, the taps, the first output of each, and a count."""
    stride, gap, before = window.strides[axis], window.dilation[axis], window.padding[axis][0]
    phases = []
    for first in range(min(stride, size)):
        places = {tap: first + before - tap * gap for tap in reversed(range(window.shape[axis]))}
        if taps := [tap for tap, place in places.items() if place % stride == 0]:
            starts = [places[tap] // stride for tap in taps]
            phases.append(
                (slice(first, None, stride), taps, starts, len(range(first, size, stride)))
            )
    return phases


def largest(x: Any, *, window: Window) -> Any:
    places, shape = _places(x.shape, window), (len(x), *window.counts(x.shape[1:-1]), -1)
    if vectors := vectors_for(x):
        return vectors.largest(x, places).reshape(shape)
    return functools.reduce(np.maximum, _taps(x, places, -math.inf)).reshape(shape)


def share_out(g: Any, x: Any, pooled: Any, *, window: Window) -> Any:
    places = _places(x.shape, window)
    if vectors := vectors_for(x):
        return vectors.share_out(x, places, pooled, g)
    chosen = [
        ((tap == pooled.reshape(tap.shape)) | np.isnan(tap)) & (column[:, None] >= 0)
        for tap, column in zip(_taps(x, places), places.T, strict=True)
    ]
    shares = g.reshape(chosen[0].shape) / np.sum(chosen, 0, g.dtype)
    totals = np.zeros((len(x), math.prod(x.shape[1:-1]) + 1, x.shape[-1]), x.dtype)
    for column, is_chosen in zip(places.T, chosen, strict=True):
        totals[:, column] += np.where(is_chosen, shares, 0)  # The last pixel takes the padding.
    return totals[:, :-1].reshape(x.shape)


def blended(x: Any, axis: int, places: np.ndarray, weights: np.ndarray | None = None) -> Any:
    """Along one axis, the weighted sum at each row of places. The axes after it are channels."""
    rows = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    shape, is_long = (*x.shape[:axis], -1, *x.shape[axis + 1 :]), places.shape[1] > _MAX_TERMS
    if (vectors := vectors_for(x)) and not is_long:
        weights = np.ones(places.shape) if weights is None else weights
        return vectors.blend(rows, places, weights.astype(x.dtype)).reshape(shape)
    terms = rows.take(places, 1)
    if weights is not None:
        terms *= weights[..., None].astype(x.dtype)
    terms[:, places < 0] = 0
    return terms.sum(2, np.float64 if is_long else None).astype(x.dtype, copy=False).reshape(shape)


def window_sums(x: Any, *, window: Window) -> Any:
    """One axis at a time, which takes fewer additions where windows overlap."""
    for axis, count in enumerate(window.counts(x.shape[1:-1])):
        starts = np.arange(count) * window.strides[axis] - window.padding[axis][0]
        places = starts[:, None] + np.arange(window.shape[axis])
        x = blended(x, axis + 1, np.where(places < x.shape[axis + 1], places.clip(-1), -1))
    return x


def spread_over_windows(g: Any, *, shape: Sizes, window: Window) -> Any:
    """Each input adds up the windows that hold it, from the last one that starts no later."""
    for axis in reversed(range(len(window.shape))):
        size, stride = window.shape[axis], window.strides[axis]
        inputs = np.arange(shape[axis + 1])[:, None] + window.padding[axis][0]
        count = g.shape[axis + 1]
        places = np.minimum(inputs // stride, count - 1) - np.arange(min(-(-size // stride), count))
        g = blended(g, axis + 1, np.where(inputs < places * stride + size, places.clip(-1), -1))
    return g


def _of_windows(x: Spec, *others: Spec, window: Window, groups: int = 0) -> Spec:
    channels = (others[0] if groups else x).shape[-1]
    return _of_shape(x, *others, shape=(x.shape[0], *window.counts(x.shape[1:-1]), channels))


def _of_shape(*specs: Spec, shape: Sizes, **attrs: Any) -> Spec:
    rules.require(0 not in shape and not any([spec.weak for spec in specs]))
    rules.require(max(math.prod(each[1:-1]) for each in (shape, specs[0].shape)) < 2**31)
    return rules.real(*specs, shape=shape)


# The core's kernels are quicker than XLA's, and NumPy's copies of the windows are slower.
_PASSES = -4 if core.vectors else 6
FORWARD = families.custom(_of_windows, forward, passes=_PASSES)
INPUT_GRADIENT = families.custom(_of_shape, input_gradient, passes=_PASSES)
WEIGHT_GRADIENT = families.custom(_of_shape, weight_gradient, passes=_PASSES)
LARGEST = families.custom(_of_windows, largest, passes=_PASSES // 4)
SUMS = families.custom(_of_windows, window_sums, passes=_PASSES // 4)
SPREAD = families.custom(_of_shape, spread_over_windows, passes=_PASSES // 4)
SHARE_OUT = families.custom(
    lambda g, x, pooled, *, window: _of_shape(g, x, pooled, shape=x.shape),
    share_out,
    passes=_PASSES // 4,
)
