"""A tensor cannot hold a JAX random key, so one crosses into autotape as its data."""

from typing import Any

import jax


def key_kind(x: Any) -> Any:
    """The generator that a key is for, or None for anything else."""
    is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return jax.random.key_impl(x) if is_key else None


def without_key(x: Any) -> Any:
    return x if key_kind(x) is None else jax.random.key_data(x)


def with_key(x: Any, kind: Any) -> Any:
    return x if kind is None else jax.random.wrap_key_data(x, impl=kind)
