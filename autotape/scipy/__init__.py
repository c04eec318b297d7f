"""SciPy, differentiable, on `autotape.numpy`'s arrays: `import autotape.scipy as sp`."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from autotape.scipy._scientific.sparse import operators as _operators  # noqa: F401  It wraps SciPy's.

__all__ = ["integrate", "linalg", "optimize", "signal", "sparse", "special", "stats"]


def __getattr__(name: str) -> _ModuleType:
    if name not in __all__:
        raise AttributeError(f"autotape.scipy has no {name!r}. It has {', '.join(__all__)}.")
    return _importlib.import_module(f"{__name__}.{name}")  # Some take SciPy half a second.


def __dir__() -> list[str]:
    return __all__
