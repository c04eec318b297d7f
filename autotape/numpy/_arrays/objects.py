"""NumPy's arrays of objects, which can hold recorded scalars and arrays as they are."""

from typing import Any

import numpy as np

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.host import is_plain, substituted
from autotape.runtime.tensor import Operand


def is_of_objects(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind == "O"


def as_numbers(value: Any) -> Any:
    """Nested lists for an array of objects that are all floats or recorded. Else `value` itself."""
    if is_of_objects(value) and value.size:
        if all(isinstance(x, int | float | complex | Operand) for x in value.flat):
            return value.tolist()
    return value


def holds_recorded(value: Any) -> bool:
    """Whether it is an array of objects, on which NumPy alone would cut a gradient."""
    return is_of_objects(value) and not is_plain(list(value.flat))


def array_of_objects(source: Any, **options: Any) -> np.ndarray:
    """`np.array(source, object)`. NumPy finds the shape from tokens in place of the operands."""
    originals: dict[int, tuple[Any, Any]] = {}

    def token(x: Any) -> Any:
        made: Any = object()
        if x.ndim:
            made = np.empty(x.shape, object)
            for index in np.ndindex(x.shape):
                made[index] = x[index]
        originals[id(made)] = made, x
        return made

    result = np.array(substituted(source, token), object, **options)
    for index in np.ndindex(result.shape):
        if id(result[index]) in originals:
            result[index] = originals[id(result[index])][1]
    return result


def refuse_records(dtype: np.dtype) -> None:
    """For an array of this dtype that is about to take a recorded value."""
    if dtype.names is not None:
        raise UnimplementedError(
            "A structured array cannot hold a value that is being recorded. Keep each field in an "
            "array of its own, or call the library's function that computes the field. If no "
            "gradient is meant, pass x.numpy()."
        )
