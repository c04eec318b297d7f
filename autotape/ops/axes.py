"""Helpers for functions that work along one axis."""

from typing import Any

from autotape.ops.arguments import one_axis
from autotape.ops.shaping.shapes import ravel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def with_axis(name: str, x: Any, axis: Any) -> tuple[Tensor, int]:
    """The tensor and a non-negative axis; None stands for the flattened tensor's."""
    x = to_tensor(x)
    if axis is None:
        return (x if x.ndim == 1 else ravel(x)), 0
    return x, one_axis(name, axis, x.ndim)


def on_axis(x: Tensor, axis: int, index: Any) -> Tensor:
    """`x` indexed on one non-negative axis."""
    return x[(*(slice(None),) * axis, index)]


def span(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    """`x[start:stop]` along a non-negative axis."""
    return on_axis(x, axis, slice(start, stop))


def with_length(x: Tensor, axis: int, length: int) -> tuple[int, ...]:
    """The shape of `x`, with another length along a non-negative axis."""
    return (*x.shape[:axis], length, *x.shape[axis + 1 :])
