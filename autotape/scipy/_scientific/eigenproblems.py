"""`scipy.linalg`'s eigenproblems. Where values can be read, the order and signs are SciPy's."""

import inspect
from typing import Any

import numpy as np
import scipy.linalg

from autotape.numpy._arrays.host import values_of
from autotape.numpy._arrays.linear_algebra import numpys_phases
from autotape.ops.linalg import eigen, solvers
from autotape.ops.linalg.cholesky import cholesky
from autotape.ops.linalg.precise import product
from autotape.scipy._scientific.dense_solvers import hermitian
from autotape.scipy._scientific.versions import (
    checked_version,
    from_scipy,
    has_values,
    inexact,
    run,
    unsupported,
)

_EIGVALS = inspect.signature(scipy.linalg.eigvals)


def _chosen(name: str, values: Any, by_index: Any, by_value: Any) -> slice:
    if by_index is not None:
        first, last = map(int, by_index)
        if by_value is not None or not 0 <= first <= last < values.shape[-1]:
            raise ValueError(f"{name} got a subset of eigenvalues that is not valid.")
        return slice(first, last + 1)
    if by_value is None:
        return slice(None)
    if not has_values(values) or values.ndim > 1:
        raise unsupported(name, "a range of values in a stack, a traced function or a batch")
    if not by_value[0] < by_value[1]:
        raise ValueError(f"{name} got an empty range of values.")
    return slice(*np.searchsorted(values_of(values), values_of(by_value), "right"))


def _turned_to(theirs: np.ndarray, vectors: Any) -> Any:
    """Each column times the constant sign or phase that makes it SciPy's."""
    if theirs.shape != vectors.shape:  # Rounding put a value on the other side of a limit.
        return vectors
    overlaps = (values_of(vectors).conj() * theirs).sum(-2, keepdims=True)
    return vectors * np.where(overlaps == 0, 1, np.sign(overlaps))


@checked_version(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    given = inexact(a) if b is None else inexact(a, b)
    matrix = hermitian("eigh", given[0], lower)
    if b is not None:
        if type not in (1, 2, 3):
            raise ValueError('"type" keyword only accepts 1, 2, and 3.')
        factor = run(cholesky, hermitian("eigh", given[1], lower))
        if type == 1:
            half = run(solvers.solve_triangular, factor, matrix, lower=True)
            matrix = run(solvers.solve_triangular, factor, half.mT.conj(), lower=True)
        else:
            matrix = run(product, factor.mT.conj(), matrix, factor)
    values, vectors = (
        (run(eigen.eigvalsh, matrix), None) if eigvals_only else run(eigen.eigh, matrix)
    )
    chosen = _chosen("eigh", values, subset_by_index, subset_by_value)
    if vectors is None:
        return values[..., chosen]
    theirs = None
    if vectors.size and has_values(vectors):
        subset = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
        options = {"lower": lower, "type": type, "driver": driver, "check_finite": check_finite}
        theirs = from_scipy(scipy.linalg.eigh, *given, **subset, **options)[1]
        if vectors.dtype.kind == "c":  # LAPACK keeps an element real before it applies `factor`.
            reduced = from_scipy(scipy.linalg.eigh, matrix, lower=lower)[1]
            vectors = vectors * numpys_phases(vectors, reduced)
    vectors = vectors[..., chosen]
    if b is not None and type == 3:
        vectors = run(product, factor, vectors)
    elif b is not None:
        vectors = run(solvers.solve_triangular, factor, vectors, "C", lower=True)
    return values[..., chosen], vectors if theirs is None else _turned_to(theirs, vectors)


@checked_version(scipy.linalg.eigvalsh, reads_values=False)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


@checked_version(scipy.linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    d, e = inexact(d, e)
    if d.dtype.kind == "c" or e.shape[-1] != d.shape[-1] - 1:
        raise ValueError("eigh_tridiagonal needs real d and e, with one element more in d.")
    size = d.shape[-1]
    below = np.pad(e, [(0, 0)] * (e.ndim - 1) + [(0, 1)])[..., None, :]
    matrix = d[..., None, :] * np.eye(size, dtype=bool) + below * np.eye(size, k=-1, dtype=bool)
    kind = select.lower() if isinstance(select, str) else ("a", "v", "i")[select]
    keyword = {"a": "", "all": "", "v": "value", "value": "value", "i": "index", "index": "index"}
    subset = {f"subset_by_{keyword[kind]}": select_range} if keyword[kind] else {}
    result = eigh(matrix, eigvals_only=eigvals_only, check_finite=check_finite, **subset)
    if eigvals_only or not has_values(result):
        return result
    arguments = d, e, False, select, select_range, check_finite, tol, lapack_driver
    return result[0], _turned_to(
        from_scipy(scipy.linalg.eigh_tridiagonal, *arguments)[1], result[1]
    )


@checked_version(scipy.linalg.eigvalsh_tridiagonal, reads_values=False)
def eigvalsh_tridiagonal(d: Any, e: Any, *args: Any, **kwargs: Any) -> Any:
    return eigh_tridiagonal(d, e, True, *args, **kwargs)


def _order_of(theirs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each of SciPy's eigenvalues, the position of the nearest of ours that is still free."""
    order = np.zeros(theirs.shape, int)
    for index in np.ndindex(theirs.shape[:-1]):
        free = np.arange(theirs.shape[-1])
        for position, value in enumerate(theirs[index]):
            nearest = np.argmin(abs(values[index][free] - value))
            order[index][position], free = free[nearest], np.delete(free, nearest)
    return order


@checked_version(scipy.linalg.eig)
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    if left or homogeneous_eigvals or (right and b is not None):
        raise unsupported("eig", "left vectors, homogeneous values, or vectors for a matrix b")
    given = inexact(a) if b is None else inexact(a, b)
    matrix = given[0] if b is None else run(solvers.solve, given[1], given[0])
    values, vectors = run(eigen.eig, matrix) if right else (run(eigen.eigvals, matrix), None)
    if not (values.size and has_values(values)):
        return (values, vectors) if right else values
    theirs = from_scipy(scipy.linalg.eig, *given, right=right, check_finite=check_finite)
    if b is not None and not np.isfinite(theirs).all():
        raise unsupported("eig", "a singular matrix b")
    order = _order_of(theirs[0] if right else theirs, values_of(values))
    values = np.take_along_axis(values, order, -1)
    if vectors is None:
        return values
    vectors = np.take_along_axis(vectors, order[..., None, :], -1)
    vectors = vectors if np.iscomplexobj(theirs[1]) else vectors.real
    return values, vectors * numpys_phases(vectors, theirs[1])


@checked_version(scipy.linalg.eigvals, reads_values=False)
def eigvals(*args: Any, **kwargs: Any) -> Any:
    # The positions of its options depend on SciPy's version.
    return eig(**_EIGVALS.bind(*args, **kwargs).arguments, right=False)
