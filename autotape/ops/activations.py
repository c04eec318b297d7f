"""Elementwise activations."""

from typing import Any

import jax
import jax.numpy as jnp

from autotape.gradients.declare import binary, unary
from autotape.ops.trigonometric import tanh


def as_float(x: Any) -> Any:
    """A kernel's input, with integers cast to the default float."""
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float)


@unary("Relu", lambda g, out: _where_positive(g, out))
def relu(x: Any, /) -> Any:
    """Elementwise `max(x, 0)`. Its gradient at 0 is 0."""
    return jax.nn.relu(x)


@binary("WherePositive", lambda g, y: _where_positive(g, y))
def _where_positive(x: Any, y: Any, /) -> Any:
    return jnp.where(y <= 0, 0, x)


@unary("Sigmoid", lambda g, x: g * _sigmoid_slope(x))
def sigmoid(x: Any, /) -> Any:
    """Elementwise `1 / (1 + exp(-x))`."""
    return jax.nn.sigmoid(as_float(x))


@unary("SigmoidSlope", lambda g, x, out: -g * out * tanh(x * 0.5))
def _sigmoid_slope(x: Any, /) -> Any:
    # s * (1 - s) rounds to 0 in the upper tail.
    decay = jnp.exp(-jnp.where(x.real < 0, -x, x))
    return decay / jnp.square(1 + decay)
