"""Square linear systems and inverses. A singular matrix gives inf or NaN."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import with_shape
from autotape.gradients.declare import conjugated, op
from autotape.ops.arguments import integer, several_axes
from autotape.ops.elementwise.casts import astype, floating, widened
from autotape.ops.linalg import lapack_forms
from autotape.ops.linalg.matrices import as_column, check_matrices, matrices, narrowed
from autotape.ops.linalg.precise import product
from autotape.ops.shaping.diagonals import tril, triu
from autotape.ops.shaping.shapes import moveaxis
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor

_SMALL_ORDER = 64  # A derivative factorises such a matrix again, which is quicker than saving.


def linear_system(name: str, a: Any, b: Any, square: bool = True) -> tuple[Tensor, Tensor]:
    """The two sides in one float or complex dtype. `b` is a vector only if it has one axis."""
    a, b = check_matrices(name, to_tensor(a), square), to_tensor(b)
    if b.shape[-2:][:1] != a.shape[-2:-1]:
        raise InvalidArgumentError(
            f"{name} got matrices of shape {a.shape} and a right-hand side of shape {b.shape}. "
            f"Pass one vector of {a.shape[-2]} elements, or matrices with that many rows; for a "
            "stack of vectors, use b[..., None]."
        )
    dtype = jnp.result_type(a.dtype, b.dtype)
    return floating(astype(a, dtype, copy=False)), floating(astype(b, dtype, copy=False))


def solved_by(solver: Callable[[Tensor, Tensor], Tensor], name: str, a: Any, b: Any) -> Tensor:
    a, b = linear_system(name, a, b)
    if b.ndim == 1:
        return narrowed(solver(widened(a), widened(as_column(b)))[..., 0], a)
    return narrowed(solver(widened(a), widened(b)), a)


def _with_common_batch(a: Any, b: Any) -> list[Any]:
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)]


def _matrix_gradient(b_gradient: Tensor, solution: Tensor, transposed: bool) -> Tensor:
    return -(product(solution, b_gradient.mT) if transposed else product(b_gradient, solution.mT))


@op("LuFactor", form=lapack_forms.LU)
def _lu_factor(a: Any) -> Any:
    return tuple(jax.lax.linalg.lu(a)[:2])


def _solve_gradient(
    g: Tensor,
    a: Tensor,
    factors: Sequence[Tensor],
    out: Tensor,
    transposed: bool,
    wanted: Sequence[bool],
) -> list[Any]:
    b_gradient = _solve(a, g, *factors, transposed=not transposed)
    a_gradient = _matrix_gradient(b_gradient, out, transposed) if wanted[0] else None
    return [a_gradient, b_gradient, *[None] * len(factors)]


@op("Solve", joint=_solve_gradient, form=lapack_forms.SOLVE, mixes="columns")
def _solve(a: Any, b: Any, *factors: Any, transposed: bool = False) -> Any:
    """If its LU factors and pivots are given, they do the work, and `a` only takes the gradient."""

    def solve_one(lu: Any, pivots: Any, b: Any) -> Any:
        return jax.scipy.linalg.lu_solve((lu, pivots), b, trans=int(transposed))

    if not b.size:
        return _with_common_batch(a, b)[1]
    lu, pivots = factors or jax.lax.linalg.lu(a)[:2]
    return jnp.vectorize(solve_one, signature="(n,n),(n),(n,k)->(n,k)")(lu, pivots, b)


def solve(a: Any, b: Any, /) -> Tensor:
    """The `x` with `a @ x == b`.

    Args:
        a: Square matrices in the last two axes. A singular one gives inf or NaN.
        b: One vector, or matrices whose batch axes broadcast with those of `a`.

    >>> at.linalg.solve([[2.0, 0.0], [1.0, 1.0]], [2.0, 3.0])
    Tensor([1., 2.], shape=(2,), dtype=float32)
    """
    return solved_by(_solution, "solve", a, b)


def _solution(a: Tensor, b: Tensor) -> Tensor:
    is_worth_keeping = a.ndim > 2 or a.shape[-1] > _SMALL_ORDER
    return _solve(a, b, *_lu_factor(a)) if is_worth_keeping else _solve(a, b)


@op("Inv", lambda g, out: -product(out.mT, g, out.mT), form=lapack_forms.INVERSE, mixes="matrices")
def _inv(a: Any) -> Any:
    return jnp.linalg.inv(a)


def inv(a: Any, /) -> Tensor:
    """The inverse of each matrix.

    Args:
        a: Square matrices in the last two axes. A singular one gives inf or NaN.

    >>> at.linalg.inv([[2.0, 0.0], [0.0, 4.0]]).diagonal()
    Tensor([0.5 , 0.25], shape=(2,), dtype=float32)
    """
    a = matrices("inv", a, square=True)
    return narrowed(_inv(widened(a)), a)


def _triangular_gradient(
    g: Tensor,
    a: Tensor,
    out: Tensor,
    lower: bool,
    transposed: bool,
    unit: bool,
    wanted: Sequence[bool],
) -> list[Any]:
    b_gradient = _solve_triangular(a, g, lower=lower, transposed=not transposed, unit=unit)
    if not wanted[0]:
        return [None, b_gradient]
    full = _matrix_gradient(b_gradient, out, transposed)
    return [tril(full, -int(unit)) if lower else triu(full, int(unit)), b_gradient]


@op(
    "SolveTriangular",
    joint=_triangular_gradient,
    form=lapack_forms.SOLVE_TRIANGULAR,
    mixes="columns",
)
def _solve_triangular(a: Any, b: Any, *, lower: bool, transposed: bool, unit: bool) -> Any:
    a, b = _with_common_batch(a, b)
    return jax.lax.linalg.triangular_solve(
        a, b, left_side=True, lower=lower, transpose_a=transposed, unit_diagonal=unit
    )


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """`solve` with one triangle of `a`; `trans` "T" or "C" uses its transpose or its adjoint.

    The last two arguments are SciPy's, and have no effect.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise InvalidArgumentError(f'solve_triangular got trans={trans!r}. Use "N", "T" or "C".')

    def solver(a: Tensor, b: Tensor) -> Tensor:
        a, transposed = conjugated(a) if trans in (2, "C") else a, trans not in (0, "N")
        return _solve_triangular(
            a, b, lower=bool(lower), transposed=transposed, unit=bool(unit_diagonal)
        )

    return solved_by(solver, "solve_triangular", a, b)


def _as_square(name: str, a: Tensor, split: int) -> Tensor:
    rows, columns = math.prod(a.shape[:split]), math.prod(a.shape[split:])
    if rows != columns or split < 0:
        raise InvalidArgumentError(
            f"{name} cannot split shape {a.shape} into a square matrix at axis {split}. The axes "
            "before and after it must hold equally many elements."
        )
    return with_shape(a, (rows, columns))


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Tensor:
    """The `x` with `tensordot(a, x, x.ndim) == b`, after moving `axes` of `a` to the end."""
    a, b = to_tensor(a), to_tensor(b)
    if axes is not None:
        moved = several_axes("tensorsolve", axes, a.ndim)
        a = moveaxis(a, moved, range(-len(moved), 0))
    solution = solve(_as_square("tensorsolve", a, b.ndim), with_shape(b, (b.size,)))
    return with_shape(solution, a.shape[b.ndim :])


def tensorinv(a: Any, ind: int = 2) -> Tensor:
    """The inverse of `a` under `tensordot(inverse, a, ind)`."""
    a, ind = to_tensor(a), integer("tensorinv", ind)
    return with_shape(inv(_as_square("tensorinv", a, ind)), a.shape[ind:] + a.shape[:ind])
