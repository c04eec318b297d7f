"""Where `np.linalg` differs from the ops: it raises, and picks dtypes and shapes by value."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import as_op, version_of
from autotape.numpy._arrays.host import can_be_read, values_of
from autotape.numpy._arrays.views import atleast_1d
from autotape.ops.linalg.matmul import precise_matmul
from autotape.runtime.mutable import on_mutables
from autotape.runtime.state import recording_only

Function = Callable[..., Any]


def precise_product(x: Any, y: Any) -> Any:
    """`x @ y` of one dtype, at full precision on every device."""
    return on_mutables(precise_matmul, (asarray(x), asarray(y)), {})


def _raising(real: Function) -> Function:
    """The op gives NaN or inf where it fails. NumPy is then asked whether that is an error."""
    op = as_op(real)

    def ask_numpy(args: tuple, kwargs: dict[str, Any]) -> None:
        with np.errstate(all="ignore"):
            real(*values_of(args), **values_of(kwargs))

    @version_of(real)
    def version(a: Any, *args: Any, **kwargs: Any) -> Any:
        a = asarray(a)
        try:
            result = op(a, *args, **kwargs)
        except InvalidArgumentError as error:
            if not can_be_read(a):
                raise
            ask_numpy((a, *args), kwargs)
            raise UnimplementedError(
                f"NumPy takes this call, but it has no derivative here: {error}"
            ) from None
        first = jax.tree.leaves(result)[0]
        with recording_only(()):  # No result comes of this look, so it cuts no derivative.
            if can_be_read(first) and not np.isfinite(values_of(first)).all():
                ask_numpy((a, *args), kwargs)
        return result

    version.unchecked = op  # type: ignore[attr-defined]  # For `templates.py`
    return version


for _name in "det inv pinv qr slogdet solve svdvals tensorinv tensorsolve".split():
    _raising(getattr(np.linalg, _name))
_cholesky, _eig, _eigvals, _eigh, _eigvalsh, _lstsq, _svd = (
    _raising(getattr(np.linalg, name))
    for name in "cholesky eig eigvals eigh eigvalsh lstsq svd".split()
)


_matrix_power = _raising(np.linalg.matrix_power)


@version_of(np.linalg.matrix_power)
def _matrix_power_or_itself(a: Any, n: Any) -> Any:
    power = _matrix_power(a, n)
    return asarray(a) if n == 1 else power


@version_of(np.linalg.cholesky)
def _cholesky_of_one_triangle(a: Any, /, *, upper: bool = False) -> Any:
    a = asarray(a)
    if a.ndim > 1 and a.shape[-1] == a.shape[-2]:  # The op would take the mean of the two.
        is_lower = np.tri(a.shape[-1], dtype=bool)
        a = np.where(is_lower.T if upper else is_lower, a, a.mT.conj())
    return _cholesky(a, upper=upper)


def numpys_phases(vectors: Any, theirs: np.ndarray) -> Any:
    """The row of factors that turns these columns into NumPy's, so recording changes no result.

    NumPy keeps one element of a complex vector real as the matrix changes, and so do these.
    """
    phases: Any = np.ones((*theirs.shape[:-2], 1, theirs.shape[-1]), vectors.dtype)
    if theirs.dtype.kind == "c":
        is_real = abs(theirs.imag) < 64 * np.finfo(theirs.dtype).eps
        rows = np.argmax(is_real * abs(theirs), -2, keepdims=True)
        pivots = np.take_along_axis(vectors, rows, -2)
        phases = np.sign(np.where(pivots == 0, 1, pivots)).conj()
    overlaps = (values_of(vectors * phases).conj() * theirs).sum(-2, keepdims=True)
    return phases * np.where(overlaps == 0, 1, np.sign(overlaps))


def _has_phases(vectors: Any) -> bool:
    return bool(vectors.size) and can_be_read(vectors)


@version_of(np.linalg.eigh)
def _eigh_of_one_triangle(a: Any, UPLO: str = "L") -> Any:
    values, vectors = result = _eigh(a, UPLO=UPLO)
    if (UPLO.upper() == "L" and vectors.dtype.kind != "c") or not _has_phases(vectors):
        return result
    theirs = np.linalg.eigh(values_of(a), UPLO)[1]  # type: ignore[call-overload]
    return type(result)(values, vectors * numpys_phases(vectors, theirs))


@version_of(np.linalg.svd)
def _svd_with_numpys_phases(a: Any, *args: Any, **kwargs: Any) -> Any:
    result = _svd(a, *args, **kwargs)
    if not isinstance(result, tuple) or not _has_phases(result[0]):
        return result
    (u, _, vh), rank = result, result[1].shape[-1]
    numpys = np.linalg.svd(values_of(a), *args, **kwargs)
    both, theirs = (
        np.concatenate([left[..., :rank], right[..., :rank, :].mT.conj()], -2)
        for left, _, right in (result, numpys)
    )
    phases = numpys_phases(both, theirs)
    u[..., :rank] *= phases
    vh[..., :rank, :] *= phases.mT.conj()
    # The further vectors span a null space, of which any basis would do. This turns to NumPy's.
    for ours, wanted in [(u, numpys[0]), (vh.mT, numpys[2].mT)]:
        if ours.shape[-1] > rank:
            rest = ours[..., rank:]
            rest[...] = precise_product(rest, values_of(rest).mT.conj() @ wanted[..., rank:])
    return result


@version_of(np.linalg.eigvalsh)
def _eigvalsh_of_one_triangle(a: Any, UPLO: str = "L") -> Any:
    return _eigvalsh(a, UPLO=UPLO)


def is_real(a: Any, values: Any) -> bool:
    """Whether `a` is real, and its eigenvalues are known to be real too."""
    return (
        not np.iscomplexobj(asarray(a)) and can_be_read(values) and not values_of(values).imag.any()
    )


def _gives_real(a: Any, values: Any) -> bool:
    """Older versions of NumPy give real eigenvalues a real dtype, and newer ones never do."""
    return np.isrealobj(np.linalg.eigvals([[1.0]])) and is_real(a, values)


@version_of(np.linalg.eig)
def _eig_maybe_real(a: Any) -> Any:
    values, vectors = result = _eig(a)
    if _gives_real(a, values):
        values, vectors = values.real.copy(), vectors.real.copy()
    if _has_phases(vectors):
        theirs = np.linalg.eig(values_of(a))[1]
        vectors = vectors * numpys_phases(
            vectors, theirs if vectors.dtype.kind == "c" else theirs.real
        )
    return type(result)(values, vectors)


@version_of(np.linalg.eigvals)
def _eigvals_maybe_real(a: Any) -> Any:
    values = _eigvals(a)
    return values.real.copy() if _gives_real(a, values) else values


@version_of(np.linalg.lstsq)
def _lstsq_with_numpys_residuals(a: Any, b: Any, rcond: Any = None) -> tuple:
    solution, residuals, rank, singular_values = _lstsq(a, b, rcond)
    rows, columns = np.shape(asarray(a))
    if rows <= columns or (can_be_read(rank) and rank < columns):
        residuals = of_numpy(np.zeros(0, residuals.dtype))
    return solution, atleast_1d(residuals), rank.astype(np.intc), singular_values
