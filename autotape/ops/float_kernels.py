"""Adapts float kernels: promotes their inputs, or differentiates them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import Arguments
from autotape.ir.forms.families import namespace
from autotape.ir.forms.rules import FLOAT32, FLOAT64, HALF_PRECISION
from autotape.ops.fence import fence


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
        out = fence(out)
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


def at_least_float32(x: Any) -> Any:
    is_wide = namespace(x) is np and x.dtype in (FLOAT32, FLOAT64)
    return x if is_wide else x.astype(jnp.promote_types(x.dtype, jnp.float32))


def partial_derivative(function: Any, position: int) -> Any:
    """The derivative of an elementwise kernel in one of its inputs."""

    def derivative(*args: Any) -> Any:
        tangents = tuple(jnp.full_like(x, i == position) for i, x in enumerate(args))
        return jax.jvp(function, args, tangents)[1]

    return derivative
