"""The public description of a tensor."""

import dataclasses
import operator
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.runtime.convert import checked_dtype


@dataclasses.dataclass(frozen=True, init=False)
class TensorSpec:
    """A shape and a dtype, without values.

    Args:
        shape: A tuple of sizes. A size of None is unknown.
        dtype: By default JAX's default float.

    >>> at.function(at.sin).trace(at.TensorSpec((None, 3))).output_specs.shape
    (None, 3)
    """

    shape: tuple[int | None, ...]
    dtype: np.dtype

    def __init__(self, shape: Any, dtype: Any = float) -> None:
        try:
            sizes = tuple(None if size is None else operator.index(size) for size in shape)
        except TypeError:
            sizes = (-1,)
        if any(size is not None and size < 0 for size in sizes):
            raise InvalidArgumentError(
                f"A TensorSpec's shape is a sequence of sizes, or None for unknown, not {shape!r}."
            )
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", checked_dtype(dtype))
