"""`scipy.linalg`'s Cholesky, LU, QR, polar and singular value decompositions."""

from typing import Any

import numpy as np
import scipy.linalg

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import adopted
from autotape.numpy._arrays.linear_algebra import numpys_phases
from autotape.numpy._arrays.views import atleast_2d
from autotape.ops.linalg.cholesky import cho_factor as factor_of_triangle
from autotape.ops.linalg.lu import packed_lu, row_order
from autotape.ops.linalg.matrices import check_matrices
from autotape.ops.linalg.matrix_functions import polar_factor
from autotape.ops.linalg.precise import product
from autotape.scipy._scientific.versions import (
    checked_version,
    from_scipy,
    has_values,
    inexact,
    run,
    unsupported,
)


@checked_version(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return run(factor_of_triangle, atleast_2d(*inexact(a)), lower)[0]


@checked_version(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = atleast_2d(*inexact(a))
    factor = run(factor_of_triangle, a, lower)[0]
    # SciPy's version decides whether the other triangle is cleared, and what form the flag has.
    example = np.ones((*a.shape[:-2], 2, 2)) + np.eye(2)
    example, flag = scipy.linalg.cho_factor(example, lower, overwrite_a)
    if example.all():
        factor = factor + (np.triu(a, 1) if lower else np.tril(a, -1))
    return factor, adopted(flag)


@checked_version(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return tuple(run(packed_lu, check_matrices("lu_factor", *inexact(a))))


@checked_version(scipy.linalg.lu)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    packed, pivots = run(packed_lu, check_matrices("lu", *inexact(a)))
    rows, rank = packed.shape[-2], pivots.shape[-1]
    lower = np.tril(packed[..., :rank], -1) + np.eye(rows, rank, dtype=packed.dtype)
    upper, order = np.triu(packed[..., :rank, :]), run(row_order, pivots, rows=rows)
    if permute_l:
        return np.take_along_axis(lower, order[..., None], -2), upper
    if p_indices:
        return order, lower, upper
    return (order[..., None] == np.arange(rows)).astype(np.finfo(packed.dtype).dtype), lower, upper


@checked_version(scipy.linalg.qr)
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if mode == "raw":
        raise unsupported("qr", 'mode="raw"')
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
    a, pivots = check_matrices("qr", *inexact(a)), []
    if pivoting:
        if not has_values(a):
            raise unsupported("qr", "pivoting in a traced function or a batch")
        order = from_scipy(scipy.linalg.qr, a, mode="r", pivoting=True)[1]
        a, pivots = np.take_along_axis(a, order[..., None, :], -1), [asarray(order)]
    if mode != "r":
        return *np.linalg.qr(a, "reduced" if mode == "economic" else "complete"), *pivots
    r: Any = np.linalg.qr(a, "r")
    return np.pad(r, [(0, 0)] * (a.ndim - 2) + [(0, a.shape[-2] - r.shape[-2]), (0, 0)]), *pivots


@checked_version(scipy.linalg.qr_multiply)
def qr_multiply(
    a: Any,
    c: Any,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> Any:
    if mode not in ("left", "right"):
        raise ValueError(f"Mode argument can only be 'left' or 'right' but not '{mode}'")
    q, *rest = qr(a, mode="economic", pivoting=pivoting)
    q, c = q.conj() if conjugate else q, asarray(c)
    if mode == "left" and overwrite_c and q.shape[-2] != q.shape[-1]:
        raise unsupported("qr_multiply", "overwrite_c for a tall matrix")
    q, c = (asarray(x, np.result_type(q.dtype, c.dtype)) for x in (q, c))
    return run(product, q, c) if mode == "left" else run(product, c, q), *rest


@checked_version(scipy.linalg.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f'lapack_driver must be "gesdd" or "gesvd", not "{lapack_driver}"')
    (a,) = inexact(a)
    if not compute_uv:
        return np.linalg.svdvals(a)
    u, values, vh = np.linalg.svd(a, full_matrices)
    if lapack_driver == "gesvd" and a.size and has_values(a):  # Its signs are not NumPy's.
        theirs = from_scipy(scipy.linalg.svd, a, False, lapack_driver=lapack_driver)
        rank = values.shape[-1]
        phases = numpys_phases(
            np.concatenate([u[..., :rank], vh[..., :rank, :].mT.conj()], -2),
            np.concatenate([theirs[0], theirs[2].mT.conj()], -2),
        )
        u[..., :rank] *= phases
        vh[..., :rank, :] *= phases.mT.conj()
    return u, values, vh


@checked_version(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.svdvals(*inexact(a))


@checked_version(scipy.linalg.polar)
def polar(a: Any, side: str = "right") -> Any:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    a = check_matrices("polar", *inexact(a))
    u = run(polar_factor, a)
    p = run(product, u.mT.conj(), a) if side == "right" else run(product, a, u.mT.conj())
    return u, (p + p.mT.conj()) / 2
