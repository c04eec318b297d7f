"""The shape rules and NumPy versions of the factorisations, mostly for real matrices.

They call the LAPACK routines that JAX's kernels call, so that signs and pivots agree. On a matrix
that is not finite, or that a routine refuses, they raise, and the kernel gives the result.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, cython_lapack, lapack

from autotape.ir.call import Call
from autotape.ir.forms import rules
from autotape.ir.forms.recipes import Instruction, Native, Recipe
from autotape.ir.forms.rules import FLOAT64, NotCovered, require
from autotape.ir.op import Form, ShapeRule
from autotape.ir.spec import Spec, make_spec

_MAX_MATRICES = 4096  # Each costs a Python call, so a larger batch is quicker compiled.
_ONE_THREAD = 1023  # OpenBLAS solves for this many elements without waking its threads.
_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_INT32 = np.dtype(np.int32)


def _routine(library: Any, name: str, a: Any) -> Any:
    return getattr(library, _PREFIXES[a.dtype.char] + name)


def _succeeding(name: str, a: Any, *arguments: Any, **options: Any) -> list[Any]:
    *results, status = _routine(lapack, name, a)(a, *arguments, **options)
    require(status == 0)
    return results


def _for_each_matrix(
    shape_rule: ShapeRule, function: Callable[..., Any], native: Native | None = None
) -> Form:
    """`function` takes the part of each operand that belongs to one of the first's matrices."""

    def covered(a: Spec, *others: Spec, **attrs: Any) -> Any:
        batch = a.shape[:-2]
        require(a.dtype.char in _PREFIXES and a.size and not a.weak)
        require(a.ndim >= 2 and math.prod(batch) <= _MAX_MATRICES)
        require(all([other.shape[: len(batch)] == batch for other in others]))
        return shape_rule(a, *others, **attrs)

    def numpy(call: Call) -> Callable[..., Any]:
        batch = call.inputs[0].shape[:-2]

        def looped(*operands: Any) -> Any:
            require(np.isfinite(operands[0]).all())
            results = [np.empty(spec.shape, spec.dtype) for spec in call.outputs]
            for index in np.ndindex(batch) if batch else [()]:
                parts = function(*[x[index] for x in operands], **call.attrs)
                for result, part in zip(results, parts if call.multiple else [parts], strict=True):
                    result[index] = part
            return results if call.multiple else results[0]

        return looped

    return Form(covered, numpy, passes=4, batched=lambda attrs, _: attrs, native=native)


def _by_factors(kind: str, inputs: int = 1) -> Native:
    """For the compiled core, which takes one float64 matrix at a time."""

    def recipe(call: Call) -> Recipe | None:
        if [(spec.dtype, spec.ndim) for spec in call.inputs] != [(FLOAT64, 2)] * inputs:
            return None
        routines = [cython_lapack.__pyx_capi__[name] for name in ("dgetrf", "dgetrs")]
        return Recipe(kind, [Instruction("routine", each, (FLOAT64,)) for each in routines])

    return recipe


def _square(a: Spec) -> Spec:
    require(a.shape[-1] == a.shape[-2])
    return rules.real(a)


def _system(a: Spec, *others: Spec, **attrs: Any) -> Spec:
    """For `solve` and `inv`, which take complex matrices too, and maybe their factors."""
    result = others[0] if others else a
    require(a.shape[-1] == a.shape[-2] and a.shape[:-1] == result.shape[:-1] and result.size)
    require(all([other.dtype == a.dtype for other in others[:2]]))
    return rules.strong(result)


def _solution(a: Spec, b: Spec, *factors: Spec, **attrs: Any) -> Spec:
    require(_square(a).shape[:-1] == b.shape[:-1])
    return rules.real(b, a, *factors[:1])


def _per_matrix(a: Spec) -> Spec:
    return rules.real(_square(a), shape=a.shape[:-2])


def _lu(a: Any) -> tuple[Any, Any]:
    return tuple(_succeeding("getrf", a))


def _lu_solved(a: Any, b: Any, *factors: Any, transposed: bool) -> Any:
    if (
        not factors
    ):  # NumPy's LAPACK, unlike SciPy's, shares its threads with the products around it.
        try:
            return np.linalg.solve(a.T if transposed else a, b)
        except np.linalg.LinAlgError:
            raise NotCovered from None
    lu, pivots = factors
    require(lu.diagonal().all())
    # SciPy changes the pivots while it runs.
    return _succeeding("getrs", lu, pivots.copy(), b, trans=int(transposed))[0]


def _inverse(a: Any) -> Any:
    return _lu_solved(a, np.eye(len(a), dtype=a.dtype), transposed=False)


def _triangle_solved(a: Any, b: Any, *, lower: bool, transposed: bool, unit: bool) -> Any:
    solve = functools.partial(
        _routine(blas, "trsm", a),
        1.0,
        np.asfortranarray(a),
        lower=lower,
        trans_a=transposed,
        diag=unit,
    )
    if b.size <= _ONE_THREAD or len(a) > _ONE_THREAD // 4:
        return solve(b)
    # SciPy's BLAS has threads of its own, which would wait for the cores that NumPy's spin on.
    width = _ONE_THREAD // len(a)
    return np.hstack([solve(b[:, at : at + width]) for at in range(0, b.shape[1], width)])


def _sign_and_factors(a: Any) -> tuple[Any, Any]:
    lu, pivots = _lu(a)
    flips = np.count_nonzero(pivots != np.arange(len(a))) + np.count_nonzero(lu.diagonal() < 0)
    return -1 if flips % 2 else 1, np.abs(lu.diagonal())


def _det(a: Any) -> Any:
    sign, factors = _sign_and_factors(a)
    size = factors.prod()
    require(np.finfo(a.dtype).tiny <= size < math.inf)
    return sign * size


def _slogdet(a: Any) -> tuple[Any, Any]:
    sign, factors = _sign_and_factors(a)
    return sign, np.log(factors).sum()


def _cofactors(a: Any) -> Any:
    cofactors = _det(a) * _inverse(a).T
    require(np.isfinite(cofactors).all())
    return cofactors


def _thin_factors(a: Spec) -> tuple[Spec, Spec, Spec]:
    *batch, rows, columns = a.shape
    rank = min(rows, columns)
    u, values, vh = ((*batch, *shape) for shape in [(rows, rank), (rank,), (rank, columns)])
    return rules.real(a, shape=u), rules.real(a, shape=values), rules.real(a, shape=vh)


def _qr(a: Any) -> tuple[Any, Any]:
    packed, scales, _ = _succeeding("geqrf", a, lwork=64 * a.shape[1])
    q = _succeeding("orgqr", packed[:, : len(scales)], scales, lwork=64 * a.shape[1])[0]
    return q, np.triu(packed[: len(scales)])


LU = _for_each_matrix(lambda a: (_system(a), make_spec(a.shape[:-1], _INT32)), _lu)
SOLVE = _for_each_matrix(_system, _lu_solved, _by_factors("solution", 2))
INVERSE = _for_each_matrix(_system, _inverse, _by_factors("inverse"))
SOLVE_TRIANGULAR = _for_each_matrix(_solution, _triangle_solved)
CHOLESKY = _for_each_matrix(_square, lambda a: _succeeding("potrf", (a + a.T) / 2, lower=True)[0])
DET = _for_each_matrix(_per_matrix, _det, _by_factors("determinant"))
SLOGDET = _for_each_matrix(lambda a: (_per_matrix(a),) * 2, _slogdet)
COFACTORS = _for_each_matrix(_square, _cofactors, _by_factors("cofactors"))
EIGH = _for_each_matrix(
    lambda a: _thin_factors(_square(a))[1:], lambda a: _succeeding("syevd", (a + a.T) / 2, lower=1)
)
SVD = _for_each_matrix(_thin_factors, lambda a: _succeeding("gesdd", a, full_matrices=False))
QR = _for_each_matrix(lambda a: _thin_factors(a)[::2], _qr)
