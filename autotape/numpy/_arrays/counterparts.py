"""Classes with the members of a library's class, whose instances are stand-ins for its own."""

import abc
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.stand_ins import StandIn

_counterparts: dict[type, Any] = {}
_unfinished: dict[type, Any] = {}
_lock = threading.RLock()
# Each may change a new counterpart, which it gets after the library's class.
finishers: list[Callable[[type, Any], None]] = []
_LEFT_OUT = frozenset(
    """__dict__ __weakref__ __slots__ __init_subclass__ __abstractmethods__ _abc_impl __module__
    __doc__""".split()
)
_COMPILED = (
    types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType,
    types.MemberDescriptorType,
)  # fmt: skip


class Counterpart(abc.ABCMeta):
    """The library's own instances and subclasses count as this class's too."""

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.__subclasscheck__(type(value))

    def __subclasscheck__(cls, other: type) -> bool:
        real = vars(cls).get("_real")
        return type.__subclasscheck__(cls, other) or (real is not None and issubclass(other, real))

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        construct = vars(cls).get("_construct")
        return construct(*args, **kwargs) if construct else super().__call__(*args, **kwargs)


def real_class(cls: type) -> type:
    """The class that `cls` stands for, which is itself unless it is a counterpart."""
    return vars(cls).get("_real", cls)


class _ClassAttribute:
    """Follows the library's class, whose attribute may be assigned to later."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return getattr(self._cls, self._name)


def with_functions(member: Any, change: Callable[[Any], Any]) -> Any:
    """A member of a class, with each function in it changed."""
    if type(member) is property:
        parts = (member.fget, member.fset, member.fdel)
        get, put, delete = (part and with_functions(part, change) for part in parts)
        return property(get, put, delete, member.__doc__)
    if type(member) in (staticmethod, classmethod):
        return type(member)(with_functions(member.__func__, change))
    return change(member) if type(member) is types.FunctionType else member


def copy_of(function: Any, namespace: dict[str, Any], cells: dict[str, Any]) -> Any:
    """The same code with these globals, and with these values for some of its free variables."""
    closure = [
        types.CellType(cells[name]) if name in cells else cell
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        )
    ]
    copy = types.FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, tuple(closure)
    )
    copy.__kwdefaults__, copy.__doc__ = function.__kwdefaults__, function.__doc__
    return copy


def set_counterpart(real: type, own: Any) -> None:
    own._real, _counterparts[real] = real, own


def class_for(cls: type) -> Any:
    """The class of the stand-ins for instances of `cls`. Calling it constructs one."""
    if cls in _counterparts:
        return _counterparts[cls]
    if issubclass(cls, StandIn):
        return cls
    with _lock:
        return _counterparts.get(cls) or _unfinished.get(cls) or _made(cls)


def _made(cls: type) -> Any:
    root = np.ndarray if issubclass(cls, np.ndarray) else object
    bases = [class_for(base) if issubclass(base, root) else base for base in cls.__bases__]
    bases = [base for base in bases if base is not object]
    members = {name: x for name, x in vars(cls).items() if name not in _LEFT_OUT}
    reserved = {name for name in dir(_counterparts[root]) if name[0] == "_" and name[1] != "_"}
    for name, member in members.items():
        is_compiled = isinstance(member, _COMPILED) and member.__objclass__ is cls
        if is_compiled or (name in reserved and not hasattr(root, name)):
            reason = "is compiled, or a slot" if is_compiled else "has a name that autotape needs"
            raise UnimplementedError(
                f"A {cls.__name__} cannot hold or meet a value that is being recorded, since its "
                f"member {name} {reason}. Pass its bare data, as from numpy.asarray(x)."
            )
    header = {"__module__": cls.__module__, "__doc__": cls.__doc__, "_real": cls}
    own = _unfinished[cls] = type(_counterparts[root])(cls.__name__, tuple(bases), header)

    def with_own_super(function: Any) -> Any:
        if "__class__" not in function.__code__.co_freevars:
            return function
        return copy_of(function, function.__globals__, {"__class__": own})

    try:
        for name, member in members.items():
            if isinstance(member, _COMPILED) and member.__objclass__ is np.ndarray:
                member = getattr(_counterparts[root], member.__name__)
            elif not hasattr(member, "__get__") and not name.startswith("__"):
                member = _ClassAttribute(cls, name)
            setattr(own, name, with_functions(member, with_own_super))
        for finish in finishers:
            finish(cls, own)
        _counterparts[cls] = own
    finally:
        del _unfinished[cls]
    return own
