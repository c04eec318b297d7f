"""Modified Bessel functions of the first kind. `v` is the order, and `n` counts derivatives."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from autotape.gradients.declare import op
from autotape.ops.float_kernels import real_kernel
from autotape.ops.special.series import power_series
from autotape.runtime.tensor import Tensor

_FAR = 25.0
_ANGLES = [math.pi * (k + 0.5) / 28 for k in range(28)]


def _asymptotic(size: Any, v: int, n: int) -> Any:
    """A derivative of `exp(-size) * I(v, size)`, from its expansion in `1 / size`."""
    terms, term = [], 1 / math.sqrt(2 * math.pi)
    for k in range(24):
        terms.append(term * math.prod(-k - 0.5 - j for j in range(n)))
        term *= ((2 * k + 1) ** 2 - 4 * v * v) / (8 * (k + 1))
    return power_series(terms, 1 / size) * size ** (-0.5 - n)


@op("ScaledBesselI", lambda g, x, v, n: g * _scaled(x, v=v, n=n + 1), elementwise=True)
@real_kernel
def _scaled(x: Any, *, v: int, n: int) -> Any:
    if n == 0:
        return jax.lax.bessel_i1e(x) if v else jax.lax.bessel_i0e(x)
    # Identities such as i0e' = i1e - i0e cancel. Bessel's integral does not, and since its
    # integrand is periodic, the midpoint rule converges geometrically.
    size = jnp.abs(x)
    rates = [(-2 * math.sin(angle / 2) ** 2, math.cos(v * angle)) for angle in _ANGLES]
    near = sum(rate**n * wave * jnp.exp(rate * size) for rate, wave in rates) / len(rates)
    out = jnp.where(size < _FAR, near, _asymptotic(size, v, n))
    return out * jnp.sign(x) if (v + n) % 2 else out


def _gradient(g: Tensor, x: Tensor, v: int) -> Tensor:
    above = _unscaled(x, v=v + 1)
    return g * (_unscaled(x, v=v - 1) * 0.5 + above * 0.5 if v else above)


@op("BesselI", _gradient, elementwise=True)
@real_kernel
def _unscaled(x: Any, *, v: int) -> Any:
    size = jnp.abs(x)
    half = jnp.exp(size / 2)
    if v < 2:
        out = (jax.lax.bessel_i1e if v else jax.lax.bessel_i0e)(size) * half * half
    else:
        # In powers of x / _FAR, so that the coefficients fit float32.
        scale = _FAR / 2
        terms = [
            scale ** (2 * k + v) / math.factorial(k) / math.factorial(k + v) for k in range(42)
        ]
        near = power_series(terms, jnp.square(size / _FAR)) * (size / _FAR) ** v
        out = jnp.where(size < _FAR, near, _asymptotic(size, v, 0) * half * half)
    out = jnp.where(jnp.isinf(half), half, out)
    return out * jnp.sign(x) if v % 2 else out


def i0(x: Any, /) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return _unscaled(x, v=0)


def i1(x: Any, /) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return _unscaled(x, v=1)


def i0e(x: Any, /) -> Tensor:
    """`exp(-abs(x)) * i0(x)`. Its gradient at the kink at 0 is 0."""
    return _scaled(x, v=0, n=0)


def i1e(x: Any, /) -> Tensor:
    """`exp(-abs(x)) * i1(x)`."""
    return _scaled(x, v=1, n=0)
