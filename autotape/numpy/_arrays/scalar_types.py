"""`np.float64` and its kin: dtypes to NumPy, and differentiable constructors here."""

from typing import Any

import numpy as np

from autotape.ir.caches import UNBOUNDED, memoized
from autotape.numpy._arrays.array import scalar, unproxied
from autotape.numpy._arrays.conversion import array, unwrapped
from autotape.numpy._arrays.ufuncs import ufunc_for


def _is_double(value: Any) -> bool:
    return type(value) is float or (type(value) is scalar and value.dtype == np.float64)


class _ScalarType(type):
    """Its classes stand for the NumPy type that they inherit."""

    def __call__(cls, value: Any = 0, /, *imaginary: Any) -> Any:
        real = cls.__base__
        if real is np.float64 and not imaginary and _is_double(value):
            return ufunc_for(np.positive)(value)  # The compiled core does this by itself.
        if imaginary:
            value = value + 1j * imaginary[0]
        made = array(value, real) if not isinstance(value, str) else array(real(value))  # type: ignore[misc]
        return unwrapped(made)

    def __instancecheck__(cls, value: Any) -> bool:
        value = unproxied(value)
        return issubclass(value.dtype.type if type(value) is scalar else type(value), cls)

    def __subclasscheck__(cls, other: Any) -> bool:
        return issubclass(other, cls.__base__)  # type: ignore[arg-type]

    def __eq__(cls, other: Any) -> Any:
        return other is cls or cls.__base__ == other

    def __hash__(cls) -> int:
        return hash(cls.__base__)


@memoized("scalar types", UNBOUNDED)
def scalar_type_for(real: type) -> type:
    members = {"__module__": "autotape.numpy", "__slots__": (), "__doc__": real.__doc__}
    return _ScalarType(real.__name__, (real,), members)
