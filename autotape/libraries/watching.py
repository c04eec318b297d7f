"""Adds to a twin what tells a `Search` of a loop:

    with A.Search(2, False, lambda: low, lambda: high, lambda: middle) as search:
        while search.converges(site, "gt", abs(high - low), tolerance):
            if search.advance():
                if 0 in search.changes: low = search.changes[0] ...
            ...
        if search.finish(): ...

It runs before `rewriting.py`, which then treats these assignments as it does the library's.
"""

import ast
import itertools
from typing import Any

from autotape.libraries.loops import ORDERINGS, Loop, last_name, lucky_guesses, tail_calls
from autotape.libraries.nodes import HIDDEN, LOAD, STORE, Builder
from autotape.libraries.sources import FUNCTION_SCOPES, parameters

_SIGNS = frozenset({"copysign", "sign", "signbit"})
_sites = itertools.count()


def watch_searches(function: ast.FunctionDef, name: str) -> None:
    _Watcher().function(function, name)


class _Watcher(ast.NodeTransformer):
    def __init__(self) -> None:
        self._open: list[tuple[str, Loop]] = []  # The searches around the statement
        self._tests: dict[ast.AST, tuple[str, bool]] = {}  # See `tests_of_convergence`.
        self._tail_calls: dict[ast.AST, str] = {}
        self._guesses: dict[ast.AST, str] = {}  # Each `return` with the name of its residual

    def function(self, node: Any, name: str) -> Any:
        self._guesses.update(lucky_guesses(node))
        outer, self._open = self._open, []
        if len(parameters(node)) > 1 and (calls := tail_calls(node, name)):
            make, loop = Builder(node, is_point=True), Loop(node, parameters(node))
            search = f"{HIDDEN}recursion__"
            self._tail_calls |= dict.fromkeys(calls, search)
            self._tests |= {x: (search, y) for x, y in loop.tests_of_convergence().items()}
            self._open.append((search, loop))
            self.generic_visit(node)
            body = [_told(make, search, loop, "advance"), *node.body]
            node.body = [_within(make, "resumed_search", search, loop, body)]
        else:
            self.generic_visit(node)
        self._open = outer
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        return self.function(node, node.name)

    def visit_ClassDef(self, node: Any) -> Any:
        """The functions that read a loop's variables could not see those of a class."""
        node.body = [self.visit(x) if isinstance(x, FUNCTION_SCOPES) else x for x in node.body]
        return node

    def visit_Constant(self, node: Any) -> Any:
        return node

    visit_Name = visit_AsyncFunctionDef = visit_Constant

    def visit_While(self, node: Any) -> Any:
        make, loop = Builder(node, is_point=True), Loop(node)
        tests, search = loop.tests_of_convergence(), f"{HIDDEN}search_{node.lineno}__"
        if not (tests or loop.may_hold_a_bracket()):
            return self.generic_visit(node)
        self._tests |= {x: (search, is_flag) for x, is_flag in tests.items()}
        self._open.append((search, loop))
        self.generic_visit(node)
        self._open.pop()
        node.body.insert(0, _told(make, search, loop, "advance"))
        if node.orelse:
            node.orelse.insert(0, _told(make, search, loop, "finish"))
        return _within(make, "Search", search, loop, [node, _told(make, search, loop, "finish")])

    visit_For = visit_While

    def visit_Return(self, node: Any) -> Any:
        make = Builder(node, is_point=True)
        self.generic_visit(node)
        if residual := self._guesses.get(node):
            node.value = make.support("guessed", node.value, _reader(make, residual))
        if search := self._tail_calls.get(node):
            return [ast.Expr(_method(make, search, "hand_on"), **make.place), node]
        return [*(_told(make, *each, "finish") for each in reversed(self._open)), node]

    def visit_Compare(self, node: Any) -> Any:
        make, (search, is_flag) = Builder(node), self._tests.get(node, ("", False))
        self.generic_visit(node)
        name = ORDERINGS.get(type(node.ops[0]), "eq" if search else "")
        if not name or len(node.ops) > 1:
            return node
        args = make.constant(next(_sites)), make.constant(name), node.left, node.comparators[0]
        return (
            _method(make, search, "converges", *args, make.constant(is_flag))
            if search
            else make.support("ordered", *args)
        )

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        if node in self._tests:
            make, (search, is_flag) = Builder(node), self._tests[node]
            site, function = make.constant(next(_sites)), make.support("redirected", node.func)
            node.func = _method(make, search, "closeness", site, function, make.constant(is_flag))
        elif (
            last_name(node.func) in _SIGNS and node.args and type(node.args[-1]) is not ast.Starred
        ):
            make = Builder(node)
            node.args[-1] = make.support("signed", make.constant(next(_sites)), node.args[-1])
        return node


def _method(make: Builder, owner: str, name: str, *args: ast.expr) -> ast.expr:
    return make.call(ast.Attribute(make.name(owner), name, LOAD, **make.place), *args)


def _parsed(make: Builder, text: str) -> Any:
    tree = ast.parse(text).body[0]
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            vars(node).update(make.place)
    return tree


def _reader(make: Builder, place: str) -> ast.expr:
    return _parsed(make, f"lambda: {place}").value


def _stored(attribute: str) -> str:
    """It reads no property, which could be slow, and could not be written."""
    owner, _, name = attribute.rpartition(".")
    return f"{owner}.__dict__[{name!r}]"


def _within(make: Builder, kind: str, search: str, loop: Loop, body: list[Any]) -> ast.stmt:
    facts = map(make.constant, (len(loop.carried), loop.selects_midpoints()))
    start = make.support(
        kind, *facts, *(_reader(make, _stored(x) if x in loop.tested else x) for x in loop.places)
    )
    return ast.With([ast.withitem(start, make.name(search, STORE))], body, **make.place)


def _told(make: Builder, search: str, loop: Loop, event: str) -> ast.stmt:
    """Tells the search of an event, and takes its changes."""
    lines = [f"if {search}.{event}():"]
    for i, place in enumerate(loop.carried if event == "advance" else loop.places):
        target = f"{place}[...]" if place in loop.filled else place
        lines.append(f"    if {i} in {search}.changes: {target} = {search}.changes[{i}]")
    return _parsed(make, "\n".join(lines))
