"""The formulas of the continuous distributions, in their standard forms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from autotape.ops.special import quantiles, tails
from autotape.scipy._scientific.distributions.masks import constant, never, on_arrays, replaced
from autotape.scipy._scientific.distributions.univariate import Continuous

Function = Callable[..., Any]
_LOG_2, _LOG_2PI = math.log(2), math.log(2 * math.pi)
_LOG_MAX = 709.0  # Of a float, nearly
_POSITIVE = (0.0, np.inf)
_from_tail = on_arrays(tails.from_tail)


def _symmetric(log_mass_above: Function) -> Function:
    # Not `abs`, whose slope at 0 is 0.
    return lambda z, **side: _from_tail(log_mass_above(np.where(z > 0, z, -z)), z > 0, **side)


def _odd(quantile: Function) -> Function:
    """The quantiles of a symmetric distribution, from those of its lower tail."""
    return lambda q, *shapes, upper: -quantile(q, *shapes) if upper else quantile(q, *shapes)


def _folded(lower_half: Function) -> Function:
    return _odd(lambda q: lower_half(np.where(q > 0.5, 1 - q, q)) * np.where(q > 0.5, -1.0, 1.0))


def _log_above(q: Any, upper: bool) -> Any:
    return np.log(q) if upper else np.log1p(-q)


def _normal_density(z: Any) -> Any:
    return -0.5 * (z * z + _LOG_2PI)


def _normal(z: Any, upper: bool, logged: bool) -> Any:
    return (special.log_ndtr if logged else special.ndtr)(-z if upper else z)


def _lognormal_quantile(q: Any, s: Any, upper: bool) -> Any:
    origin = q == upper
    z = special.ndtri(replaced(q, origin, 0.5))
    return replaced(np.exp(s * (-z if upper else z)), origin, 0.0)


def _log_normal_mass(a: Any, b: Any) -> Any:
    a, b = replaced(a, a == -np.inf, -1e50), replaced(b, b == np.inf, 1e50)
    flipped = a > -b  # The difference is accurate only in the lower tail.
    low, high = (special.log_ndtr(np.where(flipped, -y, x)) for x, y in [(a, b), (b, a)])
    return high + on_arrays(tails.log_complement)(low - high)


def _truncated_normal(z: Any, a: Any, b: Any, **side: bool) -> Any:
    below, above = _log_normal_mass(a, z), _log_normal_mass(z, b)
    log_mass = np.where(above < below, above, below) - _log_normal_mass(a, b)
    return _from_tail(log_mass, above < below, **side)


def _student(formula: Function, normal: Function) -> Function:
    """`formula(df, x)` on tensors, or the normal distribution's where `df` is infinite."""

    def either(x: Any, df: Any, **side: bool) -> Any:
        infinite = df == np.inf
        out = on_arrays(formula)(replaced(df, infinite, 1.0), x, **side)
        if never(infinite):
            return out
        return np.where(infinite, normal(np.where(infinite, x, 0.5), **side), out)

    return either


def _uniform(z: Any, upper: bool, logged: bool) -> Any:
    if logged:
        return _log_above(z, not upper)
    return 1 - z if upper else z


def _gamma_density(z: Any, a: Any) -> Any:
    return special.xlogy(a - 1, z) - z - special.gammaln(a)


def _gamma_quantile(q: Any, a: Any, upper: bool) -> Any:
    return (special.gammainccinv if upper else special.gammaincinv)(a, q)


def _beta_density(z: Any, a: Any, b: Any) -> Any:
    return special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b)


def _gumbel(z: Any, **side: bool) -> Any:
    decay = np.exp(-z)
    above = np.log(special.exprel(-np.where(z > 0, decay, 1.0))) - z
    return _from_tail(np.where(z > 0, above, -decay), z > 0, **side)


def _cauchy_quantile(q: Any) -> Any:
    return np.where(q < 0.25, -1 / np.tan(np.pi * q), np.tan(np.pi * (q - 0.5)))


def _power(z: Any, beta: Any) -> Any:
    """`abs(z) ** beta`, with a slope of 0 at a kink but with the curvature of `z ** 2` at 0."""
    return np.where((z == 0) & (beta <= 1), 0.0, np.where(z < 0, -z, z)) ** beta


def _gennorm_density(z: Any, beta: Any) -> Any:
    return -_LOG_2 - special.gammaln(1 + 1 / beta) - _power(z, beta)


def _gennorm(z: Any, beta: Any, **side: bool) -> Any:
    return on_arrays(tails.power_tail)(beta, z, _power(z, beta), _gennorm_density(z, beta), **side)


def _von_mises_density(z: Any, kappa: Any) -> Any:
    small = kappa < 1  # i0e has a kink at 0.
    scaled = np.where(
        small, special.i0(np.where(small, kappa, 0.0)) * np.exp(-kappa), special.i0e(kappa)
    )
    return -2 * kappa * np.sin(z / 2) ** 2 - (np.log(scaled) + _LOG_2PI)


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


def _von_mises(z: Any, kappa: Any, upper: bool, logged: bool) -> Any:
    """Integrates the tail, up to where the density has fallen by exp(-50). A turn adds 1."""
    z = -z if upper else z
    turns = np.round(constant(z) / (2 * np.pi))
    z = z - 2 * np.pi * turns
    start = np.where(z > 0, z, -z)
    height = np.sin(constant(start) / 2) ** 2
    width = 2 * np.arcsin(np.sqrt(np.minimum(height + 25 / constant(kappa), 1))) - start
    step = width[..., None] * ((_NODES + 1) / 2)
    drop = 2 * kappa[..., None] * np.sin(step / 2) * np.sin(start[..., None] + step / 2)
    ratio = width * np.sum(np.exp(-drop) * (_WEIGHTS / 2), -1)
    log_density = _von_mises_density(start, kappa)
    mass = ratio * np.exp(log_density)
    whole = turns + (z > 0)
    part = np.where(z > 0, -mass, mass)
    if not logged:
        return whole + part
    is_tail = (turns == 0) & (z <= 0)
    log_tail = np.log(np.where(is_tail, ratio, 1.0)) + log_density
    return np.where(is_tail, log_tail, np.log1p(np.where(is_tail, 0.0, whole - 1 + part)))


def _wrapped_cauchy_density(z: Any, c: Any) -> Any:
    return np.log((1 - c) * (1 + c) / ((1 - c) ** 2 + 4 * c * np.sin(z / 2) ** 2)) - _LOG_2PI


def _wrapped_cauchy(z: Any, c: Any, **side: bool) -> Any:
    across = np.cos(z / 2) * np.where(z > np.pi, -1.0, 1.0)
    angle = np.arctan2((1 + c) * np.sin(z / 2), (1 - c) * across)
    return _from_tail(np.log(angle / np.pi), z > np.pi, **side)


FAMILIES = {
    "beta": Continuous(
        _beta_density,
        lambda z, a, b, **side: on_arrays(tails.beta_tail)(a, b, z, **side),
        lambda q, a, b, upper: (special.betainccinv if upper else special.betaincinv)(a, b, q),
        (0.0, 1.0),
        vanishes=lambda z, a, b: ((z == 0) & (a > 1)) | ((z == 1) & (b > 1)),
    ),
    "cauchy": Continuous(
        lambda z: -2 * np.log(np.hypot(1.0, z)) - math.log(math.pi),
        _symmetric(lambda z: np.log(np.arctan2(1.0, z) / np.pi)),
        _folded(_cauchy_quantile),
    ),
    "chi2": Continuous(
        lambda z, df: _gamma_density(z / 2, df / 2) - _LOG_2,
        lambda z, df, **side: on_arrays(tails.gamma_tail)(df / 2, z / 2, **side),
        lambda q, df, upper: 2 * _gamma_quantile(q, df / 2, upper),
        _POSITIVE,
        vanishes=lambda z, df: (z == 0) & (df > 2),
    ),
    "expon": Continuous(
        lambda z: -z,
        lambda z, **side: _from_tail(-z, True, **side),
        lambda q, upper: -_log_above(q, upper),
        _POSITIVE,
    ),
    "gamma": Continuous(
        _gamma_density,
        lambda z, a, **side: on_arrays(tails.gamma_tail)(a, z, **side),
        _gamma_quantile,
        _POSITIVE,
        vanishes=lambda z, a: (z == 0) & (a > 1),
    ),
    "gennorm": Continuous(
        _gennorm_density, _gennorm, reach=lambda beta: (-np.exp(690 / beta), np.exp(690 / beta))
    ),
    "gumbel_l": Continuous(
        lambda z: z - np.exp(z),
        lambda z, upper, logged: _gumbel(-z, upper=not upper, logged=logged),
        lambda q, upper: np.log(-_log_above(q, upper)),
        reach=lambda: (-np.inf, _LOG_MAX),
    ),
    "gumbel_r": Continuous(
        lambda z: -z - np.exp(-z),
        _gumbel,
        lambda q, upper: -np.log(-_log_above(q, not upper)),
        reach=lambda: (-_LOG_MAX, np.inf),
    ),
    "laplace": Continuous(
        lambda z: -abs(z) - _LOG_2,
        _symmetric(lambda z: -z - _LOG_2),
        _folded(lambda q: np.log(2 * q)),
    ),
    "logistic": Continuous(
        lambda z: special.log_expit(z) + special.log_expit(-z),
        _symmetric(lambda z: special.log_expit(-z)),
        _odd(special.logit),
    ),
    "lognorm": Continuous(
        lambda z, s: _normal_density(np.log(z) / s) - np.log(z * s),
        lambda z, s, **side: _normal(np.log(z) / s, **side),
        _lognormal_quantile,
        _POSITIVE,
        vanishes=lambda z, s: z == 0,
    ),
    "norm": Continuous(_normal_density, _normal, _odd(special.ndtri)),
    "pareto": Continuous(
        lambda z, b: np.log(b) - (b + 1) * np.log(z),
        lambda z, b, **side: _from_tail(-b * np.log(z), True, **side),
        lambda q, b, upper: np.exp(-_log_above(q, upper) / b),
        (1.0, np.inf),
    ),
    "t": Continuous(
        _student(tails.student_log_density, _normal_density),
        _student(tails.student_tail, _normal),
        _odd(_student(quantiles.student_quantile, special.ndtri)),
    ),
    "truncnorm": Continuous(
        lambda z, a, b: _normal_density(z) - _log_normal_mass(a, b),
        _truncated_normal,
        reach=lambda a, b: (a, b),
        valid=lambda a, b: a < b,
    ),
    "uniform": Continuous(
        lambda z: 0 * z, _uniform, lambda q, upper: 1 - q if upper else q, (0.0, 1.0)
    ),
    "vonmises": Continuous(_von_mises_density, _von_mises, valid=lambda kappa: kappa >= 0),
    "wrapcauchy": Continuous(
        _wrapped_cauchy_density,
        _wrapped_cauchy,
        support=(0.0, 2 * math.pi),
        valid=lambda c: (c > 0) & (c < 1),
    ),
}
VERSIONS = {name: family.versions(name) for name, family in FAMILIES.items()}
