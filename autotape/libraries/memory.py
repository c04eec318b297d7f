"""Finds, from its syntax, where a function keeps values from one call to the next."""

import ast
from collections import Counter
from typing import Any

from autotape.libraries.sources import own_nodes, parameters

_UPDATING = frozenset({"append", "insert", "update"})


class Memory:
    def __init__(self, function: Any) -> None:
        nodes = list(own_nodes(function))
        declarations = [x for x in nodes if isinstance(x, ast.Global | ast.Nonlocal)]
        self._written = {name for x in declarations for name in x.names}
        stores = [x for x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)]
        counts = Counter([*parameters(function), *(x.id for x in stores if type(x) is ast.Name)])
        self._locals = counts.keys() - self._written
        self._aliases: dict[str, str | None] = {}
        calls = [x.func for x in nodes if isinstance(x, ast.Call)]
        updated = [x.value for x in calls if type(x) is ast.Attribute and x.attr in _UPDATING]
        self._written.update(filter(None, map(self._place, [*stores, *updated])))
        for node in nodes:
            if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Name):
                target = node.targets[0]
                for name in target.elts if isinstance(target, ast.Tuple) else [target]:
                    if isinstance(name, ast.Name) and counts[name.id] == 1:
                        self._aliases[name.id] = self._place(node.value)

    def is_kept(self, node: ast.expr) -> bool:
        """Whether it reads a place that outlasts the call, and that the function also writes."""
        return self._place(node) in self._written

    def _place(self, node: Any) -> str | None:
        """The path of a variable or an attribute. An item counts as its container."""
        match node:
            case ast.Name(name):
                return self._aliases.get(name) if name in self._locals else name
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr"), [owner, ast.Constant(name), *_]
            ):
                return f"{getattr(owner, 'id', None) or self._place(owner)}.{name!s}"
            case ast.Subscript(container) | ast.Call(ast.Attribute(container, "get")):
                return self._place(container)
        return None
