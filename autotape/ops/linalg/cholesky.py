"""The Cholesky factorisation. A matrix that is not positive definite gives NaN."""

from typing import Any

import jax

from autotape.gradients.declare import op
from autotape.ops.elementwise.casts import widened
from autotape.ops.linalg import lapack_forms
from autotape.ops.linalg.matrices import adjoint, hermitian_part, matrices, narrowed
from autotape.ops.linalg.precise import product
from autotape.ops.linalg.solvers import solve_triangular, solved_by
from autotape.ops.shaping.diagonals import tril, triu
from autotape.runtime.tensor import Tensor


def from_triangle(x: Tensor, lower: bool) -> Tensor:
    """A matrix whose Hermitian part has the given triangle of `x`."""
    return tril(x) + tril(x, -1) if lower else triu(x) + triu(x, 1)


def hermitian_from_lower(name: str, x: Any) -> Tensor:
    """The Hermitian matrix with the lower triangle of `x`, as NumPy's `hermitian=True` reads it."""
    x = matrices(name, x, square=True)
    below = tril(x, -1)
    return below + adjoint(below) + hermitian_part(triu(tril(x)))


def _cholesky_gradient(g: Tensor, out: Tensor) -> Tensor:
    inner = from_triangle(product(adjoint(out), tril(g)), lower=True) * 0.5
    half = solve_triangular(out, inner, "C", lower=True)
    return hermitian_part(solve_triangular(out, adjoint(half), "C", lower=True))


@op("Cholesky", _cholesky_gradient, holomorphic=False, form=lapack_forms.CHOLESKY, mixes="matrices")
def _cholesky(x: Any) -> Any:
    return jax.lax.linalg.cholesky(x, symmetrize_input=True)


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` such that `L @ L.mT.conj()` is the Hermitian part of `x`.

    Args:
        x: Positive definite matrices in the last two axes. Any other gives NaN.
        upper: Gives the adjoint of `L` instead.

    >>> at.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    x = matrices("cholesky", x, square=True)
    factor = narrowed(_cholesky(widened(x)), x)
    return adjoint(factor) if upper else factor


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """`(factor, lower)` for `cho_solve`. As in SciPy, only that triangle of `a` is read.

    The last two arguments have no effect.
    """
    a = matrices("cho_factor", a, square=True)
    return cholesky(from_triangle(a, lower), upper=not lower), lower


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """`solve(a, b)`, given `(factor, lower)` for a Cholesky factor of `a`.

    The last two arguments are SciPy's, and have no effect.
    """
    factor, lower = c_and_lower
    first, second = "NC" if lower else "CN"

    def solver(factor: Tensor, b: Tensor) -> Tensor:
        return solve_triangular(factor, solve_triangular(factor, b, first, lower), second, lower)

    return solved_by(solver, "cho_solve", factor, b)
