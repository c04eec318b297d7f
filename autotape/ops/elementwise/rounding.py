"""Rounding to integers and to decimal places."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import elementwise
from autotape.ir.forms import families
from autotape.ops.arguments import integer
from autotape.ops.elementwise.arithmetic import sign
from autotape.ops.elementwise.casts import floating
from autotape.ops.elementwise.comparison import signbit
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import inexact_kernel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.state import unobserved
from autotape.runtime.tensor import Tensor, spec_of


@elementwise("Floor", form=families.arithmetic(np.floor, "f"))
def floor(x: Any, /) -> Any:
    """Rounds down. Not differentiable.

    Args:
        x: Real values.

    >>> at.floor([-1.5, 1.5])
    Tensor([-2.,  1.], shape=(2,), dtype=float32)
    """
    return jnp.floor(x)


@elementwise("Ceil", form=families.arithmetic(np.ceil, "f"))
def ceil(x: Any, /) -> Any:
    """Rounds up. Not differentiable."""
    return jnp.ceil(x)


@elementwise("Trunc", form=families.arithmetic(np.trunc, "f"))
def trunc(x: Any, /) -> Any:
    """Rounds towards zero. Not differentiable."""
    return jnp.trunc(x)


@elementwise("Round", form=families.arithmetic(np.rint, "f"))
def _round(x: Any, /) -> Any:
    return jnp.round(x) if jnp.issubdtype(x.dtype, jnp.inexact) else x


@inexact_kernel
def _round_float(x: Any, scale: Any) -> Any:
    if jnp.iscomplexobj(x):
        return jax.lax.complex(_round_float(x.real, scale.real), _round_float(x.imag, scale.real))
    # The barrier keeps XLA from multiplying by a rounded reciprocal in place of dividing.
    step = jax.lax.optimization_barrier(jnp.broadcast_to(jnp.abs(scale), x.shape))
    places = jnp.where(jnp.isinf(x * step), x, jnp.round(x * step) / step)
    return jnp.where(scale > 0, places, jnp.round(x / step) * step)


@elementwise("RoundDecimals")
def _round_decimals(x: Any, y: Any, /) -> Any:
    """Rounds to a multiple of `1 / y`, or of `-y` if `y` is negative."""
    if jnp.issubdtype(x.dtype, jnp.inexact):
        return _round_float(x, y)
    step = jnp.astype(-y, x.dtype)
    quotient, rest = jnp.divmod(x, step)
    up = (rest > step - rest) | ((rest == step - rest) & (quotient % 2 == 1))
    return jnp.where(-y > float(jnp.iinfo(x.dtype).max), 0, (quotient + up) * step)


def round(x: Any, /, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places, with halves going to the even digit. Not differentiable.

    Args:
        x: The values.
        decimals: Digits after the point; if negative, before it.

    >>> at.round([0.5, 1.5, 2.5])
    Tensor([0., 2., 2.], shape=(3,), dtype=float32)
    """
    x, decimals = to_tensor(x), integer("round", decimals)
    if decimals == 0 or (decimals > 0 and not spec_of(x).inexact):
        return _round(x)
    scale = 10.0 ** min(abs(decimals), 308)
    return _round_decimals(x, scale if decimals > 0 else -scale)


def rint(x: Any, /) -> Tensor:
    """The nearest integer as a float, with halves going to the even one. Not differentiable."""
    return _round(floating(x))


def modf(x: Any, /) -> tuple[Tensor, Tensor]:
    """The fractional part, whose slope is 1, and the integral part."""
    x = floating(x)
    whole = trunc(x)
    with unobserved():
        # The fraction has the sign of `x`, also where it is 0.
        fraction = where(signbit(x), -(whole - x), x - whole)
        return where(abs(x) == jnp.inf, 0 * sign(x), fraction), whole
