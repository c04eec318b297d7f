"""Reads and writes a strided window of a tensor, as NumPy's views do a block of memory."""

import math
from typing import NamedTuple

import numpy as np

from autotape.gradients.core_ops import broadcast_to, with_shape
from autotape.ir.caches import memoized
from autotape.ir.forms.rules import Shape
from autotape.ops.indexing.box import Box
from autotape.ops.indexing.gather import gather, scatter_set
from autotape.ops.indexing.slices import read_slice, slice_add, slice_set
from autotape.ops.shaping.shapes import permute_dims
from autotape.runtime.convert import from_data
from autotape.runtime.tensor import Tensor

# A box that leaves out at most this many rows is taken for a stencil's, which never moves.
_MAX_MARGIN = 8


class Window(NamedTuple):
    """In elements of the flattened tensor."""

    offset: int
    shape: Shape
    strides: Shape

    def positions(self) -> Tensor:
        steps = np.ix_(*(np.arange(n) * s for n, s in zip(self.shape, self.strides, strict=True)))
        return from_data(np.asarray(sum(steps, self.offset)))


class _Place(NamedTuple):
    """A window as a box of the tensor reshaped to `frame`."""

    frame: Shape
    box: Box | None  # None for all of it
    offsets: Shape
    block: Shape  # The window's shape with its axes in `order`, and with 1 for a stride of 0
    order: Shape | None


def read(tensor: Tensor, window: Window) -> Tensor:
    place = _place(tensor.shape, window)
    if place is None:
        return gather(with_shape(tensor, (tensor.size,)), window.positions())
    if place.box is None:
        block = with_shape(tensor, place.block)
    else:
        block = read_slice(with_shape(tensor, place.frame), *place.offsets, box=place.box)
    if place.order is not None:
        block = permute_dims(block, [*map(place.order.index, range(block.ndim))])
    return block if block.shape == window.shape else broadcast_to(block, window.shape)


def written(tensor: Tensor, window: Window, values: Tensor, adding: bool = False) -> Tensor:
    """The tensor, maybe reshaped, with values of the window's shape and the tensor's dtype."""
    place = _place(tensor.shape, window)
    if place is None or math.prod(place.block) != values.size:
        values = read(tensor, window) + values if adding else values
        return scatter_set(with_shape(tensor, (tensor.size,)), values, window.positions())
    block = values if place.order is None else permute_dims(values, place.order)
    if place.box is None:
        return with_shape(tensor, place.block) + block if adding else block
    write = slice_add if adding else slice_set
    return write(with_shape(tensor, place.frame), block, *place.offsets, box=place.box)


@memoized("boxes of elements", 64)
def element_box(ndim: int) -> Box:
    return Box((None,) * ndim, (1,) * ndim, (1,) * ndim, ())


@memoized("places of windows", 4096)
def _place(shape: Shape, window: Window) -> _Place | None:
    if 0 in window.shape:
        return None
    if place := _in_frame(shape, window):
        return place
    size, count = math.prod(shape), math.prod(window.shape)
    moving = [(n, s) for n, s in zip(window.shape, window.strides, strict=True) if n > 1]
    if [s for _, s in moving] == _strides([n for n, _ in moving]):
        flat = _in_frame((size,), Window(window.offset, (count,), (1,)))
        return flat and flat._replace(
            box=flat.box and flat.box._replace(shape=window.shape), block=window.shape
        )
    # It may be a box of the tensor in another shape, which its strides give away.
    lengths = [size, *sorted({abs(s) for _, s in moving if s}, reverse=True)[:-1], 1]
    pairs = list(zip(lengths, lengths[1:], strict=False))
    if any(outer % inner for outer, inner in pairs):
        return None
    return _in_frame(tuple(outer // inner for outer, inner in pairs), window)


def _strides(shape: Shape | list[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _in_frame(frame: Shape, window: Window) -> _Place | None:
    units = _strides(frame)
    low = [window.offset // unit % size for unit, size in zip(units, frame, strict=True)]
    counts, steps = [1] * len(frame), [1] * len(frame)
    along: dict[int, int] = {}  # The window's axes, by the frame's
    for own, (count, stride) in enumerate(zip(window.shape, window.strides, strict=True)):
        if count == 1 or stride == 0:
            continue
        for axis, unit in enumerate(units):
            last = low[axis] + (count - 1) * (stride // unit)
            if axis not in along and stride % unit == 0 and 0 <= last < frame[axis]:
                along[axis], counts[axis], steps[axis] = own, count, stride // unit
                low[axis] = min(low[axis], last)
                break
        else:
            return None
    order = list(range(len(window.shape)))
    for position, axis in zip(sorted(along.values()), sorted(along), strict=True):
        order[position] = along[axis]
    block = tuple([window.shape[own] if window.strides[own] else 1 for own in order])
    corner = [
        at if count == size or (1 < count and size - count <= min(_MAX_MARGIN, count)) else None
        for at, count, size in zip(low, counts, frame, strict=True)
    ]
    is_whole = tuple(counts) == frame and -1 not in steps
    return _Place(
        frame,
        None if is_whole else Box(tuple(corner), tuple(counts), tuple(steps), block),
        tuple([at for at, fixed in zip(low, corner, strict=True) if fixed is None]),
        block,
        None if order == sorted(order) else tuple(order),
    )
