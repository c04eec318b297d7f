"""What the linear algebra ops share: argument checks and small matrix helpers."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import conjugated
from autotape.ir.forms.rules import HALF_PRECISION
from autotape.ops.elementwise.casts import floating, like
from autotape.ops.shaping.diagonals import diagonal
from autotape.ops.shaping.shapes import matrix_transpose
from autotape.runtime.tensor import Tensor


def check_matrices(name: str, x: Tensor, square: bool = False) -> Tensor:
    if x.ndim < 2 or (square and x.shape[-2] != x.shape[-1]):
        raise InvalidArgumentError(
            f"{name} got shape {x.shape}. Pass a {'square ' * square}matrix, or a stack of them "
            "in the last two axes."
        )
    return x


def matrices(name: str, x: Any, square: bool = False) -> Tensor:
    """`x` as a stack of float or complex matrices."""
    return check_matrices(name, floating(x), square)


def narrowed(result: Tensor, x: Tensor) -> Tensor:
    """Undoes `widened(x)` on a result; the factorisations have no half-precision kernels."""
    return like(result, x) if x.dtype in HALF_PRECISION else result


def epsilon(x: Any) -> float:
    return float(jnp.finfo(x.dtype).eps)


def adjoint(x: Tensor) -> Tensor:
    return conjugated(matrix_transpose(x))


def hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) * 0.5


def skew_part(x: Tensor) -> Tensor:
    return (x - adjoint(x)) * 0.5


def main_diagonal(x: Tensor) -> Tensor:
    return diagonal(x, 0, -2, -1)


def as_row(x: Any) -> Any:
    return x[..., None, :]


def as_column(x: Any) -> Any:
    return x[..., None]


def remaining_directions(directions: Sequence[Tensor]) -> list[Sequence[Tensor]]:
    """For a derivative's matrix and then for each of its directions, the other directions."""
    rests = [(*directions[:i], *directions[i + 1 :]) for i in range(len(directions))]
    return [directions, *rests]
