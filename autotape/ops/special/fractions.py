"""The factors of the incomplete beta and gamma functions, with derivatives of any order.

A continued fraction converges only in the tail that `x` is in, so callers choose that one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from autotape.gradients.declare import op
from autotape.ops.float_kernels import real_kernel
from autotape.ops.special.gamma import stirling_error
from autotape.ops.special.series import ASYMPTOTIC_FROM, term_count

Orders = tuple[int, ...]  # How often to differentiate in each input
_LARGEST = 1e12  # Larger parameters would take too many terms, and give NaN.


def _slope(function: Callable[..., Any], position: int, *inputs: Any) -> Any:
    # `partial_derivative` would carry the other inputs' zero tangents through the loop.
    before, x, after = inputs[:position], inputs[position], inputs[position + 1 :]
    return jax.jvp(lambda x: function(*before, x, *after), (x,), (jnp.ones_like(x),))[1]


def _derivative(function: Callable[..., Any], orders: Orders, *inputs: Any) -> Any:
    for position, order in enumerate(orders):
        for _ in range(order):
            function = functools.partial(_slope, function, position)
    return function(*jnp.broadcast_arrays(*inputs))


def _once_more(orders: Orders, position: int) -> Orders:
    return tuple(order + (i == position) for i, order in enumerate(orders))


def _log_fraction(terms: Callable[[Any], tuple[Any, Any]], size: Any) -> Any:
    """`-log(1 + d1 / (1 + d2 / ...))`, where `terms(m)` gives d(2m + 1) and d(2m + 2).

    The depth is fixed beforehand. A test of convergence would stop at an integer parameter, where
    the fraction ends but its derivatives go on.
    """
    size = jax.lax.stop_gradient(size)
    largest = jnp.max(jnp.where((size > 0) & (size <= _LARGEST), size, 0), initial=0)
    depth = jnp.ceil(term_count(size, 30, 120) + 12 * jnp.cbrt(largest))

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        m, rest = state
        odd, even = terms(m)
        return m - 1, odd / (1 + even / (1 + rest))

    _, rest = jax.lax.while_loop(lambda state: state[0] >= 0, step, (depth, jnp.zeros_like(size)))
    return -jnp.log1p(rest) * jnp.where(size <= _LARGEST, 1, jnp.nan)


def beta_fraction_kernel(a: Any, b: Any, odds: Any) -> Any:
    # In the odds and not in x, so that no digits are lost for a large `a` and x near 1.
    def terms(m: Any) -> tuple[Any, Any]:
        c = a + 2 * m
        shared = odds / (c + 1)
        return (a + m) / c * (m + 1 - b) * shared, (a + b + m) / (c + 2) * (m + 1) * shared

    return jnp.log1p(odds) + _log_fraction(terms, jnp.minimum(a, b))


@op(
    "BetaFraction",
    lambda g, a, b, odds, orders: g * beta_fraction(a, b, odds, orders=_once_more(orders, 0)),
    lambda g, a, b, odds, orders: g * beta_fraction(a, b, odds, orders=_once_more(orders, 1)),
    lambda g, a, b, odds, orders: g * beta_fraction(a, b, odds, orders=_once_more(orders, 2)),
    elementwise=True,
)
@real_kernel
def beta_fraction(a: Any, b: Any, odds: Any, *, orders: Orders = (0, 0, 0)) -> Any:
    """The logarithm of `betainc(a, b, x)` over `x**a * (1 - x)**b / (a * beta(a, b))`.

    `odds` is `x / (1 - x)`, and at most `(a + 1) / (b + 1)`.
    """
    return _derivative(beta_fraction_kernel, orders, a, b, odds)


def gamma_fraction_kernel(a: Any, x: Any, upper: Any) -> Any:
    def terms(m: Any) -> tuple[Any, Any]:
        c = a + 2 * m
        shared = jnp.where(upper, 1 / x, x / (c + 1))
        odd = jnp.where(upper, m + 1 - a, -(a + m) / c)
        return odd * shared, (m + 1) / jnp.where(upper, 1, c + 2) * shared

    return _log_fraction(terms, a)


@op(
    "GammaFraction",
    lambda g, a, x, upper, orders: g * gamma_fraction(a, x, upper, orders=_once_more(orders, 0)),
    lambda g, a, x, upper, orders: g * gamma_fraction(a, x, upper, orders=_once_more(orders, 1)),
    None,
    elementwise=True,
)
@real_kernel
def gamma_fraction(a: Any, x: Any, upper: Any, *, orders: Orders = (0, 0)) -> Any:
    """The logarithm of `gammainc(a, x)` over `x**a * exp(-x) / (a * gamma(a))`, for `x <= a + 1`.

    Where `upper`, for larger `x`: that of `gammaincc(a, x)` over `x**a * exp(-x) / (x * gamma(a))`.
    """
    return _derivative(lambda a, x, u: gamma_fraction_kernel(a, x, u != 0), orders, a, x, upper)


def peak_kernel(a: Any) -> Any:
    direct = a * jnp.log(a) - a - jax.lax.lgamma(a)
    asymptotic = jnp.log(a / (2 * math.pi)) / 2 - stirling_error(a)
    return jnp.where(a < ASYMPTOTIC_FROM, direct, asymptotic)


@op("GammaPeak", lambda g, a, n: g * peak(a, n=n + 1), elementwise=True)
@real_kernel
def peak(a: Any, *, n: int = 0) -> Any:
    """The logarithm of `a**a * exp(-a) / gamma(a)`, with the large terms cancelled by hand."""
    return _derivative(peak_kernel, (n,), a)
