"""`isinstance` and `type` in a twin: a value has the class of a run without autotape."""

from typing import Any

import numpy as np

from autotape.ir.caches import memoized
from autotape.libraries.texts import Text
from autotape.numpy._arrays.array import Proxy, ndarray, scalar
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.runtime.tensor import Operand, spec_of

_ARRAY = np.empty(0)
PYTHON_NUMBERS = (float, complex, int, bool)


def _plain_example(x: Operand) -> Any:
    """A value of the class that `x` stands for."""
    x = x._array if type(x) is Proxy else x
    if type(x) is ndarray or (type(x) is not scalar and x.ndim):
        return _ARRAY
    spec = spec_of(x)
    return spec.dtype.type(0).item() if spec.weak else spec.dtype.type(0)


def type_of(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1:
        if type(args[0]) is Text:
            return str
        if issubclass(type(args[0]), StandIn):
            return args[0]._stands_for
        if issubclass(type(args[0]), Operand):
            return type(_plain_example(args[0]))
    return type(*args, **kwargs)


def class_of(x: Any) -> Any:
    """`x.__class__`."""
    return type_of(x) if issubclass(type(x), (Operand, StandIn, Text)) else x.__class__


def is_instance(x: Any, classes: Any, /) -> bool:
    if issubclass(type(x), StandIn):
        return issubclass(x._stands_for, classes)
    return isinstance(_plain_example(x) if issubclass(type(x), Operand) else x, classes)


def _lacks(x: Any, name: str) -> bool:
    """Whether it stands for one of Python's numbers, which has no such attribute, as `shape`."""
    return (
        issubclass(type(x), Operand)
        and type_of(x) in PYTHON_NUMBERS
        and not hasattr(type_of(x), name)
    )


def has_attribute(x: Any, name: str, /) -> bool:
    return not _lacks(x, name) and hasattr(x, name)


def get_attribute(x: Any, name: str, /, *default: Any) -> Any:
    return default[0] if default and _lacks(x, name) else getattr(x, name, *default)


def matching(cls: Any) -> Any:
    """The class for a pattern such as `case float(x):`."""
    is_numeric = cls in (float, complex) or getattr(cls, "__module__", "") == "numpy"
    return _pattern_class(cls) if is_numeric else cls


@memoized("classes in patterns", 256)
def _pattern_class(cls: type) -> type:
    kind = type("Matching", (type,), {"__instancecheck__": lambda _, x: is_instance(x, cls)})
    # Python binds the whole subject only for a subclass of one of its own types.
    return kind(cls.__name__, (cls,) if cls is float else (), {})
