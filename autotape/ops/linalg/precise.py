"""Products at full precision. By default a GPU's keep 10 bits of each factor, and a TPU's 7.

Linear algebra cancels large terms, and compares what is left with float32's rounding.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from autotape.gradients.declare import Arguments
from autotape.ops.linalg.matmul import precise_matmul
from autotape.runtime.tensor import Tensor


def product(*factors: Tensor) -> Tensor:
    """`a @ b @ ...` of tensors. It is an op, since a change of JAX's setting would run the log."""
    return functools.reduce(precise_matmul, factors)


def precise_kernel(kernel: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """For a kernel that multiplies JAX's matrices."""

    @functools.wraps(kernel)
    def precise(*inputs: Any, **attrs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return kernel(*inputs, **attrs)

    return precise
