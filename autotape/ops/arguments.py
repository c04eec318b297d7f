"""Normalises the static arguments of ops, with errors that name the function."""

import operator
from typing import Any

import numpy as np

from autotape.errors import AxisError, InvalidArgumentError, OutOfRangeError
from autotape.runtime.state import thread_observer
from autotape.runtime.tensor import Tensor, host_value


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


def extremes(values: np.ndarray | int) -> tuple[int, int]:
    if isinstance(values, int):
        return values, values
    # On small arrays this is several times as fast as `min` and `max`.
    return values.item(values.argmin()), values.item(values.argmax())


def check_host_range(indices: Tensor, low: int, high: int, subject: str) -> None:
    """Raises if integers that came from the host are not all in `[low, high)`.

    While anomalies are detected, so do computed ones.
    """
    values = host_value(indices)
    if isinstance(values, np.ndarray | int) and indices.size:
        for extreme in extremes(values):
            if not low <= extreme < high:
                raise OutOfRangeError(
                    f"{subject} {extreme} is out of range for size {high}. Use values from {low} "
                    f"to {high - 1}."
                )
    elif (observer := thread_observer()) is not None:
        observer.indices_used(indices, low, high, subject)


def on_host(x: Tensor) -> bool:
    return isinstance(host_value(x), np.ndarray | int | float)
