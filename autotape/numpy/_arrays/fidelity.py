"""Adds to a version what NumPy's function has besides values: its errors and its memory order."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.error_state import checked, must_check
from autotape.numpy._arrays.memory_order import in_numpys_order

Function = Callable[..., Any]
# Their functions draw nothing, so running one again has no effect.
_MODULES = ("numpy", "numpy.linalg", "numpy.fft")
_SCIPY_PACKAGES = ("scipy.linalg", "scipy.special", "scipy.fft")


def like_numpy(real: Function, version: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
    """`version(*args, **kwargs)`, which computes `real` on values that are being recorded."""
    module = getattr(real, "__module__", None) or ""
    is_ufunc = isinstance(getattr(real, "__self__", real), np.ufunc)
    if not (is_ufunc or module in _MODULES or module.startswith(_SCIPY_PACKAGES)):
        return version(*args, **kwargs)
    if any(map(_is_users_code, (*args, *kwargs.values()))):
        return version(*args, **kwargs)
    if must_check():
        result = checked(functools.partial(version, *args, **kwargs), real, args, kwargs)
    else:
        result = version(*args, **kwargs)
    return in_numpys_order(result, real, args, kwargs)


def _is_users_code(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)
