"""Arithmetic that neither overflows nor underflows, for kernels that serve NumPy and JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ir.forms.families import namespace

_MAX_EXPONENT = 2**29  # Two of them add up within int32.


def is_normal(x: Any) -> Any:
    """Where an array has neither overflowed nor underflowed."""
    xp = namespace(x)
    return xp.isfinite(x) & (xp.abs(x) >= jnp.finfo(x.dtype).tiny)


def plain_if(in_range: Any, plain: Any, extended: Callable[[], Any]) -> Any:
    """Extended range costs several times as much, so it runs only where it is needed."""
    if namespace(plain) is np:
        return plain if in_range else extended()
    return jax.lax.cond(in_range, lambda: plain, extended)


def unless_out_of_range(plain: Callable[[], Any], extended: Callable[[], Any]) -> Any:
    """`plain_if` for NumPy, which can tell when a step leaves the range."""
    try:
        with np.errstate(over="raise", under="raise"):
            return plain()
    except FloatingPointError:
        return extended()


def _exponent_of(x: Any) -> Any:
    """0 for zeros, infinities and NaN."""
    xp = namespace(x)
    size = xp.maximum(xp.abs(x.real), xp.abs(x.imag)) if x.dtype.kind == "c" else x
    return xp.where(xp.isfinite(size), xp.frexp(size)[1], 0)


def _shifted(x: Any, exponent: Any) -> Any:
    """`x * 2**exponent`, where either `x` or the result is near 1."""
    if namespace(x) is np and x.dtype.kind == "f":
        return np.ldexp(x, exponent)
    limits = jnp.finfo(x.dtype)
    bias = limits.maxexp - 1
    exponent = namespace(x).clip(exponent, 2 - 2 * bias, 2 * bias)
    # Each half is a normal float, built from its bits since `exp2` is not exact.
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        x = x * ((half.astype(f"i{limits.bits // 8}") + bias) << limits.nmant).view(limits.dtype)
    return x


class Extended(NamedTuple):
    """The numbers `mantissa * 2**exponent`."""

    mantissa: Any
    exponent: Any

    def rounded(self) -> Any:
        return _shifted(*self)

    def times(self, other: "Extended") -> "Extended":
        return extended(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def plus(self, other: "Extended") -> "Extended":
        xp = namespace(self.mantissa)
        # The exponent of a zero says nothing of its size.
        leads = (other.mantissa == 0) | ((self.exponent > other.exponent) & (self.mantissa != 0))
        top = xp.where(leads, self.exponent, other.exponent)
        first, second = (_shifted(x.mantissa, x.exponent - top) for x in (self, other))
        return extended(first + second, top)


def extended(x: Any, exponent: Any = 0) -> Extended:
    """`x * 2**exponent`, with a mantissa near 1."""
    xp = namespace(x)
    if xp is np and x.dtype.kind == "f":
        mantissa, own = np.frexp(x)
    else:
        own = _exponent_of(x)
        mantissa = _shifted(x, -own)
    return Extended(mantissa, xp.maximum(xp.minimum(own + exponent, _MAX_EXPONENT), -_MAX_EXPONENT))


def running_product(x: Any, axis: int) -> Extended:
    """`cumprod`, in a fixed number of passes."""
    xp = namespace(x)
    mantissas, exponents = extended(x)
    sizes = xp.abs(mantissas)
    logs = xp.log2(xp.where(is_normal(sizes), sizes, 1))
    # With these powers of two taken out, every run of mantissas has a product near 1.
    drift = xp.rint(xp.cumsum(logs, axis, dtype=float)).astype(np.int32)
    steps = xp.diff(drift, axis=axis, prepend=np.int32(0))
    products = xp.cumprod(_shifted(mantissas, -steps), axis)
    totals = xp.cumsum(exponents + steps, axis, dtype=int)
    return Extended(products, xp.clip(totals, -_MAX_EXPONENT, _MAX_EXPONENT).astype(np.int32))
