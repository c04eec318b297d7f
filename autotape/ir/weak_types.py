"""Weak types, which a JAX array loses when it passes through NumPy or is stored in another."""

from typing import Any

import jax
import jax.numpy as jnp

from autotape.ir.spec import Spec


def typed_as(spec: Spec, value: Any) -> Any:
    """`value` as a JAX array or tracer, weakly typed just if `spec` is."""
    array = value if isinstance(value, jax.Array) else jnp.asarray(value)
    if array.weak_type == spec.weak:
        return array
    if not spec.weak:
        return strongly_typed(array)
    example = spec.dtype.type(0).item()
    if jax.dtypes.result_type(example) != array.dtype:  # No Python number has this weak type.
        return array
    if not array.ndim:
        return jax.lax.full_like(example, array)
    return jax.vmap(lambda x: jax.lax.full_like(example, x))(array.ravel()).reshape(array.shape)


def strongly_typed(array: Any) -> Any:
    return jax.lax.convert_element_type(array, array.dtype)
