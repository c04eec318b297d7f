"""The exponential integrals E1 and Ei, computed by SciPy."""

from typing import Any

import scipy.special

from autotape.ops.elementwise.exponential import exp
from autotape.ops.on_host import host_op
from autotape.runtime.tensor import Tensor


def _gradient(g: Tensor, x: Tensor, name: str) -> Tensor:
    return g * (exp(x) / x if name == "expi" else -exp(-x) / x)


@host_op("ExponentialIntegral", lambda x: x, _gradient, elementwise=True)
def exponential_integral(x: Any, *, name: str) -> Any:
    """SciPy's `exp1` or `expi`."""
    return getattr(scipy.special, name)(x)
