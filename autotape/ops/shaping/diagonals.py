"""The diagonals and triangles of matrices."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.spec import Spec
from autotape.ops.arguments import integer, several_axes
from autotape.ops.reductions.basic import sum
from autotape.ops.shaping.shapes import moveaxis, ravel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _positions(shape: tuple[int, ...], offset: int) -> tuple[Any, ...]:
    row, column = max(-offset, 0), max(offset, 0)
    steps = np.arange(min(shape[-2] - row, shape[-1] - column))
    return ..., steps + row, steps + column


def _diagonal_spec(x: Spec, *, offset: int) -> Spec:
    return rules.strong(x, (*x.shape[:-2], len(_positions(x.shape, offset)[1])))


@op(
    "Diagonal",
    lambda g, x_spec, offset: _embed_diagonal(g, shape=x_spec.shape[-2:], offset=offset),
    holomorphic=False,
    form=families.custom(_diagonal_spec, passes=2),
    selects=True,
)
def _diagonal(x: Any, *, offset: int) -> Any:
    return x[_positions(x.shape, offset)]


def _embedded_spec(x: Spec, *, shape: tuple[int, int], offset: int) -> Spec:
    return rules.strong(x, x.shape[:-1] + shape)


def _numpy_embedded(x: Any, *, shape: tuple[int, int], offset: int) -> Any:
    matrices = np.zeros(x.shape[:-1] + shape, x.dtype)
    matrices[_positions(shape, offset)] = x
    return matrices


@op(
    "EmbedDiagonal",
    lambda g, offset: _diagonal(g, offset=offset),
    holomorphic=False,
    form=families.custom(_embedded_spec, _numpy_embedded, passes=2),
)
def _embed_diagonal(x: Any, *, shape: tuple[int, int], offset: int) -> Any:
    return jnp.zeros(x.shape[:-1] + shape, x.dtype).at[_positions(shape, offset)].set(x)


def diagonal_matrices(x: Tensor, offset: int = 0) -> Tensor:
    """Square matrices that have the last axis of `x` on a diagonal."""
    size = x.shape[-1] + abs(offset)
    return _embed_diagonal(x, shape=(size, size), offset=offset)


def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, as a new last axis. A positive `offset` is above the main one."""
    x = to_tensor(x)
    axes = several_axes("diagonal", (axis1, axis2), x.ndim)
    if axes != (x.ndim - 2, x.ndim - 1):
        x = moveaxis(x, axes, (-2, -1))
    return _diagonal(x, offset=integer("diagonal", offset))


def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of a `diagonal`.

    Args:
        x, axis1, axis2: The tensor, and the axes of its matrices: by default the first two.
        offset: How far the diagonal lies above the main one.
        dtype: The dtype to compute in.

    >>> at.trace([[1, 2], [3, 4]])
    Tensor(5, shape=(), dtype=int32)
    """
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def diag(x: Any, /, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has a vector as its diagonal `k`.

    Args:
        x, k: A vector or a matrix, and how far the diagonal lies above the main one.

    >>> at.diag([1, 2]).tolist()
    [[1, 0], [0, 2]]
    """
    x = to_tensor(x)
    if x.ndim not in (1, 2):
        raise InvalidArgumentError(
            f"diag got shape {x.shape}. Pass a vector or a matrix, or use diagonal or diagflat."
        )
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def diagflat(x: Any, /, k: int = 0) -> Tensor:
    """The matrix that has the flattened `x` as its diagonal `k`."""
    return diagonal_matrices(ravel(x), integer("diagflat", k))


@op(
    "Triangle",
    lambda g, k, lower: _triangle(g, k=k, lower=lower),
    holomorphic=False,
    form=families.custom(lambda x, **_: rules.strong(x), batched=families.same_attrs),
    selects=True,
)
def _triangle(x: Any, *, k: int, lower: bool) -> Any:
    xp = namespace(x)
    return xp.tril(x, k) if lower else xp.triu(x, k)


def _triangle_of(name: str, x: Any, k: int) -> Tensor:
    x = to_tensor(x)
    if x.ndim == 0:
        raise InvalidArgumentError(f"{name} got a scalar. Pass a matrix or a stack of matrices.")
    x = broadcast_to(x, x.shape * 2) if x.ndim == 1 else x
    k = max(-x.shape[-2], min(integer(name, k), x.shape[-1]))
    return _triangle(x, k=k, lower=name == "tril")


def tril(x: Any, /, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`.

    Args:
        x, k: Matrices in the last two axes, and how far the diagonal lies above the main one.

    >>> at.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle_of("tril", x, k)


def triu(x: Any, /, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`.

    Args:
        x, k: Matrices in the last two axes, and how far the diagonal lies above the main one.

    >>> at.triu([[1, 2], [3, 4]], k=1).tolist()
    [[0, 2], [0, 0]]
    """
    return _triangle_of("triu", x, k)
