"""Multiplying at repeated indices. It never divides, so zeros are right at every order."""

from autotape.gradients.core_ops import with_shape
from autotape.ops.creation import ones
from autotape.ops.gather import gather, scatter_set
from autotape.ops.ranges import iota
from autotape.ops.selection import where
from autotape.ops.sorting import argsort
from autotape.runtime.tensor import Tensor


def factors(x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    """For each element of `x`, the product of the values addressed to it."""
    rows, rest = iota(*x.shape[: len(indices)]), x.shape[len(indices) :]
    targets = gather(rows, *indices).ravel()
    count, order = targets.size, argsort(targets)
    targets, values = targets[order], with_shape(values, (count, *rest))[order]
    # A running product within each run of equal targets, whose reach doubles at every step.
    for power in range(max(count - 1, 0).bit_length()):
        earlier = iota(count) - 2**power
        same = (earlier >= 0) & (targets[earlier] == targets)
        values = values * where(with_shape(same, (count,) + (1,) * len(rest)), values[earlier], 1)
    return with_shape(scatter_set(ones((rows.size, *rest), x.dtype), values, targets), x.shape)
