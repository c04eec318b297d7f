"""NumPy versions of JAX's primitives for linear algebra. Each function takes one matrix."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from autotape.ir.forms import lapack

_PER_MATRIX = 10.0  # The microseconds of Python around a routine
# These choose another algorithm or a part of the result, which is left to XLA.
_RARE_OPTIONS = ("algorithm", "implementation", "pivoting", "subset_by_index")


def _eig(
    a: Any, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any
) -> Any:
    sides = {"left": compute_left_eigenvectors, "right": compute_right_eigenvectors}
    results = scipy.linalg.eig(a, check_finite=False, **sides)
    return results if any(sides.values()) else [results]


def _eigh(a: Any, *, lower: bool, **_: Any) -> Any:
    return lapack.eigh(a, lower)[::-1]


def _svd(a: Any, *, full_matrices: bool, compute_uv: bool, **_: Any) -> Any:
    u, values, vh = lapack.succeeding(
        "gesdd", a, compute_uv=compute_uv, full_matrices=full_matrices
    )
    return [values, u, vh] if compute_uv else [values]


def _lu(a: Any) -> Any:
    factors, pivots = lapack.lu(a)
    return factors, pivots, _permutation(pivots, len(a))


def _permutation(pivots: Any, size: int) -> list[int]:
    order = list(range(size))
    for row, other in enumerate(pivots.tolist()):
        order[row], order[other] = order[other], order[row]
    return order


def _triangular_solve(
    a: Any, b: Any, *, left_side: bool, transpose_a: bool, conjugate_a: bool, **params: bool
) -> Any:
    solve = functools.partial(
        lapack.triangle_solved,
        a.conj() if conjugate_a else a,
        lower=params["lower"],
        unit=params["unit_diagonal"],
    )
    if left_side:
        return solve(b, transposed=transpose_a)
    return solve(b.T, transposed=not transpose_a).T


FACTORISATIONS: dict[str, Callable[..., Any]] = {
    "cholesky": lapack.cholesky,
    "eig": _eig,
    "eigh": _eigh,
    "lu": _lu,
    "qr": lambda a, *, full_matrices, **_: lapack.qr(a, full_matrices),
    "svd": _svd,
    "triangular_solve": _triangular_solve,
}


def factorisation(equation: Any) -> Callable[..., Any] | None:
    """None if only XLA can run it."""
    params, inputs = equation.params, [x.aval for x in equation.invars]
    if not all([lapack.takes(x.shape, x.dtype) for x in inputs]):
        return None
    if any([params.get(name) not in (None, False) for name in _RARE_OPTIONS]):
        return None
    function = functools.partial(FACTORISATIONS[equation.primitive.name], **params)
    outputs = [x.aval for x in equation.outvars]
    return lapack.for_each_matrix(function, outputs, equation.primitive.multiple_results)


def saving(equation: Any) -> float:
    return _PER_MATRIX * math.prod(equation.invars[0].aval.shape[:-2])


def permutations(inputs: list[Any], out: Any, *, permutation_size: int) -> Callable[..., Any]:
    """For `lu_pivots_to_permutation`."""

    def function(pivots: Any) -> Any:
        rows = [_permutation(pivots[at], permutation_size) for at in np.ndindex(out.shape[:-1])]
        return np.array(rows, out.dtype).reshape(out.shape)

    return function
