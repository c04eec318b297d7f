"""Eigenvalues and eigenvectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import conj, op
from autotape.ops.arithmetic import abs
from autotape.ops.casts import widened
from autotape.ops.diagonals import diagonal_matrices
from autotape.ops.linalg import lapack_forms
from autotape.ops.linalg.cholesky import from_triangle
from autotape.ops.linalg.degeneracy import (
    gaps,
    must_vanish,
    negligible,
    off_diagonal,
    quotient,
    rotation_gradient,
    unit_phases,
    values_gradient,
)
from autotape.ops.linalg.matrices import (
    adjoint,
    as_row,
    epsilon,
    hermitian_part,
    main_diagonal,
    matrices,
    narrowed,
)
from autotape.ops.linalg.solvers import solve
from autotape.ops.reductions import any
from autotape.runtime.tensor import Tensor, spec_of


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _with_fixed_phases(vectors: Tensor) -> Tensor:
    return (
        vectors * unit_phases(vectors) if spec_of(vectors).is_complex and vectors.size else vectors
    )


def _eigh_gradient(g: Sequence[Any], out: Sequence[Tensor]) -> list[Tensor]:
    (values, vectors), (g_values, g_vectors) = out, g
    if g_vectors is None:
        scaled = vectors * as_row(values_gradient(g_values, values, False))
    else:
        inner = rotation_gradient(adjoint(vectors) @ g_vectors, values, g_values is not None)
        if g_values is not None:
            inner = inner + diagonal_matrices(values_gradient(g_values, values, True))
        scaled = vectors @ inner
    return [hermitian_part(scaled @ adjoint(vectors))]


@op(
    "Eigh",
    joint=_eigh_gradient,
    none_indices=(0, 1),
    holomorphic=False,
    form=lapack_forms.EIGH,
    mixes="matrices",
)
def _eigh(x: Any) -> Any:
    return tuple(jnp.linalg.eigh(x, symmetrize_input=True))


def _hermitian_input(name: str, x: Any, triangle: str | None) -> Tensor:
    x = matrices(name, x, square=True)
    if triangle not in (None, "L", "U", "l", "u"):
        raise InvalidArgumentError(f'{name} got UPLO={triangle!r}. Use "L", "U" or None.')
    return x if triangle is None else from_triangle(x, triangle in "Ll")


def eigh(x: Any, /, UPLO: str | None = None) -> EighResult:
    """The ascending eigenvalues, and eigenvectors as columns, of the Hermitian part of `x`.

    With `UPLO` "L" or "U", only that triangle of `x` is read.
    """
    x = _hermitian_input("eigh", x, UPLO)
    values, vectors = _eigh(widened(x))
    return EighResult(narrowed(values, x), narrowed(_with_fixed_phases(vectors), x))


def eigvalsh(x: Any, /, UPLO: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`. Tied ones split their gradient equally."""
    x = _hermitian_input("eigvalsh", x, UPLO)
    return narrowed(_eigh(widened(x))[0], x)


def _eig_gradient(g: Sequence[Any], out: Sequence[Tensor]) -> list[Tensor]:
    (values, vectors), (g_values, g_vectors) = out, g
    cosines = adjoint(vectors) @ vectors
    terms = []
    if g_values is not None:
        # A defective eigenvalue, whose vectors are parallel, has no derivative.
        parallel = off_diagonal(abs(cosines) >= 1 - 8 * epsilon(values))
        weights = as_row(g_values)
        undefined = must_vanish(weights, as_row(any(parallel, -1)), weights, both_ways=True)
        shared = values_gradient(g_values, values, g_vectors is not None)
        terms.append(diagonal_matrices(shared + undefined[..., 0, :]))
    if g_vectors is not None:
        overlaps = adjoint(vectors) @ g_vectors
        stretch = as_row(main_diagonal(hermitian_part(overlaps)))
        turn, gap = overlaps - cosines * stretch, conj(gaps(values))
        tied = negligible(gap, values)
        terms.append(quotient(turn, gap, tied))
        terms.append(must_vanish(turn, off_diagonal(tied), overlaps, both_ways=True))
    return [solve(adjoint(vectors), sum(terms[1:], terms[0]) @ adjoint(vectors))]


@op("Eig", joint=_eig_gradient, none_indices=(0, 1), holomorphic=False, mixes="matrices")
def _eig(x: Any) -> Any:
    return tuple(jnp.linalg.eig(x))


def eig(x: Any, /) -> EigResult:
    """The eigenvalues, in no set order, and unit eigenvectors as columns. Both are complex."""
    values, vectors = _eig(widened(matrices("eig", x, square=True)))
    return EigResult(values, _with_fixed_phases(vectors))


def eigvals(x: Any, /) -> Tensor:
    """The eigenvalues of `eig`."""
    return _eig(widened(matrices("eigvals", x, square=True)))[0]
