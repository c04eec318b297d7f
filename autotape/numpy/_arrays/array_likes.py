"""Objects of a hooked library whose `__array__` method gives one of autotape's arrays.

NumPy accepts only its own arrays from that method, so its result depends on who asks.
"""

import threading
from typing import Any

import numpy as np

from autotape.runtime.tensor import Operand
from autotape.support.location import HOOK_GLOBAL


class _Thread(threading.local):
    is_asking = False


_thread = _Thread()


def array_in(value: Any) -> Any:
    """The array of autotape's that such an object gives. Any other value stays as it is."""
    method: Any = getattr(type(value), "__array__", None)
    if HOOK_GLOBAL not in getattr(method, "__globals__", ()):
        return value
    if hasattr(value, "__array_ufunc__"):  # It has arithmetic of its own.
        return value
    was_asking, _thread.is_asking = _thread.is_asking, True
    try:
        array = method(value)
    finally:
        _thread.is_asking = was_asking
    return array if isinstance(array, Operand) else value


def is_hooked_for(value: Any, protocol: str) -> bool:
    """Whether it wraps arrays, as a quantity does, and answers NumPy's protocol in hooked code."""
    method = getattr(type(value), protocol, None)
    is_hooked = HOOK_GLOBAL in getattr(method, "__globals__", ())
    return is_hooked and not issubclass(type(value), Operand | np.ndarray)


def for_the_caller(array: Any) -> Any:
    """What such a method returns, when its body has given `array`."""
    return array.__array__() if isinstance(array, Operand) and not _thread.is_asking else array
