"""SciPy, differentiable, on `autotape.numpy`'s arrays: `import autotape.scipy as sp`."""

import importlib as _importlib
from types import ModuleType as _ModuleType

# From now on, the transforms look for functions that are to be given its arrays.
_importlib.import_module("autotape.numpy")

__all__ = ["integrate", "linalg", "optimize", "signal", "sparse", "special", "stats"]


def __getattr__(name: str) -> _ModuleType:
    if name not in __all__:
        raise AttributeError(f"autotape.scipy has no {name!r}. It has {', '.join(__all__)}.")
    return _importlib.import_module(f"{__name__}.{name}")  # Some take SciPy half a second.


def __dir__() -> list[str]:
    return __all__
