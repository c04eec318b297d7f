"""Gives the remedy for what users of PyTorch write, at no cost to calls that work."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

_KEYWORDS = {
    "dim": ("axis", "axes"),
    "dims": ("axes", "axis"),
    "keepdim": ("keepdims",),
    "dim0": ("axis1",),
    "dim1": ("axis2",),
}


def refuse_torch_keywords(function: Callable[..., Any], kwargs: dict[str, Any]) -> None:
    """For a call that raised a TypeError: raises a better one if a keyword is PyTorch's."""
    if foreign := [name for name in kwargs if name in _KEYWORDS]:
        own = inspect.signature(function).parameters
        ours = {name: next((x for x in _KEYWORDS[name] if x in own), None) for name in foreign}
        if changes := [f"{new}= for {old}=" for old, new in ours.items() if new and old not in own]:
            raise TypeError(
                f"{function.__name__} takes NumPy's keywords. Write {' and '.join(changes)}."
            ) from None


def explaining_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the errors of `refuse_torch_keywords`."""

    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            refuse_torch_keywords(function, kwargs)
            raise

    # Tracebacks and explanations name the function that the user called by its code.
    method.__code__ = method.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(method)


class Absent:
    """An attribute that instances lack, and why. A `__getattr__` would slow all the others."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        raise AttributeError(self._message)
