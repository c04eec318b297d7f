"""Runs the Python that Numba compiled a function from, when a gradient must pass through it.

The compiled function first runs on copies. If it gives only indices, it is used as any compiled
code is. Otherwise the Python must agree with it, since Numba freezes globals, casts to its
signatures and has random numbers of its own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.libraries.compiled import call_compiled, converted, is_exact
from autotape.libraries.jit_compilers import python_of
from autotape.libraries.values import is_recorded, leaves, recorded_in
from autotape.numpy._arrays.array import Proxy, ndarray, scalar
from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.functions import providers
from autotape.numpy._arrays.host import can_be_read, require_unrecorded, run_numpy, values_of
from autotape.runtime.tensor import Tensor
from autotape.support.location import user_location

Function = Callable[..., Any]
_SMALL = 1e-9  # A result that cancels to 0 is left with different noise by each.
_COPIED = (ndarray, scalar, Proxy, Tensor, np.generic)


def for_jitted(function: Any) -> Function:
    python = None if hasattr(function, "nin") else python_of(function)  # A ufunc dispatches.

    def call(*args: Any, **kwargs: Any) -> Any:
        if python is None or not _can_be_copied(args, kwargs):
            return call_compiled(function, args, kwargs)
        copies = converted(values_of([args, kwargs]), _copy)
        expected = function(*copies[0], **copies[1])
        if is_exact(expected) and _agree([args, kwargs], copies, 0):
            return call_compiled(function, args, kwargs)
        result = python(*args, **kwargs)
        _require_agreement(python, [result, args, kwargs], [expected, *copies])
        return result

    return call


def _version_of_ufunc(function: Any) -> Function | None:
    """It serves the user's own calls too."""
    python = python_of(function)
    if python is None or getattr(function, "signature", "") is not None:
        return None

    def version(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != function.nin or not _can_be_copied(args):
            require_unrecorded(f"{function.__name__}, called in this way,", (args, kwargs))
            return run_numpy(function, args, kwargs)
        if is_exact(expected := function(*values_of(args))):
            return expected
        result = _elementwise(python, args)
        _require_agreement(python, result, expected)
        return result

    return version


providers.append(_version_of_ufunc)


def _require_agreement(python: Any, ours: Any, theirs: Any) -> None:
    if not _agree(ours, theirs, 1e-5):
        raise CutGradientError(
            f"At {user_location()}, a recorded value goes to {python.__name__}, whose Python "
            "gives another result than Numba's code does. Turn Numba off in the library."
        )


def _can_be_copied(*arguments: Any) -> bool:
    """Whether one is recorded, and a trial on copies can have no effect."""
    if not is_recorded(*arguments) or not all(map(can_be_read, recorded_in(*arguments))):
        return False
    return all(isinstance(x, _COPIED) for x in leaves(arguments))


def _copy(value: Any) -> Any:
    return value.copy("K") if isinstance(value, np.ndarray) else value


def _elementwise(function: Function, args: Any) -> Any:
    arrays = np.broadcast_arrays(*map(asarray, args))
    results = [function(*[x[index] for x in arrays]) for index in np.ndindex(arrays[0].shape)]
    return array(results).reshape(arrays[0].shape)[()]


def _agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Whether their floats agree, to this part of each array's largest finite value."""
    if isinstance(theirs, dict):
        return all(_agree(ours[key], theirs[key], tolerance) for key in theirs)
    if isinstance(theirs, list | tuple):
        pairs = zip(ours, theirs, strict=False)
        return len(ours) == len(theirs) and all(_agree(*pair, tolerance) for pair in pairs)
    theirs = np.asarray(theirs)
    if theirs.dtype.kind not in ("biufc" if tolerance else "fc"):
        return True
    ours = np.asarray(values_of(ours))
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) + _SMALL
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, tolerance * scale, True)
