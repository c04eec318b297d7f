"""Splits a NumPy index into a box to slice, and integer arrays to gather with."""

import operator
from typing import Any, NamedTuple

import numpy as np

from autotape.errors import BadIndexError, OutOfRangeError
from autotape.ir.caches import memoized
from autotape.ops.arguments import in_range
from autotape.ops.indexing.box import Box
from autotape.runtime.convert import from_data
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor

_WHOLE = (None, None, None)
_PLAIN = frozenset([int, type(None)])


class Index(NamedTuple):
    box: Box
    offsets: tuple[int, ...]
    arrays: tuple[Tensor, ...] = ()
    array_axes: tuple[int, ...] = ()  # The axes of the box that `arrays` index
    destination: int = 0  # Where the arrays' axes go in the result
    sizes: tuple[int, ...] = ()  # Of the axes that `arrays` index

    def checked(self) -> "Index":
        """With arrays that raise if they are out of range, which `parse_index` leaves open."""
        pairs = zip(self.arrays, self.sizes, strict=True)
        return self._replace(arrays=tuple([in_range(x, -n, n, "Index") for x, n in pairs]))


def parse_index(shape: tuple[int, ...], index: Any) -> Index:
    items = tuple(map(_item, index)) if isinstance(index, tuple) else (_item(index),)
    for item in items:
        if type(item) is Tensor:
            return _parse_advanced(shape, items)
    return parse_basic(shape, items)


def parse_loosely(shape: tuple[int, ...], index: Any) -> Index:
    """`parse_index`, where a single integer may be out of range too."""
    try:
        return parse_index(shape, index)
    except OutOfRangeError:
        items = tuple(map(_item, index)) if isinstance(index, tuple) else (_item(index),)
        return _parse_advanced(shape, items)


def plain_key(index: Any) -> tuple | None:
    """The items for `parse_basic`, if the index holds only Python ints, slices of them and None."""
    if type(index) is int:
        return (index,)
    items: list[Any] = []
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            item = start, stop, step = item.start, item.stop, item.step
            if type(start) not in _PLAIN or type(stop) not in _PLAIN or type(step) not in _PLAIN:
                return None
        elif type(item) not in _PLAIN and item is not Ellipsis:
            return None
        items.append(item)
    return tuple(items)


def _item(item: Any) -> Any:
    """An int, None, Ellipsis, a slice as a tuple, or a tensor."""
    kind = type(item)
    if kind is slice:
        try:
            return (
                None if item.start is None else operator.index(item.start),
                None if item.stop is None else operator.index(item.stop),
                None if item.step is None else operator.index(item.step),
            )
        except TypeError:
            raise BadIndexError(f"A slice's bounds must be integers, but got {item}.") from None
    if kind is int or item is None or item is Ellipsis:
        return item
    if isinstance(item, np.integer):
        return int(item)
    tensor = to_tensor(item)
    if tensor.size == 0 and isinstance(item, list | tuple):
        return from_data(item, np.dtype(np.int32))
    if tensor.dtype.kind not in "biu":
        raise BadIndexError(
            f"An index cannot have dtype {tensor.dtype}. Use integers, slices, None, ... or "
            "arrays of integers or booleans."
        )
    return tensor


def _expanded(shape: tuple[int, ...], items: tuple) -> list[Any]:
    """The items with whole slices for the axes left out. The Ellipsis stays, as a separator."""
    used = sum(
        item.ndim if type(item) is Tensor and item.dtype == bool else 1
        for item in items
        if item is not None and item is not Ellipsis
    )
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    if used > len(shape) or len(ellipses) > 1:
        raise BadIndexError(
            f"This index names {used} axes, but the tensor has shape {shape}. Use at most one "
            "index for each axis, and at most one `...`."
        )
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[_WHOLE] * (len(shape) - used), *items[at:]]


@memoized("parsed indices", 4096)
def parse_basic(shape: tuple[int, ...], items: tuple) -> Index:
    corner: list[int | None] = []
    counts, steps, result, offsets = [], [], [], []
    for item in _expanded(shape, items):
        if item is None:
            result.append(1)
        if item is None or item is Ellipsis:
            continue
        size = shape[len(corner)]
        if type(item) is int:
            if not -size <= item < size:
                raise OutOfRangeError(
                    f"Index {item} is out of range for axis {len(corner)} of shape {shape}. Use "
                    f"an index from {-size} to {size - 1}."
                )
            chosen, moves = range(item % size, item % size + 1), size > 1
        else:
            if item[2] == 0:
                raise BadIndexError("A slice's step cannot be 0.")
            chosen = range(size)[slice(*item)]
            # A slice with an open end cannot move without changing its size, unless it skips.
            open_ended = item[0] is None or (item[1] is None and abs(chosen.step) == 1)
            moves = 0 < len(chosen) < size and not open_ended
            result.append(len(chosen))
        low = min(chosen[0], chosen[-1]) if chosen else 0
        corner.append(None if moves else low)
        offsets += [low] if moves else []
        counts.append(len(chosen))
        steps.append(chosen.step if len(chosen) > 1 else 1)
    return Index(Box(tuple(corner), tuple(counts), tuple(steps), tuple(result)), tuple(offsets))


def _parse_advanced(shape: tuple[int, ...], items: tuple) -> Index:
    basic: list[Any] = []
    arrays: list[Tensor] = []
    array_axes: list[int] = []
    advanced_at: list[int] = []
    axis = 0
    for position, item in enumerate(_expanded(shape, items)):
        if item is Ellipsis:
            continue
        if item is None or type(item) is tuple:
            basic.append(item)
            axis += item is not None
            continue
        advanced_at.append(position)
        item = to_tensor(item)
        if item.dtype != bool:
            parts, taken = [item], 1
        else:
            parts, taken = _true_positions(item, shape[axis : axis + item.ndim]), item.ndim
        array_axes += range(len(basic), len(basic) + len(parts))
        arrays += parts
        basic += [_WHOLE] * taken or [None]
        axis += taken
    try:
        np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        raise BadIndexError(
            f"Index arrays of shapes {[array.shape for array in arrays]} must broadcast together."
        ) from None
    adjacent = advanced_at[-1] - advanced_at[0] == len(advanced_at) - 1
    box, offsets, *_ = parse_basic(shape, tuple(basic))
    destination, sizes = array_axes[0] if adjacent else 0, [box.shape[at] for at in array_axes]
    return Index(box, offsets, tuple(arrays), tuple(array_axes), destination, tuple(sizes))


def _true_positions(mask: Tensor, sizes: tuple[int, ...]) -> list[Tensor]:
    if any(n not in (0, size) for n, size in zip(mask.shape, sizes, strict=True)):
        raise BadIndexError(f"A mask of shape {mask.shape} cannot index axes of shape {sizes}.")
    values = mask._data_for_shape("Indexing with a boolean mask")
    return [from_data(positions) for positions in np.nonzero(np.atleast_1d(values))]
