"""What a twin calls in place of NumPy's and SciPy's functions, classes and methods.

With no argument of autotape's, the library's own function runs and gives its usual result, so the
part of a model that is not differentiated runs as it always does. Only the functions that make a
blank array or a copy give autotape's, since a recorded value is likely to be written there.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.libraries.compiled import after_failure, call_compiled
from autotape.libraries.equality import comparing
from autotape.libraries.lookup import mirror_of, stand_in_of
from autotape.libraries.refusals import refusal_in
from autotape.libraries.texts import Text, refuse_parsing
from autotape.libraries.values import holds_ours, is_ours, is_recorded, leaves
from autotape.numpy._arrays import namespace
from autotape.numpy._arrays.array import Proxy, ndarray, of_numpy, scalar
from autotape.numpy._arrays.array_likes import is_hooked_for
from autotape.numpy._arrays.conversion import array
from autotape.numpy._arrays.drawing import drawing
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.mapping import vectorize
from autotape.numpy._arrays.objects import holds_recorded
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.numpy._arrays.subclasses import base_method, require_no_init
from autotape.runtime.mutable import nothing_records
from autotape.runtime.state import current_trace, open_axes
from autotape.scipy._scientific.sparse.array import make_writable

Function = Callable[..., Any]
Redirect = Callable[[Any], Any]
_OURS = frozenset({ndarray, scalar, Proxy})
_MAKERS = frozenset(
    """array copy diag empty empty_like eye full full_like identity ndarray ones ones_like zeros
    zeros_like astype flatten""".split()
)
_COMPARISONS = (np.allclose, np.array_equal, np.array_equiv)
_PROTOCOLS: dict[type, str] = {np.ufunc: "__array_ufunc__", type(np.sum): "__array_function__"}
_SOLVERS = ("scipy.integrate", "scipy.optimize")
_GENERATORS = (np.random.Generator, np.random.RandomState)


def is_transforming() -> bool:
    return not nothing_records() or bool(open_axes())


def _adopted(result: Any) -> Any:
    """A new array of floats as autotape's. One of integers can hold no gradient."""
    is_new = type(result) is np.ndarray and result.base is None and result.dtype.kind in "fc"
    return of_numpy(result) if is_new else result


def for_function(real: Any, redirect: Redirect) -> Function:
    if getattr(real, "__objclass__", None) is np.ndarray:  # As in `np.ndarray.sum(x)`
        return functools.partial(_as_ndarray, real, redirect)
    mirror = mirror_of(real) or (function_for(real) if isinstance(real, np.ufunc) else None)
    if mirror is None or mirror is real:
        return lambda *args, **kwargs: call_compiled(real, args, kwargs)
    if any(real is function for function in _COMPARISONS):
        mirror = comparing(mirror)
    is_maker = real.__name__ in _MAKERS and getattr(np, real.__name__, None) is real
    # `empty` is zeros: a NaN left in memory would reach gradients through a product with 0.
    plain: Any = {id(np.empty): np.zeros, id(np.empty_like): np.zeros_like}.get(id(real), real)
    # To any other function, an object that can be called, such as a `poly1d`, is data.
    is_solver = real is np.vectorize or str(getattr(real, "__module__", "")).startswith(_SOLVERS)
    protocol = _PROTOCOLS.get(type(real))
    is_code = _is_callable if is_solver else _is_routine

    def call(*args: Any, **kwargs: Any) -> Any:
        if not (args and type(args[0]) in _OURS):
            if real is np.fromiter and args:  # Only its items tell whether they are recorded.
                args = (_items(*args, **kwargs), *args[1:])
            found = list(leaves((*args, *kwargs.values())))
            if found and all(type(x) is Text for x in found):
                return _unless_parsed(real(*args, **kwargs), found)
            # A function among the arguments may close over what is recorded.
            if any(map(is_code, found)) and is_transforming():
                args = tuple(redirect(x) if is_code(x) else x for x in args)
            elif not any(map(is_ours, found)):
                is_adopted = is_maker and is_transforming()
                try:
                    result = (plain if is_adopted else real)(*args, **kwargs)
                    return _adopted(result) if is_adopted and "copy" not in kwargs else result
                except (TypeError, ValueError) as error:
                    # NumPy has tried to make floats of the objects in an array.
                    if refusal_in(error) is None or not any(map(holds_recorded, args)):
                        raise
                args = tuple(x.tolist() if holds_recorded(x) else x for x in args)
        try:
            return mirror(*args, **kwargs)
        except Exception as error:
            if refusal_in(error) is None:
                raise
            if not (protocol and any(is_hooked_for(x, protocol) for x in leaves((args, kwargs)))):
                return after_failure(real, args, kwargs, error)
        # NumPy gives that operand its turn, outside the handler, or its own would see the refusal.
        return real(*args, **kwargs)

    return call


def _unless_parsed(result: Any, arguments: list[Any]) -> Any:
    """A result of text. An array of numerals would forget where they came from."""
    if isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "fcSU":
        try:
            result.astype(complex)
        except ValueError:
            return result
        refuse_parsing(arguments)
    return result


def _items(iterable: Any, dtype: Any, count: int = -1, **_: Any) -> list[Any]:
    return list(itertools.islice(iterable, count if count >= 0 else None))


def _as_ndarray(real: Any, redirect: Redirect, x: Any, *args: Any, **kwargs: Any) -> Any:
    if issubclass(type(x), StandIn):
        return base_method(real.__name__)(x, *args, **kwargs)
    method = getattr(x, real.__name__) if type(x) in _OURS else redirect(real.__get__(x))
    return method(*args, **kwargs)


def _is_callable(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _is_routine(value: Any) -> bool:
    return _is_callable(value) and (hasattr(value, "__name__") or type(value) is functools.partial)


def for_method(owner: Any, name: str, real: Function, redirect: Redirect) -> Function:
    """For a method of one of NumPy's or SciPy's own objects."""
    if owner is np.ndarray and name == "__new__":
        return _new_array
    if isinstance(owner, _GENERATORS) and current_trace() is not None:
        return drawing(real)

    def call(*args: Any, **kwargs: Any) -> Any:
        if isinstance(owner, np.vectorize) and is_transforming():
            return _vectorized(owner, redirect)(*args, **kwargs)
        if name == "astype" and holds_recorded(owner):
            return array(owner, args[0] if args else kwargs["dtype"])
        if not holds_ours(args, kwargs):
            result = real(*args, **kwargs)
            is_maker = type(owner) is np.ndarray and name in _MAKERS and result is not owner
            return _adopted(result) if is_maker and is_transforming() else result
        version = _method_of_stand_in(owner, name, real) if is_recorded(args, kwargs) else None
        return call_compiled(real, args, kwargs, version)

    return call


def _new_array(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """`ndarray.__new__`. The class may be a counterpart, and the buffer one of autotape's."""
    if not issubclass(cls, StandIn) and not holds_ours(args, kwargs):
        return np.ndarray.__new__(cls, *args, **kwargs)
    require_no_init(cls)
    return base_method("__new__")(cls, *args, **kwargs)


def _method_of_stand_in(owner: Any, name: str, real: Function) -> Any:
    if isinstance(owner, np.ufunc):
        return getattr(function_for(owner), name)
    if isinstance(owner, _GENERATORS):
        return drawing(real)
    if isinstance(owner, type):  # As in `Polynomial.fit`
        return getattr(mirror_of(owner), name, None)
    if type(owner) is np.ndarray or isinstance(owner, np.generic):
        copy = of_numpy(owner.copy())
        if type(copy) is ndarray:
            copy.setflags(write=False)  # A method such as `fill` must not write into a copy.
        return getattr(copy, name)
    if name == "setdiag" and make_writable(owner):
        return owner.setdiag
    return getattr(stand_in_of(owner), name, None)


def _vectorized(real: Any, redirect: Redirect) -> Function:
    return vectorize(redirect(real.pyfunc), real.otypes, None, real.excluded, False, real.signature)


def indexed(value: Any) -> Any:
    """For `np.r_` and its kin, which are called by indexing."""
    return namespace._BY_ID.get(id(value), value) if is_transforming() else value
