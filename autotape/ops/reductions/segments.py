"""Reductions over the rows that share an id."""

import math
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import with_shape
from autotape.ops.arguments import drops, in_range
from autotape.ops.elementwise.casts import astype, floating, like, widened
from autotape.ops.elementwise.selection import maximum, where
from autotape.ops.indexing.gather import scatter_add, scatter_extreme
from autotape.ops.indexing.taking import index_tensor
from autotape.ops.shaping.creation import full, ones, zeros
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of


def _needed(name: str, ids: Tensor) -> int:
    return max(0, int(ids._data_for_shape(name).max()) + 1) if ids.size else 0


def _layout(
    name: str, data: Tensor, ids: Any, count: int | None, mode: str
) -> tuple[tuple, Tensor]:
    """The result's shape, and the ids as indices into it."""
    ids = index_tensor(name, ids)
    if data.shape[: ids.ndim] != ids.shape:
        raise InvalidArgumentError(
            f"Ids of shape {ids.shape} do not match data of shape {data.shape}. Give one per row."
        )
    count = _needed(f"{name} without num_segments", ids) if count is None else count
    shape = (count, *data.shape[ids.ndim :])
    if not drops(name, mode):
        return shape, in_range(ids, 0, count, "Segment id")
    ids = ids if ids.dtype.itemsize == 8 else astype(ids, int)
    return shape, where(ids < 0, count, ids)  # A negative id does not count from the end.


def segment_sum(
    data: Any, segment_ids: Any, num_segments: int | None = None, *, mode: str = "raise"
) -> Tensor:
    """Row `i` is the sum of the rows with id `i`.

    Args:
        data, segment_ids: The rows, and an integer for each.
        num_segments: The result's length; by default the largest id plus 1. Tracing needs it.
        mode: For an id that is negative or too large: "raise", or "drop" to leave its row out.

    >>> at.segment_sum([1.0, 2.0, 4.0], [0, 1, 0])
    Tensor([5., 2.], shape=(2,), dtype=float32)
    """
    data = to_tensor(data)
    shape, ids = _layout("segment_sum", data, segment_ids, num_segments, mode)
    return scatter_add(zeros(shape, int if data.dtype == bool else data.dtype), data, ids)


def _extreme(kind: str, data: Tensor, segment_ids: Any, count: int | None, mode: str) -> Tensor:
    shape, ids = _layout(f"segment_{kind}", data, segment_ids, count, mode)
    ends: Any = (-math.inf, math.inf) if spec_of(data).inexact else (False, True)
    if data.dtype.kind in "iu":
        ends = np.iinfo(data.dtype).min, np.iinfo(data.dtype).max
    start = full(shape, ends[kind == "min"], data.dtype)
    return scatter_extreme(start, data, ids, kind=kind, seeded=True)


def segment_max(
    data: Any, segment_ids: Any, num_segments: int | None = None, *, mode: str = "raise"
) -> Tensor:
    """The largest of the rows with each id, or the lowest value. Ties split the gradient."""
    return _extreme("max", to_tensor(data), segment_ids, num_segments, mode)


def segment_min(
    data: Any, segment_ids: Any, num_segments: int | None = None, *, mode: str = "raise"
) -> Tensor:
    """The smallest of the rows with each id, or the highest value. Ties split the gradient."""
    return _extreme("min", to_tensor(data), segment_ids, num_segments, mode)


def segment_mean(
    data: Any, segment_ids: Any, num_segments: int | None = None, *, mode: str = "raise"
) -> Tensor:
    """Row `i` is the mean of the rows with id `i`, or 0 if there are none."""
    data, ids = floating(data), to_tensor(segment_ids)
    total = segment_sum(widened(data), ids, num_segments, mode=mode)
    counts = maximum(segment_sum(ones(ids.shape, int), ids, len(total), mode=mode), 1)
    return like(total / with_shape(counts, (len(total),) + (1,) * (total.ndim - 1)), data)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each non-negative integer occurs, or the sum of its `weights`."""
    x = index_tensor("bincount", x)
    weights = ones(x.shape, int) if weights is None else weights
    return segment_sum(weights, x, max(_needed("bincount", x), minlength))
