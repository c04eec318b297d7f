"""Sums and means over the rows that share an id."""

from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import with_shape
from autotape.ops.casts import floating, like
from autotape.ops.creation import ones, zeros
from autotape.ops.gather import scatter_add
from autotape.ops.reductions import widened
from autotape.ops.selection import maximum
from autotape.ops.taking import index_tensor, without_negatives
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _needed(name: str, ids: Tensor) -> int:
    return int(ids._data_for_shape(name).max()) + 1 if ids.size else 0


def segment_sum(data: Any, segment_ids: Any, num_segments: int | None = None) -> Tensor:
    """Row `i` is the sum of the rows with id `i`. Give `num_segments` to trace it."""
    data, ids = to_tensor(data), index_tensor("segment_sum", segment_ids)
    if data.shape[: ids.ndim] != ids.shape:
        raise InvalidArgumentError(
            f"Ids of shape {ids.shape} do not match data of shape {data.shape}. Give one per row."
        )
    count = _needed("Leaving out num_segments", ids) if num_segments is None else num_segments
    total = zeros((count, *data.shape[ids.ndim :]), int if data.dtype == bool else data.dtype)
    return scatter_add(total, data, without_negatives(ids, count, "Segment id"))


def segment_mean(data: Any, segment_ids: Any, num_segments: int | None = None) -> Tensor:
    """Row `i` is the mean of the rows with id `i`, or 0 if there are none."""
    data, ids = floating(data), to_tensor(segment_ids)
    total = segment_sum(widened(data), ids, num_segments)
    counts = maximum(segment_sum(ones(ids.shape, int), ids, len(total)), 1)
    return like(total / with_shape(counts, (len(total),) + (1,) * (total.ndim - 1)), data)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each non-negative integer occurs, or the sum of its `weights`."""
    x = index_tensor("bincount", x)
    weights = ones(x.shape, int) if weights is None else weights
    return segment_sum(weights, x, max(_needed("bincount", x), minlength))
