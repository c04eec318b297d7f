"""The singular value decomposition."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from autotape.gradients.declare import conj, op
from autotape.ops.elementwise.casts import widened
from autotape.ops.linalg import lapack_forms
from autotape.ops.linalg.cholesky import hermitian_from_lower
from autotape.ops.linalg.degeneracy import (
    complement,
    has_twin,
    hidden_slope,
    must_vanish,
    negligible,
    quotient,
    rotation_gradient,
    ties,
    unit_phases,
    values_gradient,
)
from autotape.ops.linalg.matrices import adjoint, as_column, as_row, matrices, narrowed, skew_part
from autotape.ops.linalg.nudges import may_be_differentiated, nudged, with_probe
from autotape.ops.linalg.precise import product
from autotape.ops.shaping.diagonals import diagonal_matrices
from autotape.ops.shaping.joining import concat
from autotape.runtime.tensor import Tensor, spec_of


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def svd_kernel(x: Any) -> tuple[Any, Any, Any]:
    """The reduced decomposition of a JAX array; NaN for a matrix that is not finite."""
    # LAPACK may never return from an infinite element.
    finite = jnp.isfinite(x).all((-2, -1), keepdims=True)
    u, values, vh = jnp.linalg.svd(jnp.where(finite, x, 0), full_matrices=False)
    return (
        jnp.where(finite, u, jnp.nan),
        jnp.where(finite[..., 0], values, jnp.nan),
        jnp.where(finite, vh, jnp.nan),
    )


def _leaving_the_span(g: Tensor, vectors: Tensor, overlaps: Tensor, values: Tensor) -> Tensor:
    outside, zero = g - product(vectors, overlaps), negligible(as_row(values), values)
    return quotient(outside, as_row(values), zero) + must_vanish(outside, zero, g, both_ways=True)


def _null(u: Tensor, values: Tensor, vh: Tensor) -> Tensor:
    """As a row, the values that are 0 and whose vectors are not unique."""
    zero = negligible(as_row(values), values)
    if u.shape[-2] == vh.shape[-1] and not spec_of(u).is_complex:
        return zero & has_twin(ties(values))
    return zero


def _svd_gradient(g: Sequence[Any], out: Sequence[Tensor]) -> list[Tensor]:
    (u, values, vh), (g_u, g_values, g_vh) = out, g
    if g_u is None and g_vh is None:
        gradient = product(u * as_row(values_gradient(g_values, values)), vh)
    else:
        gradient = _gradient_with_vectors(g, out)
    if g_values is not None and may_be_differentiated(values):
        gradient = with_probe(gradient, g_values, u, adjoint(vh), ties(values), _null(*out))
    return [gradient]


def _gradient_with_vectors(g: Sequence[Any], out: Sequence[Tensor]) -> Tensor:
    (u, values, vh), (g_u, g_values, g_vh) = out, g
    rows, columns, tied = u.shape[-2], vh.shape[-1], ties(values)
    g_v = None if g_vh is None else adjoint(g_vh)
    left: Any = 0 if g_u is None else product(adjoint(u), g_u)
    right: Any = 0 if g_v is None else product(vh, g_v)
    scale = abs(left) + abs(right)  # Their sum or their difference may be all rounding.
    sums, opposed = as_row(values) + as_column(values), skew_part(left - right)
    zeros = negligible(sums * 0.5, values)
    inner = rotation_gradient(left + right, values, tied, scale, g_values is not None)
    inner = inner + quotient(opposed, sums, zeros)
    inner = inner + must_vanish(opposed, zeros, scale, both_ways=True)
    if g_values is not None:
        undefined = hidden_slope(g_values, values, has_twin(tied) | _null(*out), g_u, g_v)
        inner = inner + diagonal_matrices(values_gradient(g_values, values) + undefined)
    if rows > columns and g_u is not None:
        return product(product(u, inner) + _leaving_the_span(g_u, u, left, values), vh)
    if rows < columns and g_v is not None:
        outside = _leaving_the_span(g_v, adjoint(vh), right, values)
        return product(u, product(inner, vh) + adjoint(outside))
    return product(u, inner, vh)


@op(
    "Svd",
    joint=_svd_gradient,
    none_indices=(0, 1, 2),
    holomorphic=False,
    form=lapack_forms.SVD,
    mixes="matrices",
)
def reduced_svd(x: Any) -> Any:
    return svd_kernel(x)


def svd(
    x: Any, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """`(U, S, Vh)` with `U @ diag(S) @ Vh == x` and `S` descending.

    Args:
        x: Matrices in the last two axes.
        full_matrices: Completes `U` and `Vh` to square matrices.
        compute_uv: If False, the result is `S` alone.
        hermitian: Takes `x` to be Hermitian, and reads only its lower triangle.

    >>> [part.shape for part in at.linalg.svd(at.ones((5, 3)), full_matrices=False)]
    [(5, 3), (3,), (3, 3)]
    """
    x = hermitian_from_lower("svd", x) if hermitian else x
    if not compute_uv:
        return svdvals(x)
    x = matrices("svd", x)
    u, values, vh = reduced_svd(widened(x))
    if may_be_differentiated(values):
        tied, null = ties(values), _null(u, values, vh)
        u, vh = nudged(u, tied, x, null), nudged(vh.mT, tied, x, null, seed=1).mT
    if spec_of(x).is_complex and x.size:
        phases = unit_phases(u)
        u, vh = u * phases, vh * conj(phases).mT
    if full_matrices and x.shape[-2] > x.shape[-1]:
        u = concat([u, complement(u)], -1)
    elif full_matrices and x.shape[-2] < x.shape[-1]:
        vh = concat([vh, complement(vh.mT).mT], -2)
    return SVDResult(narrowed(u, x), narrowed(values, x), narrowed(vh, x))


def svdvals(x: Any, /) -> Tensor:
    """The descending singular values. Tied ones split their gradient equally."""
    x = matrices("svdvals", x)
    return narrowed(reduced_svd(widened(x))[1], x)
