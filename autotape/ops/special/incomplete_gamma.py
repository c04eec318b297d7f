"""The regularised incomplete gamma functions."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from autotape.errors import UnimplementedError
from autotape.gradients.declare import elementwise
from autotape.ops.elementwise.exponential import log
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import partial_derivative, real_kernel
from autotape.ops.special.gamma import gamma_sign, is_pole, log_gamma
from autotape.ops.special.polygamma import digamma
from autotape.runtime.tensor import Tensor

# Taylor coefficients of the first terms of Temme's expansion in 1 / a, highest power first
_FIRST = [1 / 25515, -139 / 777600, 1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3]
_SECOND = [1 / 4860, -77 / 77760, 1 / 378, -1 / 288, -1 / 540]
_THIRD = 25 / 6048


def _by_size(direct: Callable[..., Any], expansion: Callable[..., Any], a: Any, x: Any) -> Any:
    """The direct formulas subtract terms of size `a * log(a)`, so a large `a` leaves no digit."""
    a, x = jnp.broadcast_arrays(a, x)
    least = 50 if a.dtype == jnp.float32 else 1e5
    # Outside this range of x the result is 0 or 1 to the last digit.
    large = (a >= least) & (x > a / 100) & (x < a * 100)
    far = expansion(jnp.where(large, a, least), jnp.where(large, x, least))
    return jnp.where(large, far, direct(jnp.where(large, 1, a), jnp.where(large, 1, x)))


def _polynomial(coefficients: list[float], x: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _deviation(a: Any, x: Any) -> tuple[Any, Any]:
    """`mu = x / a - 1`, and the `eta` of its sign with `eta**2 / 2 = mu - log1p(mu)`."""
    mu = (x - a) / a
    near = jnp.abs(mu) < 0.5
    t = mu / (2 + mu)
    tail = _polynomial([1 / k for k in range(17, 1, -2)], t * t)
    series = (1 - 2 * t * tail / (2 + mu)) / (2 + mu)
    far = jnp.where(near, 1, mu)
    ratio = jnp.where(near, series, (far - jnp.log(x / a)) / (far * far))
    return mu, mu * jnp.sqrt(2 * ratio)


def _tail(a: Any, x: Any, side: int) -> Any:
    """Temme's uniform expansion of the upper tail if `side` is 1, and of the lower if it is -1."""
    mu, eta = _deviation(a, x)
    near = jnp.abs(eta) < 0.3
    m, e = (1 / jnp.where(near, 1, value) for value in (mu, eta))
    first = jnp.where(near, _polynomial(_FIRST, eta), m - e)
    second = jnp.where(near, _polynomial(_SECOND, eta) + _THIRD / a, e**3 - m**3 - m**2 - m / 12)
    z = eta * jnp.sqrt(a / 2)
    rest = jnp.exp(-z * z) * jax.lax.rsqrt(a) * (first + second / a) / math.sqrt(2 * math.pi)
    return jax.lax.erfc(side * z) / 2 + side * rest


def _lower_tail(a: Any, x: Any) -> Any:
    return _tail(a, x, -1)


def _stirling_density(a: Any, x: Any) -> Any:
    _, eta = _deviation(a, x)
    correction = (1 / 12 - 1 / 360 / a / a) / a
    return jnp.exp(-a * eta * eta / 2 - correction) * (jnp.sqrt(a / (2 * math.pi)) / x)


@elementwise("Gammainc", lambda g, a, x: g * _shape_slope(a, x), lambda g, a, x: g * _density(a, x))
@real_kernel
def gammainc(a: Any, x: Any, /) -> Any:
    """The regularised lower incomplete gamma function. In `a` it is differentiable once."""
    return _by_size(jax.lax.igamma, _lower_tail, a, x)


@elementwise(
    "Gammaincc", lambda g, a, x: -g * _shape_slope(a, x), lambda g, a, x: -g * _density(a, x)
)
@real_kernel
def gammaincc(a: Any, x: Any, /) -> Any:
    """`1 - gammainc(a, x)`, accurate for large `x`. In `a` it is differentiable once."""
    return _by_size(jax.lax.igammac, lambda a, x: _tail(a, x, 1), a, x)


def _density_by_shape(g: Tensor, a: Tensor, x: Tensor) -> Tensor:
    density = _density(a, x)
    vanishes = density == 0
    return g * (density * (log(where(vanishes, 1, x)) - digamma(where(vanishes, 1, a))))


def _density_by_x(g: Tensor, a: Tensor, x: Tensor, out: Tensor) -> Tensor:
    origin = x == 0
    at_origin = _density(where(origin, a - 1, 1), where(origin, x, 1))
    return g * (where(origin, at_origin, out * ((a - 1) / where(origin, 1, x))) - out)


@elementwise("GammaDensity", _density_by_shape, _density_by_x)
@real_kernel
def _density(a: Any, x: Any, /) -> Any:
    """`x**(a - 1) * exp(-x) / gamma(a)`."""
    return _by_size(_direct_density, _stirling_density, a, x)


def _direct_density(a: Any, x: Any) -> Any:
    power = jnp.where((a == 1) & (x == 0), 0, (a - 1) * jnp.log(x))
    value = gamma_sign(a) * jnp.exp(power - x - log_gamma(a))
    return jnp.where(is_pole(a) | jnp.isposinf(x), 0, value)


def _refuse_second_order(g: Tensor) -> Tensor:
    raise UnimplementedError(
        "gammainc and gammaincc have no second derivative in a. Pass at.stop_gradient(a), or "
        "differentiate in a only once."
    )


@elementwise("GammaincShapeSlope", _refuse_second_order, _density_by_shape)
@real_kernel
def _shape_slope(a: Any, x: Any, /) -> Any:
    return _by_size(_direct_shape_slope, partial_derivative(_lower_tail, 0), a, x)


def _direct_shape_slope(a: Any, x: Any) -> Any:
    return jnp.where(jnp.isposinf(x), 0, jax.lax.igamma_grad_a(a, jnp.where(jnp.isposinf(x), 1, x)))
