"""Makes the syntax that the hook adds. Each node lies where the code that it serves does."""

import ast
from collections.abc import Iterable
from typing import Any

from autotape.support.location import HOOK_GLOBAL

HIDDEN = "__autotape_"  # The start of each variable that a twin adds
LOAD, STORE = ast.Load(), ast.Store()


class Builder:
    """It gives each node its place at once, since `ast.fix_missing_locations` walks the tree."""

    def __init__(self, model: Any, is_point: bool = False) -> None:
        self.place: dict[str, Any] = {
            "lineno": model.lineno,
            "col_offset": model.col_offset,
            "end_lineno": model.lineno if is_point else model.end_lineno,
            "end_col_offset": model.col_offset if is_point else model.end_col_offset,
        }

    def name(self, name: str, context: ast.expr_context = LOAD) -> ast.Name:
        return ast.Name(name, context, **self.place)

    def constant(self, value: Any) -> ast.Constant:
        return ast.Constant(value, **self.place)

    def call(self, function: ast.expr, *args: ast.expr) -> ast.Call:
        return ast.Call(function, list(args), [], **self.place)

    def support(self, name: str, *args: ast.expr) -> ast.Call:
        """A call of a function of `support.py`."""
        return self.call(ast.Attribute(self.name(HOOK_GLOBAL), name, LOAD, **self.place), *args)

    def assign(self, target: ast.expr, value: ast.expr) -> ast.Assign:
        return ast.Assign([target], value, **self.place)

    def parameters(self, names: Iterable[str]) -> ast.arguments:
        return ast.arguments([], [ast.arg(x, **self.place) for x in names], None, [], [], None, [])

    def define(self, kind: Any, name: str, body: list[ast.stmt], **fields: Any) -> Any:
        """A function or a class. Python 3.11 ignores `type_params`."""
        return kind(name=name, body=body, decorator_list=[], type_params=[], **fields, **self.place)

    def function(self, name: str, names: Iterable[str], body: list[ast.stmt]) -> ast.FunctionDef:
        return self.define(ast.FunctionDef, name, body, args=self.parameters(names))

    def scope(self, names: Iterable[str]) -> ast.Lambda:
        """A function that is never called. It carries these variables' cells, and the globals."""
        mentioned = ast.Tuple([self.name(name) for name in sorted(names)], LOAD, **self.place)
        return ast.Lambda(self.parameters([]), mentioned, **self.place)
