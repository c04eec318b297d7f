"""Compiles a hooked module. Each function gains a first statement, which may call its twin:

    if __autotape__.meets_arrays(x, y):
        return __autotape__.twin(key, lambda: (free variables))(x, y)

A library is compiled on every import, so this looks only at the lines where it has work to do.
"""

import ast
import bisect
import re
from types import CodeType
from typing import Any

from autotape.libraries import jit_compilers
from autotape.libraries.nodes import Builder
from autotape.libraries.sources import (
    FUNCTION_SCOPES,
    Function,
    Source,
    handling_trees,
    key_of,
    names_in,
    own_nodes,
    parameters,
)

_YIELDS = {ast.Yield, ast.YieldFrom}


@handling_trees()
def compile_module(text: str, path: str) -> CodeType:
    source = Source(text, path)
    tree = source.parsed()
    _Entries(source).visit(tree, "", False)
    return compile(tree, path, "exec", dont_inherit=True)


class _Lines:
    """The lines on which a pattern occurs."""

    def __init__(self, text: str, pattern: str) -> None:
        self._lines, line, position = [], 1, 0
        for match in re.finditer(pattern, text):
            line, position = line + text.count("\n", position, match.start()), match.start()
            self._lines.append(line)

    def count(self, node: Any) -> int:
        """Within a node. One with no place may hold any."""
        if not hasattr(node, "lineno"):
            return len(self._lines)
        first = (getattr(node, "decorator_list", None) or [node])[0].lineno
        lines = self._lines
        return bisect.bisect_right(lines, node.end_lineno) - bisect.bisect_left(lines, first)


class _Entries:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._work = _Lines(source.text, rf"def\b|lambda\b|{jit_compilers.PACKAGE}")
        self._yields = _Lines(source.text, "yield")
        self._supers = _Lines(source.text, "super|__class__")

    def visit(self, node: ast.AST, owner: str, is_nested: bool) -> None:
        """`owner` is the innermost class. `is_nested` tells whether variables can be free here."""
        is_nested = is_nested or bool(getattr(node, "type_params", None))
        is_scope = isinstance(node, FUNCTION_SCOPES)
        # Most functions have nothing inside that needs work.
        is_simple = isinstance(node, ast.FunctionDef) and self._work.count(node) == 1
        for field, value in () if is_simple else ast.iter_fields(node):
            inner = node.name if isinstance(node, ast.ClassDef) and field == "body" else owner
            children = value if type(value) is list else [value]
            for child in children.copy():
                if isinstance(child, ast.Import | ast.ImportFrom):
                    after = children.index(child) + 1
                    children[after:after] = jit_compilers.after_import(child)
                elif isinstance(child, ast.AST) and self._work.count(child):
                    self.visit(child, inner, is_nested or is_scope)
        if isinstance(node, Function):
            self._add_entry(node, owner, is_nested)

    def _add_entry(self, function: Function, owner: str, is_nested: bool) -> None:
        make, names = Builder(function, is_point=True), parameters(function)
        free = _free_names(function) if is_nested else set()
        if owner and self._supers.count(function) and {"super", "__class__"} & names_in(function):
            free.add("__class__")
        key = make.constant(key_of(self._source, function, owner))
        arguments = [make.name(name) for name in names]
        result: ast.expr = make.call(make.support("twin", key, make.scope(free)), *arguments)
        if self._yields.count(function) and _YIELDS & set(map(type, own_nodes(function))):
            result = ast.YieldFrom(result, **make.place)
        test = make.support("meets_arrays", *arguments)
        if isinstance(function, ast.Lambda):
            function.body = ast.IfExp(test, result, function.body, **make.place)
            return
        if function.name == "__array__":  # NumPy refuses an array of autotape's, recorded or not.
            result = make.support("for_the_caller", result)
        entry = ast.If(test, [ast.Return(result, **make.place)], [], **make.place)
        function.body.insert(ast.get_docstring(function, clean=False) is not None, entry)


def _free_names(function: Function) -> set[str]:
    """Those that may be variables of a function around it. The compiler leaves out the globals."""
    nodes = list(own_nodes(function))
    stored = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    declared = {name for x in nodes if isinstance(x, ast.Nonlocal) for name in x.names}
    return names_in(function) - set(parameters(function)) - (stored - declared)
