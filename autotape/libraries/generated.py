"""Functions that `exec` has made, as a computer algebra system does. They have no source to hook.

They are formulas in the names of NumPy or `math`, so a copy with other globals serves as a twin.
"""

import dis
import importlib
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from autotape.libraries.sources import inner_codes
from autotape.libraries.values import holds_ours
from autotape.numpy._arrays.counterparts import copy_of

_MIRRORED = frozenset({"cmath", "math", "numpy", "scipy"})
_WRITING_GLOBALS = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL"})


def is_generated(function: Any) -> bool:
    if type(function) is not FunctionType or not function.__code__.co_filename.startswith("<"):
        return False
    module = sys.modules.get(str(function.__globals__.get("__name__")))
    return getattr(module, "__dict__", None) is not function.__globals__


def for_generated(function: Any, redirect: Callable[[Any], Any]) -> Callable[..., Any]:
    codes = [function.__code__, *inner_codes(function.__code__)]
    names = {name for code in codes for name in code.co_names}
    steps = {step.opname for code in codes for step in dis.get_instructions(code)}
    if steps & _WRITING_GLOBALS or names & {"globals", "eval", "exec"}:
        return function  # A copy of its globals would lose a write or a name.

    def own(value: Any) -> Any:
        if type(value) is ModuleType and value.__name__ in _MIRRORED:
            return importlib.import_module(f"autotape.{value.__name__}")
        # A class or a ufunc may also be a dtype, or have methods. A ufunc dispatches by itself.
        is_function = hasattr(value, "__qualname__") and not isinstance(value, type)
        return redirect(value) if is_function and not hasattr(value, "reduce") else value

    def call(*args: Any, **kwargs: Any) -> Any:
        if not holds_ours(args, kwargs):
            return function(*args, **kwargs)
        given = function.__globals__
        namespace = {name: own(given[name]) for name in names & given.keys()}
        namespace["__builtins__"] = function.__builtins__
        return copy_of(function, namespace, {})(*args, **kwargs)

    return call
