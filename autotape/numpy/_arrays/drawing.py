"""`np.random`: NumPy's own generators and numbers, as mutable arrays."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape import core
from autotape.numpy._arrays.array import Array
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import (
    can_be_read,
    is_plain,
    require_unrecorded,
    run_numpy,
    values_of,
    without_proxies,
)
from autotape.runtime.mutable import Storage
from autotape.runtime.state import current_trace

# A draw is a write to a generator's state, so a traced function that draws is traced on each call.
_STATE = Storage(None)
# Those that are `loc + scale * standard`
_SHIFTED = ("normal", "laplace", "logistic", "gumbel")


def _standard(method: Any, size: Any, *parameters: Any) -> Any:
    """Draws with the default parameters, as many as NumPy would make for these."""
    parameters = tuple(map(asarray, parameters))
    shape = np.broadcast_shapes(*(x.shape for x in parameters))
    if all(map(can_be_read, parameters)):
        method(*values_of(parameters), size=(0, *shape))  # It checks them, and draws nothing.
    if size is None:
        return method(size=shape)
    size = tuple(np.atleast_1d(values_of(size)).tolist())
    if np.broadcast_shapes(shape, size) != size:
        raise ValueError(f"Parameters of shape {shape} do not fit size={size}. Give a larger size.")
    return method(size=size)


def _shifted(method: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return asarray(loc) + asarray(scale) * _standard(method, size, loc, scale)


def _uniform(method: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return asarray(low) + (asarray(high) - low) * _standard(method, size, low, high)


def _exponential(method: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return asarray(scale) * _standard(method, size, scale)


def _lognormal(method: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(asarray(mean) + asarray(sigma) * np.log(_standard(method, size, mean, sigma)))


def _permutation(method: Any, x: Any, axis: int = 0) -> Any:
    x = asarray(x)
    return np.take(x, method(x.shape[axis]), axis)


def _choice(method: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    kwargs |= zip(("size", "replace", "p", "axis", "shuffle"), args, strict=False)
    a, along = asarray(a), kwargs.pop("axis", 0)
    if not a.ndim:
        return run_numpy(method, (a,), kwargs)
    return np.take(a, method(a.shape[along], **values_of(kwargs)), along)


_DIFFERENTIABLE: dict[str, Callable[..., Any]] = dict.fromkeys(_SHIFTED, _shifted) | {
    "uniform": _uniform,
    "exponential": _exponential,
    "lognormal": _lognormal,
    "permutation": _permutation,
    "choice": _choice,
}


def _shuffle(method: Any, x: Any, **axis: int) -> None:
    rows = np.moveaxis(x, axis.get("axis", 0), 0)
    order = np.arange(len(rows))
    method(order)
    rows[...] = rows[order]


def drawing(method: Any) -> Callable[..., Any]:
    """A function of `numpy.random`, or a generator's bound method, that takes and gives arrays."""
    name = method.__name__
    if name in _NOT_DRAWS:
        return method

    def draw(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = without_proxies(args, kwargs)
        if current_trace() is not None:
            current_trace().note_write(_STATE)
        if name == "shuffle":
            x = args[0] if args else kwargs.pop("x")
            along = dict(zip(["axis"], args[1:], strict=False)) | kwargs
            return _shuffle(method, x, **along) if isinstance(x, Array) else method(x, **along)
        if isinstance(out := kwargs.get("out"), Array):
            out[...] = draw(*args, **kwargs | {"out": np.zeros(out.shape, out.dtype)})
            return out
        if not (is_plain(args) and is_plain(kwargs)):
            if name in _DIFFERENTIABLE:
                return _DIFFERENTIABLE[name](method, *args, **kwargs)
            require_unrecorded(f"random.{name}", (args, kwargs))
        return run_numpy(method, args, kwargs)

    if name != "shuffle":
        positional = (
            1 if name.startswith("standard_") or name == "random" else 3
        )  # Before any `out`
        draw = core.Mirror(draw, "function", method, None, positional).as_function()
    return functools.update_wrapper(draw, method, updated=())


class _ThreadFlags(threading.local):
    is_drawing = False


_thread = _ThreadFlags()


def _giving_arrays(real: type) -> Any:
    """A subclass, so that SciPy takes it for NumPy's."""

    def member(name: str) -> Callable[..., Any]:
        key = f"_{name}_drawing"

        @functools.wraps(getattr(real, name), updated=())
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            if _thread.is_drawing:
                return getattr(real, name)(self, *args, **kwargs)
            if (draw := vars(self).get(key)) is None:
                draw = vars(self)[key] = drawing(getattr(real, name).__get__(self))
            _thread.is_drawing = True  # NumPy's methods call each other.
            try:
                return draw(*args, **kwargs)
            finally:
                _thread.is_drawing = False

        return method

    names = [n for n in dir(real) if n[0] != "_" and n not in _NOT_DRAWS]
    members = {"__module__": "autotape.numpy.random", "__doc__": real.__doc__}
    return type(real.__name__, (real,), members | {name: member(name) for name in names})


_NOT_DRAWS = ("bit_generator", "get_state", "set_state", "spawn")
Generator, RandomState = map(_giving_arrays, (np.random.Generator, np.random.RandomState))
Generator.__reduce__ = lambda self: (Generator, (self.bit_generator,))
RandomState.__reduce__ = lambda self: (
    RandomState,
    (self._bit_generator,),
    self.get_state(legacy=False),
)


def default_rng(seed: Any = None) -> Any:
    """NumPy's `default_rng`, with the same numbers."""
    if isinstance(seed, Generator):
        return seed
    return Generator(np.random.default_rng(values_of(seed)).bit_generator)
