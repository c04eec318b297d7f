"""Gives Numba the functions of a hooked module as they are without the hook.

It compiles a function's bytecode, and could not compile the statement that the hook adds. So where
a hooked module imports it, its decorators are replaced by ones that take that statement out.
A copy that keeps it serves for recorded values (`jitted.py`).
"""

import ast
import functools
import sys
from types import FunctionType, ModuleType
from typing import Any

from autotape.libraries.jitted import differentiable
from autotape.libraries.nodes import STORE, Builder
from autotape.libraries.sources import inner_codes, source_at
from autotape.numpy._arrays.counterparts import copy_of
from autotape.support.location import HOOK_GLOBAL

PACKAGE = "numba"
_DECORATORS = frozenset(
    """cfunc guvectorize intrinsic jit jitclass njit overload overload_attribute
    overload_classmethod overload_method register_jitable stencil vectorize""".split()
)
# The classes of what `jit` and `vectorize` give, and whether their Python takes single elements
_DIFFERENTIABLE = {"CPUDispatcher": False, "DUFunc": True}
hooked_copies: dict[FunctionType, FunctionType] = {}  # Of the functions that Numba was given


def after_import(node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
    """The statements that rebind what it imports from Numba."""
    make, names = Builder(node), []
    for alias in node.names:
        module = alias.name if isinstance(node, ast.Import) else "." * node.level + f"{node.module}"
        if module.partition(".")[0] == PACKAGE:
            names.append(alias.asname or alias.name.partition(".")[0])
    if names == ["*"]:
        namespace = ast.Attribute(make.scope(()), "__globals__", ast.Load(), **make.place)
        return [ast.Expr(make.support("unhooking", namespace), **make.place)]
    return [
        make.assign(make.name(x, STORE), make.support("unhooking", make.name(x))) for x in names
    ]


def unhooking(value: Any) -> Any:
    """What a hooked module gets for something of Numba's. A namespace is changed in place."""
    if type(value) is dict:
        value.update({name: unhooking(x) for name, x in value.items() if name in _DECORATORS})
    elif type(value) is ModuleType:
        module = ModuleType(value.__name__, value.__doc__)
        vars(module)["__getattr__"] = lambda name: unhooking(getattr(value, name))
        return module
    elif type(value) is FunctionType and value.__name__ in _DECORATORS:
        if value.__module__.partition(".")[0] == PACKAGE and not _is_turned_off(value):
            return _decorator(value)
    return value


def _is_turned_off(decorator: Any) -> bool:
    """With NUMBA_DISABLE_JIT, these leave their functions to Python, and so to the hook."""
    is_optional = decorator.__name__ in ("jit", "jitclass", "njit")
    return is_optional and bool(sys.modules["numba"].config.DISABLE_JIT)


def _decorator(real: Any) -> Any:
    @functools.wraps(real)
    def decorate(*args: Any, **kwargs: Any) -> Any:
        python = _hooked_copy(args[0]) if args else None
        given = list(map(_unhooked, args))
        result = real(*given, **kwargs)
        is_compiled = type(result).__name__ in _DIFFERENTIABLE
        if python is not None and is_compiled:
            differentiable(result, python, _DIFFERENTIABLE[type(result).__name__])
        is_factory = type(result) is FunctionType and not any(result is x for x in given)
        return _decorator(result) if is_factory else result

    return decorate


def _hooked_copy(value: Any) -> Any:
    """A function may be compiled again, when it has already lost its statement."""
    if type(value) is not FunctionType or HOOK_GLOBAL not in value.__globals__:
        return None
    return hooked_copies.setdefault(value, copy_of(value, value.__globals__, {}))


def _unhooked(value: Any) -> Any:
    """It changes the function, since Numba knows some, such as an overloaded one, by identity."""
    if isinstance(value, type):
        for member in vars(value).values():
            for part in (member, *(getattr(member, x, None) for x in ("fget", "fset", "__func__"))):
                _unhooked(part) if type(part) is FunctionType else None
    elif type(value) is FunctionType and HOOK_GLOBAL in value.__code__.co_names:
        code = value.__code__
        for plain in inner_codes(source_at(code.co_filename).code):
            if (plain.co_qualname, plain.co_firstlineno) == (code.co_qualname, code.co_firstlineno):
                return _with_code(value, plain)
    return value


def _with_code(function: Any, code: Any) -> Any:
    if code.co_freevars == function.__code__.co_freevars:
        function.__code__ = code
        return function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    return FunctionType(code, function.__globals__, None, function.__defaults__, closure)
