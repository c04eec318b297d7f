"""The error functions of a complex argument, for which JAX has no kernel."""

import math
from typing import Any

import scipy.special

from autotape.ops.elementwise.exponential import exp
from autotape.ops.on_host import host_op
from autotape.runtime.tensor import Tensor


def _gradient(g: Tensor, z: Tensor, name: str) -> Tensor:
    return g * exp(-z * z) * ((2 if name == "erf" else -2) / math.sqrt(math.pi))


@host_op("ComplexErf", lambda z: z, _gradient, elementwise=True)
def complex_erf(z: Any, *, name: str) -> Any:
    """SciPy's `erf` or `erfc`."""
    return getattr(scipy.special, name)(z)
