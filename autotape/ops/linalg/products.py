"""The functions whose arguments in `linalg` differ from those of their top-level namesakes."""

from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.ops.linalg import tensor_products as products
from autotape.ops.shaping import diagonals
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def cross(x: Any, y: Any, /, *, axis: int = -1) -> Tensor:
    """The cross product of 3-vectors along `axis`."""
    return products.cross(x, y, axis=axis)


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix in the last two axes."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of each matrix in the last two axes."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def outer(x: Any, y: Any, /) -> Tensor:
    """The outer product of two vectors."""
    x, y = to_tensor(x), to_tensor(y)
    if x.ndim != 1 or y.ndim != 1:
        raise InvalidArgumentError(
            f"linalg.outer got the shapes {x.shape} and {y.shape}. Pass two vectors, or use "
            "at.outer, which flattens."
        )
    return products.outer(x, y)
