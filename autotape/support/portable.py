"""Transformed functions that can be pickled and deep-copied, as a closure cannot."""

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, ParamSpec

_Parameters = ParamSpec("_Parameters")


class Portable:
    """A callable that is copied by transforming a copy of its function again."""

    __qualname__: str

    def __init__(self, f: Callable[..., Any], recipe: functools.partial) -> None:
        functools.update_wrapper(self, f, updated=())
        self._recipe = recipe

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __reduce__(self) -> Any:
        name = vars(self).get("__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not self:
            return operator.call, (self._recipe,)
        # As a decorator, it has taken its function's name, so pickle cannot find that function.
        if self.__module__ != "__main__":
            return name
        # A worker may lack the script. Of a function, cloudpickle then sends the code.
        recipe = self._recipe
        self._remake = lambda: recipe()
        self._remake.__module__, self._remake.__qualname__ = "__main__", f"{name}._remake"
        return self._remake, ()

    def __getattr__(self, name: str) -> Any:
        if name == "_remake":  # For a process that loads the pickle before it has made one
            return self._recipe
        raise AttributeError(f"A transformed function has no attribute {name!r}.")


class _Transformed(Portable):
    def __init__(self, function: Any, recipe: functools.partial) -> None:
        super().__init__(function.__wrapped__, recipe)
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"{self._recipe.func.__name__}({self._function.__wrapped__!r})"


def transformation(
    transform: Callable[_Parameters, Callable[..., Any]],
) -> Callable[_Parameters, Callable[..., Any]]:
    """Decorates a function that returns a `functools.wraps` closure, to make that portable."""

    @functools.wraps(transform)
    def portable(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
        recipe = functools.partial(portable, *args, **kwargs)
        return _Transformed(transform(*args, **kwargs), recipe)

    return portable
