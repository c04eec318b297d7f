"""Eigenvalues and eigenvectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.gradients.declare import conj, op
from autotape.ir.settings import default_device
from autotape.ops.elementwise.casts import widened
from autotape.ops.elementwise.selection import where
from autotape.ops.linalg import lapack_forms
from autotape.ops.linalg.cholesky import from_triangle
from autotape.ops.linalg.defects import apart, defects
from autotape.ops.linalg.degeneracy import (
    even_tangents,
    gaps,
    has_twin,
    hidden_slope,
    must_be_unused,
    must_vanish,
    quotient,
    rotation_gradient,
    ties,
    unit_phases,
    values_gradient,
)
from autotape.ops.linalg.matrices import (
    adjoint,
    as_row,
    hermitian_part,
    main_diagonal,
    matrices,
    narrowed,
)
from autotape.ops.linalg.nudges import may_be_differentiated, nudged, with_probe
from autotape.ops.linalg.precise import product
from autotape.ops.linalg.solvers import inv, solve
from autotape.ops.shaping.diagonals import diagonal_matrices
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
        scaled = vectors * as_row(values_gradient(g_values, values))
    else:
        overlaps, tied = product(adjoint(vectors), g_vectors), ties(values)
        inner = rotation_gradient(overlaps, values, tied, overlaps, g_values is not None)
        if g_values is not None:
            undefined = hidden_slope(g_values, values, has_twin(tied), g_vectors)
            inner = inner + diagonal_matrices(values_gradient(g_values, values) + undefined)
        scaled = product(vectors, inner)
    gradient = product(scaled, adjoint(vectors))
    if g_values is not None and may_be_differentiated(values):
        gradient = with_probe(gradient, g_values, vectors, vectors, ties(values))
    return [hermitian_part(gradient)]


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

    Args:
        x: Square matrices in the last two axes.
        UPLO: With "L" or "U", only that triangle of `x` is read.

    >>> at.linalg.eigh([[3.0, 0.0], [0.0, 1.0]]).eigenvalues
    Tensor([1., 3.], shape=(2,), dtype=float32)
    """
    x = _hermitian_input("eigh", x, UPLO)
    values, vectors = _eigh(widened(x))
    if may_be_differentiated(values):
        vectors = nudged(vectors, ties(values), x)
    return EighResult(narrowed(values, x), narrowed(_with_fixed_phases(vectors), x))


def eigvalsh(x: Any, /, UPLO: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`. Tied ones split their gradient equally."""
    x = _hermitian_input("eigvalsh", x, UPLO)
    return narrowed(_eigh(widened(x))[0], x)


def _eig_gradient(g: Sequence[Any], x: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    (values, vectors), (g_values, g_vectors) = out, g
    tied, bad_values, bad_vectors = defects(x, values, vectors)
    terms = []
    if g_values is not None:
        undefined = must_be_unused(as_row(g_values), bad_values, both_ways=True)[..., 0, :]
        if g_vectors is not None:
            # Through an inverse, rounding reaches the vectors of unused values too.
            used = where(as_row(g_values) == 0, 0, g_vectors)
            undefined = undefined + hidden_slope(g_values, values, has_twin(tied), used)
        terms.append(diagonal_matrices(values_gradient(g_values, values) + undefined))
    if g_vectors is not None:
        overlaps = product(adjoint(vectors), g_vectors)
        stretch = as_row(main_diagonal(hermitian_part(overlaps)))
        turn, gap = overlaps - product(adjoint(vectors), vectors) * stretch, conj(gaps(values))
        terms.append(quotient(turn, gap, tied | (gap == 0)))
        terms.append(must_vanish(turn, tied, overlaps, both_ways=True))
        terms.append(must_be_unused(g_vectors, bad_vectors, both_ways=True))
        if g_values is not None:
            terms.append(even_tangents(overlaps, values, tied))
    gradient = solve(adjoint(vectors), product(sum(terms[1:], terms[0]), adjoint(vectors)))
    if g_values is not None and may_be_differentiated(values):
        gradient = with_probe(gradient, g_values, inv(adjoint(vectors)), vectors, tied)
    return [gradient]


@op("Eig", joint=_eig_gradient, none_indices=(0, 1), holomorphic=False, mixes="matrices")
def _eig(x: Any) -> Any:
    return tuple(jnp.linalg.eig(x))


def _nudged_eig(x: Tensor) -> tuple[Tensor, Tensor]:
    device = spec_of(x).device or (jax.default_device.value and default_device())
    if (device.platform if device else jax.default_backend()) == "tpu":
        raise UnimplementedError(
            "JAX cannot find the eigenvalues of a general matrix on a TPU. Use eigh if it is "
            'Hermitian, or move it with at.asarray(x, device=jax.devices("cpu")[0]).'
        )
    wide = widened(x)
    values, vectors = _eig(wide)
    if not may_be_differentiated(values):
        return values, vectors
    tied, defective, _ = defects(wide, values, vectors)
    return values + apart(wide, values, defective), nudged(vectors, tied, wide)


def eig(x: Any, /) -> EigResult:
    """The eigenvalues, in no set order, and unit eigenvectors as columns. Both are complex."""
    values, vectors = _nudged_eig(matrices("eig", x, square=True))
    return EigResult(values, _with_fixed_phases(vectors))


def eigvals(x: Any, /) -> Tensor:
    """The eigenvalues of `eig`."""
    return _nudged_eig(matrices("eigvals", x, square=True))[0]
