"""Quotients with a removable singularity at 0. Each op gives the derivative of order `n`."""

import math
from typing import Any

import jax.numpy as jnp

from autotape.gradients.declare import op
from autotape.ops.float_kernels import inexact_kernel, real_kernel
from autotape.ops.special.series import power_series, shifted_sin_pi, term_count
from autotape.runtime.tensor import Tensor


def _series_radius(n: int) -> float:
    # The recurrences multiply their error by about n / |x| at each step.
    return max(1.0, n / 2)


@op("Sinc", lambda g, x, n: g * _sinc(x, n=n + 1), elementwise=True)
@inexact_kernel
def _sinc(x: Any, *, n: int) -> Any:
    t = math.pi * x
    far = shifted_sin_pi(x, 0) / t
    for k in range(1, n + 1):
        far = (shifted_sin_pi(x, k) - k * far) / t
    powers = range(n % 2, term_count(x, 12, 20) + 2 * n, 2)
    terms = [(-1) ** ((k + n) // 2) / (math.factorial(k) * (k + n + 1)) for k in powers]
    near = power_series(terms, t * t) * (t if n % 2 else 1)
    far = jnp.where(jnp.isinf(t.real), 0, far)
    return math.pi**n * jnp.where(jnp.abs(t) < _series_radius(n), near, far)


def sinc(x: Any, /) -> Tensor:
    """Elementwise `sin(pi * x) / (pi * x)`, and 1 at 0."""
    return _sinc(x, n=0)


@op("Exprel", lambda g, x, n: g * _exprel(x, n=n + 1), elementwise=True)
@real_kernel
def _exprel(x: Any, *, n: int) -> Any:
    # For positive x the factor exp(x) is applied last, and in halves, so as not to overflow early.
    power = jnp.exp(jnp.minimum(x, 0))
    far = -jnp.expm1(-jnp.abs(x)) / jnp.abs(x)
    for k in range(1, n + 1):
        far = (power - k * far) / x
    half = jnp.exp(jnp.maximum(x, 0) / 2)
    far = jnp.where(jnp.isinf(half), half, jnp.where(x > 0, far * half, far) * half)
    powers = range(term_count(x, 12, 20) + 2 * n)
    near = power_series([1 / (math.factorial(k) * (k + n + 1)) for k in powers], x)
    return jnp.where(jnp.abs(x) < _series_radius(n), near, far)


def exprel(x: Any, /) -> Tensor:
    """`(exp(x) - 1) / x`, and 1 at 0."""
    return _exprel(x, n=0)
