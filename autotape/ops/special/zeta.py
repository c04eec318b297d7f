"""The zeta functions, and polygamma, which is one of them rescaled."""

import functools
import math
import numbers
from typing import Any

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ops.elementwise.casts import floating, like, widened
from autotape.ops.elementwise.exponential import exp
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import partial_derivative, real_kernel
from autotape.ops.special.gamma import gamma, gammaln, is_pole, sin_pi
from autotape.ops.special.polygamma import digamma, digamma_derivative
from autotape.ops.special.series import sum_of_powers, sum_over_negatives
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _offset_gradient(g: Tensor, s: Tensor, q: Tensor, n: int) -> Tensor:
    slope = s * _hurwitz(s + 1, q, n=n)
    return -g * (slope + n * _hurwitz(s + 1, q, n=n - 1) if n else slope)


@op("Zeta", lambda g, s, q, n: g * _hurwitz(s, q, n=n + 1), _offset_gradient, elementwise=True)
@real_kernel
def _hurwitz(s: Any, q: Any, *, n: int) -> Any:
    """The derivative of order `n` in `s`, for `s` above about -1."""
    s, q = jnp.broadcast_arrays(s, q)

    def positive_sum(start: Any, s: Any) -> Any:
        return sum_of_powers(s, start, lambda z, p: jnp.power(z, -p))

    function = functools.partial(positive_sum, q)
    for _ in range(n):
        function = partial_derivative(function, 0)
    if n:
        return jnp.where((q > 0) & (s >= -2) & (s != 1), function(s), jnp.nan)
    out = sum_over_negatives(s, q, lambda start: positive_sum(start, s[None]))
    out = jnp.where((s < -2) | ((q < 0) & (s != jnp.floor(s))), jnp.nan, out)
    return jnp.where((s == 1) | is_pole(q), jnp.inf, out)


def _riemann(s: Tensor) -> Tensor:
    left = s < -0.5
    t = 1 - where(left, s, -1)
    size = exp(gammaln(t) - t * math.log(2 * math.pi))
    reflected = 2 * sin_pi(where(left, s, -1) * 0.5) * size * _hurwitz(t, 1.0, n=0)
    return where(left, reflected, _hurwitz(where(left, 2, s), 1.0, n=0))


def zeta(x: Any, q: Any = None) -> Tensor:
    """The sum of `(q + k)**-x` over k >= 0, for `x > 1`. Without `q`, Riemann's, for any `x`."""
    x = floating(x)
    if q is None:
        return like(_riemann(widened(x)), x)
    return _hurwitz(x, q, n=0) * where(x < 1, math.nan, 1.0)


def polygamma(n: Any, x: Any) -> Tensor:
    """The derivative of order `n` of `digamma`. `n` is an integer, or an array of integers."""
    if isinstance(n, numbers.Integral) and 0 <= int(n) <= 20:
        return digamma_derivative(x, n=int(n))
    n, x = to_tensor(n), floating(x)
    if n.dtype.kind not in "iu":
        raise InvalidArgumentError(
            f"polygamma got orders of dtype {n.dtype}. Pass integers: it has no derivative in n."
        )
    wide = widened(x)
    s = like(where(n == 0, 2, n + 1), wide)
    higher = where(n % 2 == 1, 1.0, -1.0) * gamma(s) * zeta(s, wide)
    return like(where(n == 0, digamma(wide), higher), x)
