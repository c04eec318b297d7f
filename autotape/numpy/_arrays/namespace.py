"""Fills a module that mirrors one of NumPy's or SciPy's, each name when it is first used."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays import (  # noqa: F401  Importing them registers versions and binds methods.
    creation,
    derived,
    histograms,
    linear_algebra,
    methods,
    operators,
    ordering,
    polynomials,
    protocols,
    shortcuts,
    views,
    writing,
)
from autotape.numpy._arrays.array import ndarray
from autotape.numpy._arrays.functions import Function, function_for, is_registered
from autotape.numpy._arrays.index_tricks import Grid, Joiner
from autotape.numpy._arrays.items import flatiter
from autotape.numpy._arrays.mapping import vectorize
from autotape.numpy._arrays.scalar_types import scalar_type_for
from autotape.numpy._arrays.ufuncs import ufunc


def _ndenumerate(arr: Any) -> Any:
    """Pairs of an index and the element there."""
    arr = function_for(np.asarray)(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


_ndenumerate.__module__, _ndenumerate.__qualname__ = "autotape.numpy", "ndenumerate"  # For pickle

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


# Each gives what a mirroring module has in place of a value of the library's, or None.
providers: list[Callable[[Any], Any]] = []
_NOT_TENSOR_TYPES = ("longdouble", "clongdouble", "timedelta64")


def _stand_in(value: Any, wrap: Callable[[Any], Function]) -> Any:
    """What a mirroring module has in place of the library's `value`."""
    if id(value) in _BY_ID:
        return _BY_ID[id(value)]
    for provide in providers:
        if (own := provide(value)) is not None:
            return own
    if isinstance(value, type):
        is_number = issubclass(value, np.number) and value.__name__ not in _NOT_TENSOR_TYPES
        return scalar_type_for(value) if is_number or value is np.generic else value
    if callable(value) and hasattr(value, "__name__"):
        return function_for(value) if is_registered(value) else wrap(value)
    return value


def mirror(
    real: types.ModuleType,
    namespace: dict[str, Any],
    wrap: Callable[[Any], Function] = function_for,
) -> None:
    """Gives the module with these globals every public name of `real` that it does not define.

    `wrap` adapts the functions for which nothing is registered.
    """
    names = [name for name in getattr(real, "__all__", dir(real)) if name[0] != "_"]

    def __getattr__(name: str) -> Any:
        if name.startswith("_") and name not in ("__version__", "__array_api_version__"):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        value = namespace[name] = _stand_in(getattr(real, name), wrap)
        return value

    namespace.update(__all__=names, __getattr__=__getattr__, __dir__=lambda: names)
