"""Comparisons and logic. None of them is differentiable."""

from typing import Any

import jax.numpy as jnp

from autotape.gradients.declare import binary, unary


@binary("Equal")
def equal(x: Any, y: Any, /) -> Any:
    """Elementwise `x == y`."""
    return jnp.equal(x, y)


@binary("NotEqual")
def not_equal(x: Any, y: Any, /) -> Any:
    """Elementwise `x != y`."""
    return jnp.not_equal(x, y)


@binary("Less")
def less(x: Any, y: Any, /) -> Any:
    """Elementwise `x < y`."""
    return jnp.less(x, y)


@binary("LessEqual")
def less_equal(x: Any, y: Any, /) -> Any:
    """Elementwise `x <= y`."""
    return jnp.less_equal(x, y)


@binary("Greater")
def greater(x: Any, y: Any, /) -> Any:
    """Elementwise `x > y`."""
    return jnp.greater(x, y)


@binary("GreaterEqual")
def greater_equal(x: Any, y: Any, /) -> Any:
    """Elementwise `x >= y`."""
    return jnp.greater_equal(x, y)


@binary("LogicalAnd")
def logical_and(x: Any, y: Any, /) -> Any:
    """Elementwise `x and y`."""
    return jnp.logical_and(x, y)


@binary("LogicalOr")
def logical_or(x: Any, y: Any, /) -> Any:
    """Elementwise `x or y`."""
    return jnp.logical_or(x, y)


@binary("LogicalXor")
def logical_xor(x: Any, y: Any, /) -> Any:
    """Elementwise `bool(x) != bool(y)`."""
    return jnp.logical_xor(x, y)


@binary("BitwiseAnd")
def bitwise_and(x: Any, y: Any, /) -> Any:
    """Elementwise `x & y`."""
    return jnp.bitwise_and(x, y)


@binary("BitwiseOr")
def bitwise_or(x: Any, y: Any, /) -> Any:
    """Elementwise `x | y`."""
    return jnp.bitwise_or(x, y)


@binary("BitwiseXor")
def bitwise_xor(x: Any, y: Any, /) -> Any:
    """Elementwise `x ^ y`."""
    return jnp.bitwise_xor(x, y)


@unary("LogicalNot")
def logical_not(x: Any, /) -> Any:
    """Elementwise `not x`."""
    return jnp.logical_not(x)


@unary("BitwiseInvert")
def bitwise_invert(x: Any, /) -> Any:
    """Elementwise `~x`."""
    return jnp.bitwise_invert(x)


@unary("IsNan")
def isnan(x: Any, /) -> Any:
    """Whether each element is NaN."""
    return jnp.isnan(x)


@unary("IsInf")
def isinf(x: Any, /) -> Any:
    """Whether each element is infinite."""
    return jnp.isinf(x)


@unary("IsFinite")
def isfinite(x: Any, /) -> Any:
    """Whether each element is neither infinite nor NaN."""
    return jnp.isfinite(x)


@binary("LeftShift")
def bitwise_left_shift(x: Any, y: Any, /) -> Any:
    """Elementwise `x << y`."""
    return jnp.left_shift(x, y)


@binary("RightShift")
def bitwise_right_shift(x: Any, y: Any, /) -> Any:
    """Elementwise `x >> y`, which keeps the sign."""
    return jnp.right_shift(x, y)


@unary("SignBit")
def signbit(x: Any, /) -> Any:
    """Whether each element's sign bit is set, as that of -0.0 is."""
    return jnp.signbit(x)


@unary("BitwiseCount")
def bitwise_count(x: Any, /) -> Any:
    """The number of 1 bits in each element's magnitude."""
    return jnp.bitwise_count(x)


@unary("IsPosInf")
def isposinf(x: Any, /) -> Any:
    """Whether each element is +inf."""
    return jnp.isposinf(x)


@unary("IsNegInf")
def isneginf(x: Any, /) -> Any:
    """Whether each element is -inf."""
    return jnp.isneginf(x)


@unary("IsReal")
def isreal(x: Any, /) -> Any:
    """Whether each element's imaginary part is 0."""
    return jnp.isreal(x)


@unary("IsComplex")
def iscomplex(x: Any, /) -> Any:
    """Whether each element's imaginary part is not 0."""
    return jnp.iscomplex(x)
