"""Ops that rearrange one tensor's elements."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients import core_ops
from autotape.gradients.declare import op
from autotape.ir.forms import rules
from autotape.ir.forms.recipes import moving
from autotape.ir.op import Form
from autotape.ir.spec import Spec
from autotape.ops.arguments import integers, one_axis, several_axes, shape_of
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Operand, Tensor, spec_of


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """The same elements in a new shape, in row-major order.

    Args:
        x, shape: The tensor and its new sizes, of which one may be -1.
        copy: Tensors are immutable, so a copy is as good as a view. False raises for host data.

    >>> at.reshape(at.arange(4), (2, -1)).tolist()
    [[0, 1], [2, 3]]
    """
    if copy is False and not isinstance(x, Operand | jax.Array):
        raise InvalidArgumentError("reshape always copies host data. Leave out copy=False.")
    x, sizes = to_tensor(x), integers("reshape", shape)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
        sizes = tuple([x.size // known if size == -1 else size for size in sizes])
    if math.prod(sizes) != spec_of(x).size or (sizes and min(sizes) < 0):
        raise InvalidArgumentError(
            f"Reshape cannot turn shape {x.shape} into {shape}. Keep the number of elements, "
            f"{x.size}, and use -1 for at most one size."
        )
    return core_ops.reshape(x, sizes)


def broadcast_to(x: Any, /, shape: Any) -> Tensor:
    """`x` repeated along new and unit axes to fill `shape`.

    Args:
        x, shape: Their sizes are matched from the last.

    >>> at.broadcast_to([1, 2], (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    return core_ops.broadcast_to(x, shape_of("broadcast_to", shape))


def expand_dims(x: Any, /, axis: Any = 0) -> Tensor:
    """`x` with a new axis of size 1 at each of `axis`.

    Args:
        x, axis: The tensor, and one or several positions in the result.

    >>> at.expand_dims(at.zeros(3), (0, -1)).shape
    (1, 3, 1)
    """
    x = to_tensor(x)
    ndim = x.ndim + len(integers("expand_dims", axis))
    new, sizes = several_axes("expand_dims", axis, ndim), iter(x.shape)
    return core_ops.reshape(x, tuple(1 if i in new else next(sizes) for i in range(ndim)))


def squeeze(x: Any, /, axis: Any = None) -> Tensor:
    """`x` without the given axes of size 1, or without all of them.

    Args:
        x, axis: The tensor, and an axis, a tuple of axes, or None for all of size 1.

    >>> at.squeeze(at.zeros((1, 3, 1)), 0).shape
    (3, 1)
    """
    x = to_tensor(x)
    axes = several_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise InvalidArgumentError(
            f"squeeze cannot drop axis {axis} of shape {x.shape}. Name only axes of size 1."
        )
    return core_ops.reshape(x, tuple(n for i, n in enumerate(x.shape) if n != 1 or i not in axes))


def ravel(x: Any, /) -> Tensor:
    """The elements of `x` along one axis, in row-major order.

    Args:
        x: A tensor of any shape.

    >>> at.ravel([[1, 2], [3, 4]])
    Tensor([1, 2, 3, 4], shape=(4,), dtype=int32)
    """
    return reshape(x, -1)


def _transposed(x: Spec, *, axes: tuple[int, ...]) -> Spec:
    rules.require(len(axes) == x.ndim)
    return rules.moved(x, tuple([x.shape[axis] for axis in axes]))


_TRANSPOSE = Form(
    _transposed,
    lambda call: operator.methodcaller("transpose", call.attrs["axes"]),
    0,
    lambda attrs, batch: {"axes": (*range(len(batch)), *(i + len(batch) for i in attrs["axes"]))},
    native=moving("transpose"),
)


@op(
    "Transpose",
    lambda g, axes: permute_dims(g, sorted(range(len(axes)), key=axes.__getitem__)),
    holomorphic=False,
    form=_TRANSPOSE,
)
def _transpose(x: Any, *, axes: tuple[int, ...]) -> Any:
    return jnp.transpose(x, axes)


def permute_dims(x: Any, /, axes: Any = None) -> Tensor:
    """`x` with its axes in the order `axes`; reversed by default.

    Args:
        x, axes: Axis `i` of the result is axis `axes[i]` of `x`.

    >>> at.transpose(at.zeros((2, 3, 4)), (1, 2, 0)).shape
    (3, 4, 2)
    """
    x = to_tensor(x)
    order = several_axes("permute_dims", axes, x.ndim)
    order = order[::-1] if axes is None else order
    return _transpose(x, axes=order)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged.

    Args:
        x, axis1, axis2: The tensor and the two axes. Negative ones count from the last.

    >>> at.swapaxes(at.zeros((2, 3, 4)), 1, 2).shape
    (2, 4, 3)
    """
    x = to_tensor(x)
    order = list(range(x.ndim))
    first, second = one_axis("swapaxes", axis1, x.ndim), one_axis("swapaxes", axis2, x.ndim)
    order[first], order[second] = second, first
    return permute_dims(x, order)


def matrix_transpose(x: Any, /) -> Tensor:
    """Each matrix in the last two axes, transposed."""
    x = to_tensor(x)
    return _transpose(x, axes=(1, 0)) if x.ndim == 2 else swapaxes(x, -2, -1)


def moveaxis(x: Any, /, source: Any, destination: Any) -> Tensor:
    """`x` with the axes `source` moved to `destination`, and the others in their order.

    Args:
        x: The tensor.
        source, destination: An axis each, or equally many.

    >>> at.moveaxis(at.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = to_tensor(x)
    sources = several_axes("moveaxis", source, x.ndim)
    destinations = several_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(destinations):
        raise InvalidArgumentError("moveaxis needs one destination for each source axis.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return permute_dims(x, order)


def broadcast_shapes(*shapes: Any) -> tuple[int, ...]:
    """The shape that tensors of these shapes broadcast to."""
    sizes = [shape_of("broadcast_shapes", shape) for shape in shapes]
    try:
        return np.broadcast_shapes(*sizes)
    except ValueError:
        raise InvalidArgumentError(
            f"The shapes {sizes} do not broadcast. Counted from the last axis, sizes must be "
            "equal or 1."
        ) from None


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The tensors, each broadcast to their common shape."""
    tensors = [to_tensor(x) for x in arrays]
    common = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x if x.shape == common else core_ops.broadcast_to(x, common) for x in tensors)


def _at_least(arrays: tuple, widen: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Any:
    results = tuple(core_ops.with_shape(x, widen(x.shape)) for x in map(to_tensor, arrays))
    return results[0] if len(results) == 1 else results


def with_rank(shape: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    """`shape` with leading ones, up to `ndim` axes."""
    return (1,) * (ndim - len(shape)) + shape


def atleast_1d(*arrays: Any) -> Any:
    """Each tensor, as a vector if it is a scalar."""
    return _at_least(arrays, lambda shape: with_rank(shape, 1))


def atleast_2d(*arrays: Any) -> Any:
    """Each tensor, as a row if it has fewer than two axes."""
    return _at_least(arrays, lambda shape: with_rank(shape, 2))


def atleast_3d(*arrays: Any) -> Any:
    """Each tensor, as `(1, n, 1)` or `(m, n, 1)` if it has fewer than three axes."""
    return _at_least(arrays, lambda shape: shape if len(shape) > 2 else (*with_rank(shape, 2), 1))


def shape(x: Any, /) -> tuple[int, ...]:
    """The size of each axis."""
    return x.shape if isinstance(x, Operand) else to_tensor(x).shape


def ndim(x: Any, /) -> int:
    """The number of axes."""
    return len(shape(x))


def size(x: Any, /, axis: Any = None) -> int:
    """The number of elements, in all or along `axis`."""
    sizes = shape(x)
    return math.prod(sizes[i] for i in several_axes("size", axis, len(sizes)))
