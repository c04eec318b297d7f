"""Gives each of NumPy's names its stand-in, when it is first asked for."""

import types
from typing import Any

import numpy as np

from autotape.numpy._arrays import (  # noqa: F401  They register their functions, or bind members.
    creation,
    derived,
    histograms,
    linear_algebra,
    methods,
    operators,
    polynomials,
    views,
    writing,
)
from autotape.numpy._arrays.array import ndarray
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.index_tricks import Grid, Joiner
from autotape.numpy._arrays.items import flatiter
from autotape.numpy._arrays.mapping import vectorize
from autotape.numpy._arrays.scalar_types import scalar_type_for
from autotape.numpy._arrays.ufuncs import ufunc


def _ndenumerate(arr: Any) -> Any:
    """Pairs of an index and the element there."""
    arr = function_for(np.asarray)(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


_BY_ID = {
    id(real): own
    for real, own in [
        (np.ndarray, ndarray),
        (np.ufunc, ufunc),
        (np.flatiter, flatiter),
        (np.vectorize, vectorize),
        (np.ndenumerate, _ndenumerate),
        (np.r_, Joiner(np.r_, 0, 1, -1)),
        (np.c_, Joiner(np.c_, -1, 2, 0)),
        (np.mgrid, Grid(np.mgrid)),
        (np.ogrid, Grid(np.ogrid)),
    ]
}


def stand_in(value: Any) -> Any:
    if id(value) in _BY_ID:
        return _BY_ID[id(value)]
    if isinstance(value, type):
        is_number = issubclass(value, np.number) and value.__name__ not in _NOT_TENSOR_TYPES
        return scalar_type_for(value) if is_number or value is np.generic else value
    if isinstance(value, types.ModuleType) and value.__name__.startswith(_WRAPPED_MODULES):
        module = types.ModuleType(f"autotape.{value.__name__}", value.__doc__)
        mirror(value, vars(module))
        return module
    return function_for(value) if callable(value) and hasattr(value, "__name__") else value


_NOT_TENSOR_TYPES = ("longdouble", "clongdouble", "timedelta64")
_WRAPPED_MODULES = ("numpy.lib", "numpy.polynomial", "numpy.testing")


def mirror(real: types.ModuleType, namespace: dict[str, Any], wrap: Any = stand_in) -> None:
    """Makes the module with these globals stand for one of NumPy's."""
    names = [name for name in getattr(real, "__all__", dir(real)) if name[0] != "_"]

    def __getattr__(name: str) -> Any:
        if name.startswith("_") and name not in ("__version__", "__array_api_version__"):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        value = namespace[name] = wrap(getattr(real, name))
        return value

    namespace.update(__all__=names, __getattr__=__getattr__, __dir__=lambda: names)
