"""Comparisons and logic. None of them is differentiable."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import elementwise
from autotape.ir.forms import families


@elementwise("Equal", form=families.predicate(np.equal, "biufc"))
def equal(x: Any, y: Any, /) -> Any:
    """Elementwise `x == y`."""
    return jnp.equal(x, y)


@elementwise("NotEqual", form=families.predicate(np.not_equal, "biufc"))
def not_equal(x: Any, y: Any, /) -> Any:
    """Elementwise `x != y`."""
    return jnp.not_equal(x, y)


@elementwise("Less", form=families.predicate(np.less))
def less(x: Any, y: Any, /) -> Any:
    """Elementwise `x < y`."""
    return jnp.less(x, y)


@elementwise("LessEqual", form=families.predicate(np.less_equal))
def less_equal(x: Any, y: Any, /) -> Any:
    """Elementwise `x <= y`."""
    return jnp.less_equal(x, y)


@elementwise("Greater", form=families.predicate(np.greater))
def greater(x: Any, y: Any, /) -> Any:
    """Elementwise `x > y`."""
    return jnp.greater(x, y)


@elementwise("GreaterEqual", form=families.predicate(np.greater_equal))
def greater_equal(x: Any, y: Any, /) -> Any:
    """Elementwise `x >= y`."""
    return jnp.greater_equal(x, y)


@elementwise("LogicalAnd", form=families.predicate(np.logical_and))
def logical_and(x: Any, y: Any, /) -> Any:
    """Elementwise `x and y`."""
    return jnp.logical_and(x, y)


@elementwise("LogicalOr", form=families.predicate(np.logical_or))
def logical_or(x: Any, y: Any, /) -> Any:
    """Elementwise `x or y`."""
    return jnp.logical_or(x, y)


@elementwise("LogicalXor", form=families.predicate(np.logical_xor))
def logical_xor(x: Any, y: Any, /) -> Any:
    """Elementwise `bool(x) != bool(y)`."""
    return jnp.logical_xor(x, y)


@elementwise("BitwiseAnd", form=families.arithmetic(np.bitwise_and, "biu"))
def bitwise_and(x: Any, y: Any, /) -> Any:
    """Elementwise `x & y`."""
    return jnp.bitwise_and(x, y)


@elementwise("BitwiseOr", form=families.arithmetic(np.bitwise_or, "biu"))
def bitwise_or(x: Any, y: Any, /) -> Any:
    """Elementwise `x | y`."""
    return jnp.bitwise_or(x, y)


@elementwise("BitwiseXor", form=families.arithmetic(np.bitwise_xor, "biu"))
def bitwise_xor(x: Any, y: Any, /) -> Any:
    """Elementwise `x ^ y`."""
    return jnp.bitwise_xor(x, y)


@elementwise("LogicalNot", form=families.predicate(np.logical_not))
def logical_not(x: Any, /) -> Any:
    """Elementwise `not x`."""
    return jnp.logical_not(x)


@elementwise("BitwiseInvert", form=families.arithmetic(np.invert, "biu"))
def bitwise_invert(x: Any, /) -> Any:
    """Elementwise `~x`."""
    return jnp.bitwise_invert(x)


@elementwise("IsNan", form=families.predicate(np.isnan, "biufc"))
def isnan(x: Any, /) -> Any:
    """Whether each element is NaN.

    Args:
        x: The values to test.

    >>> at.isnan([1.0, at.nan])
    Tensor([False,  True], shape=(2,), dtype=bool)
    """
    return jnp.isnan(x)


@elementwise("IsInf", form=families.predicate(np.isinf, "biufc"))
def isinf(x: Any, /) -> Any:
    """Whether each element is infinite."""
    return jnp.isinf(x)


@elementwise("IsFinite", form=families.predicate(np.isfinite, "biufc"))
def isfinite(x: Any, /) -> Any:
    """Whether each element is neither infinite nor NaN.

    Args:
        x: The values to test.

    >>> at.isfinite([1.0, at.inf])
    Tensor([ True, False], shape=(2,), dtype=bool)
    """
    return jnp.isfinite(x)


@elementwise("LeftShift", form=families.arithmetic(np.left_shift, "iu"))
def bitwise_left_shift(x: Any, y: Any, /) -> Any:
    """Elementwise `x << y`."""
    return jnp.left_shift(x, y)


@elementwise("RightShift", form=families.arithmetic(np.right_shift, "iu"))
def bitwise_right_shift(x: Any, y: Any, /) -> Any:
    """Elementwise `x >> y`, which keeps the sign."""
    return jnp.right_shift(x, y)


@elementwise("SignBit", form=families.predicate(np.signbit))
def signbit(x: Any, /) -> Any:
    """Whether each element's sign bit is set, as that of -0.0 is."""
    return jnp.signbit(x)


@elementwise("BitwiseCount")
def bitwise_count(x: Any, /) -> Any:
    """The number of 1 bits in each element's magnitude."""
    return jnp.bitwise_count(x)


@elementwise("IsPosInf", form=families.predicate(np.isposinf))
def isposinf(x: Any, /) -> Any:
    """Whether each element is +inf."""
    return jnp.isposinf(x)


@elementwise("IsNegInf", form=families.predicate(np.isneginf))
def isneginf(x: Any, /) -> Any:
    """Whether each element is -inf."""
    return jnp.isneginf(x)


@elementwise("IsReal")
def isreal(x: Any, /) -> Any:
    """Whether each element's imaginary part is 0."""
    return jnp.isreal(x)


@elementwise("IsComplex")
def iscomplex(x: Any, /) -> Any:
    """Whether each element's imaginary part is not 0."""
    return jnp.iscomplex(x)
