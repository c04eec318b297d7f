"""Convolution and max pooling on NumPy arrays, so that a new shape needs no compilation.

Each works on a strided view of all the windows. For float32 the core's kernels read that in place.
Otherwise NumPy copies the windows, a few examples at a time.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autotape import core
from autotape.ir.forms import families, rules
from autotape.ir.spec import Spec
from autotape.ops.either_library import vectors_for
from autotape.ops.nn.window_geometry import Padding, Sizes, Window

_MAX_COPIED_ELEMENTS = 2**20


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
    if groups > 1 and w.shape[-2:] == (1, groups):
        if vectors:
            return vectors.multiply_windows(view, leading, w, True)
        return sum(view[(..., *tap, slice(None))] * w[tap][0] for tap in np.ndindex(w.shape[:-2]))  # type: ignore[return-value]

    def of_group(view: np.ndarray, w: np.ndarray) -> np.ndarray:
        if vectors:
            return vectors.multiply_windows(view, leading, w, False)
        return np.concatenate([np.tensordot(view[at], w, leading) for at in _few_examples(view)])

    return _joined(list(map(of_group, _groups(view, groups), _groups(w, groups))))


def forward(x: Any, w: Any, *, window: Window, groups: int) -> Any:
    view = _windows(_padded(x, window.padding), window, window.counts(x.shape[1:-1]))
    return _convolved(view, w, groups)


def weight_gradient(x: Any, g: Any, *, shape: Sizes, window: Window, groups: int) -> Any:
    view, positions = _windows(_padded(x, window.padding), window, g.shape[1:-1]), g.ndim - 1
    summed, taps, vectors = range(positions), range(positions, view.ndim - 1), vectors_for(g)
    if groups > 1 and shape[-2:] == (1, groups):
        by_tap = view.transpose(*taps, *summed, -1)
        if vectors:
            return vectors.multiply_windows(by_tap, len(taps), g, True).reshape(shape)
        sums = [(by_tap[tap] * g).sum(tuple(summed)) for tap in np.ndindex(window.shape)]
        return np.reshape(sums, shape)

    def of_group(view: np.ndarray, g: np.ndarray) -> Any:
        if vectors:
            return vectors.multiply_windows(view.transpose(*taps, -1, *summed), positions, g, False)
        return sum(np.tensordot(view[at], g[at], (summed, summed)) for at in _few_examples(view))

    return _joined(list(map(of_group, _groups(view, groups), _groups(g, groups))))


def input_gradient(g: Any, w: Any, *, shape: Sizes, window: Window, groups: int) -> Any:
    """The inputs of one *phase* lie a stride apart, and get a convolution with some of the taps."""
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


def _pooled_windows(x: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    padded = _padded(x, window.padding, -math.inf)
    return padded, _windows(padded, window, window.counts(x.shape[1:-1]))


def largest(x: Any, *, window: Window) -> Any:
    _, view = _pooled_windows(x, window)
    if vectors := vectors_for(x):
        return vectors.largest(view, x.ndim - 1)
    return view.max(tuple(range(x.ndim - 1, view.ndim - 1)))


def share_out(g: Any, x: Any, pooled: Any, *, window: Window) -> Any:
    if any(map(any, window.padding)):
        rules.require(-math.inf not in pooled)  # Or the padding would tie with the largest value.
    padded, view = _pooled_windows(x, window)
    totals = _empty(padded.shape, x)
    _copy(0, totals)
    places = _windows(totals, window, pooled.shape[1:-1])
    if vectors := vectors_for(x):
        vectors.share_out(view, x.ndim - 1, pooled, g, places)
    else:
        taps = [(..., *tap, slice(None)) for tap in np.ndindex(window.shape)]
        chosen = [(view[tap] == pooled) | np.isnan(view[tap]) for tap in taps]
        shares = g / np.sum(chosen, 0, g.dtype)
        for tap, is_chosen in zip(taps, chosen, strict=True):
            places[tap] += np.where(is_chosen, shares, 0)
    return totals[_inside(x.shape, window.padding)]


def _of_windows(x: Spec, *others: Spec, window: Window, groups: int = 0) -> Spec:
    channels = (others[0] if groups else x).shape[-1]
    return _of_shape(x, *others, shape=(x.shape[0], *window.counts(x.shape[1:-1]), channels))


def _of_shape(*specs: Spec, shape: Sizes, **attrs: Any) -> Spec:
    rules.require(0 not in shape and not any([spec.weak for spec in specs]))
    return rules.real(*specs, shape=shape)


# The core's kernels are quicker than XLA's, and NumPy's copies of the windows are slower.
_PASSES = -4 if core.vectors else 6
FORWARD = families.custom(_of_windows, forward, passes=_PASSES)
INPUT_GRADIENT = families.custom(_of_shape, input_gradient, passes=_PASSES)
WEIGHT_GRADIENT = families.custom(_of_shape, weight_gradient, passes=_PASSES)
LARGEST = families.custom(_of_windows, largest, passes=_PASSES // 4)
SHARE_OUT = families.custom(
    lambda g, x, pooled, *, window: _of_shape(g, x, pooled, shape=x.shape),
    share_out,
    passes=_PASSES // 4,
)
