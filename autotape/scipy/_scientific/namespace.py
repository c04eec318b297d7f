"""Makes a module of `autotape.scipy` stand for one of SciPy's."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from autotape.ir.caches import UNBOUNDED, memoized
from autotape.numpy._arrays import namespace
from autotape.numpy._arrays.host import is_plain, require_unrecorded, run_numpy

Function = Callable[..., Any]


@memoized("SciPy's functions, kept from overwriting", UNBOUNDED)
def without_overwriting(real: Function) -> Function:
    """`overwrite_a=True` would let LAPACK change an array's memory without its tensor knowing."""
    names = tuple(inspect.signature(real).parameters)
    if not any(name.startswith("overwrite_") for name in names):
        return real

    @functools.wraps(real, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        given = [*zip(names, args, strict=False), *kwargs.items()]
        if any(name.startswith("overwrite_") and value for name, value in given):
            args, kwargs = jax.tree.map(
                lambda x: x.copy() if isinstance(x, np.ndarray) else x, (args, kwargs)
            )
        return real(*args, **kwargs)

    return function


def on_values(real: Function) -> Function:
    """SciPy's function on `autotape.numpy`'s arrays. It refuses what is being recorded."""

    @functools.wraps(real, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        require_unrecorded(f"SciPy's {real.__name__}", (args, kwargs))
        return run_numpy(without_overwriting(real), args, kwargs)

    return function


def when_recorded(real: Function, version: Function) -> Function:
    """SciPy's function, or `version` if an argument is being recorded, traced or batched."""

    @functools.wraps(real, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if is_plain(args) and is_plain(kwargs):
            return run_numpy(real, args, kwargs)
        return version(*args, **kwargs)

    return function


def mirror(
    real: types.ModuleType,
    module: dict[str, Any],
    own: Mapping[str, Any],
    refusing: Callable[[Function], Function] = on_values,
) -> None:
    """Fills the module with these globals: with `own`, and with SciPy's for all other names."""

    def stand_in(value: Any) -> Any:
        if isinstance(value, np.ufunc):
            return namespace.stand_in(value)
        return refusing(value) if isinstance(value, types.FunctionType) else value

    namespace.mirror(real, module, stand_in)
    module.update(own)
