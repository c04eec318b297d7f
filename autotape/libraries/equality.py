"""Keeps a library's cache from answering a recorded input with its result for a plain one.

A cache compares the input with the one that it last saw. They may have the same values, but the
stored result has no derivative, so the gradient would be 0.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.libraries.texts import holds_text
from autotape.libraries.values import is_recorded
from autotape.numpy._arrays.array import ndarray
from autotape.numpy._arrays.array_likes import array_in
from autotape.numpy._arrays.conversion import array
from autotape.numpy._arrays.host import can_be_read, value_of, values_of
from autotape.runtime.tensor import Operand
from autotape.support.location import user_location


def differ_only_in_derivative(x: Any, y: Any) -> bool:
    """Whether one is a recorded array, and the other a constant one with exactly its values."""
    x, y = array_in(x), array_in(y)
    if not all(isinstance(a, Operand | np.ndarray) for a in (x, y)):
        return False
    if x.shape != y.shape or not x.ndim or not x.size or is_recorded(x) == is_recorded(y):
        return False
    recorded, constant = (x, y) if is_recorded(x) else (y, x)
    if not can_be_read(recorded) or not np.array_equal(value_of(recorded), values_of(constant)):
        return False
    # What the library has just made with `eye`, `zeros` or `ones` checks an input, and is no cache.
    is_new = type(constant) is ndarray and constant._storage.tensor is None
    return not (is_new and np.isin(value_of(constant), (0, 1)).all())


def comparing(function: Callable[..., Any]) -> Callable[..., Any]:
    """For `array_equal`, `array_equiv` and `allclose`."""

    def compare(*args: Any, **kwargs: Any) -> Any:
        answer, pair = function(*args, **kwargs), args[:2]
        is_known = not isinstance(answer, Operand) or can_be_read(answer)
        if not (is_known and answer and len(pair) == 2 and is_recorded(pair)):
            return answer
        # Single numbers count too, unless a tolerance suggests a special case and no setting.
        ndmin = int(function.__name__ != "allclose")
        pair = tuple(x if getattr(x, "shape", ()) else _array(x, ndmin) for x in pair)
        return False if differ_only_in_derivative(*pair) else answer

    return compare


def _array(x: Any, ndmin: int) -> Any:
    """Of a number or a list. A constant is NumPy's own, and so does not look new."""
    return array(x, ndmin=ndmin) if is_recorded(x) else np.array(values_of(x), ndmin=ndmin)


def equal_throughout(x: Any, y: Any) -> Any:
    """`x == y`, inside `all`."""
    return np.zeros(np.shape(x), bool) if differ_only_in_derivative(x, y) else x == y


def unequal_anywhere(x: Any, y: Any) -> Any:
    """`x != y`, inside `any`."""
    return np.ones(np.shape(x), bool) if differ_only_in_derivative(x, y) else x != y


def compared_with_state(name: str, x: Any, y: Any, are_state: tuple[bool, bool]) -> Any:
    """`x == y`, `x != y`, or `x - y` beside a tolerance, where one or both outlast the call."""
    _refuse_if_stored(x, y, are_state, name == "sub")
    return getattr(operator, name)(x, y)


def beside_state(function: Callable[..., Any], are_state: tuple[bool, bool]) -> Callable[..., Any]:
    """For `isclose`."""

    def compare(x: Any, y: Any, /, *args: Any, **kwargs: Any) -> Any:
        _refuse_if_stored(x, y, are_state, True)
        return function(x, y, *args, **kwargs)

    return compare


def _refuse_if_stored(x: Any, y: Any, are_state: tuple[bool, bool], also_arrays: bool) -> None:
    """Equal numbers may also mark a special case, outside which a formula divides by zero.

    So there is no answer that is always right.
    """
    is_stored = (are_state[1] and _is_stored(x, y)) or (are_state[0] and _is_stored(y, x))
    if is_stored or (also_arrays and differ_only_in_derivative(x, y)):
        raise CutGradientError(
            f"At {user_location()}, a recorded number equals one that the library has kept. If "
            "that is a cache, its result has no gradient: clear it, or make the object inside the "
            "function that is differentiated. If it is a special case, differentiate at a nearby "
            "point."
        )


def _is_stored(given: Any, stored: Any) -> bool:
    if isinstance(given, str) and isinstance(stored, str):
        return holds_text(given) and not holds_text(stored) and given == stored
    if isinstance(given, tuple | list):
        is_alike = type(stored) is type(given) and len(stored) == len(given)
        return is_alike and any(map(_is_stored, given, stored)) and bool(given == stored)
    if not isinstance(given, Operand) or given.ndim or not can_be_read(given):
        return False
    if not (isinstance(stored, float) or (isinstance(stored, Operand) and not stored.ndim)):
        return False
    if not is_recorded(given) or is_recorded(stored):
        return False
    number = values_of(stored)
    return bool(value_of(given) == number) and math.isfinite(abs(number))
