"""Ops that choose between their inputs, element by element."""

from typing import Any

import jax.numpy as jnp

from autotape.gradients.declare import binary, op
from autotape.ops.casts import identity
from autotape.runtime.tensor import Tensor


@op(
    "Where",
    None,
    lambda g, condition: _where(condition, g, 0),
    lambda g, condition: _where(condition, 0, g),
    holomorphic=False,
)
def _where(condition: Any, x: Any, y: Any) -> Any:
    return jnp.where(condition, x, y)


def where(condition: Any, x: Any, y: Any, /) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    return _where(condition, x, y)


def _share(g: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return where(wins, g, where(ties, g * 0.5, 0))


@binary(
    "Maximum",
    lambda g, x, y: _share(g, (x > y) | (x != x), x == y),
    lambda g, x, y: _share(g, (y > x) | (y != y), x == y),
    holomorphic=False,
)
def maximum(x: Any, y: Any, /) -> Any:
    """The elementwise larger value. A tie splits the gradient equally."""
    return jnp.maximum(x, y)


@binary(
    "Minimum",
    lambda g, x, y: _share(g, (x < y) | (x != x), x == y),
    lambda g, x, y: _share(g, (y < x) | (y != y), x == y),
    holomorphic=False,
)
def minimum(x: Any, y: Any, /) -> Any:
    """The elementwise smaller value. A tie splits the gradient equally."""
    return jnp.minimum(x, y)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """`x` limited to `[min, max]`. At a bound, `x` and the bound each get half the gradient."""
    if min is None and max is None:
        return identity(x)
    if min is not None:
        x = maximum(x, min)
    return x if max is None else minimum(x, max)
