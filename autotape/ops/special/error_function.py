"""The error function, and its inverses."""

import math
from typing import Any

import jax

from autotape.gradients.declare import unary
from autotape.ops.float_kernels import real_kernel
from autotape.ops.selection import where

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)


@unary("Erf", lambda g, x: g * erf_slope(x))
@real_kernel
def erf(x: Any, /) -> Any:
    """The error function."""
    return jax.lax.erf(x)


@unary("Erfc", lambda g, x: -g * erf_slope(x))
@real_kernel
def erfc(x: Any, /) -> Any:
    """`1 - erf(x)`, accurate for large `x`."""
    return jax.lax.erfc(x)


@unary("ErfSlope", lambda g, x, out: g * (where(out == 0, 0, x) * out * -2))
@real_kernel
def erf_slope(x: Any, /) -> Any:
    return _SLOPE_AT_ZERO * jax.lax.exp(-x * x)
