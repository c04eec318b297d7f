"""The sign, exponent, neighbours and special values of floating-point numbers."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import elementwise
from autotape.ir.forms import families
from autotape.ops.elementwise.arithmetic import sign
from autotape.ops.elementwise.casts import floating, identity, like
from autotape.ops.elementwise.complex_parts import imag, make_complex, real
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import real_kernel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of


@elementwise(
    "CopySign",
    lambda g, x, y: copysign(1.0, y) * sign(x) * g,
    lambda g: where(False, g, 0),
    form=families.floating(np.copysign),
)
@real_kernel
def copysign(x: Any, y: Any, /) -> Any:
    """The magnitude of `x` with the sign of `y`."""
    return jnp.copysign(x, y)


@elementwise("NextAfter", lambda g: g, lambda g: where(False, g, 0))
def nextafter(x: Any, y: Any, /) -> Any:
    """The float that follows `x` in the direction of `y`. Its slope in `x` is 1."""
    return jnp.nextafter(x, y)


@elementwise("Ldexp", lambda g, y: ldexp(g, y))
def ldexp(x: Any, y: Any, /) -> Any:
    """Elementwise `x * 2**y`, for integer `y`."""
    if not jnp.issubdtype(y.dtype, jnp.integer):
        raise TypeError("the exponent must be an integer.")
    return jnp.ldexp(x, y)


@elementwise("BinaryExponent")
def _binary_exponent(x: Any, /) -> Any:
    return jnp.frexp(x)[1]


def frexp(x: Any, /) -> tuple[Tensor, Tensor]:
    """A mantissa of magnitude in `[0.5, 1)` and an exponent: the inverse of `ldexp`."""
    x = floating(x)
    exponent = _binary_exponent(x)
    return ldexp(x, -exponent), exponent


def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    """`x` with NaN and infinities replaced, by default with 0 and the largest finite numbers.

    Replaced elements get a gradient of 0. The result is a new tensor, whatever `copy` is.
    """
    x = to_tensor(x)
    if not spec_of(x).inexact:
        return identity(x)
    if spec_of(x).is_complex:
        return make_complex(*(nan_to_num(p, copy, nan, posinf, neginf) for p in (real(x), imag(x))))
    largest = float(jnp.finfo(x.dtype).max)
    out = where(x == jnp.inf, largest if posinf is None else posinf, x)
    out = where(x == -jnp.inf, -largest if neginf is None else neginf, out)
    return like(where(x != x, nan, out), x)
