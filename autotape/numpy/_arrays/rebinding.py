"""Runs the parts of NumPy that are written in Python on autotape's arrays.

Masked arrays, matrices, polynomials and `emath` are Python over NumPy's functions. A *rebound* copy
of such a function has the same code, and globals in which those functions are the mirrored ones. So
it has the masks, dtypes and errors of the NumPy that is installed. NumPy itself is not changed.
"""

import abc
import builtins
import copy
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays import counterparts, functions, namespace
from autotape.numpy._arrays.array import ndarray, unproxied
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.counterparts import Counterpart, class_for, real_class, with_functions
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.host import can_be_read, is_plain, substituted, values_of
from autotape.numpy._arrays.stand_ins import StandIn, converts, stand_in_for
from autotape.numpy._arrays.subclasses import Subarray, as_own, converted
from autotape.runtime.convert import PICKLING_CUTS
from autotape.runtime.mutable import Mutable, nothing_records
from autotape.runtime.tensor import Operand

Function = Callable[..., Any]
# Each gets a function of NumPy's and its rebound copy, and gives what is to be called instead.
amendments: list[Callable[[Any, Function], Function]] = []
_rebound: dict[int, tuple[Any, Any]] = {}
_PACKAGES = ("numpy.ma.", "numpy.polynomial.", "numpy.matrixlib.", "numpy.lib.scimath.")


def package_of(value: Any) -> str | None:
    """Which of the packages that are rebound as a whole defines it."""
    if value is np.matrix or value is np.asmatrix or value is np.bmat:
        return "numpy.matrixlib."
    if value is np.poly1d:
        return "numpy.polynomial."
    if isinstance(value, types.MethodType):
        value = value.__self__
    module = getattr(value, "__module__", None)
    return next((each for each in _PACKAGES if f"{module}.".startswith(each)), None)


class _Module:
    def __init__(self, real: types.ModuleType) -> None:
        self.__dict__["__real"] = real

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = rebound(getattr(self.__dict__["__real"], name))
        return value


def _import(*args: Any, **kwargs: Any) -> Any:
    return rebound(builtins.__import__(*args, **kwargs))


def _type(value: Any) -> type:
    cls = type(unproxied(value))
    return np.ndarray if cls is ndarray else real_class(cls)


_BUILTINS = vars(builtins) | {"__import__": _import, "type": _type}


class _Globals(dict):
    def __init__(self, real: dict[str, Any]) -> None:
        kept = ("__name__", "__package__", "__spec__")
        super().__init__({name: real.get(name) for name in kept}, __builtins__=_BUILTINS)
        self._real = real

    def __missing__(self, name: str) -> Any:
        value = self[name] = rebound(self._real[name])
        return value


_globals: dict[str, _Globals] = {}


def _is_numpys(name: Any) -> bool:
    return f"{name}.".startswith("numpy.")


def source_of(function: Any) -> Any:
    """The Python of one of NumPy's functions, without its dispatch, or None if it is compiled."""
    if type(function) is types.FunctionType and _is_numpys(function.__globals__.get("__name__")):
        return function
    is_wrapper = type(function) in (types.FunctionType, type(np.sum))
    return source_of(getattr(function, "__wrapped__", None)) if is_wrapper else None


def rebound_code(function: Any) -> Function:
    real = function.__globals__
    shared = _globals.setdefault(real["__name__"], _Globals(real))
    if function.__name__ in ("shape", "dtype"):  # These setters pass `type(self)` to `super`.
        shared = _Globals(real)
        shared["type"] = type
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    own = counterparts.copy_of(function, shared, {n: rebound(c.cell_contents) for n, c in cells})
    for amend in amendments:
        own = amend(function, own)
    return own


def rebound(value: Any) -> Any:
    """What rebound code has in place of a global, an attribute of a module or a free variable."""
    if id(value) not in _rebound:
        _rebound.setdefault(id(value), (value, _translated(value)))
    return _rebound[id(value)][1]


def _translated(value: Any) -> Any:
    if isinstance(value, types.ModuleType):
        return _Module(value) if _is_numpys(value.__name__) else value
    if isinstance(value, type):
        is_rebound = value is np.ndarray or (package_of(value) and not issubclass(value, Exception))
        return class_for(value) if is_rebound else value
    if isinstance(value, np.ufunc):
        return function_for(value)
    if type(value) is dict and any(isinstance(key, np.ufunc) for key in value):
        return {k: rebound(x) for key, x in value.items() for k in (key, rebound(key))}
    if not callable(value):
        return value
    name, package = getattr(value, "__name__", ""), package_of(value)
    is_public = any(vars(module).get(name) is value for module in (np, np.linalg, np.fft))
    if is_public and not package:
        return function_for(value)
    if source := source_of(value):
        return rebound_code(source)
    if not package:
        return value
    if isinstance(value, types.MethodType):
        return getattr(rebound(value.__self__), name)
    instance = object.__new__(class_for(type(value)))  # Such as a masked ufunc, or its domain
    vars(instance).update({key: rebound(x) for key, x in vars(value).items()})
    return instance


class Instance(StandIn, metaclass=Counterpart):
    """Takes the place of `object` among the bases of a class that is no array."""

    __class__: Any = property(lambda self: real_class(type(self)))
    _stands_for: Any = __class__

    def _arrays(self) -> Any:
        return list(vars(self).values())

    def _exported(self) -> Any:
        cls = next(real for real in map(real_class, type(self).__mro__) if not _is_own(real))
        instance: Any = object.__new__(cls)
        vars(instance).update(substituted(vars(self), lambda x: x.numpy()))
        return instance


def _is_own(cls: type) -> bool:
    return issubclass(cls, StandIn)


counterparts.set_counterpart(abc.ABC, Instance)
counterparts.set_counterpart(object, Instance)
del Instance._real  # type: ignore[attr-defined]


def instance_stand_in(instance: Any) -> Any:
    stand_in = object.__new__(class_for(type(instance)))
    vars(stand_in).update({name: as_own(x) for name, x in vars(instance).items()})
    return stand_in


converts(np.poly1d)(instance_stand_in)


def _operand(value: Any) -> Any:
    """An argument as rebound code needs it, which calls `view` with classes of ours."""
    if value is np.ma.masked or isinstance(value, StandIn):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_operand, value))
    if isinstance(value, Operand) and not isinstance(value, Mutable):
        return asarray(value)
    if package_of(type(value)) == "numpy.polynomial.":
        return stand_in_for(value)
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return as_own(converted(value)) if is_numeric else unproxied(value)


def call_rebound(function: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
    return function(*_operand(args), **{name: _operand(x) for name, x in kwargs.items()})


def _for_numpy(operand: Any) -> Any:
    if type(operand) is ndarray and operand._storage.tensor is None and operand.flags.writeable:
        return operand._exposed()
    return np.asarray(operand) if type(operand) is ndarray else values_of(operand)


def _holds_stand_ins(values: Any) -> bool:
    return any(
        _holds_stand_ins(x) if type(x) in (list, tuple) else isinstance(x, StandIn) for x in values
    )


def _choosing(real: Any, own: Callable[[], Function]) -> Function:
    """While something records, even plain values give a stand-in, which may be written to."""

    def function(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if is_plain(given) and not _holds_stand_ins(given):
            if nothing_records() or (args and _stays_numpys(args[0], kwargs.get("dtype"))):
                return real(*substituted(args, _for_numpy), **substituted(kwargs, _for_numpy))
        return call_rebound(own(), args, kwargs)

    return function


def _stays_numpys(data: Any, dtype: Any) -> bool:
    """Text, objects and records do, and so does a masked array that a function may change."""
    if type(data) in (list, tuple):
        data = data[0] if data else 0
        return isinstance(data, str) or (type(data) in (list, tuple) and _stays_numpys(data, dtype))
    kinds = [np.dtype(x).kind for x in (dtype, getattr(data, "dtype", None)) if x is not None]
    return isinstance(data, np.ma.MaskedArray) or any(kind not in "biufc" for kind in kinds)


def _as_exported(name: str) -> Function:
    def method(self: Any, *args: Any) -> Any:
        operands: list[Any] = []
        substituted(self._arrays(), operands.append)
        if not all(map(can_be_read, operands)):
            return f"{type(self).__name__}({', '.join(map(repr, operands))})"
        return getattr(self._exported(), name)(*args)

    return method


def _reduced(self: Any, protocol: Any) -> Any:
    substituted(self._arrays(), lambda x: x._refuse_plain_use(PICKLING_CUTS))
    return copy.copy, (self._exported(),)


def _finish(real: type, own: Any) -> None:
    if not package_of(real):
        return
    for name, member in vars(real).items():
        if type(member) in (staticmethod, classmethod, property, types.FunctionType):
            setattr(own, name, with_functions(member, rebound))
            if name in ("__repr__", "__str__", "__format__", "_repr_latex_"):
                setattr(own, name, _as_exported(name))
    if issubclass(own, Instance):
        own.__reduce_ex__ = _reduced
    if real is np.poly1d or issubclass(own, Subarray):
        construct = functools.partial(type.__call__, own)
        own._construct = _choosing(real, lambda: construct)


def public(value: Any) -> Any:
    """What `autotape.numpy` has for a class, or for a function that makes masked arrays."""
    package = package_of(value) if callable(value) else None
    if package is None:
        return None
    if isinstance(value, type):
        return rebound(value)
    if package not in ("numpy.ma.", "numpy.matrixlib."):
        return None
    function = _choosing(value, lambda: rebound(value))
    functools.update_wrapper(function, value, updated=())
    for name in ("reduce", "accumulate", "outer"):
        if inspect.ismethod(method := getattr(value, name, None)):
            setattr(function, name, public(method))
    return function


def _version(real: Any) -> Function | None:
    if package_of(real) is None:
        return None
    return lambda *args, **kwargs: call_rebound(rebound(real), args, kwargs)


counterparts.finishers.append(_finish)
functions.providers.append(_version)
namespace.providers.append(public)
