"""The places where NumPy's Python, once rebound, would lose a gradient or need NumPy's memory."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import polynomial

from autotape.errors import InvalidArgumentError
from autotape.numpy._arrays import counterparts, namespace, rebinding
from autotape.numpy._arrays.array import Array, Subclassed
from autotape.numpy._arrays.conversion import array
from autotape.numpy._arrays.counterparts import class_for
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.host import can_be_read, is_plain
from autotape.numpy._arrays.rebinding import call_rebound, instance_stand_in, rebound
from autotape.numpy._arrays.stand_ins import StandIn, converts
from autotape.numpy._arrays.subclasses import Subarray, bare, converted
from autotape.runtime.mutable import Mutable

Function = Callable[..., Any]
_SERIES = polynomial.Polynomial.__base__
_OF_A_FAMILY = re.compile(r"(?:poly|cheb|leg|lag|herm|herme)(line|mulx|int|roots|companion)")
_OPERATORS = "add sub mul truediv floordiv mod divmod pow eq ne".split()

converts(_SERIES)(instance_stand_in)  # type: ignore[arg-type]


# NumPy drops a coefficient that is zero, and would drop its gradient with it.
def _trimseq(own: Function) -> Function:
    return lambda seq: own(seq) if is_plain(seq) else seq


def _line(own: Function) -> Function:
    def line(off: Any, scl: Any) -> Any:
        if is_plain(scl):
            return own(off, scl)
        start, unit = own(0, 1), own(1, 1)
        return off * (unit - start) + scl * start

    return line


def _raising_degree(own: Function) -> Function:
    """A constant gets one more coefficient, so that it is not tested for zero."""
    signature = inspect.signature(own)

    def function(c: Any, *args: Any, **kwargs: Any) -> Any:
        axis = signature.bind(c, *args, **kwargs).arguments.get("axis", 0)
        c = array(c, ndmin=1)
        if c.shape[axis] != 1 or is_plain((c, args, kwargs)):
            return own(c, *args, **kwargs)
        longer = own(np.concatenate([c, np.zeros_like(c)], axis), *args, **kwargs)
        return np.moveaxis(np.moveaxis(longer, axis, 0)[:-1], 0, axis)

    return function


def _with_leading_term(own: Function) -> Function:
    def function(c: Any) -> Any:
        c = array(c, ndmin=1)
        if not is_plain(c) and can_be_read(c) and c.ndim == 1 and len(c) > 1 and c[-1] == 0:
            raise InvalidArgumentError(
                "The last coefficient is 0, so the roots have no derivative by it. If it is a "
                "constant, leave it out, as trim does."
            )
        return own(c)

    return function


def _mapdomain(own: Function) -> Function:
    """NumPy would put a series into an array of objects."""

    def mapdomain(x: Any, old: Any, new: Any) -> Any:
        if not isinstance(x, _SERIES):  # type: ignore[arg-type]
            return own(x, old, new)
        offset, scale = rebound(polynomial.polyutils.mapparms)(old, new)
        return offset + scale * x

    return mapdomain


_AMENDED = {
    "trimseq": _trimseq, "mapdomain": _mapdomain, "line": _line, "mulx": _raising_degree,
    "int": _raising_degree, "roots": _with_leading_term, "companion": _with_leading_term,
}  # fmt: skip
# NumPy's methods get other attributes in place of these. Through a stand-in's `__array_interface__`
# NumPy would read memory that may not have its values, and the other two give what is NumPy's own.
_RENAMED = {"__array_interface__": "_interface", "__array__": "_as_bare", "__class__": "_class"}
rebinding.Instance._class = Subarray._class = property(type)  # type: ignore[attr-defined]
Subarray._interface = property(lambda self: self._bare._layout().__array_interface__)  # type: ignore[attr-defined]
Subarray._as_bare = lambda self: bare(self).view()  # type: ignore[attr-defined]


def _amended(real: Any, own: Any) -> Function:
    if real.__qualname__.startswith(("MaskedArray.", "matrix.", "ABCPolyBase.")):
        names = tuple(_RENAMED.get(name, name) for name in own.__code__.co_names)
        own.__code__ = own.__code__.replace(co_names=names)
    if real is np.poly1d.__init__:
        return _poly1d_init(own)
    if not real.__module__.startswith("numpy.polynomial") or "." in real.__qualname__:
        return own
    match = _OF_A_FAMILY.fullmatch(real.__name__)
    amend = _AMENDED.get(match[1] if match else real.__name__)
    return amend(own) if amend else own


def _poly1d_init(own: Function) -> Function:
    def __init__(self: Any, c_or_r: Any, r: bool = False, variable: Any = None) -> None:
        if r or isinstance(c_or_r, np.poly1d) or is_plain(c_or_r):
            return own(self, c_or_r, r, variable)
        coefficients = array(c_or_r, copy=None, ndmin=1)
        own(self, np.ones(coefficients.shape), False, variable)
        vars(self)["coeffs"] = coefficients

    return __init__


def _converting(method: Function) -> Function:
    return functools.wraps(method)(lambda *args, **kwargs: call_rebound(method, args, kwargs))


def _reflected(name: str, own: Function) -> Function:
    """NumPy's series gives way to a stand-in, and NumPy never reflects between two series."""

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, _SERIES) and not isinstance(other, StandIn):  # type: ignore[arg-type]
            return getattr(instance_stand_in(other), f"__{name}__")(self)
        return own(self, other)

    return method


def _product(own: Function) -> Function:
    """NumPy starts a composition with `0 * x`, whose zeros are constants and can be dropped."""

    def method(self: Any, other: Any) -> Any:
        if type(other) is int and other == 0:
            self = instance_stand_in(self)
            name = "coeffs" if isinstance(self, np.poly1d) else "coef"
            vars(self)[name] = function_for(np.zeros_like)(vars(self)[name])
        return own(self, other)

    return method


def _masked_tolist(self: Any, fill_value: Any = None) -> Any:
    if fill_value is not None:
        return self.filled(fill_value).tolist()
    if not self.ndim:
        return None if self.mask else self.data.item()
    return [None if x is np.ma.masked else x.tolist() for x in self]


def _finish(real: Any, own: Any) -> None:
    if real is np.ma.MaskedArray:
        own.tolist = _masked_tolist
    if real is np.poly1d:
        own.__array__ = lambda self, dtype=None, copy=None: np.array(self.coeffs, dtype, copy=copy)
    if real is _SERIES or real is np.poly1d:
        for name in ["call", *_OPERATORS, *(f"r{name}" for name in _OPERATORS)]:
            if method := vars(own).get(f"__{name}__"):
                method = _converting(method)
                method = _product(method) if name in ("mul", "rmul") else method
                is_reflected = name[0] == "r" and real is _SERIES
                setattr(
                    own, f"__{name}__", _reflected(name[1:], method) if is_reflected else method
                )
        own.__copy__ = lambda self: instance_stand_in(self)
        own.__deepcopy__ = _deep_copy


def _deep_copy(self: Any, memo: Any) -> Any:
    copied = instance_stand_in(self)
    vars(copied).update({name: x.copy() for name, x in vars(self).items() if isinstance(x, Array)})
    return copied


def _bmat(obj: Any, ldict: Any = None, gdict: Any = None) -> Any:
    """A matrix of blocks. The names in a string are looked up only in `ldict` and `gdict`."""
    if not isinstance(obj, str):
        return rebinding.public(np.bmat)(obj)
    if gdict is None:
        raise InvalidArgumentError(
            "bmat cannot find its caller's variables here. Pass ldict and gdict, or nested lists."
        )
    return rebinding.public(np.bmat)(obj, ldict, gdict)


_bmat.__module__, _bmat.__qualname__ = "autotape.numpy", "bmat"  # For pickle


def _giving_way(name: str, method: Function) -> Function:
    @functools.wraps(method)
    def operate(self: Any, other: Any) -> Any:
        if isinstance(other, Mutable) and not is_plain(other):
            return getattr(class_for(np.ma.MaskedArray), name)(converted(self), converted(other))
        return method(self, other._exported() if isinstance(other, Subclassed) else other)

    return operate


# NumPy's masked arrays convert the other operand to NumPy's own array, and never give it its turn.
for _name in "add sub mul truediv floordiv pow eq ne lt le gt ge".split():
    _name = f"__{_name}__"
    setattr(np.ma.MaskedArray, _name, _giving_way(_name, getattr(np.ma.MaskedArray, _name)))

rebinding.amendments.append(_amended)
counterparts.finishers.append(_finish)
namespace.providers.insert(0, lambda value: _bmat if value is np.bmat else None)
