"""Calls from a twin into code that takes only NumPy's own arrays: pandas, Numba, a k-d tree.

It gets those for whatever is not recorded. If it fails on a recorded value, it is called again on
the values, in case its result is only indices, through which no gradient passes.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.ir.surroundings import is_library
from autotape.libraries.refusals import refusal_in
from autotape.libraries.values import holds_ours, is_recorded, leaves, recorded_in
from autotape.numpy._arrays.array import Subclassed, ndarray, unproxied
from autotape.numpy._arrays.array_likes import array_in
from autotape.numpy._arrays.host import can_be_read, value_of
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.numpy._arrays.subclasses import exported
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import refusing
from autotape.support.location import HOOK_GLOBAL, user_location

Function = Callable[..., Any]
_EXACT = (int, range, slice, np.integer, np.bool_)
# Python's own modules that ask for exactly a float. The others only pass their arguments on.
_TAKING_FLOATS = frozenset(
    "_decimal _struct array datetime decimal fractions json statistics struct time".split()
)
_NO_VERSION = (
    "Use an option or a function of the library that avoids it, or write that step with "
    "autotape's functions."
)
_REMEDIES = {
    "numpy": _NO_VERSION,
    "scipy": _NO_VERSION,
    "pandas": "Give the library NumPy's arrays in place of pandas objects.",
    "numba": (
        "Of Numba's functions, autotape follows a hooked package's `jit` and `vectorize`, on "
        "arrays and numbers. Use an option of the library that avoids this one."
    ),
}
_OTHER_REMEDY = (
    "If it is written in Python, give its package to install_import_hook too. Otherwise use an "
    "option of the library that avoids it."
)


def is_compiled(value: Any) -> bool:
    """Whether a function or a class is compiled, or of an installed library that is not hooked.

    Any other is the user's or Python's own, and gets autotape's arrays as they are.
    """
    module = module_of(value)
    package = module.partition(".")[0]
    if package == "autotape" or package in sys.stdlib_module_names:
        return package in _TAKING_FLOATS
    loaded = sys.modules.get(module)
    if HOOK_GLOBAL in getattr(loaded, "__dict__", ()):
        return False
    return is_library(module) or not str(getattr(loaded, "__file__", ".py")).endswith(".py")


def module_of(value: Any) -> str:
    """Where its code is. A wrapper's `__module__` is that of what it wraps."""
    value = value.__func__ if type(value) is MethodType else value
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    if isinstance(value, type):
        return str(value.__module__)
    if type(value).__module__ != "builtins" and not hasattr(value, "__code__"):
        return type(value).__module__
    if type(value).__module__.partition(".")[0] == "numba":
        return "numba"
    owner = getattr(value, "__objclass__", None) or getattr(value, "__self__", None)
    owner = owner if isinstance(owner, type) else type(owner)
    return getattr(value, "__module__", None) or owner.__module__


def call_compiled(function: Function, args: Any, kwargs: Any, version: Any = None) -> Any:
    """`version`, if given, is autotape's own function for recorded values."""
    found = list(leaves((args, kwargs)))
    if any(type(x) is _Derived for x in found):
        return _on_values(function, args, kwargs, None)
    if not holds_ours(found):
        try:
            return function(*args, **kwargs)
        except ValueError as error:
            # NumPy's error for a recorded value among the objects in an array names no cause.
            if refusal_in(error) in (None, error):
                raise
            raise _Refusal(function, [], error).error() from error
    if not is_recorded(found):
        return _lending(function, args, kwargs)
    try:
        return (version or function)(*args, **kwargs)
    except Exception as error:
        return after_failure(function, args, kwargs, error)


def after_failure(function: Function, args: Any, kwargs: Any, error: Exception) -> Any:
    """For a call that raised `error`."""
    recorded = list(recorded_in(args, kwargs))
    # A function among the arguments may be what failed, and running it again could have effects.
    has_code = any(callable(x) and not isinstance(x, type) for x in leaves((args, kwargs)))
    if has_code or not recorded or not all(map(can_be_read, recorded)):
        raise error
    return _on_values(function, args, kwargs, error)


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _converted(item, convert) for key, item in value.items()}
    if kind is list or kind is tuple:
        items = [_converted(item, convert) for item in value]
        return value if all(x is y for x, y in zip(items, value, strict=True)) else kind(items)
    return convert(value)


def _lending(function: Function, args: Any, kwargs: Any) -> Any:
    """It gets the arrays' own memory, so that its writes reach them."""
    lent: dict[int, tuple[Any, np.ndarray]] = {}
    counts: list[tuple[Any, int]] = []

    def lend(x: Any) -> Any:
        if issubclass(type(x), Subclassed):
            return exported(x, lend(x._bare))
        if issubclass(type(x), StandIn):
            return x._exported()
        if not issubclass(type(x), Operand):
            return x
        array = unproxied(x)
        if type(array) is not ndarray or not array.flags.writeable:
            return value_of(array)
        if id(x) not in lent:
            array._storage.hand_to_numpy()
            if all(storage is not array._storage for storage, _ in counts):
                counts.append((array._storage, _references(array._storage)))
            lent[id(x)] = x, array._layout().view()
        return lent[id(x)][1]

    result = function(*_converted(tuple(args), lend), **_converted(kwargs, lend))
    result = next((x for x, view in lent.values() if view is result), result)
    lent.clear()
    for storage, count in counts:
        # What kept the memory would not see a recorded value written later, so none may be.
        if _references(storage) > count:
            storage.is_exposed = storage.is_foreign = True
    return result


def _references(storage: Any) -> int:
    """Each of NumPy's views of its memory holds one."""
    return sys.getrefcount(storage.memory().view().base)


def _on_values(
    function: Function, args: Any, kwargs: Any, error: Exception | None, inputs: Any = ()
) -> Any:
    inputs = [*inputs, *recorded_in(args, kwargs)]
    arrays: list[tuple[np.ndarray, np.ndarray]] = []

    def export(x: Any) -> Any:
        x = array_in(x)
        if type(x) is _Derived:
            inputs.extend(x._inputs)
            return x._object
        if issubclass(type(x), StandIn):
            return x._exported()
        is_ours = issubclass(type(x), Operand)
        value = value_of(x) if is_ours else x
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            value = value.copy("K") if is_ours and is_recorded(x) else value
            if is_ours and value.dtype.kind in "biu" and type(unproxied(x)) is ndarray:
                value = unproxied(x)._exposed() if x.flags.writeable else value
            arrays.append((value, value.copy()))
        return value

    result = function(*_converted(tuple(args), export), **_converted(kwargs, export))
    written = {x.dtype.kind for x, old in arrays if not np.array_equal(x, old, equal_nan=True)}
    is_constructor = isinstance(function, type) and not hasattr(result, "__array__")
    refusal = _Refusal(function, inputs, error)
    if written & set("fc") or (result is None and not written):
        raise refusal.error()
    return _Derived(result, refusal) if is_constructor else refusal.checked(result)


class _Refusal:
    """What becomes of the results of one call on the values of recorded inputs."""

    def __init__(self, function: Function, inputs: list[Any], cause: Exception | None) -> None:
        function = function.args[0] if type(function) is functools.partial else function
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self.inputs, self._line = inputs, user_location()
        home = module_of(function)
        if home.startswith("autotape."):  # As for the wrappers of SciPy's sparse operators
            home = module_of(inspect.unwrap(getattr(function, "__func__", function)))
        self._remedy = _REMEDIES.get(home.partition(".")[0], _OTHER_REMEDY)
        refusal = refusal_in(cause)
        self._reason = f" ({refusal})" if isinstance(refusal, NotImplementedError) else ""

    def error(self) -> Exception:
        return CutGradientError(
            f"At {self._line}, a recorded value goes to {self.name}, which passes no gradient"
            f"{self._reason}. {self._remedy} If no gradient is meant, pass x.numpy()."
        )

    def checked(self, result: Any) -> Any:
        """Indices stay as they are. Floats beside them raise if a gradient reaches them."""
        if is_exact(result):
            return result
        if not (isinstance(result, tuple) and any(map(is_exact, result))):
            raise self.error()
        return getattr(result, "_make", tuple)(map(self._refusing, result))

    def _refusing(self, value: Any) -> Any:
        if is_exact(value):
            return value
        if type(value) is dict:
            return {key: self._refusing(item) for key, item in value.items()}
        if type(value) not in (np.ndarray, np.float64, float) or np.asarray(value).dtype.hasobject:
            raise self.error()
        array = refusing(self.name, self.inputs, value, self.error())
        return array if type(value) is np.ndarray else array[()]


def is_exact(value: Any) -> bool:
    if value is None or isinstance(value, _EXACT):
        return True
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biu" or (value.dtype.hasobject and is_exact(value.tolist()))
    return isinstance(value, list | tuple | set) and all(map(is_exact, value))


class _Derived:
    """An object that was built from the values of recorded inputs, such as a k-d tree."""

    def __init__(self, value: Any, refusal: _Refusal) -> None:
        self._object, self._refusal, self._inputs = value, refusal, refusal.inputs

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._object, name)
        if not callable(value):
            return self._refusal.checked(value)
        return lambda *args, **kwargs: _on_values(value, args, kwargs, None, self._inputs)

    __class__: Any = property(lambda self: type(self._object))


def _special_method(name: str) -> Function:
    def method(self: _Derived, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self._object, name):
            if name == "__bool__":
                return bool(self._object)
            raise self._refusal.error()
        return self.__getattr__(name)(*args, **kwargs)

    return method


# Python looks these up on the class.
for _name in """abs add array bool call eq float ge getitem gt iter le len lt matmul mul ne neg pow
        radd rmatmul rmul rpow rsub rtruediv sub truediv""".split():
    setattr(_Derived, f"__{_name}__", _special_method(f"__{_name}__"))
