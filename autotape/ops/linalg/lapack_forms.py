"""The shape rules and NumPy versions of the factorisations, mostly for real matrices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack

from autotape.ir.call import Call
from autotape.ir.forms import lapack, rules
from autotape.ir.forms.recipes import Instruction, Native, Recipe
from autotape.ir.forms.rules import FLOAT64, NotCovered, require
from autotape.ir.op import Form, ShapeRule
from autotape.ir.spec import Spec, make_spec

_INT32 = np.dtype(np.int32)


def _for_each_matrix(
    shape_rule: ShapeRule, function: Callable[..., Any], native: Native | None = None
) -> Form:
    def covered(a: Spec, *others: Spec, **attrs: Any) -> Any:
        batch = a.shape[:-2]
        require(lapack.takes(a.shape, a.dtype) and not a.weak)
        require(all([other.shape[: len(batch)] == batch for other in others]))
        return shape_rule(a, *others, **attrs)

    def numpy(call: Call) -> Callable[..., Any]:
        bound = functools.partial(function, **call.attrs)
        return lapack.for_each_matrix(bound, call.outputs, call.multiple)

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


def _lu_solved(a: Any, b: Any, *factors: Any, transposed: bool) -> Any:
    if not factors:
        # NumPy's LAPACK, unlike SciPy's, shares its threads with the products around it.
        try:
            return np.linalg.solve(a.T if transposed else a, b)
        except np.linalg.LinAlgError:
            raise NotCovered from None
    lu, pivots = factors
    require(lu.diagonal().all())
    # SciPy changes the pivots while it runs.
    return lapack.succeeding("getrs", lu, pivots.copy(), b, trans=int(transposed))[0]


def _inverse(a: Any) -> Any:
    return _lu_solved(a, np.eye(len(a), dtype=a.dtype), transposed=False)


def _sign_and_factors(a: Any) -> tuple[Any, Any]:
    lu, pivots = lapack.lu(a)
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


LU = _for_each_matrix(lambda a: (_system(a), make_spec(a.shape[:-1], _INT32)), lapack.lu)
SOLVE = _for_each_matrix(_system, _lu_solved, _by_factors("solution", 2))
INVERSE = _for_each_matrix(_system, _inverse, _by_factors("inverse"))
SOLVE_TRIANGULAR = _for_each_matrix(_solution, lapack.triangle_solved)
CHOLESKY = _for_each_matrix(_square, lambda a: lapack.cholesky((a + a.T) / 2))
DET = _for_each_matrix(_per_matrix, _det, _by_factors("determinant"))
SLOGDET = _for_each_matrix(lambda a: (_per_matrix(a),) * 2, _slogdet)
COFACTORS = _for_each_matrix(_square, _cofactors, _by_factors("cofactors"))
EIGH = _for_each_matrix(
    lambda a: _thin_factors(_square(a))[1:], lambda a: lapack.eigh((a + a.T) / 2)
)
SVD = _for_each_matrix(_thin_factors, lambda a: lapack.succeeding("gesdd", a, full_matrices=False))
QR = _for_each_matrix(lambda a: _thin_factors(a)[::2], lapack.qr)
