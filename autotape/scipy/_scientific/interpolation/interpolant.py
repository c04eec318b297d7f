"""What the classes share: they hold autotape's arrays, and leave what is constant to SciPy.

They do not inherit from SciPy's classes, whose other methods would use the bare values and so drop
a gradient. Here such a method first checks that the object holds nothing that is being recorded.
"""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function, function_for, replaces
from autotape.numpy._arrays.host import is_plain, require_unrecorded, run_numpy, values_of
from autotape.numpy._arrays.stand_ins import StandIn, converts
from autotape.scipy._scientific.interpolation.points import is_known, may_hold, operand, sampled
from autotape.scipy._scientific.rules import is_recorded, refusing, remainder
from autotape.scipy._scientific.subclasses import known_class
from autotape.scipy._scientific.versions import unsupported

_classes: dict[type, type["Interpolant"]] = {}  # By SciPy's class
_NEWTON_STEPS = 3  # Each doubles the number of exact terms in a root's Taylor series.


class Interpolant(StandIn):
    _scipys: ClassVar[Any]
    _autotape_data: ClassVar[tuple[str, ...]]  # The attributes that decide its results
    __class_getitem__: Any = classmethod(types.GenericAlias)

    def __init_subclass__(cls, mirrors: type | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if mirrors is not None:
            cls._scipys, _classes[mirrors] = mirrors, cls
            converts(mirrors)(_stand_in)

    @property
    def _stands_for(self) -> type:
        """A user's subclass stays itself."""
        return self._scipys if _classes[self._scipys] is type(self) else type(self)

    __class__: Any = _stands_for  # SciPy checks the class of an object that it is given.

    def __reduce__(self) -> tuple:
        return object.__new__, (type(self),), vars(self)

    def _take(self, real: Any) -> None:
        """Sets its attributes from SciPy's object."""
        raise NotImplementedError

    def _borrow(self, real: Any) -> None:
        """`_take` for one call, with SciPy's own arrays in place of copies."""
        vars(self).update({name: getattr(real, name) for name in self._autotape_data}, _real=real)

    def _in_scipy(self, values: Function) -> Any:
        """SciPy's object, on the `values` of its arrays."""
        raise NotImplementedError

    @classmethod
    def _of(cls, real: Any) -> Self:
        self = cls.__new__(cls)
        self._take(real)
        return self

    def _arrays(self) -> list[Any]:
        return [getattr(self, name) for name in self._autotape_data]

    def _exported(self) -> Any:
        values_of(self._arrays())  # This raises if they are traced.
        return self._in_scipy(values_of)

    def to_scipy(self) -> Any:
        """SciPy's own object with the present values. No gradient passes through it."""
        return copy.deepcopy(self._exported())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_real" or name in self._autotape_data:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        value = getattr(self._in_scipy(sampled), name)
        if isinstance(value, types.MethodType):
            return functools.partial(self._on_constants, name)
        require_unrecorded(f"SciPy's {self._scipys.__name__}.{name}", self._arrays(), "to_scipy()")
        return value

    def _on_constants(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """SciPy's method."""
        label = f"SciPy's {self._scipys.__name__}.{name}"
        require_unrecorded(label, self._arrays(), "to_scipy()")
        return _call_scipy(label, getattr(self._exported(), name), args, kwargs)


def _stand_in(real: Any) -> Interpolant | None:
    if (known := known_class(real, _classes)) is None:
        return None
    made = object.__new__(_classes[known])
    try:
        made._borrow(real)
    except AttributeError:  # It has not been fitted, or this release of SciPy keeps other state.
        return None
    return made


def _contents(args: tuple, kwargs: dict[str, Any]) -> list[Any]:
    return [x._arrays() if isinstance(x, Interpolant) else x for x in (*args, *kwargs.values())]


def _exported(value: Any) -> Any:
    return value._exported() if isinstance(value, Interpolant) else value


def imported(value: Any) -> Any:
    """With each of SciPy's objects that has a class here as one of those."""
    if type(value) is tuple:
        return tuple(map(imported, value))
    return _classes[type(value)]._of(value) if type(value) in _classes else value


def _call_scipy(label: str, real: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
    require_unrecorded(label, _contents(args, kwargs))
    named = {name: _exported(value) for name, value in kwargs.items()}
    return imported(run_numpy(real, list(map(_exported, args)), named))


def on_constant_splines(real: Function) -> Function:
    """SciPy's function, which takes and gives these classes. It refuses what is being recorded."""

    @functools.wraps(real, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return _call_scipy(f"SciPy's {real.__name__}", real, args, kwargs)

    return function


def spline_version(real: Function) -> Callable[[Function], Function]:
    """As `version_of`, for a function that takes or gives these classes. It gives the mirror."""

    def decorate(version: Function) -> Function:
        on_constants = on_constant_splines(real)

        @replaces(real)
        def function(*args: Any, **kwargs: Any) -> Any:
            return (on_constants if is_plain(_contents(args, kwargs)) else version)(*args, **kwargs)

        return function_for(real)

    return decorate


def if_recorded(version: Function) -> Any:
    """A method that is SciPy's own while the object and the arguments are constant."""

    @functools.wraps(version)
    def method(self: Interpolant, *args: Any, **kwargs: Any) -> Any:
        if is_plain((args, kwargs)) and is_plain(self._arrays()):
            return run_numpy(getattr(self._in_scipy(values_of), version.__name__), args, kwargs)
        return version(self, *args, **kwargs)

    return method


def require_constant(name: str, what: str, *values: Any) -> None:
    """For a choice of keywords that has no derivative."""
    values = tuple(operand(x) for x in jax.tree.leaves(values) if not is_plain(x))
    if not all(map(is_known, values)) or is_recorded(*values):
        raise unsupported(name, what)


def moving_roots(name: str, roots: Any, f: Callable[[Any, int], Any], scale: Any) -> Any:
    """SciPy's roots, with the derivatives that keep them roots. `f(x, nu)` is the function."""
    roots = np.array(roots)
    residual, slope = f(roots, 0), f(roots, 1)
    if may_hold(~(abs(residual) < 1e-6 * abs(scale * slope))):
        reason = "a root lies at a jump or where the slope is 0, so it does not move smoothly."
        return refusing(name, [residual], roots, reason)
    found, offset = roots, sampled(residual)
    for _ in range(_NEWTON_STEPS):
        found = found - (f(found, 0) - offset) / f(found, 1)
    return asarray(found) + remainder(name, residual, 2**_NEWTON_STEPS - 1)
