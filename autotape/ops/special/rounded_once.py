"""Functions of Python's that round only once, which a formula of ops would not do."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.ops.elementwise.rounding import rint
from autotape.ops.on_host import host_op
from autotape.ops.shaping.creation import ones_like
from autotape.ops.shaping.joining import stack
from autotape.ops.shaping.rearranging import roll
from autotape.runtime.tensor import Tensor
from autotape.runtime.tensor_spec import TensorSpec

# Each gives the slopes by the stacked operands.
_SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "fsum": lambda x, out: ones_like(x),
    "sumprod": lambda x, out: roll(x, len(x) // 2),
    "fma": lambda x, out: stack([x[1], x[0], ones_like(out)]),
    "remainder": lambda x, out: stack([ones_like(out), rint((out - x[0]) / x[1])]),
}


def of_sequence(name: str, *numbers: Any) -> Any:
    """Python's function, with its operands in one row."""
    function, half = getattr(math, name), len(numbers) // 2
    if name == "sumprod":
        return function(numbers[:half], numbers[half:])
    return function(numbers) if name == "fsum" else function(*numbers)


@host_op(
    "RoundedOnce",
    lambda x: TensorSpec((), x.dtype),
    lambda g, x, out, name: g * _SLOPES[name](x, out),
)
def _rounded_once(x: Any, *, name: str) -> Any:
    try:
        return np.float64(of_sequence(name, *x.tolist()))
    except (ValueError, OverflowError):
        return np.float64(math.nan)


def rounded_once(name: str, *operands: Tensor) -> Tensor:
    return _rounded_once(stack(operands), name=name)


@host_op("RoundExactly", lambda x: x, elementwise=True)
def round_exactly(x: Any, *, digits: int) -> Any:
    """Python's `round`. NumPy scales first, and so takes 0.615 for a tie."""
    return np.reshape([round(each, digits) for each in x.ravel().tolist()], x.shape)
