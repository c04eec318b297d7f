"""Normalises the static arguments of ops, with errors that name the function."""

import operator
from typing import Any

import numpy as np

from autotape.errors import AxisError, InvalidArgumentError
from autotape.ir.ranges import IN_RANGE, require_in_range
from autotape.ir.settings import current_settings
from autotape.runtime.dispatch import apply
from autotape.runtime.state import thread_observer
from autotape.runtime.tensor import Tensor, host_value, spec_of
from autotape.runtime.widths import values_at_hand


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidArgumentError(f"{name} needs an integer, but got {value!r}.") from None


def integers(name: str, values: Any) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    if isinstance(values, (tuple, list, range)) or getattr(values, "ndim", 0) > 0:
        return tuple([value if type(value) is int else integer(name, value) for value in values])
    return (integer(name, values),)


def shape_of(name: str, shape: Any) -> tuple[int, ...]:
    sizes = integers(name, shape)
    if any(size < 0 for size in sizes):
        raise InvalidArgumentError(f"{name} got the shape {sizes}. Sizes cannot be negative.")
    return sizes


def one_axis(name: str, axis: Any, ndim: int) -> int:
    """A non-negative axis."""
    axis = integer(name, axis)
    if not -ndim <= axis < ndim:
        raise AxisError(
            f"{name} got axis {axis} for {ndim} dimensions. Use an axis from {-ndim} to {ndim - 1}."
        )
    return axis % ndim


def several_axes(name: str, axis: Any, ndim: int) -> tuple[int, ...]:
    """Distinct non-negative axes, in the order given; None stands for all."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (one_axis(name, axis, ndim),)
    axes = tuple(one_axis(name, item, ndim) for item in integers(name, axis))
    if len(set(axes)) != len(axes):
        raise InvalidArgumentError(f"{name} got the axes {axis}. Name each axis once.")
    return axes


def in_range(indices: Tensor, low: int, high: int, subject: str) -> Tensor:
    """The indices, which must be in `[low, high)`. Use what this gives in their place.

    Those from the host raise now. Computed ones raise when a result that depends on them is read.
    """
    values = host_value(indices)
    if not indices.size:
        return indices
    if values is None and spec_of(indices).needs_x64 and not current_settings().x64:
        values = values_at_hand(indices)
    if isinstance(values, np.ndarray | int):
        require_in_range(values, low, high, subject)
        return indices
    if (observer := thread_observer()) is not None:
        observer.indices_used(indices, low, high, subject)
    return apply(IN_RANGE, (indices, low, high), {"subject": subject})


def drops(name: str, mode: str) -> bool:
    """Whether indices that are out of range are to be ignored."""
    if mode not in ("raise", "drop"):
        raise InvalidArgumentError(f'{name} got mode={mode!r}. Use "raise" or "drop".')
    return mode == "drop"


def on_host(x: Tensor) -> bool:
    return isinstance(host_value(x), np.ndarray | int | float)
