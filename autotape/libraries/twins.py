"""Compiles and finds the twins, which run in place of hooked functions while something records."""

import __future__

import ast
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from autotape.ir.caches import UNBOUNDED, memoized
from autotape.libraries.nodes import Builder
from autotape.libraries.rewriting import rewrite
from autotape.libraries.sources import Key, function_at, inner_codes, parameters, source_of

_NAME = "__twin__"  # Under the function's own name, the twin would capture its recursive calls.


def twin(key: Key, scope: FunctionType) -> Callable[..., Any]:
    """It takes every argument by position, and shares the variables that `scope` carries."""
    code, places = _compiled(key, scope.__code__)
    cells: Any = scope.__closure__
    closure = tuple([cells[at] for at in places]) if places else None
    return FunctionType(code, scope.__globals__, None, None, closure)


@memoized("twins of hooked functions", UNBOUNDED)
def _compiled(key: Key, scope: CodeType) -> tuple[CodeType, list[int]]:
    """Its code, and the places of its free variables among those of `scope`."""
    function, owner = function_at(key), key[3]
    make, names = Builder(function, is_point=True), parameters(function)
    is_lambda = isinstance(function, ast.Lambda)
    body: Any = [ast.Return(function.body, **make.place)] if is_lambda else function.body  # type: ignore[arg-type]
    node = make.function(_NAME, names, body)
    rewrite(node, getattr(function, "name", ""), is_method=bool(owner and names))
    node = make.function("around", scope.co_freevars, [node])
    if owner:  # For the mangling of private names
        node = make.define(ast.ClassDef, owner, [node], bases=[], keywords=[])
    flags = scope.co_flags & __future__.annotations.compiler_flag
    module = compile(ast.Module([node], []), source_of(key).path, "exec", flags, dont_inherit=True)
    code = next(code for code in inner_codes(module) if code.co_name == _NAME)
    qualname = scope.co_qualname.removesuffix(".<locals>.<lambda>")
    code = _renamed(code, code.co_qualname, qualname).replace(co_name=qualname.rpartition(".")[2])
    return code, [scope.co_freevars.index(name) for name in code.co_freevars]


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    constants = [_renamed(x, old, new) if isinstance(x, CodeType) else x for x in code.co_consts]
    return code.replace(co_qualname=code.co_qualname.replace(old, new), co_consts=tuple(constants))
