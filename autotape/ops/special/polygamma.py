"""The derivatives of the log-gamma function."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from autotape.gradients.declare import op
from autotape.ops.float_kernels import real_kernel
from autotape.ops.special.series import shifted_sin_pi, sum_of_powers, sum_over_negatives
from autotape.runtime.tensor import Tensor


def _scale(n: int) -> float:
    return (-1.0) ** (n + 1) * math.factorial(n)


def _power(z: Any, s: int) -> Any:
    return jax.lax.integer_pow(1 / z, s)


def _value(x: Any, n: int) -> Any:
    if n:
        return _scale(n) * sum_over_negatives(n + 1, x, lambda z: sum_of_powers(n + 1, z, _power))
    positive = -sum_of_powers(1, jnp.where(x < 0, 1 - x, x), _power, lambda z: -jnp.log(z))
    reflected = positive - math.pi * shifted_sin_pi(x, 1) / shifted_sin_pi(x, 0)
    return jnp.where(x < 0, jnp.where(x == jnp.floor(x), jnp.nan, reflected), positive)


@op("Polygamma", lambda g, x, n: g * digamma_derivative(x, n=n + 1), elementwise=True)
@real_kernel
def digamma_derivative(x: Any, *, n: int) -> Any:
    return _value(x, n)


def digamma(x: Any, /) -> Tensor:
    """The derivative of `gammaln`."""
    return digamma_derivative(x, n=0)


@op(
    "PolygammaDrop",
    lambda g, x, step, n: g * polygamma_drop(x, step, n=n + 1),
    lambda g, x, step, n: -g * digamma_derivative(x + step, n=n + 1),
    elementwise=True,
)
@real_kernel
def polygamma_drop(x: Any, step: Any, *, n: int) -> Any:
    """`polygamma(n, x) - polygamma(n, x + step)`, accurate also for a small step."""

    def power_drop(z: Any, s: int) -> Any:
        return -_power(z, s) * jnp.expm1(-s * jnp.log1p(step / z))

    integral = None if n else lambda z: jnp.log1p(step / z)
    termwise = _scale(n) * sum_of_powers(n + 1, x, power_drop, integral)
    start, end = _value(jnp.stack(jnp.broadcast_arrays(x, x + step)), n)
    return jnp.where((x > 0) & (jnp.abs(step) < x / 2), termwise, start - end)
