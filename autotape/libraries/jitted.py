"""Differentiates a function that Numba compiles for a hooked library, by running its Python.

The two can differ: Numba freezes globals, has random numbers of its own, and lets integers wrap.
So the compiled function runs too, on copies of the values, and the results must agree.
"""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autotape.errors import CutGradientError
from autotape.ir.caches import UNBOUNDED, memoized
from autotape.libraries.compiled import call_compiled, is_exact
from autotape.libraries.refusals import refusal_in
from autotape.libraries.values import holds_ours, is_recorded, recorded_in
from autotape.numpy._arrays.conversion import unwrapped
from autotape.numpy._arrays.host import can_be_read, value_of
from autotape.numpy._arrays.mapping import vectorize
from autotape.runtime.tensor import Operand
from autotape.support.contexts import overriding
from autotape.support.location import user_location

Function = Callable[..., Any]
_TOLERANCE = 1e-6  # Of the largest element. `fastmath` reorders sums, and may end a loop earlier.
_DATA = (Operand, np.ndarray, np.generic, int, float, complex, str)


class _Thread(threading.local):
    is_checked = False  # Whether an outer call will compare the result


_thread = _Thread()


def differentiable(compiled: Any, python: Function, is_elementwise: bool) -> None:
    """Changes its class, since a user may call it with no twin in between."""
    compiled.__class__ = _subclass(type(compiled))
    compiled._autotape_source = python, is_elementwise


@memoized("classes of Numba's functions", UNBOUNDED)
def _subclass(base: Any) -> type:
    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not holds_ours(args, kwargs):
            return base.__call__(self, *args, **kwargs)
        python, is_elementwise = self._autotape_source
        return _call(base.__call__.__get__(self), python, is_elementwise, args, kwargs)

    # Numba's cache pickles a function as an instance of the class that `_reduce_class` names.
    members = {"__call__": __call__, "_reduce_class": lambda _: base, "__slots__": ()}
    return type(base)(base.__name__, (base,), members)


def _call(compiled: Function, python: Any, is_elementwise: bool, args: Any, kwargs: Any) -> Any:
    recorded = list(recorded_in(args, kwargs))
    is_other_form = is_elementwise and (kwargs or len(args) != python.__code__.co_argcount)
    # Any other object, such as a typed list, cannot be copied, and both runs would change it.
    is_data = all(isinstance(x, _DATA) or callable(x) for x in jax.tree.leaves((args, kwargs)))
    if not (recorded and is_data and all(map(can_be_read, recorded))) or is_other_form:
        return call_compiled(compiled, args, kwargs)
    if _thread.is_checked and not is_elementwise:
        return python(*args, **kwargs)
    given = _copies((args, kwargs))
    expected = compiled(*given[0], **given[1])
    if expected is not None and is_exact(expected) and _agree((args, kwargs), given, 0):
        if not _writes_nearby(compiled, args, kwargs):
            return expected  # Indices, for which the Python would only be slow
    try:
        with overriding(_thread, is_checked=True):
            if is_elementwise:
                result = unwrapped(vectorize(python, [np.asarray(expected).dtype])(*args))
            else:
                result = python(*args, **kwargs)
    except Exception as error:
        if refusal_in(error) is not None:
            raise
        raise _refusal(python, f"raises {error!r}") from error
    if not _agree((result, args, kwargs), (expected, *given), _TOLERANCE):
        raise _refusal(python, "gives another result")
    return result


def _writes_nearby(compiled: Function, args: Any, kwargs: Any) -> bool:
    """A write of a recorded value over an equal one shows only when the inputs are moved."""
    rng = np.random.default_rng(0)

    def moved(x: Any) -> Any:
        if not is_recorded(x):
            return x
        value = value_of(x)
        step = (abs(value) + 1e-30) * 1e-6 * rng.uniform(1, 2, x.shape)
        return (value + step).astype(x.dtype)

    before = jax.tree.map(moved, (args, kwargs))
    after = _copies(before)
    try:
        compiled(*after[0], **after[1])
    except Exception:
        return True
    return not _agree(before, after, 0)


def _copies(nest: Any) -> Any:
    """An array that is passed twice stays one array."""
    made: dict[int, Any] = {}

    def copy(x: Any) -> Any:
        if id(x) not in made:
            value = value_of(x) if isinstance(x, Operand) else x
            made[id(x)] = value.copy("K") if isinstance(value, np.ndarray) else value
        return made[id(x)]

    return jax.tree.map(copy, nest)


def _agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    left, right = jax.tree.leaves(ours), jax.tree.leaves(theirs)
    return len(left) == len(right) and all(map(_is_close, left, right, [tolerance] * len(left)))


def _is_close(x: Any, y: Any, tolerance: float) -> bool:
    x = value_of(x) if isinstance(x, Operand) else x
    if not isinstance(y, np.ndarray | np.inexact | float | complex):
        return x is y or bool(np.all(x == y))
    x, y = np.asarray(x), np.asarray(y)
    if x.shape != y.shape or y.dtype.kind not in "fc":
        return np.array_equal(x, y)
    tolerance = tolerance and max(tolerance, 100 * float(np.finfo(y.dtype).eps))
    largest = np.max(abs(y), where=np.isfinite(y), initial=0)
    return np.allclose(x, y, 0, tolerance * largest, equal_nan=True)


def _refusal(python: Function, outcome: str) -> Exception:
    return CutGradientError(
        f"At {user_location()}, a recorded value goes to {python.__qualname__}, which Numba "
        f"compiles. Its Python, which autotape would differentiate, {outcome}. It may draw random "
        "numbers, or read a global that has changed. Set NUMBA_DISABLE_JIT=1 in the environment, "
        "so that every run uses the Python. If no gradient is meant, pass x.numpy()."
    )
