"""`x[index]` and `x.at[index]`, with all of NumPy's kinds of index."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, with_shape
from autotape.ir.caches import memoized
from autotape.ir.settings import current_settings, wide_enough
from autotape.ops.arguments import drops, in_range
from autotape.ops.elementwise.casts import asarray, floating, like
from autotape.ops.elementwise.selection import maximum, minimum, where
from autotape.ops.indexing.box import Box
from autotape.ops.indexing.gather import gather, look_up, scatter_add, scatter_extreme, scatter_set
from autotape.ops.indexing.index_parsing import (
    Index,
    parse_basic,
    parse_index,
    parse_loosely,
    plain_key,
)
from autotape.ops.indexing.scatter_product import factors, multiplied
from autotape.ops.indexing.slices import read_slice, slice_add, slice_set
from autotape.ops.shaping.shapes import moveaxis
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.widths import is_wide, narrowed


def getitem(x: Any, index: Any) -> Tensor:
    shape = spec_of(x).shape
    if type(index) is int and shape and 0 <= index < shape[0] > 1:
        return read_slice(x, index, box=_row_box(shape))
    if type(index) is Tensor and shape and index.ndim and index.dtype.kind in "iu":
        return look_up(x, in_range(index, -shape[0], shape[0], "Index"))
    key = plain_key(index)
    if key is not None:
        box, offsets = _parsed(shape, key)
        return read_slice(x, *offsets, box=box)
    parsed = parse_index(shape, index)
    if not parsed.arrays:
        return read_slice(x, *parsed.offsets, box=parsed.box)
    gathered = look_up(_indexed_axes_first(to_tensor(x), parsed), *parsed.checked().arrays)
    return _moved(gathered, range(_array_ndim(parsed)), _destinations(parsed))


@memoized("parsed indices", 4096)
def _parsed(shape: tuple[int, ...], key: tuple) -> tuple[Box, tuple]:
    """Parsing an index takes several times as long as logging the op."""
    return parse_basic(shape, key)[:2]


@memoized("boxes of rows", 4096)
def _row_box(shape: tuple[int, ...]) -> Box:
    """One for all rows, since a loop may go through more of them than `_parsed` remembers."""
    return parse_basic(shape, (0,)).box


def _array_ndim(index: Index) -> int:
    return max(array.ndim for array in index.arrays)


def _destinations(index: Index) -> range:
    return range(index.destination, index.destination + _array_ndim(index))


def _moved(x: Tensor, source: Any, destination: Any) -> Tensor:
    return x if tuple(source) == tuple(destination) else moveaxis(x, source, destination)


def _is_whole(x: Tensor, index: Index) -> bool:
    return index.box.counts == x.shape and all(step == 1 for step in index.box.steps)


def _indexed_axes_first(x: Tensor, index: Index) -> Tensor:
    whole = _is_whole(x, index)
    block = (
        with_shape(x, index.box.shape) if whole else read_slice(x, *index.offsets, box=index.box)
    )
    return _moved(block, index.array_axes, range(len(index.arrays)))


def storable(values: Any, x: Tensor) -> Tensor:
    """`values` in the dtype of `x`, unless that drops their fractions or imaginary parts."""
    values, own = to_tensor(values), spec_of(x)
    if values.dtype == own.dtype:
        return values
    if (spec_of(values).inexact, spec_of(values).is_complex) > (own.inexact, own.is_complex):
        raise InvalidArgumentError(
            f"Writing {values.dtype} values into a tensor of {own.dtype} would lose part of "
            "them, and their gradient. Cast one of the two first."
        )
    if own.dtype.kind in "iu" and not own.needs_x64 and is_wide(spec_of(values)):
        values = values if current_settings().x64 else narrowed(values)
    return like(values, own)


class Indexer:
    """What `x.at` gives: index it, then call `set` or `add` for an updated copy of `x`."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> "Selection":
        return Selection(self._x if type(self._x) is Tensor else asarray(self._x), index)


class Selection:
    """Some elements of a tensor. Values are broadcast to them, and cast to the tensor's dtype.

    An index that is out of range raises, unless an update is given `mode="drop"`, which skips it.
    """

    def __init__(self, x: Tensor, index: Any) -> None:
        self._x = x
        self._raw_index = index
        self._index = parse_loosely(x.shape, index)

    def get(self) -> Tensor:
        """`x[index]`."""
        return self._x[self._raw_index]

    def set(self, values: Any, *, mode: str = "raise") -> Tensor:
        """A copy after `x[index] = values`. Of several writes to one element, the last wins."""
        return self._updated(values, slice_set, scatter_set, mode)

    def add(self, values: Any, *, mode: str = "raise") -> Tensor:
        """A copy with `values` added. Every write to an element counts, as in `np.add.at`."""
        return self._updated(values, slice_add, scatter_add, mode)

    def subtract(self, values: Any, *, mode: str = "raise") -> Tensor:
        """A copy with `values` subtracted; see `add`."""
        with wide_enough([spec_of(self._x)]):
            return self.add(-to_tensor(values), mode=mode)

    def multiply(self, values: Any, *, mode: str = "raise") -> Tensor:
        """A copy multiplied by `values`. Every write counts, as in `np.multiply.at`."""
        return self._combined(values, operator.mul, multiplied, mode)

    def divide(self, values: Any, *, mode: str = "raise") -> Tensor:
        """A copy divided by `values`, in floats; see `multiply`."""
        selection = Selection(floating(self._x), self._raw_index)
        return selection._combined(
            values, operator.truediv, lambda x, *rest: x / factors(x, *rest), mode
        )

    def max(self, values: Any, *, mode: str = "raise") -> Tensor:
        """A copy with each element raised to the values for it. Ties split the gradient."""
        return self._combined(values, maximum, functools.partial(scatter_extreme, kind="max"), mode)

    def min(self, values: Any, *, mode: str = "raise") -> Tensor:
        """A copy with each element lowered to the values for it. Ties split the gradient."""
        return self._combined(values, minimum, functools.partial(scatter_extreme, kind="min"), mode)

    def _combined(self, values: Any, combine: Callable, at_indices: Callable, mode: str) -> Tensor:
        def in_box(x: Tensor, fitted: Tensor, *offsets: Any, box: Any) -> Tensor:
            return slice_set(x, combine(self.get(), fitted), *offsets, box=box)

        return self._updated(values, in_box, at_indices, mode)

    def _updated(self, values: Any, in_box: Callable, at_indices: Callable, mode: str) -> Tensor:
        with wide_enough([spec_of(self._x)]):
            return self._written(values, in_box, at_indices, mode)

    def _written(self, values: Any, in_box: Callable, at_indices: Callable, mode: str) -> Tensor:
        x, index = self._x, self._index
        if not drops("x.at[index]", mode) and index.arrays:
            index = index.checked()
        if not index.arrays:
            return in_box(x, self._fitted(values, index.box.shape), *index.offsets, box=index.box)
        block = _indexed_axes_first(x, index)
        rest, at = block.shape[len(index.arrays) :], index.destination
        chosen = np.broadcast_shapes(*(array.shape for array in index.arrays))
        values = self._fitted(values, (*rest[:at], *chosen, *rest[at:]))
        values = _moved(values, _destinations(index), range(len(chosen)))
        is_checked_later = any(map(operator.is_not, index.arrays, self._index.arrays))
        if (
            at_indices is scatter_add
            and is_checked_later
            and spec_of(x).inexact
            and active_recorders()
        ):
            # The gradient of `x` needs no index. With a read that is never chosen, it fails too.
            values = where(False, gather(block, *index.arrays), values)
        block = at_indices(block, values, *index.arrays)
        block = _moved(block, range(len(index.arrays)), index.array_axes)
        if _is_whole(x, index):
            return with_shape(block, x.shape)
        return slice_set(x, block, *index.offsets, box=index.box)

    def _fitted(self, values: Any, shape: tuple[int, ...]) -> Tensor:
        values = storable(values, self._x)
        while values.ndim > len(shape) and values.shape[0] == 1:
            values = with_shape(values, values.shape[1:])
        return values if values.shape == shape else broadcast_to(values, shape)
