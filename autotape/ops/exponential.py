"""Exponentials and logarithms."""

from typing import Any

import jax.numpy as jnp

from autotape.gradients.declare import unary


@unary("Exp", lambda g, out: g * out)
def exp(x: Any, /) -> Any:
    """The elementwise exponential."""
    return jnp.exp(x)


@unary("Expm1", lambda g, x: g * exp(x))
def expm1(x: Any, /) -> Any:
    """Elementwise `exp(x) - 1`, accurate near 0."""
    return jnp.expm1(x)


@unary("Log", lambda g, x: g / x)
def log(x: Any, /) -> Any:
    """The elementwise natural logarithm."""
    return jnp.log(x)


@unary("Log1p", lambda g, x: g / (1 + x))
def log1p(x: Any, /) -> Any:
    """Elementwise `log(1 + x)`, accurate near 0."""
    return jnp.log1p(x)
