"""NumPy's dispatch protocols: a NumPy function of a tensor becomes autotape's of that name."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autotape.interface.foreign import is_foreign, opts_out
from autotape.ir.caches import memoized
from autotape.runtime.mutable import Mutable
from autotape.runtime.tensor import Operand

MODULES = {"numpy": "autotape", "numpy.linalg": "autotape.linalg", "numpy.fft": "autotape.fft"}
REDUCTIONS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min",
    "logical_and": "all", "logical_or": "any",
}  # fmt: skip
ACCUMULATIONS = {"add": "cumsum", "multiply": "cumprod"}
_RENAMED = {"a_min": "min", "a_max": "max", "psi": "digamma"}
_signature = memoized("signatures of NumPy functions", 1024)(inspect.signature)


def public(name: str, module: str = "autotape") -> Any:
    """A public function or None. Looked up at the call, as the package imports this file."""
    return getattr(sys.modules.get(module), name, None)


def _on_values(
    function: Callable, name: str, args: tuple, kwargs: dict, export: Any = np.asarray
) -> Any:
    def value(leaf: Any) -> Any:
        if not isinstance(leaf, Operand):
            return leaf
        leaf._refuse_if_tracked(f"NumPy's {name}, which has no gradient when called this way,")
        return export(leaf.numpy())

    args, kwargs = jax.tree.map(value, (args, kwargs))
    return function(*args, **kwargs)


def _in_double(values: np.ndarray) -> np.ndarray:
    return np.array(values, float if values.dtype.kind == "f" else None)


def accepts(function: Any, args: Any, kwargs: dict) -> bool:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def counterpart(ufunc: np.ufunc) -> Any:
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return public(name)
    if public(name, "scipy.special") is ufunc:
        return public(_RENAMED.get(name, name), "autotape.special")
    return None


def array_ufunc(self: Operand, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    for x in (*inputs, *kwargs.get("out", ())):
        if isinstance(x, Mutable):
            return NotImplemented
        if not isinstance(x, Operand) and (opts_out(x) or is_foreign(x, "__array_ufunc__")):
            return NotImplemented
    function, name = counterpart(ufunc), ufunc.__name__
    if function and not kwargs:
        if method == "__call__":
            return function(*inputs)
        if method == "outer":
            x, y = map(public("asarray"), inputs)
            return function(x.reshape(x.shape + (1,) * y.ndim), y)
    if function and method in ("reduce", "accumulate"):
        function = public((REDUCTIONS if method == "reduce" else ACCUMULATIONS).get(name, ""))
        options = {"axis": 0} | {k: v for k, v in kwargs.items() if k == "axis" or v is not None}
        if function and accepts(function, inputs, options):
            return function(*inputs, **options)
    written = inputs[:1] if method == "at" else kwargs.get("out", ())
    if any(isinstance(x, Operand) for x in written):
        raise TypeError(f"NumPy's {name} cannot write into a tensor. Use `x = x.at[i].set(v)`.")
    return _on_values(getattr(ufunc, method), name, inputs, kwargs)


def _matters(value: Any, theirs: inspect.Parameter, ours: inspect.Parameter | None) -> bool:
    """An argument that repeats NumPy's default may be left out, unless autotape's is another."""
    if value is not theirs.default and not (type(value) is str and value == theirs.default):
        return True
    return ours is not None and isinstance(value, str | int | float) and value != ours.default


def translated(theirs: Callable, ours: Callable, args: tuple, kwargs: dict) -> tuple[list, dict]:
    """The arguments by meaning: optional ones need not have the same positions in both."""
    try:
        signature = _signature(theirs)
        given = signature.bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # Some of NumPy's C functions have no signature.
        return list(args), kwargs
    own = _signature(ours).parameters
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        value = given.get(name)
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += given.get(name, ())
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= given.get(name, {})
        elif name in given and _matters(value, parameter, own.get(_RENAMED.get(name, name))):
            name = _RENAMED.get(name, name)
            slot = list(own.values())[position] if position < len(own) else None
            required = parameter.default is parameter.empty
            unnamed = slot is not None and slot.kind is slot.POSITIONAL_ONLY
            if position == len(positional) and (required or unnamed):
                positional.append(value)
            else:
                named[name] = value
    return positional, named


def array_function(self: Operand, function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
    if any(issubclass(kind, Mutable) for kind in types):
        return NotImplemented
    if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.optimize"):
        # It writes to the results, and hands them to C, which takes only NumPy's float64.
        return _on_values(function, function.__name__, args, kwargs, _in_double)
    if not all(issubclass(kind, Operand | np.ndarray) for kind in types):
        for x in jax.tree.leaves((args, kwargs), is_leaf=lambda x: type(x) in types):
            if type(x) in types and (opts_out(x) or is_foreign(x, "__array_function__")):
                return NotImplemented
    ours = public(function.__name__, MODULES.get(function.__module__, ""))
    if ours is not None:
        positional, named = translated(function, ours, args, kwargs)
        if "out" not in named and accepts(ours, positional, named):
            return ours(*positional, **named)
    return _on_values(function, function.__name__, args, kwargs)
