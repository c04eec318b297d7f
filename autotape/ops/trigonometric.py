"""Circular and hyperbolic functions."""

from typing import Any

import jax.numpy as jnp

from autotape.gradients.declare import unary


@unary("Sin", lambda g, x: g * cos(x))
def sin(x: Any, /) -> Any:
    """The elementwise sine."""
    return jnp.sin(x)


@unary("Cos", lambda g, x: -g * sin(x))
def cos(x: Any, /) -> Any:
    """The elementwise cosine."""
    return jnp.cos(x)


@unary("Tan", lambda g, out: g * (1 + out * out))
def tan(x: Any, /) -> Any:
    """The elementwise tangent."""
    return jnp.tan(x)


@unary("Tanh", lambda g, x: g * _tanh_slope(x))
def tanh(x: Any, /) -> Any:
    """The elementwise hyperbolic tangent."""
    return jnp.tanh(x)


@unary("TanhSlope", lambda g, x, out: g * out * tanh(x) * -2)
def _tanh_slope(x: Any, /) -> Any:
    # 1 - tanh(x)**2 rounds to 0 in the tails.
    decay = jnp.exp(-2 * jnp.where(x.real < 0, -x, x))
    return 4 * decay / jnp.square(1 + decay)
