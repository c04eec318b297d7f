"""Gives every public module of SciPy a mirror under `autotape.scipy`, made when it is imported.

A module with differentiable versions has a file at its own path, which imports the files that
register them and then calls `mirror`. Python finds such a file first. A finder makes every
other module, so it follows whichever release of SciPy is installed.
"""

import functools
import importlib
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays import namespace as numpy_namespace, submodules
from autotape.numpy._arrays.array import ndarray, unproxied
from autotape.numpy._arrays.functions import Function, function_for
from autotape.numpy._arrays.host import require_unrecorded

Wrap = Callable[[Any], Function]
_wraps: dict[str, Wrap] = {}  # By the name of SciPy's package, for its submodules to inherit


def on_constants(real: Any) -> Function:
    """SciPy's function, which refuses what is being recorded. Its writes reach their arrays."""
    function = function_for(real)
    is_fortran = type(real).__name__ == "fortran"  # BLAS and LAPACK may write into any operand.
    names = list(inspect.signature(real).parameters) if inspect.isfunction(real) else []
    if isinstance(real, np.ufunc) or not (is_fortran or "output" in names):
        return function

    @functools.wraps(real, updated=())
    def writing(*args: Any, **kwargs: Any) -> Any:
        require_unrecorded(f"SciPy's {real.__name__}", (args, kwargs))
        named = dict(zip(names, args, strict=False)) | kwargs
        for x in map(unproxied, (*args, *kwargs.values()) if is_fortran else [named.get("output")]):
            if type(x) is ndarray and x.flags.writeable:
                x._for_numpy_to_write()
        return function(*args, **kwargs)

    return writing


def mirror(real: types.ModuleType, namespace: dict[str, Any], wrap: Wrap = on_constants) -> None:
    """Gives the module with these globals the names and submodules of `real` that it lacks.

    `wrap` adapts the functions for which no version is registered.
    """
    numpy_namespace.mirror(real, namespace, wrap)
    stand_in, parent = namespace["__getattr__"], real.__name__.rpartition(".")[0]
    _wraps[real.__name__] = wrap
    if hasattr(real, "__path__"):
        namespace.setdefault("__path__", [])  # Only a package's submodules are looked for.

    def __getattr__(name: str) -> Any:
        if name[0] == "_":
            return stand_in(name)
        value = getattr(real, name)
        if isinstance(value, types.ModuleType) and submodules.is_mirrored(value.__name__):
            value = importlib.import_module(f"autotape.{value.__name__}")
        elif (
            parent and callable(value) and vars(importlib.import_module(parent)).get(name) is value
        ):
            # Such as `ndimage.filters.convolve`, which must be the package's own version.
            value = getattr(importlib.import_module(f"autotape.{parent}"), name)
        else:
            return stand_in(name)
        namespace[name] = value
        return value

    namespace["__getattr__"] = __getattr__


def _fill(real: types.ModuleType, namespace: dict[str, Any]) -> None:
    mirror(real, namespace, _wraps.get(real.__name__.rpartition(".")[0], on_constants))


submodules.mirror_on_import(["scipy"], _fill)
