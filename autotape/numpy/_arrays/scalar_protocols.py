"""Lets scalars answer `numbers`, `numpy.isscalar`, `iter` and `hasattr` as NumPy's scalars do.

Code branches on those answers. But one class serves scalars of every dtype, and one serves proxies
of arrays and of scalars alike, so the answers have to depend on the instance.
"""

import numbers
from typing import Any

import numpy as np

from autotape.ir.caches import UNBOUNDED, memoized

_NUMBERS = {
    "b": numbers.Number,
    "i": numbers.Integral,
    "u": numbers.Integral,
    "f": numbers.Real,
    "c": numbers.Complex,
}


def attribute_of(x: Any, name: str) -> Any:
    """For `__getattribute__`."""
    if (name == "__len__" or name == "__iter__") and x._is_scalar:
        raise AttributeError(f"A scalar has no attribute {name!r}.")
    return object.__getattribute__(x, name)


@memoized("classes of numbers", UNBOUNDED)
def _number_class(cls: type, kind: str) -> type:
    if kind not in _NUMBERS:
        return cls
    members = {"__slots__": (), "__module__": cls.__module__}
    return _NUMBERS[kind].register(type(cls.__name__, (cls,), members))


def apparent_class(x: Any) -> type:
    """For `__class__`, which `isinstance` tries as well as the type."""
    if not x._is_scalar:
        return type(x)
    # NumPy's boolean is no `numbers.Number`, so `isscalar` knows it only by its class. Code reads
    # the value of anything of that class, so one that is traced or batched is a Number instead.
    kind = x.dtype.kind
    if kind == "b" and ((tensor := x._storage.tensor) is None or tensor._is_readable()):
        return np.bool_
    return _number_class(type(x), kind)
