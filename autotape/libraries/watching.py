"""Adds to a twin what tells a `Search` of a loop:

    search = A.Search(..., lambda: low, lambda: high, lambda: middle)
    with search:
        while search.converges(site, "gt", abs(high - low), tolerance, False):
            if search.advance():
                if 0 in search.changes: low = search.changes[0] ...
            if A.ordered(site, "gt", f(middle), 0): ...
        if search.finish(): ...

It runs before `rewriting.py`, which then treats these assignments as it does the library's.
"""

import ast
import itertools
from typing import Any

from autotape.libraries.flows import last_name
from autotape.libraries.loops import ORDERINGS, Loop, lucky_guesses, tail_calls
from autotape.libraries.nodes import HIDDEN, LOAD, STORE, Builder
from autotape.libraries.sources import FUNCTION_SCOPES

_SIGNS = frozenset({"copysign", "sign", "signbit"})
_sites = itertools.count()


def watch_searches(function: ast.FunctionDef, name: str) -> None:
    _Watcher().function(function, name)


class _Watcher(ast.NodeTransformer):
    def __init__(self) -> None:
        self._open: list[tuple[str, Loop]] = []  # The searches around the statement
        self._tests: dict[ast.AST, tuple[str, bool]] = {}  # See `Loop.iteration`.
        self._tail_calls: dict[ast.AST, str] = {}
        self._guesses: dict[ast.AST, str] = {}  # See `lucky_guesses`.

    def function(self, node: Any, name: str) -> Any:
        make = Builder(node, is_point=True)
        self._guesses.update(lucky_guesses(node))
        outer, self._open = self._open, []
        calls = tail_calls(node, name) if name else {}
        loop = Loop(node, itertools.chain(*calls.values())) if calls else None
        search = f"{HIDDEN}recursion__"
        if loop and loop.carried:
            self._tail_calls |= dict.fromkeys(calls, search)
            start = self._watched(node, "resumed_search", search, loop)
            node.body = _within(make, search, start, node.body)
        else:
            self.generic_visit(node)
        self._open = outer
        return node

    def _watched(self, node: Any, kind: str, search: str, loop: Loop) -> ast.Call:
        """Rewrites its body, and gives the call that makes its search."""
        make, tests = Builder(node, is_point=True), loop.tests
        form = len(loop.carried), loop.states(), loop.selects_midpoints(), loop.yields
        iteration, later = loop.iteration() if tests else (None, set())
        facts = form, iteration
        self._tests |= {x: (search, x in later) for x in tests}
        self._open.append((search, loop))
        self.generic_visit(node)
        self._open.pop()
        node.body.insert(0, _told(make, search, loop, "advance"))
        readers = [_reader(make, x) for x in loop.places]
        return make.support(kind, *map(make.constant, facts), *readers)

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
        if not (loop.tests or loop.may_hold_a_bracket()):
            return self.generic_visit(node)
        search = f"{HIDDEN}search_{node.lineno}__"
        start = self._watched(node, "Search", search, loop)
        if node.orelse:
            node.orelse.insert(0, _told(make, search, loop, "finish"))
        return _within(make, search, start, [node, _told(make, search, loop, "finish")])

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
        make, (search, is_later) = Builder(node), self._tests.get(node, ("", False))
        self.generic_visit(node)
        name = ORDERINGS.get(type(node.ops[0]), "eq" if search else "")
        if not name or len(node.ops) > 1:
            return node
        args = make.constant(next(_sites)), make.constant(name), node.left, node.comparators[0]
        if search:
            return _method(make, search, "converges", *args, make.constant(is_later))
        return make.support("ordered", *args)

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        if node in self._tests:
            make, (search, is_later) = Builder(node), self._tests[node]
            site, function = make.constant(next(_sites)), make.support("redirected", node.func)
            node.func = _method(make, search, "closeness", site, function, make.constant(is_later))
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
    reader = _parsed(make, f"lambda: {place}").value
    reader.body = _peeking(make, reader.body)
    return reader


def _peeking(make: Builder, place: Any) -> ast.expr:
    if isinstance(place, ast.Name):
        return place
    place.value = _peeking(make, place.value)
    if isinstance(place, ast.Subscript):
        return make.support("peeked", place.value, place.slice)
    place.value = make.support(
        "peeked", place.value, make.constant(place.attr), make.constant(True)
    )
    return place


def _within(make: Builder, search: str, start: ast.Call, body: list[Any]) -> list[Any]:
    block = ast.With([ast.withitem(make.name(search))], body, **make.place)
    return [make.assign(make.name(search, STORE), start), block]


def _told(make: Builder, search: str, loop: Loop, event: str) -> ast.stmt:
    """Tells the search of an event, and takes its changes."""
    lines = [f"if {search}.{event}():"]
    for i, place in enumerate(loop.places if event == "finish" else loop.carried):
        new = f"{search}.written({i})" if place in loop.updated else f"{search}.changes[{i}]"
        target = f"{place}[:]" if place in loop.filled else place
        lines.append(f"    if {i} in {search}.changes: {target} = {new}")
    return _parsed(make, "\n".join(lines))
