"""`scipy.linalg`'s functions of matrices, and its matrix equations."""

from typing import Any

import numpy as np
import scipy.linalg

from autotape.numpy._arrays.functions import Function
from autotape.numpy._arrays.views import atleast_2d
from autotape.ops.linalg import powers, solvers
from autotape.ops.linalg.matrices import check_matrices
from autotape.ops.linalg.matrix_functions import logarithm, square_root, sylvester
from autotape.ops.linalg.precise import product
from autotape.scipy._scientific.versions import (
    checked_version,
    has_values,
    in_double,
    inexact,
    is_finite,
    run,
    unsupported,
)


def _square(name: str, *operands: Any) -> list[Any]:
    arrays: list[Any] = [atleast_2d(x) for x in inexact(*operands)]
    return [check_matrices(name, x, square=True) for x in arrays]


@checked_version(scipy.linalg.expm, reads_values=False)
def expm(A: Any) -> Any:
    return run(powers.expm, *_square("expm", A))


@checked_version(scipy.linalg.expm_frechet)
def expm_frechet(
    A: Any, E: Any, method: Any = None, compute_expm: bool = True, check_finite: bool = True
) -> Any:
    A, E = _square("expm_frechet", A, E)
    if A.shape[-1] != E.shape[-1] or method not in (None, "SPS", "blockEnlarge"):
        raise ValueError('expm_frechet needs A and E of one size, and "SPS" or "blockEnlarge".')
    derivative = run(powers.expm_derivative, *np.broadcast_arrays(A, E))
    return (run(powers.expm, A), derivative) if compute_expm else derivative


def _real_if_possible(op: Function, a: Any) -> Any:
    """As in SciPy, a real matrix with a negative eigenvalue has a complex result."""
    result = run(op, a, as_complex=False)
    if a.dtype.kind == "f" and has_values(a) and is_finite(a) and not is_finite(result):
        return run(op, a, as_complex=True)
    return result


@checked_version(scipy.linalg.sqrtm)
def sqrtm(A: Any, disp: bool = True, blocksize: int = 64) -> Any:
    if not disp:
        raise unsupported("sqrtm", "disp=False")
    return _real_if_possible(square_root, *_square("sqrtm", A))


@checked_version(scipy.linalg.logm)
def logm(A: Any, disp: bool = True) -> Any:
    if not disp:
        raise unsupported("logm", "disp=False")
    return _real_if_possible(logarithm, *_square("logm", in_double(A)))


@checked_version(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = inexact(a, b, q)
    rows, columns = q.shape[-2:]
    if a.shape[-2:] != (rows, rows) or b.shape[-2:] != (columns, columns):
        raise ValueError(
            f"The matrices of shapes {a.shape} and {b.shape} do not fit q of shape {q.shape}. Pass "
            "square ones, to multiply it from the left and from the right."
        )
    return run(sylvester, a, b, q)


@checked_version(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = _square("solve_continuous_lyapunov", a, q)
    return solve_sylvester(a, a.mT.conj(), q)


@checked_version(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    a, q = _square("solve_discrete_lyapunov", a, q)
    one = np.eye(a.shape[-1], dtype=a.dtype)
    # Cayley's transform gives the continuous equation. An eigenvalue of -1 makes both singular.
    inverse = run(solvers.inv, a + one)
    right = run(product, -2 * inverse, q, inverse.mT.conj())
    return solve_continuous_lyapunov(one - 2 * inverse, right)
