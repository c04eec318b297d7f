"""Adapts kernels that are written for inputs of one float dtype of at least 32 bits."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from autotape.gradients.core_ops import FLOAT32, HALF_PRECISION
from autotape.gradients.declare import Arguments


def inexact_kernel(kernel: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Promotes the inputs to one float or complex dtype; half precision computes in float32."""

    @functools.wraps(kernel)
    def adapted(*inputs: Any, **attrs: Any) -> Any:
        dtype = jnp.result_type(*inputs, float)
        working = FLOAT32 if dtype in HALF_PRECISION else dtype
        arrays = [jnp.asarray(x) for x in inputs]
        promoted: Any = [x if x.dtype == working else x.astype(working) for x in arrays]
        out = kernel(*promoted, **attrs)
        # XLA would merge a final division with a later one, whose divisors' product may overflow.
        out = jax.lax.optimization_barrier(out)
        return out if working == dtype else out.astype(dtype)

    return adapted


def real_kernel(kernel: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """`inexact_kernel`, refusing complex inputs."""

    @functools.wraps(kernel)
    def checked(*inputs: Any, **attrs: Any) -> Any:
        if any(jnp.iscomplexobj(x) for x in inputs):
            raise TypeError("it is defined for real values only.")
        return kernel(*inputs, **attrs)

    return inexact_kernel(checked)
