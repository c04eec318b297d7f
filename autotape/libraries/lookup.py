"""Finds what autotape has in place of one of NumPy's or SciPy's functions, classes or objects."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from autotape.ir.caches import memoized
from autotape.numpy._arrays.stand_ins import stand_in_for
from autotape.numpy._arrays.submodules import is_mirrored

# The mirrors that register converters, for classes that SciPy defines at or below these paths
_CONVERTING = ("scipy.interpolate", "scipy.sparse", "scipy.spatial.transform", "scipy.stats")
_WITH_FILES = ("numpy", "numpy.fft", "numpy.linalg", "numpy.random")


@memoized("mirrors of libraries' functions", 4096)
def mirror_of(real: Any) -> Any:
    """What is at its public path under `autotape`, or None if it has no such path."""
    for path in _likely_homes(real):
        # `getattr` would import submodules, and warn of deprecated names.
        for name, value in list(vars(sys.modules[path]).items()):
            if value is real and name[0] != "_":
                return getattr(importlib.import_module(f"autotape.{path}"), name)
    return None


def _likely_homes(real: Any) -> Iterator[str]:
    """The public packages around its module, from the inside, and then all that are imported.

    A compiled object may not know its module, and a private module may serve another package.
    """
    path = getattr(real, "__module__", None)
    path = path if isinstance(path, str) else ""
    if inspect.isfunction(real) and not path.startswith(("numpy", "scipy.")):
        return
    while path:
        if (is_mirrored(path) or path in _WITH_FILES) and path in sys.modules:
            yield path
        path = path.rpartition(".")[0]
    yield from _WITH_FILES
    yield from sorted(filter(is_mirrored, list(sys.modules)), key=lambda path: path.count("."))


def stand_in_of(instance: Any) -> Any:
    """`stand_in_for`, once the mirror that has a converter for its class is imported."""
    _import_converters(type(instance))
    return stand_in_for(instance)


@memoized("classes whose converters are imported", 1024)
def _import_converters(cls: type) -> None:
    for base in cls.__mro__:
        home = "scipy.sparse" if base.__name__ == "SuperLU" else str(base.__module__)
        for path in _CONVERTING:
            if home.startswith(path):
                importlib.import_module(f"autotape.{path}")
