"""`scipy.linalg`'s solvers and inverses. Each reads the part of a matrix that SciPy reads."""

from typing import Any

import numpy as np
import scipy.linalg

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.views import atleast_1d, atleast_2d
from autotape.ops.linalg import least_squares, solvers
from autotape.ops.linalg.banded import banded_solve
from autotape.ops.linalg.cholesky import cho_solve as solve_with_factor, hermitian_from_lower
from autotape.ops.linalg.lu import row_order
from autotape.ops.linalg.matrices import check_matrices
from autotape.scipy._scientific.formulas import formula_of
from autotape.scipy._scientific.versions import (
    checked_version,
    from_scipy,
    has_values,
    in_double,
    inexact,
    run,
    unsupported,
)


def hermitian(name: str, a: Any, lower: bool) -> Any:
    """The Hermitian matrix with that triangle of `a`."""
    return run(hermitian_from_lower, name, a if lower else a.mT.conj())


def _assumed(name: str, a: Any, structure: str | None, lower: bool) -> Any:
    """The matrix that SciPy takes `a` for."""
    match structure:
        case None | "gen" | "general" | "banded":
            return a
        case "pos" | "positive definite":
            a = hermitian(name, a, lower)
            if has_values(a):
                from_scipy(scipy.linalg.cholesky, a, check_finite=False)  # For its error
            return a
        case "her" | "hermitian":
            return hermitian(name, a, lower)
        case "sym" | "symmetric":
            return np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
        case "diagonal":
            return np.tril(np.triu(a))
        case "tridiagonal":
            return np.tril(np.triu(a, -1), 1)
        case "upper triangular":
            return np.triu(a)
        case "lower triangular":
            return np.tril(a)
    raise ValueError(f"{structure} is not a recognized matrix structure")


@checked_version(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = inexact(a, b)
    a, b = _assumed("solve", atleast_2d(a), assume_a, lower), atleast_1d(b)
    if transposed and a.dtype.kind == "c":
        raise NotImplementedError("As in SciPy, solve takes transposed=True only for real values.")
    if a.size == 1:
        return b / (a[..., 0] if b.ndim == 1 else a)
    return run(solvers.solve, a.mT if transposed else a, b)


@checked_version(scipy.linalg.inv)
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    return run(solvers.inv, _assumed("inv", inexact(a)[0], assume_a, lower))


@checked_version(scipy.linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.det(in_double(a))


@checked_version(scipy.linalg.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(asarray(a), ord, axis, keepdims)


@checked_version(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    return run(solvers.solve_triangular, *inexact(a, b), trans, lower, unit_diagonal)


@checked_version(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, b = inexact(c_and_lower[0], b)
    (lower,) = set(np.ravel(c_and_lower[1]).tolist())  # For a stack, SciPy gives one for each.
    return run(solve_with_factor, (factor, bool(lower)), b)


@checked_version(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    packed, b = inexact(lu_and_piv[0], b)
    order = run(row_order, asarray(lu_and_piv[1]), rows=packed.shape[-1])[..., None]

    def by_factor(x: Any, lower: bool) -> Any:
        return run(solvers.solve_triangular, packed, x, trans, lower, lower)

    def rows(x: Any, indices: Any) -> Any:
        if x.shape[-2] != indices.shape[-2]:
            raise ValueError(f"Shapes of lu {packed.shape} and b {b.shape} are incompatible")
        x, indices = np.broadcast_arrays(x, indices)
        return np.take_along_axis(x, indices, -2)

    x = b[:, None] if b.ndim == 1 else b
    if trans:
        x = rows(by_factor(by_factor(x, False), True), order)
    else:
        x = by_factor(by_factor(rows(x, np.argsort(order, -2)), True), False)
    return x[..., 0] if b.ndim == 1 else x


@checked_version(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (lower, upper), (ab, b) = map(int, l_and_u), inexact(ab, b)
    columns = b[:, None] if b.ndim == 1 else b
    if ab.shape[-2:] != (lower + upper + 1, columns.shape[-2]):
        raise ValueError(
            f"solve_banded got ab of shape {ab.shape} and b of shape {b.shape}. Give ab "
            f"{lower + upper + 1} rows, and a column for each row of b."
        )
    x = run(banded_solve, ab, columns, upper=upper, transposed=False)
    return x[..., 0] if b.ndim == 1 else x


@formula_of(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = inexact(ab, b)
    if ab.ndim != 2:
        raise unsupported("solveh_banded", "a stack of matrices")
    rows, width = list(ab if lower else ab[::-1]), len(ab) - 1
    others = [np.roll(rows[k].conj(), k if lower else -k) for k in range(1, len(rows))]
    above, below = (others, rows[1:]) if lower else (rows[1:], others)
    return solve_banded((width, width), np.stack([*above[::-1], rows[0].real, *below]), b)


@checked_version(scipy.linalg.pinv)
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = check_matrices("pinv", *inexact(a))
    if any(tolerance is not None and tolerance < 0 for tolerance in (atol, rtol)):
        raise ValueError("atol and rtol values must be positive.")
    if atol:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
        rtol = rtol + atol / np.maximum(np.linalg.svdvals(a)[..., 0], atol)
    inverse = run(least_squares.pinv, a, rtol=rtol)
    return (inverse, run(least_squares.matrix_rank, a, rtol=rtol)) if return_rank else inverse


@checked_version(scipy.linalg.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    if lapack_driver == "gelsy" and cond is not None:  # It cuts off other than singular values.
        raise unsupported("lstsq", 'both lapack_driver="gelsy" and cond')
    (a, b), cutoff, rank = inexact(a, b), -1 if cond is None else cond, None
    if has_values(a, b):
        _, theirs, rank, _ = from_scipy(scipy.linalg.lstsq, a, b, cond, lapack_driver=lapack_driver)
        if a.ndim == 2 and 0 < (kept := np.min(rank)) < min(a.shape):
            # SciPy's default cutoff is so low that rounding decides the rank.
            sizes = from_scipy(scipy.linalg.svdvals, a)
            cutoff = float((sizes[kept - 1] + sizes[kept]) / 2 / sizes[0])
    x, residues, own_rank, values = run(least_squares.lstsq, a, b, cutoff)
    is_empty = a.shape[-2] <= a.shape[-1] or lapack_driver == "gelsy"
    if rank is not None and not is_empty and np.any(is_deficient := np.less(rank, a.shape[-1])):
        # Older versions of SciPy then give no residues, and newer ones give NaN.
        is_empty = not np.size(theirs)
        if not is_empty:
            residues = np.where(is_deficient[..., None], np.nan, residues)
    if is_empty:
        residues = asarray(np.zeros((*residues.shape[:-1], 0), x.dtype))
    elif b.ndim == 1:
        residues = residues[..., 0][()]
    rank = own_rank if rank is None else rank
    return x, residues, rank, None if lapack_driver == "gelsy" else values
