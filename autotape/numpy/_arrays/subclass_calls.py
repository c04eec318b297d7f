"""What a function does with stand-ins for instances of subclasses of ndarray.

If a subclass has arithmetic of its own, NumPy's Python decides where that is used, so it is rebound
and run. Otherwise the function gets the bare data. NumPy then runs it on copies that have the
library's classes, to show which class and attributes each result has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.errors import UnimplementedError
from autotape.ir.caches import UNBOUNDED, memoized
from autotape.numpy._arrays.array import Array, Subclassed, ndarray, unproxied
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.counterparts import real_class
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.host import can_be_read, is_plain, subclassed_in, value_of
from autotape.numpy._arrays.rebinding import call_rebound, rebound_code, source_of
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.numpy._arrays.subclasses import (
    converted,
    derived,
    exported,
    following,
    has_own_arithmetic,
    holding,
    on_bare_data,
    overridden,
    overrides,
)
from autotape.runtime.tensor import Operand

Function = Callable[..., Any]
_CONVERSIONS = {np.array: False, np.asarray: False, np.asanyarray: True}  # Their default `subok`
# Their Python only prepares a call of compiled code, which sees the bare data.
_COMPILED_MODULES = ("numpy.linalg", "numpy.fft")
_COMPILED = frozenset(
    """broadcast_arrays broadcast_to convolve correlate cross einsum full full_like histogram interp
    iscomplexobj isrealobj isscalar iterable ndim ones_like pad shape size zeros_like""".split()
)


def _mapped(function: Function, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, x) for x in value)
    if type(value) is dict:
        return {name: _mapped(function, x) for name, x in value.items()}
    return function(value)


@memoized("rebound functions", UNBOUNDED)
def _rebound(real: Any) -> Function | None:
    source = source_of(real)
    if source is None or real.__module__ in _COMPILED_MODULES or real.__name__ in _COMPILED:
        return None
    return rebound_code(source)


def call_function(real: Any, args: tuple, kwargs: dict[str, Any], may_override: bool = True) -> Any:
    given = args, kwargs
    args, kwargs = _mapped(lambda x: x if x is np.ma.masked else converted(x), given)
    found = list(map(converted, subclassed_in((*args, *kwargs.values()))))
    is_dispatched = may_override and type(real) is type(np.sum)
    if is_dispatched and any(overrides(x, "__array_function__") for x in found):
        kinds = tuple({x._stands_for for x in found})
        return overridden("__array_function__", real, found, kinds, args, kwargs)
    if real in _CONVERSIONS:
        result = on_bare_data(function_for(real), args, kwargs)
        keeps_class = args and kwargs.get("subok", _CONVERSIONS[real])
        if keeps_class and isinstance(args[0], Subclassed):
            return following(args[0], result)
        return result.view() if args and result is getattr(args[0], "_bare", None) else result
    module = str(getattr(real, "__module__", ""))
    own = [x for x in found if not isinstance(x, Subclassed) or has_own_arithmetic(type(x))]
    if module.startswith("numpy.testing") or (own and not module.startswith("numpy")):
        if not module.startswith("numpy") and not is_plain([args, kwargs]):
            raise UnimplementedError(
                f"{real.__name__} cannot take a {type(own[0]).__name__} while values are being "
                "recorded, since its mask or own arithmetic would be lost. Pass its bare data, as "
                "from np.asarray(x) or x.filled(value)."
            )
        args, kwargs = _mapped(_with_values, (args, kwargs))
        return function_for(real)(*args, **kwargs)
    calls_back = any(callable(x) and not isinstance(x, type) for x in (*args, *kwargs.values()))
    if (own or calls_back) and (rebound := _rebound(real)):
        return call_rebound(rebound, args, kwargs)
    result = on_bare_data(function_for(real), args, kwargs)
    if kwargs.get("out") is not None:
        return given[1]["out"]
    if not module.startswith("numpy") or not _holds_arrays(result):
        return result
    return _with_numpys_classes(real, args, kwargs, result, bool(own) and real is not np.empty_like)


def _with_values(value: Any) -> Any:
    return value._exported() if isinstance(value, StandIn) else value


def _holds_arrays(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_holds_arrays, result))
    return isinstance(result, Array)


class _Probe(np.ndarray):
    """For a subclass of autotape's ndarray, which NumPy cannot make an instance of."""

    def __array_finalize__(self, obj: Any) -> None:
        self.source = getattr(obj, "source", None)


def _with_numpys_classes(real: Any, args: tuple, kwargs: dict, result: Any, checks: bool) -> Any:
    copies: list[tuple[Any, Any]] = []
    unknown: list[Any] = []

    def copied(x: Any) -> Any:
        if not isinstance(x, Operand):
            return _with_values(x)
        if can_be_read(x):
            values = value_of(getattr(x, "_bare", x))
        else:
            unknown.append(x)
            values = np.random.default_rng(0).uniform(0.1, 0.9, x.shape).astype(x.dtype)
        if not isinstance(x, Subclassed):
            return values.copy() if isinstance(values, np.ndarray) else values
        if x._stands_for is type(x):
            instance = np.array(values).view(_Probe)
            instance.source = x
        else:
            instance = exported(x, np.array(values), keeps_attributes=True)
        copies.append((instance, x))
        return instance

    def classed(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, list | tuple):
            items = list(map(classed, ours, theirs))
            return type(ours)(*items) if hasattr(ours, "_fields") else type(ours)(items)
        if theirs is np.ma.masked or not isinstance(ours, Array):
            return theirs if theirs is np.ma.masked else ours
        if checks and not unknown:
            _require_same(real, ours, theirs)
        if not isinstance(theirs, np.ndarray) or type(theirs) is np.ndarray:
            return ours
        for instance, stand_in in copies:
            if theirs is instance:
                return stand_in
        array = asarray(unproxied(ours)).reshape(theirs.shape).view()
        if type(theirs) is _Probe:
            cls = next(type(x) for _, x in copies if real_class(type(x)) is type(x))
            return derived(cls, array, theirs.source)
        return holding(type(theirs), array, vars(theirs)) if type(array) is ndarray else ours

    args, kwargs = _mapped(copied, (args, kwargs))
    with np.errstate(all="ignore"):
        return classed(result, real(*args, **kwargs))


def _require_same(real: Any, ours: Array, theirs: Any) -> None:
    if ours.size == np.size(theirs):
        kept = ~np.ma.getmaskarray(theirs).ravel()
        values, wanted = ours.numpy().ravel()[kept], np.asarray(theirs).ravel()[kept]
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if np.allclose(values, wanted, 1e-3, 1e-3 * scale + 1e-12, equal_nan=True):
            return
    raise UnimplementedError(
        f"{real.__name__} uses the mask or the own arithmetic of a subclass of ndarray, and has no "
        "version that does. Pass bare data, as from np.asarray(x) or x.filled(value)."
    )


Subclassed._call_function = staticmethod(call_function)
