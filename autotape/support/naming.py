"""Gives classes and functions the public paths by which pickle then refers to them.

Pickle stores an object's `__module__` and `__qualname__`. If those named the file that defines it,
that file could never move.
"""

import types
from collections.abc import Mapping
from typing import Any


def publish(namespace: Mapping[str, Any], public_modules: tuple[str, ...] = ()) -> None:
    """Names what a public module's globals hold after that module.

    Objects of other libraries, and those that already have a path in `public_modules`, keep theirs.
    """
    module = namespace["__name__"]
    # Of an object's aliases, the one that it was defined with comes first.
    for name in sorted(namespace, key=lambda n: getattr(namespace[n], "__name__", None) != n):
        value = namespace[name]
        is_public = name[0] != "_" or name.endswith("__")
        if is_public and _has_private_path(value, (module, *public_modules)):
            value.__module__, value.__qualname__ = module, name


def publish_methods(cls: type, public_modules: tuple[str, ...]) -> None:
    """Names the public methods of a published class, inherited ones included, after that class."""
    for owner in cls.__mro__:
        for name, method in list(vars(owner).items()):
            is_function = hasattr(method, "__code__")  # Python's or Cython's
            if is_function and name[0] != "_" and _has_private_path(method, public_modules):
                if getattr(cls, name) is method:
                    if type(method) is types.FunctionType and "." not in method.__qualname__:
                        # It is also an op. Python's errors about its arguments quote this name.
                        setattr(owner, name, method := copied(method))
                    method.__module__ = cls.__module__
                    method.__qualname__ = f"{cls.__qualname__}.{name}"


def publish_under(function: Any, *helpers: Any) -> None:
    """Gives a path to what has no public name, as an attribute of the public function it serves."""
    for helper in helpers:
        name = helper.__name__.lstrip("_")
        setattr(function, name, helper)
        helper.__module__ = function.__module__
        helper.__qualname__ = f"{function.__qualname__}.{name}"


def _has_private_path(value: Any, public_modules: tuple[str, ...]) -> bool:
    module = str(getattr(value, "__module__", "")) if hasattr(value, "__qualname__") else ""
    return module.startswith("autotape.") and module not in public_modules


def copied(function: types.FunctionType) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    for name in ("__name__", "__doc__", "__annotations__"):
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function))
    return copy
