"""NumPy's products of two tensors."""

import numbers
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import with_shape
from autotape.gradients.declare import conjugated
from autotape.ops.arguments import one_axis, several_axes
from autotape.ops.linalg.einsum import contract, einsum
from autotape.ops.linalg.matmul import matmul
from autotape.ops.shaping.joining import stack
from autotape.ops.shaping.shapes import moveaxis, ravel, with_rank
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _check_sizes(name: str, x: Tensor, x_axes: Any, y: Tensor, y_axes: Any) -> None:
    sizes = [
        [t.shape[i] for i in several_axes(name, a, t.ndim)] for t, a in ((x, x_axes), (y, y_axes))
    ]
    if sizes[0] != sizes[1]:
        raise InvalidArgumentError(
            f"{name} cannot sum over the sizes {sizes[0]} of shape {x.shape} and {sizes[1]} of "
            f"shape {y.shape}. Make those sizes equal."
        )


def _sum_of_products(name: str, x: Tensor, x_axes: Any, y: Tensor, y_axes: Any) -> Tensor:
    _check_sizes(name, x, x_axes, y, y_axes)
    x_axes, y_axes = several_axes(name, x_axes, x.ndim), several_axes(name, y_axes, y.ndim)
    pairs = dict(zip(y_axes, x_axes, strict=True))
    left, right = tuple(range(x.ndim)), tuple(pairs.get(i, x.ndim + i) for i in range(y.ndim))
    result = tuple(label for label in left + right if label not in x_axes)
    return contract(x, y, left=left, right=right, result=result)


def tensordot(x: Any, y: Any, /, axes: Any = 2) -> Tensor:
    """Sums products over the last `axes` of `x` and the first of `y`, or over two lists of axes.

    Args:
        x, y: The result has the remaining axes of `x`, then those of `y`.
        axes: A count, or a list of axes for each of the two.

    >>> at.tensordot(at.ones((2, 3, 4)), at.ones((3, 5)), ([1], [0])).shape
    (2, 4, 5)
    """
    if isinstance(axes, numbers.Integral) and int(axes) >= 0:
        axes = range(-int(axes), 0), range(axes)
    if isinstance(axes, numbers.Number) or len(axes) != 2:
        raise InvalidArgumentError(
            f"tensordot got axes={axes!r}. Pass a count of axes, or the axes of each operand."
        )
    return _sum_of_products("tensordot", to_tensor(x), axes[0], to_tensor(y), axes[1])


def dot(x: Any, y: Any, /) -> Tensor:
    """Sums products over the last axis of `x` and the second-to-last (or only) axis of `y`.

    Args:
        x, y: Tensors of any rank. Unlike in `matmul`, the result has the other axes of both.

    >>> at.dot([1.0, 2.0], [3.0, 4.0])
    Tensor(11., shape=(), dtype=float32)
    """
    x, y = to_tensor(x), to_tensor(y)
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    return matmul(x, y) if y.ndim <= 2 else _sum_of_products("dot", x, -1, y, -2)


def inner(x: Any, y: Any, /) -> Tensor:
    """Sums products over the last axes, without conjugating."""
    x, y = to_tensor(x), to_tensor(y)
    return _sum_of_products("inner", x, -1, y, -1) if x.ndim and y.ndim else x * y


def vdot(x: Any, y: Any, /) -> Tensor:
    """The dot product of the flattened tensors, with `x` conjugated."""
    return _sum_of_products("vdot", conjugated(ravel(x)), 0, ravel(y), 0)


def outer(x: Any, y: Any, /) -> Tensor:
    """The matrix of each element of `x` times each element of `y`.

    Args:
        x, y: Vectors; other shapes are flattened.

    >>> at.outer([1, 2], [1, 10]).tolist()
    [[1, 10], [2, 20]]
    """
    x = to_tensor(x)
    return with_shape(x, (x.size, 1)) * ravel(y)


def _axis_last(name: str, x: Any, axis: int) -> Tensor:
    x = to_tensor(x)
    return x if one_axis(name, axis, x.ndim) == x.ndim - 1 else moveaxis(x, axis, -1)


def vecdot(x: Any, y: Any, /, *, axis: int = -1) -> Tensor:
    """Dot products along `axis`, with `x` conjugated. The other axes broadcast."""
    x, y = _axis_last("vecdot", x, axis), _axis_last("vecdot", y, axis)
    _check_sizes("vecdot", x, -1, y, -1)
    return einsum("...i,...i", conjugated(x), y)


def matvec(x: Any, y: Any, /) -> Tensor:
    """Each matrix of `x` times each vector of `y`. The other axes broadcast."""
    x, y = to_tensor(x), to_tensor(y)
    _check_sizes("matvec", x, -1, y, -1)
    return einsum("...ij,...j", x, y)


def vecmat(x: Any, y: Any, /) -> Tensor:
    """Each vector of `x`, conjugated, times each matrix of `y`. The other axes broadcast."""
    x, y = to_tensor(x), to_tensor(y)
    _check_sizes("vecmat", x, -1, y, -2)
    return einsum("...i,...ij", conjugated(x), y)


def kron(x: Any, y: Any, /) -> Tensor:
    """The Kronecker product: blocks of `y`, each scaled by an element of `x`."""
    x, y = to_tensor(x), to_tensor(y)
    left, right = with_rank(x.shape, y.ndim), with_rank(y.shape, x.ndim)
    x = with_shape(x, tuple(n for size in left for n in (size, 1)))
    y = with_shape(y, tuple(n for size in right for n in (1, size)))
    return with_shape(x * y, tuple(m * n for m, n in zip(left, right, strict=True)))


def cross(
    x: Any, y: Any, /, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product of 3-vectors along `axis`, or along an axis for each and for the result."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = _axis_last("cross", x, axisa), _axis_last("cross", y, axisb)
    if x.shape[-1] != 3 or y.shape[-1] != 3:
        raise InvalidArgumentError(
            f"cross got vectors of {x.shape[-1]} and {y.shape[-1]} elements. Pass vectors of 3, "
            "with a last element of 0 for those in a plane."
        )
    a, b = ([t[..., i] for i in range(3)] for t in (x, y))
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
