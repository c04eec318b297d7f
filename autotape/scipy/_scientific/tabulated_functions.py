"""The functions of `scipy.special` whose slopes are in `ops/special/tabulated.py`."""

import functools
import math
from typing import Any

import numpy as np
import scipy.special

from autotape.numpy._arrays.conversion import asarray, tensor_of
from autotape.numpy._arrays.functions import Function
from autotape.ops.elementwise.complex_parts import make_complex, real
from autotape.ops.elementwise.selection import where
from autotape.ops.special.gamma import gamma, is_pole, rgamma
from autotape.ops.special.tabulated import SLOPES, value
from autotape.runtime.tensor import Tensor
from autotape.scipy._scientific.formulas import formula_of
from autotape.scipy._scientific.versions import checked_version, in_double, run, unsupported


def _tabulated(name: str, *operands: Any) -> Any:
    count = getattr(scipy.special, name).nout
    if count == 1:
        return value(name, *operands)
    return tuple(value(f"{name}.{part}", *operands) for part in range(count))


def _binom(n: Any, k: Any) -> Tensor:
    """Where it is 0, its slope is that of a reciprocal gamma function at a pole."""
    n, k = tensor_of(n, float), tensor_of(k, float)
    vanishes = (is_pole(k + 1) | is_pole(n - k + 1)) & ~is_pole(n + 1)
    a, b = where(vanishes, n, 1.0), where(vanishes, k, 0.0)
    at_zeros = gamma(a + 1) * rgamma(b + 1) * rgamma(a - b + 1)
    elsewhere = value("binom", where(vanishes, 1.0, n), where(vanishes, 0.0, k))
    return where(vanishes, where(at_zeros != at_zeros, 0.0, at_zeros), elsewhere)


def _voigt_profile(*operands: Any) -> Tensor:
    x, sigma, half_width = (tensor_of(each, float) for each in operands)
    is_lorentzian = sigma == 0
    is_spike = is_lorentzian & (half_width == 0) & (x == 0)
    scale = where(is_lorentzian, 1.0, sigma) * math.sqrt(2)
    profile = real(value("wofz", make_complex(x / scale, half_width / scale)))
    # The limit, with the term that gives its second derivative by `sigma`
    square = where(is_lorentzian & ~is_spike, x * x + half_width * half_width, 1.0)
    spread = 1 + sigma * sigma * (4 * x * x / square - 1) / square
    limit = where(is_spike, math.inf, half_width / (math.pi * square) * spread)
    return where(is_lorentzian, limit, profile / (scale * math.sqrt(math.pi)))


@checked_version(scipy.special.lambertw, reads_values=False)
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    return run(value, "lambertw", asarray(z, complex), asarray(k, int), asarray(tol, float))


@formula_of(scipy.special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    if exact:
        raise unsupported("comb", "exact=True")
    N, k = in_double(N), in_double(k)
    N = N + k - 1 if repetition else N
    is_possible = (k <= N) & (N >= 0) & (k >= 0)
    N, k = (asarray(np.where(is_possible, x, 0.0)) for x in (N, k))
    return np.where(is_possible, run(value, "binom", N, k), 0.0)[()]


_NAMES = {name.partition(".")[0] for name in SLOPES}
OPS: dict[str, Function] = {
    name: functools.partial(_tabulated, name)
    for name in _NAMES
    if isinstance(getattr(scipy.special, name, None), np.ufunc)
} | {"binom": _binom, "voigt_profile": _voigt_profile}
