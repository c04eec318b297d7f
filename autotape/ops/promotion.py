"""The dtype that operands promote to."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.runtime.tensor import Operand, spec_of


def _described(x: Any) -> Any:
    if isinstance(x, Operand):
        return type(np.zeros((), x.dtype).item()) if spec_of(x).weak else x.dtype
    return x


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    """The dtype that these operands promote to, by JAX's rules."""
    return jnp.result_type(*map(_described, arrays_and_dtypes))
