"""The error function, the normal distribution function, and their inverses."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import scipy.special

from autotape.gradients.declare import elementwise, op
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops.either_library import complementary_erf
from autotape.ops.elementwise.casts import floating
from autotape.ops.elementwise.exponential import exp
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import real_kernel
from autotape.ops.special.series import term_count
from autotape.runtime.tensor import Tensor

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)
_ROOT2 = math.sqrt(2)
_TAIL = 2.0  # Where the continued fraction takes over


@elementwise(
    "Erf", lambda g, x: g * _erf_slope(x), form=families.floating(scipy.special.erf), smooth=True
)
@real_kernel
def erf(x: Any, /) -> Any:
    """The error function."""
    return jax.lax.erf(x)


@elementwise("Erfc", lambda g, x: -g * _erf_slope(x), form=families.floating(scipy.special.erfc))
@real_kernel
def erfc(x: Any, /) -> Any:
    """`1 - erf(x)`, accurate for large `x`."""
    return jax.lax.erfc(x)


@elementwise(
    "ErfSlope", lambda g, x, out: g * (where(out == 0, 0, x) * out * -2), form=families.floating()
)
@real_kernel
def _erf_slope(x: Any, /) -> Any:
    return _SLOPE_AT_ZERO * namespace(x).exp(-x * x)


@elementwise(
    "Erfinv",
    lambda g, out: g * exp(out * out) / _SLOPE_AT_ZERO,
    form=families.floating(scipy.special.erfinv, weak=False),
)
@real_kernel
def erfinv(x: Any, /) -> Any:
    """The inverse of `erf`."""
    tail = -jnp.sign(x) * jax.scipy.special.ndtri((1 - jnp.abs(x)) / 2) / _ROOT2
    return jnp.where(jnp.abs(x) > 0.9, tail, jax.lax.erf_inv(x))


def erfcinv(x: Any, /) -> Tensor:
    """The inverse of `erfc`."""
    return ndtri(floating(x) * 0.5) * (-1 / _ROOT2)


def _tail_ratios(x: Any, count: int) -> list[Any]:
    """For large `x`, the ratio of each of erfcx's first derivatives to the one before it."""
    ratios = [jnp.zeros_like(x)]
    for k in range(term_count(x, 16, 56) + 4 * count, 0, -1):
        ratios.append(2 * k / (ratios[-1] - 2 * x))
    return ratios[::-1][:count]


def _erfcx_derivative(x: Any, n: int) -> Any:
    before, near = None, jnp.exp(x * x) * jax.lax.erfc(x)
    for k in range(n):
        before, near = near, 2 * x * near + (2 * k * before if k else -_SLOPE_AT_ZERO)
    # That recurrence cancels in the tail, where it is run backwards instead.
    ratios = _tail_ratios(x, max(n, 1))
    far = math.prod(ratios[:n], start=(_SLOPE_AT_ZERO / 2) / (x - ratios[0] / 2))
    return jnp.where(x > _TAIL, far, near)


@op("Erfcx", lambda g, x, n: g * _erfcx(x, n=n + 1), elementwise=True)
@real_kernel
def _erfcx(x: Any, *, n: int) -> Any:
    return _erfcx_derivative(x, n)


def erfcx(x: Any, /) -> Tensor:
    """`exp(x**2) * erfc(x)`, without overflow."""
    return _erfcx(x, n=0)


@elementwise(
    "Ndtr", lambda g, x: g * (_erf_slope(x / _ROOT2) / (2 * _ROOT2)), form=families.floating()
)
@real_kernel
def ndtr(x: Any, /) -> Any:
    """The standard normal distribution function."""
    return complementary_erf(-x / _ROOT2) / 2


@elementwise(
    "Ndtri",
    lambda g, out: g * exp(out * out * 0.5) * math.sqrt(2 * math.pi),
    form=families.floating(scipy.special.ndtri, weak=False),
)
@real_kernel
def ndtri(x: Any, /) -> Any:
    """The inverse of `ndtr`."""
    return jnp.where((x < 0) | (x > 1), jnp.nan, jax.scipy.special.ndtri(x))


@elementwise("LogNdtr", lambda g, x: g * _hazard(x))
@real_kernel
def log_ndtr(x: Any, /) -> Any:
    """The logarithm of `ndtr`, accurate in both tails."""
    t = x / _ROOT2
    lower = jnp.log(_erfcx_derivative(-t, 0) / 2) - t * t
    return jnp.where(x < 0, lower, jnp.log1p(-jax.lax.erfc(t) / 2))


def _density_over_mass(x: Any) -> Any:
    t = x / _ROOT2
    ratio = jnp.where(x < 0, 1 / _erfcx_derivative(-t, 0), jnp.exp(-t * t) / jax.lax.erfc(-t))
    return ratio * (_SLOPE_AT_ZERO / _ROOT2)


@elementwise("LogNdtrSlope", lambda g, x, out: -g * (out * _excess(where(out == 0, 0, x))))
@real_kernel
def _hazard(x: Any, /) -> Any:
    return _density_over_mass(x)


@elementwise("LogNdtrExcess", lambda g, x, out: g * (1 - _hazard(x) * out))
@real_kernel
def _excess(x: Any, /) -> Any:
    """`x + _hazard(x)`, whose terms cancel in the lower tail."""
    t = -x / _ROOT2
    return jnp.where(t > _TAIL, -_tail_ratios(t, 1)[0] / _ROOT2, x + _density_over_mass(x))
