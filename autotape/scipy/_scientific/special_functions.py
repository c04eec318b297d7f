"""The Bessel functions of `scipy.special`, and those of its functions that are not ufuncs."""

import functools
from typing import Any

import numpy as np
import scipy.special

from autotape.numpy._arrays.conversion import asarray, tensor_of
from autotape.numpy._arrays.functions import Function, function_for
from autotape.numpy._arrays.host import is_plain, values_of
from autotape.numpy._arrays.ufuncs import ufunc
from autotape.numpy._arrays.views import atleast_1d
from autotape.ops.elementwise import arithmetic, exponential
from autotape.ops.elementwise.casts import floating, widened
from autotape.ops.reductions import logsumexp as reduction
from autotape.ops.special import error_function, gamma, information, zeta as hurwitz
from autotape.ops.special.bessel_families import FIXED_ORDERS, bessel, slope
from autotape.ops.special.complex_error_function import complex_erf
from autotape.ops.special.exponential_integrals import exponential_integral
from autotape.runtime.tensor import Tensor
from autotape.scipy._scientific.formulas import formula_of
from autotape.scipy._scientific.tabulated_functions import OPS
from autotape.scipy._scientific.versions import (
    checked_version,
    in_double,
    inexact,
    run,
    unsupported,
)


class _Ufunc(ufunc):
    """One of SciPy's ufuncs, whose op is not in `autotape.special`."""

    __module__ = "autotape.scipy.special"

    def __init__(self, name: str, op: Function) -> None:
        super().__init__(getattr(scipy.special, name), op)


def _bessel(name: str, *operands: Any) -> Tensor:
    v, x = (FIXED_ORDERS[name], *operands) if name in FIXED_ORDERS else operands
    return bessel(tensor_of(v, float), widened(floating(x)), name=name)


def _error_function(name: str, z: Tensor) -> Tensor:
    return complex_erf(z, name=name) if z.dtype.kind == "c" else getattr(error_function, name)(z)


def _exponential_integral(name: str, x: Tensor) -> Tensor:
    return exponential_integral(widened(floating(x)), name=name)


def _spherical(name: str) -> Function:
    @checked_version(getattr(scipy.special, name), reads_values=False)
    def function(n: Any, z: Any, derivative: bool = False) -> Any:
        return run(slope if derivative else bessel, asarray(n, float), in_double(z), name=name)

    return function


@checked_version(scipy.special.logsumexp, reads_values=False)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a, b = atleast_1d(asarray(a)), None if b is None else asarray(b)
    return run(reduction.logsumexp, a, axis, b, keepdims, return_sign)


@checked_version(scipy.special.softmax, reads_values=False)
def softmax(x: Any, axis: Any = None) -> Any:
    return run(information.softmax, asarray(x), axis)


@checked_version(scipy.special.log_softmax, reads_values=False)
def log_softmax(x: Any, axis: Any = None) -> Any:
    return run(information.log_softmax, asarray(x), axis)


@checked_version(scipy.special.polygamma, reads_values=False)
def polygamma(n: Any, x: Any) -> Any:
    if is_plain(n) and np.all((orders := np.asarray(values_of(n))) % 1 == 0):
        n = orders.astype(int)[()]  # SciPy takes 2.0 for 2.
    return run(hurwitz.polygamma, n, in_double(x))


@checked_version(scipy.special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    return run(gamma.multigammaln, *inexact(a), int(d) if d == int(d) else d)


@checked_version(scipy.special.zeta, reads_values=False)
def zeta(x: Any, q: Any = None, out: None = None) -> Any:
    return run(hurwitz.zeta, *(inexact(x) if q is None else inexact(x, q)))


@formula_of(scipy.special.factorial)
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    if exact:
        raise unsupported("factorial", "exact=True")
    n = in_double(n)
    negative = n < 0 if extend == "zero" else False
    return np.where(negative, 0.0, run(gamma.gamma, asarray(np.where(negative, 0.0, n) + 1)))[()]


FUNCTIONS: dict[str, Any] = {
    name: _Ufunc(name, functools.partial(_bessel, name))
    for name in [*FIXED_ORDERS, *"jv yn yv iv ive kn kv kve".split()]
}
FUNCTIONS["jn"] = FUNCTIONS["jv"]  # As in SciPy, where it takes any order
FUNCTIONS |= {name: _spherical(name) for name in (f"spherical_{kind}n" for kind in "jyik")}
FUNCTIONS |= {name: _Ufunc(name, getattr(exponential, name)) for name in ("expm1", "log1p")}
FUNCTIONS |= {
    name: _Ufunc(name, functools.partial(_error_function, name)) for name in ("erf", "erfc")
}
FUNCTIONS |= {
    name: _Ufunc(name, functools.partial(_exponential_integral, name)) for name in ("exp1", "expi")
}
FUNCTIONS |= {
    name: _Ufunc(name, op)
    for name, op in (OPS | {"cbrt": arithmetic.cbrt, "exp2": exponential.exp2}).items()
}
FUNCTIONS["sinc"] = function_for(np.sinc)
