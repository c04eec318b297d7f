"""Decides what a twin calls in place of each function.

| The function is | It becomes |
|---|---|
| Of a hooked library, the user's, or autotape's | Itself |
| `float`, `isinstance`, one of `math` and the like | autotape's |
| NumPy's or SciPy's, or a method of one of their objects | autotape's, if an argument is |
| Compiled, or of a library that is not hooked | A call through `compiled.py` |
"""

import ast
import cmath
import contextlib
import decimal
import fractions
import functools
import itertools
import json
import math
import operator
import statistics
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

import autotape.cmath
import autotape.math
from autotape.ir.caches import memoized
from autotape.libraries import classes, refusals, texts
from autotape.libraries.compiled import call_compiled, is_compiled, module_of
from autotape.libraries.generated import for_generated, is_generated
from autotape.libraries.lookup import mirror_of
from autotape.libraries.mirrors import for_function, for_method, indexed as indexed
from autotape.libraries.rounding import rounding
from autotape.libraries.values import holds_ours, is_recorded
from autotape.numpy._arrays.array import Proxy, ndarray, scalar
from autotape.numpy._arrays.conversion import array
from autotape.numpy._arrays.counterparts import class_for
from autotape.numpy._arrays.python_numbers import as_complex, as_float
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.numpy._arrays.subclasses import super_of
from autotape.runtime.tensor import Operand
from autotape.support.location import HOOK_GLOBAL

Function = Callable[..., Any]
_ORDINARY_OWNERS = frozenset({ndarray, scalar, Proxy, list, dict, str, set, tuple})
_ARITHMETIC = "add divmod floordiv mod mul pow sub truediv".split()
_LRU_CACHE = type(mirror_of)
_SHARED = (np.ufunc, type(np.sum), type)  # Their instances last, unlike closures and bound methods.


def redirected(function: Any) -> Any:
    kind = type(function)
    if kind is FunctionType:
        if HOOK_GLOBAL in function.__globals__:
            return function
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
        return _taking_a_function(function)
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


def _taking_a_function(real: Function, at: int = 0) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("target") is not None:
            kwargs["target"] = redirected(kwargs["target"])
        return real(*[redirected(x) if i == at else x for i, x in enumerate(args)], **kwargs)

    return call


def _mirrored(real: ModuleType, own: ModuleType) -> dict[Any, Any]:
    names = [name for name, value in vars(real).items() if callable(value) and name[0] != "_"]
    return {getattr(real, name): getattr(own, name) for name in names}


def parent(cls: type, instance: Any) -> Any:
    """`super()`."""
    if issubclass(type(instance), StandIn):
        return super_of(cls, instance)
    if isinstance(instance, type) and issubclass(instance, StandIn):  # In `__new__`
        return super_of(cls, instance)
    return super(cls, instance)


def _super(*args: Any) -> Any:
    return parent(*args) if len(args) == 2 else super(*args)


def _float_method(name: str, is_reflected: bool) -> tuple[Function, Function]:
    """`float.__mul__` or the like, which takes only Python's own numbers, and its replacement."""
    real = getattr(float, f"__{'r' * is_reflected}{name}__")
    function = getattr(operator, name, divmod)

    def method(*args: Any) -> Any:
        if not holds_ours(args):
            return real(*args)
        if not all(classes.is_instance(x, int | float) for x in args):
            return NotImplemented
        return function(*map(as_float, args[::-1] if is_reflected else args))

    return real, method


def _statistic(real: Function, function: Function, **options: int) -> tuple[Function, Function]:
    """One of `statistics`, which computes with fractions, and its replacement."""

    def call(data: Any, *args: Any, **kwargs: Any) -> Any:
        data = list(data)
        if args or kwargs or len(data) <= options.get("ddof", 0) or not is_recorded(data):
            return call_compiled(real, (data, *args), kwargs)
        return as_float(function(array(data), **options))

    return real, call


def _rounding_method(method: Any) -> Function:
    return functools.partial(rounding(lambda _, *args, **kw: method(*args, **kw)), method.__self__)


_METHODS = texts.METHODS | {(kind, "round"): _rounding_method for kind in (ndarray, scalar, Proxy)}
_REPLACED = {
    id(real): own
    for real, own in {
        float: as_float,
        complex: as_complex,
        isinstance: classes.is_instance,
        type: classes.type_of,
        super: _super,
        hasattr: classes.has_attribute,
        getattr: classes.get_attribute,
        round: rounding(round),
        **{real: rounding(for_function(real, redirected)) for real in (np.round, np.around)},
        **{real: texts.writing_text(real) for real in (str, repr, format)},
        **{
            real: texts.parsing(real, call_compiled)
            for real in (decimal.Decimal, fractions.Fraction, json.loads, ast.literal_eval)
        },
        **dict(_float_method(name, side) for name in _ARITHMETIC for side in (False, True)),
        **dict(_float_method(name, False) for name in ("abs", "neg", "pos")),
        **dict(_statistic(real, np.mean) for real in (statistics.mean, statistics.fmean)),
        **dict([_statistic(statistics.pvariance, np.var), _statistic(statistics.pstdev, np.std)]),
        **dict([_statistic(statistics.variance, np.var, ddof=1)]),
        **dict([_statistic(statistics.stdev, np.std, ddof=1)]),
        threading.Thread: _taking_a_function(refusals.Thread, 1),
        contextlib.suppress: refusals.suppress,
        itertools.accumulate: _taking_a_function(itertools.accumulate, 1),
        **{real: _taking_a_function(real) for real in (map, functools.reduce, itertools.starmap)},
        **_mirrored(math, autotape.math),
        **_mirrored(cmath, autotape.cmath),
    }.items()
}


class _Vectorized(np.vectorize):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return for_method(self, "__call__", super().__call__, redirected)(*args, **kwargs)


def hook_vectorized(namespace: dict[str, Any]) -> None:
    """A user calls a function that `np.vectorize` has decorated with no twin in between."""
    for value in list(namespace.values()):
        if type(value) is np.vectorize and HOOK_GLOBAL in getattr(value.pyfunc, "__globals__", ()):
            value.__class__ = _Vectorized
