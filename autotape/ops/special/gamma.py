"""The gamma and beta functions."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import elementwise, op
from autotape.ops.arguments import integer
from autotape.ops.elementwise.casts import floating, like, widened
from autotape.ops.elementwise.exponential import exp
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import real_kernel
from autotape.ops.special.polygamma import digamma, polygamma_drop
from autotape.ops.special.series import (
    ASYMPTOTIC_FROM,
    BERNOULLI,
    power_series,
    shifted_sin_pi,
    sum_of_powers,
    term_count,
)
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor

_STIRLING = [number / (2 * j * (2 * j - 1)) for j, number in enumerate(BERNOULLI, 1)]
# The Taylor coefficients of gammaln(2 + t) / t.
_AROUND_TWO = [1 - np.euler_gamma] + [
    (-1) ** k / k * sum_of_powers(k, 2.0, lambda z, s: z**-s) for k in range(2, 28)
]


def is_pole(x: Any) -> Any:
    return (x <= 0) & (x % 1 == 0)


def stirling_error(z: Any) -> Any:
    return power_series(_STIRLING, 1 / (z * z)) / z


def _log_gamma_around_two(t: Any) -> Any:
    return t * power_series(_AROUND_TWO[: term_count(t, 12, 27)], t)


def log_gamma(x: Any) -> Any:
    # XLA's has only a small absolute error at its zeros, 1 and 2.
    lower = x < 1.5
    t = jnp.where(lower, x - 1, x - 2)
    near = _log_gamma_around_two(t) - jnp.where(lower, jnp.log1p(t), 0)
    return jnp.where(jnp.abs(t) <= 0.5, near, jax.lax.lgamma(x))


def _positive_gamma(x: Any) -> Any:
    # exp(gammaln(x)) would lose digits, and miss the factorials.
    whole = jnp.round(x)
    small = jnp.exp(_log_gamma_around_two(x - whole))
    small = jnp.where(whole == 0, small / (x + x * x), jnp.where(whole == 1, small / x, small))
    for k in range(1, 2 * ASYMPTOTIC_FROM):
        small = jnp.where(whole - k >= 2, small * (x - k), small)
    half = jnp.power(x, x / 2 - 0.25)
    large = half * (jnp.exp(-x) * jnp.exp(stirling_error(x)) * math.sqrt(2 * math.pi)) * half
    overflows = x > term_count(x, 36, 172)
    return jnp.where(x <= 2 * ASYMPTOTIC_FROM, small, jnp.where(overflows, jnp.inf, large))


@elementwise("Gamma", lambda g, x, out: g * (out * digamma(x)))
@real_kernel
def gamma(x: Any, /) -> Any:
    """The gamma function."""
    positive = _positive_gamma(jnp.abs(x))
    reflected = -math.pi / (shifted_sin_pi(x, 0) * (x * positive))
    reflected = jnp.where(is_pole(x), jnp.nan, reflected)
    return jnp.where(x == 0, 1 / x, jnp.where(x > 0, positive, reflected))


@elementwise("Gammaln", lambda g, x: g * digamma(x))
@real_kernel
def gammaln(x: Any, /) -> Any:
    """The logarithm of the magnitude of `gamma`."""
    return log_gamma(x)


def gamma_sign(x: Any) -> Any:
    return jnp.where(jnp.signbit(x) & ((jnp.floor(x) % 2 == 1) | (x == 0)), -1, jnp.ones_like(x))


@elementwise("GammaSign")
@real_kernel
def gammasgn(x: Any, /) -> Any:
    """The sign of `gamma`. Not differentiable."""
    undefined = jnp.isnan(x) | ((x < 0) & (x == jnp.floor(x)))
    return jnp.where(undefined, jnp.nan, gamma_sign(x))


@op(
    "SinPi",
    lambda g, x, quarters: g * (sin_pi(x, quarters=(quarters + 1) % 4) * math.pi),
    elementwise=True,
)
@real_kernel
def sin_pi(x: Any, *, quarters: int = 0) -> Any:
    return shifted_sin_pi(x, quarters)


def _rgamma_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    # At gamma's poles out * digamma(x) is 0 * inf; the reflection formula is regular there.
    left = x < 0.5
    t = where(left, x, 0)
    reflected = gamma(1 - t) * (sin_pi(t, quarters=1) - sin_pi(t) * digamma(1 - t) / math.pi)
    return g * where(left, reflected, -out * digamma(where(left | (out == 0), 1, x)))


@elementwise("Rgamma", _rgamma_gradient)
@real_kernel
def rgamma(x: Any, /) -> Any:
    """`1 / gamma(x)`, which is 0 at the poles."""
    positive = _positive_gamma(jnp.abs(x))
    reflected = shifted_sin_pi(x, 0) / -math.pi * (x * positive)
    return jnp.where(is_pole(x), 0, jnp.where(x > 0, 1 / positive, reflected))


def multigammaln(a: Any, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `d`, for `a > (d - 1) / 2`."""
    a, d = floating(a), integer("multigammaln", d)
    if d < 1:
        raise InvalidArgumentError(f"multigammaln got d={d}. Pass a dimension of at least 1.")
    wide = widened(a)
    total = sum((gammaln(wide - j / 2) for j in range(d)), d * (d - 1) / 4 * math.log(math.pi))
    return like(total * where(a > (d - 1) / 2, 1.0, math.nan), a)


@elementwise(
    "Betaln",
    lambda g, a, b: g * polygamma_drop(a, b, n=0),
    lambda g, a, b: g * polygamma_drop(b, a, n=0),
)
@real_kernel
def betaln(a: Any, b: Any, /) -> Any:
    """The logarithm of the magnitude of `beta`."""
    low, high, total = jnp.minimum(a, b), jnp.maximum(a, b), a + b
    # Stirling's formula, with the large terms of gammaln(high) - gammaln(total) cancelled by hand.
    drop = stirling_error(high) - stirling_error(total) - (high - 0.5) * jnp.log1p(low / high)
    one_large = log_gamma(low) + (drop + low) - low * jnp.log(total)
    own = stirling_error(low) - low * jnp.log1p(high / low) + jnp.log(2 * math.pi / low) / 2
    direct = log_gamma(low) + (log_gamma(high) - log_gamma(total))
    out = jnp.where(jnp.minimum(high, total) < ASYMPTOTIC_FROM, direct, one_large)
    out = jnp.where(low >= ASYMPTOTIC_FROM, drop + own, out)
    return jnp.where(jnp.isposinf(high) & (low > 0), -jnp.inf, out)


def beta(a: Any, b: Any, /) -> Tensor:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    a, b = to_tensor(a), to_tensor(b)
    model = floating(a + b)
    a, b = widened(like(a, model)), widened(like(b, model))
    # At a zero the logarithm has no slope to give, so the quotient itself is differentiated.
    zero = is_pole(a + b) & ~is_pole(a) & ~is_pole(b)
    u, v = where(zero, a, 1), where(zero, b, 1)
    a, b = where(zero, 1, a), where(zero, 1, b)
    sign = where(is_pole(a) | is_pole(b), 1, gammasgn(a) * gammasgn(b) * gammasgn(a + b))
    return like(where(zero, gamma(u) * gamma(v) * rgamma(u + v), sign * exp(betaln(a, b))), model)
