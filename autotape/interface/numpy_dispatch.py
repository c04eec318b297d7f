"""Finds the op that has the name of one of NumPy's functions, and fits a call to its signature."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.special

from autotape.errors import UnimplementedError
from autotape.ir.caches import memoized
from autotape.ops.elementwise.casts import asarray
from autotape.ops.exports import namespaces

MODULES = {"numpy": "autotape", "numpy.linalg": "autotape.linalg", "numpy.fft": "autotape.fft"}
REDUCTIONS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min",
    "logical_and": "all", "logical_or": "any",
}  # fmt: skip
ACCUMULATIONS = {"add": "cumsum", "multiply": "cumprod"}
_RENAMED = {"a_min": "min", "a_max": "max", "psi": "digamma"}
_signature = memoized("signatures of NumPy functions", 1024)(inspect.signature)


def op_for(real: Any) -> Any:
    """The public op with the name of this NumPy function or SciPy ufunc, or None."""
    name = getattr(real, "__name__", "")
    if not isinstance(real, np.ufunc):
        module = MODULES.get(getattr(real, "__module__", ""))
    elif getattr(scipy.special, name, None) is real:
        module, name = "autotape.special", _RENAMED.get(name, name)
    else:
        module = "autotape" if getattr(np, name, None) is real else None
    return None if module is None else namespaces[module].get(name)


def accepts(function: Any, args: Any, kwargs: dict) -> bool:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def cannot_take(name: str, keywords: Iterable[str]) -> Exception:
    return UnimplementedError(
        f"{name} cannot take {sorted(keywords)} for values that are being recorded. Leave it out."
    )


def as_op_call(real: Any, method: str, args: tuple, kwargs: dict) -> Callable[[], Any] | None:
    """The call of an op that means `real.method(*args, **kwargs)`, or None if no op does."""
    op = op_for(real)
    if op is None:
        return None
    if not isinstance(real, np.ufunc):
        positional, named = translated(real, op, args, kwargs)
        fits = "out" not in named and accepts(op, positional, named)
        return functools.partial(op, *positional, **named) if fits else None
    if method in ("__call__", "outer") and not kwargs:
        return functools.partial(
            op if method == "__call__" else functools.partial(_outer, op), *args
        )
    names = {"reduce": REDUCTIONS, "accumulate": ACCUMULATIONS}.get(method, {})
    if real.__name__ not in names:
        return None
    op = op_for(getattr(np, names[real.__name__]))
    options = {"axis": 0} | {k: v for k, v in kwargs.items() if k == "axis" or v is not None}
    return functools.partial(op, *args, **options) if accepts(op, args, options) else None


def _outer(op: Callable, x: Any, y: Any) -> Any:
    x, y = asarray(x), asarray(y)
    return op(x.reshape(x.shape + (1,) * y.ndim), y)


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
