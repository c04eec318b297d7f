"""Decides what a twin calls in place of each function.

| The function is | It becomes |
|---|---|
| Of a hooked library, the user's, or autotape's | Itself |
| `float`, `isinstance`, one of `math` and the like | autotape's, from `replacements.py` |
| NumPy's or SciPy's, or a method of one of their objects | autotape's, if an argument is |
| Compiled, or of a library that is not hooked | A call through `compiled.py` |
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotape.ir.caches import memoized
from autotape.libraries import classes, texts
from autotape.libraries.compiled import call_compiled, is_compiled, module_of
from autotape.libraries.generated import for_generated, is_generated
from autotape.libraries.jit_compilers import hooked_copies
from autotape.libraries.lookup import mirror_of
from autotape.libraries.mirrors import for_function, for_method, indexed as indexed
from autotape.libraries.replacements import (
    new_number,
    parent as parent,
    replacements,
    taking_a_function,
)
from autotape.libraries.rounding import rounding
from autotape.libraries.values import holds_ours, is_recorded
from autotape.numpy._arrays.array import Proxy, ndarray, scalar
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.counterparts import class_for
from autotape.runtime.tensor import Operand
from autotape.support.location import HOOK_GLOBAL

Function = Callable[..., Any]
_ORDINARY_OWNERS = frozenset({ndarray, scalar, Proxy, list, dict, str, set, tuple})
_LRU_CACHE = type(mirror_of)
_SHARED = (np.ufunc, type(np.sum), type)  # Their instances last, unlike closures and bound methods.


def redirected(function: Any) -> Any:
    kind = type(function)
    if kind is FunctionType:
        if HOOK_GLOBAL in function.__globals__:
            return hooked_copies.get(function, function)
        if "<locals>" not in function.__qualname__ and "dispatch" not in vars(function):
            return _lasting(function)
    elif kind is MethodType or kind is BuiltinFunctionType:
        owner = function.__self__
        if type(owner) is ModuleType or owner is None:
            return _lasting(function)
        if type(owner) in _ORDINARY_OWNERS:
            own = _METHODS.get((type(owner), function.__name__))
            return own(function) if own else function
        if kind is MethodType and HOOK_GLOBAL in getattr(function.__func__, "__globals__", ()):
            return function
    elif kind in _SHARED:
        return _lasting(function)
    return _chosen(function)


def _chosen(function: Any) -> Any:
    if not callable(function):
        return function  # Python's own error follows.
    if (own := _REPLACED.get(id(function))) is not None:
        return own
    owner = getattr(function, "__self__", None)
    if isinstance(owner, ThreadPoolExecutor):
        return taking_a_function(function, redirected)
    if isinstance(owner, Operand) and getattr(function, "__name__", "") == "round":  # A tensor's
        return _rounding_method(function)
    if type(function) is functools.partial:
        return functools.partial(redirected(function.func), *function.args, **function.keywords)
    if isinstance(getattr(function, "__func__", function), _LRU_CACHE):
        return functools.partial(_around_cache, function)
    if type(function) is FunctionType and {"dispatch", "registry"} <= vars(function).keys():
        dispatch = vars(function)["dispatch"]
        return lambda x, *args, **kwargs: dispatch(classes.class_of(x))(x, *args, **kwargs)
    if module_of(function).partition(".")[0] in ("numpy", "scipy"):
        if owner is not None and not isinstance(owner, ModuleType):
            return for_method(owner, function.__name__, function, redirected)
        if not hasattr(function, "__name__") or isinstance(function, np.vectorize):
            return for_method(function, "__call__", function, redirected)
        return for_function(function, redirected)
    if isinstance(function, type) and issubclass(function, np.ndarray):
        return lambda *args, **kwargs: (
            class_for(function) if is_recorded(args, kwargs) else function
        )(*args, **kwargs)
    if isinstance(function, type) and function.__new__ is float.__new__:
        return new_number(function)
    if is_generated(function):
        return for_generated(function, redirected)
    if is_compiled(function):
        return lambda *args, **kwargs: call_compiled(function, args, kwargs)
    return function


_lasting = memoized("functions that hooked libraries call", 4096)(_chosen)


def _around_cache(function: Any, *args: Any, **kwargs: Any) -> Any:
    """A recorded value cannot be a key, and a result for an equal number would have no gradient."""
    if not holds_ours(args, kwargs) and not texts.holds_text(args, kwargs):
        return function(*args, **kwargs)
    bound = (function.__self__,) if type(function) is MethodType else ()
    return redirected(function.__wrapped__)(*bound, *args, **kwargs)


def _rounding_method(method: Any) -> Function:
    return functools.partial(rounding(lambda _, *args, **kw: method(*args, **kw)), method.__self__)


def _array_method(method: Any) -> Function:
    """`x.__array__()`, by which a library asks for an array as it does by `np.asarray`."""
    return functools.partial(asarray, method.__self__)


_METHODS = texts.METHODS | {
    (kind, name): own
    for kind in (ndarray, scalar, Proxy)
    for name, own in {"round": _rounding_method, "__array__": _array_method}.items()
}
_REPLACED = {id(real): own for real, own in replacements(redirected).items()}


class _Vectorized(np.vectorize):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return for_method(self, "__call__", super().__call__, redirected)(*args, **kwargs)


def hook_vectorized(namespace: dict[str, Any]) -> None:
    """A user calls a function that `np.vectorize` has decorated with no twin in between."""
    for value in list(namespace.values()):
        if type(value) is np.vectorize and HOOK_GLOBAL in getattr(value.pyfunc, "__globals__", ()):
            value.__class__ = _Vectorized
