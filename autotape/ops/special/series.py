"""Series that several kernels share. They take JAX arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

# B(2), B(4), ... B(16)
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
ASYMPTOTIC_FROM = 10  # Series in these numbers reach float64 precision from here up.


def power_series(coefficients: Sequence[float], x: Any) -> Any:
    """The polynomial with these coefficients, lowest power first."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def term_count(x: Any, in_float32: int, in_float64: int) -> int:
    return in_float64 if jnp.finfo(x.dtype).bits == 64 else in_float32


def sum_of_powers(s: Any, x: Any, power: Callable[[Any, Any], Any], integral: Any = None) -> Any:
    """The sum of `power(x + k, s)` over k >= 0, by the Euler-Maclaurin formula.

    `power(z, s)` is `z**-s`, or a difference of such powers. `integral` is its integral from z
    up, which is needed only for s = 1.
    """
    z = x + ASYMPTOTIC_FROM
    total = (integral(z) if integral else power(z, s - 1) / (s - 1)) + power(z, s) / 2
    # From here up the corrections have underflowed, and their factors would overflow.
    capped = jnp.minimum(s, 160) if isinstance(s, jax.Array) else float(s)
    rising = capped
    for j, number in enumerate(BERNOULLI, 1):
        total += number / math.factorial(2 * j) * rising * power(z, s + 2 * j - 1)
        rising = rising * (capped + 2 * j - 1) * (capped + 2 * j)
    for k in reversed(range(1, ASYMPTOTIC_FROM)):
        total += power(x + k, s)
    return total + power(x, s)  # Adding 0 to x would lose the sign of -0.


def sum_over_negatives(s: Any, x: Any, positive_sum: Callable[[Any], Any]) -> Any:
    """Extends the sum of `(x + k)**-s` from positive to negative `x`, for an integer `s`."""
    whole = jnp.floor(x)
    starts = jnp.stack([jnp.where(x < 0, x - whole, x), whole + 1 - x, 1 - x])
    above, below, beyond = positive_sum(starts)
    sign = 1 - 2 * (s % 2)
    # At half-integers the first two cancel exactly, so they are added first.
    return jnp.where(x < 0, (above + sign * below) - sign * beyond, above)


def shifted_sin_pi(x: Any, quarters: int) -> Any:
    """`sin(pi * x + quarters * pi / 2)`, with exact zeros however large `x` is."""
    x = x - 2 * jnp.round(x.real / 2)
    halves = jnp.round(2 * x.real)
    rest = math.pi * (x - halves / 2)
    phase = (halves + quarters) % 4
    return jnp.where(phase % 2 == 0, jnp.sin(rest), jnp.cos(rest)) * jnp.where(phase < 2, 1, -1)
