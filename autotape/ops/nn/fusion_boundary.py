"""Stops XLA's CPU backend from repeating a computation in each of its users."""

from typing import Any

import jax
import jax.numpy as jnp


def computed_once(x: Any) -> Any:
    """`x`, divided by a 1 that XLA cannot foresee.

    XLA repeats sums, products and maxima, however many there are, but never a division. A repeated
    sum may also round differently in each user, so that a maximum equals none of its inputs. An
    optimisation barrier would not do, since it is dropped before fusion.
    """
    if jax.default_backend() != "cpu" or not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    return x / jnp.where(x != x, x, 1)
