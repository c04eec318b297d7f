"""Distribution functions, from the logarithm of the tail that `x` is in.

Each gives the mass below `x`, or above it if `upper`; with `logged`, its logarithm.
"""

import math
from typing import Any

import jax.numpy as jnp

from autotape.ops.elementwise.arithmetic import pow
from autotape.ops.elementwise.casts import like, real_floats, widened
from autotape.ops.elementwise.exponential import exp, expm1, log, log1p
from autotape.ops.elementwise.selection import minimum, where
from autotape.ops.special.fractions import beta_fraction, gamma_fraction, peak
from autotape.ops.special.gamma import betaln
from autotape.ops.special.information import kl_div
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def log_complement(x: Tensor) -> Tensor:
    """`log(1 - exp(x))`."""
    near = x > -math.log(2)
    return where(near, log(-expm1(x)), log1p(-exp(where(near, -1, x))))


def from_tail(log_mass: Tensor, is_upper: Any, upper: bool, logged: bool) -> Tensor:
    """`log_mass` is that of the upper tail where `is_upper`, and of the lower one elsewhere."""
    own = to_tensor(is_upper) == upper
    if logged:
        return where(own, log_mass, log_complement(where(own, -1, log_mass)))
    return where(own, exp(log_mass), -expm1(log_mass))


def _finite_exp(x: Tensor) -> Tensor:
    """For a factor that may be multiplied by 0."""
    return exp(minimum(x, math.log(jnp.finfo(x.dtype).max) - 1))


def _from_tail_or_end(
    log_mass: Tensor, is_upper: Tensor, x: Tensor, a: Tensor, log_factor: Tensor, **side: bool
) -> Tensor:
    """The tail is also `x**a * exp(log_factor)`, which unlike its logarithm has slopes at 0."""
    end, own = x == 0, is_upper == side["upper"]
    mass = pow(where(end, x, 1), a) * _finite_exp(where(end, log_factor, -1))
    at_end = where(own, -math.inf, log1p(-mass)) if side["logged"] else where(own, mass, 1 - mass)
    return where(end, at_end, from_tail(where(end, -1, log_mass), is_upper, **side))


def gamma_tail(a: Tensor, x: Tensor, **side: bool) -> Tensor:
    """Of the gamma distribution, for a finite `x`."""
    is_upper = x > a + 1
    rest = peak(a) + gamma_fraction(a, x, is_upper) - log(where(is_upper, x, a))
    log_mass = rest - kl_div(a, where(x == 0, 1, x))
    return _from_tail_or_end(log_mass, is_upper, x, a, rest + a * (1 - log(a)) - x, **side)


def beta_tail(a: Tensor, b: Tensor, x: Tensor, **side: bool) -> Tensor:
    total, y = a + b, 1 - x
    is_upper = x * (b + 1) > y * (a + 1)
    rest = peak(a) + peak(b) - peak(total)
    a, b, x, y = (where(is_upper, v, u) for u, v in [(a, b), (b, a), (x, y), (y, x)])
    rest = rest + beta_fraction(a, b, x / y) - log(a)
    # As divergences, the powers of x and y lose few digits however large a and b are.
    log_mass = rest - kl_div(a, total * where(x == 0, 1, x)) - kl_div(b, total * y)
    log_factor = rest + a * log1p(b / a) + b * (log1p(a / b) + log(y))
    return _from_tail_or_end(log_mass, is_upper, x, a, log_factor, **side)


def _density(log_factor: Tensor, *powers: tuple[Tensor, Tensor]) -> Tensor:
    """`exp(log_factor)` times each `x**a`, with slopes also where `x` is 0."""
    total = sum((a * log(where(x == 0, 1, x)) for x, a in powers), log_factor)
    return math.prod((pow(where(x == 0, x, 1), a) for x, a in powers), start=_finite_exp(total))


def gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return _density(peak(a) + a * (1 - log(a)) - x, (x, a - 1))


def beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    log_factor = peak(a) + peak(b) - peak(a + b) + a * log1p(b / a) + b * log1p(a / b)
    return _density(log_factor, (x, a - 1), (1 - x, b - 1))


def _from_ratio(x: Tensor, log_ratio: Tensor, outer: Tensor, **side: bool) -> Tensor:
    """Of a symmetric distribution. `abs(x) * exp(log_ratio)` is the mass beyond `x` where `outer`.

    Elsewhere it is the mass between 0 and `x`, which keeps the slopes at 0.
    """
    size = where(x > 0, x, -x)
    inner = log(0.5 - where(outer, 0, size) * exp(where(outer, 0, log_ratio)))
    return from_tail(where(outer, log(where(outer, size, 1)) + log_ratio, inner), x > 0, **side)


def student_log_density(df: Tensor, x: Tensor) -> Tensor:
    huge = abs(x) > math.sqrt(jnp.finfo(x.dtype).max) / 1e4  # Its square may overflow.
    near, far = where(huge, 0, x), abs(where(huge, x, 1))
    growth = where(huge, 2 * log(far) - log(df), log1p(near * near / df))
    return -(betaln(df / 2, 0.5) + log(df) / 2) - (df + 1) / 2 * growth


def student_tail(df: Tensor, x: Tensor, **side: bool) -> Tensor:
    """Of Student's t, for a finite `df` and `x`."""
    outer = x * x > 3 * df / (df + 2)
    near, far = where(outer, 0, x), where(outer, x, 1)
    odds = where(outer, df / far / far, near * near / df)
    fraction = beta_fraction(where(outer, df / 2, 0.5), where(outer, 0.5, df / 2), odds)
    log_ratio = student_log_density(df, x) + fraction - where(outer, log(df), 0)
    return _from_ratio(x, log_ratio, outer, **side)


def power_tail(beta: Tensor, x: Tensor, power: Tensor, log_density: Tensor, **side: bool) -> Tensor:
    """Of the generalised normal distribution. `power` is `abs(x) ** beta`."""
    outer = power > 1 / beta + 1
    log_ratio = log_density + gamma_fraction(1 / beta, power, outer)
    return _from_ratio(x, log_ratio - log(where(outer, beta * power, 1)), outer, **side)


def _incomplete_beta(name: str, *inputs: Any, upper: bool) -> Tensor:
    a, b, x = map(to_tensor, inputs)
    model = real_floats(name, a + b + x)
    a, b, x = (widened(like(each, model)) for each in (a, b, x))
    valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    return like(beta_tail(a, b, x, upper=upper, logged=False) * where(valid, 1.0, math.nan), model)


def betainc(a: Any, b: Any, x: Any, /) -> Tensor:
    """The regularised incomplete beta function, for positive and finite `a` and `b`."""
    return _incomplete_beta("betainc", a, b, x, upper=False)


def betaincc(a: Any, b: Any, x: Any, /) -> Tensor:
    """`1 - betainc(a, b, x)`, accurate where it is small."""
    return _incomplete_beta("betaincc", a, b, x, upper=True)
