"""Whether tensors are equal, or nearly. Results are boolean tensors, so they can be traced."""

from typing import Any

import jax.numpy as jnp

from autotape.gradients.declare import op
from autotape.ops.elementwise.casts import asarray
from autotape.ops.reductions import basic as reductions
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


@op("IsClose")
def _isclose(a: Any, b: Any, rtol: Any, atol: Any, *, equal_nan: bool) -> Any:
    return jnp.isclose(a, b, rtol, atol, equal_nan)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Elementwise `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    return _isclose(a, b, rtol, atol, equal_nan=bool(equal_nan))


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds for every element.

    Args:
        a, b: Broadcast together.
        rtol, atol: A difference of up to `atol + rtol * abs(b)` is close.
        equal_nan: Counts two NaNs as close.

    >>> at.allclose([1.0, 2.0], [1.0, 2.000001])
    Tensor(True, shape=(), dtype=bool)
    """
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    """Whether the shapes and all elements are equal."""
    a1, a2 = to_tensor(a1), to_tensor(a2)
    if a1.shape != a2.shape:
        return asarray(False)
    return reductions.all((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2)
