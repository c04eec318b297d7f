"""Multiplying at repeated indices. It never divides, so zeros are right at every order."""

from autotape.gradients.core_ops import with_shape
from autotape.ops.elementwise.selection import where
from autotape.ops.indexing.gather import gather, scatter_set
from autotape.ops.reductions.running_products import running_products
from autotape.ops.shaping.creation import ones
from autotape.ops.shaping.joining import concat
from autotape.ops.shaping.ranges import iota
from autotape.ops.shaping.shapes import moveaxis
from autotape.ops.sorting.sorts import argsort
from autotape.runtime.tensor import Tensor, spec_of


def factors(x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    """For each element of `x`, the product of the values addressed to it."""
    return multiplied(ones(x.shape, x.dtype), values, *indices)


def multiplied(x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    """Each element of `x` times the values addressed to it."""
    rows, rest = iota(*x.shape[: len(indices)]), x.shape[len(indices) :]
    targets, flat = gather(rows, *indices).ravel(), with_shape(x, (rows.size, *rest))
    values = with_shape(values, (targets.size, *rest))
    if values.size and x.size:
        # The element itself is a factor of its run, since the others' product may be out of range.
        own, targets = gather(flat, targets, zero_fill=True), concat([targets, targets])
        order = argsort(targets)
        targets, values = gather(targets, order), gather(concat([own, values]), order)
        is_copy = (order < len(own)) & _continues(targets, 1)
        values = _running_products(targets, _where_rows(~is_copy, values))
    return with_shape(scatter_set(flat, values, targets), x.shape)


def _continues(targets: Tensor, distance: int) -> Tensor:
    earlier = iota(targets.size) - distance
    return (earlier >= 0) & (gather(targets, earlier) == targets)


def _where_rows(kept: Tensor, values: Tensor) -> Tensor:
    neutral = ones((), values.dtype)
    return where(with_shape(kept, (kept.size,) + (1,) * (values.ndim - 1)), values, neutral)


def _running_products(targets: Tensor, values: Tensor) -> Tensor:
    """Within each run of equal targets."""
    if spec_of(values).inexact:
        return moveaxis(running_products(targets, moveaxis(values, 0, -1), last=False), -1, 0)
    for power in range((targets.size - 1).bit_length()):  # The reach doubles at every step.
        earlier = gather(values, iota(targets.size) - 2**power)
        values = values * _where_rows(_continues(targets, 2**power), earlier)
    return values
