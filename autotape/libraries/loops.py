"""Finds, from its syntax, what a loop carries from one trip to the next, and what ends it."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from autotape.libraries.sources import FUNCTION_SCOPES

ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
MAGNITUDES = frozenset({"abs", "absolute", "fabs", "norm"})
_SIZES = MAGNITUDES | {"hypot", "sqrt"}


def last_name(node: Any) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def in_scope(roots: Iterable[ast.AST]) -> Iterator[Any]:
    """These nodes, and those inside them that are in no inner scope."""
    nodes = list(roots)
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTION_SCOPES, ast.ClassDef)):
            nodes += ast.iter_child_nodes(node)


def _place(node: Any) -> str:
    """The text of a variable, or of an attribute or a fixed item of one. Otherwise it is empty."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) if path := _place(owner):
            return f"{path}.{name}"
        case ast.Subscript(owner, ast.Constant(int() | str() as key)) if path := _place(owner):
            return f"{path}[{key!r}]"
    return ""


def _reads(node: ast.AST) -> set[str]:
    """Also the names of the functions that it calls."""
    parts = [x for x in ast.walk(node) if isinstance(getattr(x, "ctx", None), ast.Load)]
    return {*map(_place, parts), *(x.attr for x in parts if type(x) is ast.Attribute)} - {""}


class Loop:
    """A `for`, a `while`, or a function that ends by calling itself."""

    def __init__(self, node: Any, parameters: Iterable[str] = ()) -> None:
        self._head = [node.test] if isinstance(node, ast.While) else []
        self._body = node.body
        self._sources: dict[str, set[str]] = {name: {name} for name in parameters}
        self._values: dict[str, list[ast.expr]] = {}  # What is assigned to each place
        self._read_first = set(parameters).union(*map(_reads, self._head))
        self.filled: set[str] = set()  # Arrays that it writes into, and never replaces
        own = {_place(x) for x in ast.walk(node.target)} if isinstance(node, ast.For) else set()
        self._follow(node.body, set(own))
        self.filled -= self._values.keys()
        # What belongs to this trip's item, as `item.size` does, is not carried to the next.
        places = [x for x in self._sources if x.replace("[", ".").partition(".")[0] not in own]
        self.carried = [x for x in places if x in self._read_first]
        self.places = self.carried + [x for x in places if x not in self._read_first]

    def _follow(self, statements: list[Any], written: set[str]) -> set[str]:
        """Gives the places that are surely written once the statements have run."""
        for node in statements:
            if isinstance(node, ast.If):
                self._read_first |= _reads(node.test) - written
                branches = [self._follow(x, set(written)) for x in (node.body, node.orelse)]
                written = branches[0] & branches[1]
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
                self._assign(node, written)
            elif not isinstance(node, (*FUNCTION_SCOPES, ast.ClassDef)):
                inner = set(written)
                for part in ast.iter_child_nodes(node):
                    if isinstance(part, ast.stmt | ast.excepthandler | ast.match_case):
                        inner = self._follow([part], inner)
                    else:
                        self._read_first |= _reads(part) - inner
        return written

    def _assign(self, node: Any, written: set[str]) -> None:
        if node.value is None:
            return
        targets, reads = getattr(node, "targets", None) or [node.target], _reads(node)
        if isinstance(node, ast.AugAssign):
            reads.add(_place(node.target))
        self._read_first |= reads - written
        for target in in_scope(targets):
            if not isinstance(getattr(target, "ctx", None), ast.Store):
                continue
            if place := _place(target):
                self._values.setdefault(place, []).append(node.value)
                written.add(place)
            elif isinstance(target, ast.Subscript) and (place := _place(target.value)):
                self.filled.add(place)
            if place:
                self._sources.setdefault(place, set()).update(reads)

    def _behind(self, places: set[str]) -> set[str]:
        """They, and all that the loop computes them from."""
        found = list(places)
        for place in found:
            found += self._sources.get(place, set()).difference(found)
        return set(found)

    def tests_of_convergence(self) -> list[ast.Compare]:
        """The comparisons that end it by the size of something that it carries."""
        nodes = list(in_scope(self._body))
        if not self.carried or any(isinstance(x, ast.Yield | ast.YieldFrom) for x in nodes):
            return []
        inner = {y for x in nodes if isinstance(x, ast.For | ast.While) for y in in_scope(x.body)}
        flags = set().union(*map(_reads, self._head))
        choices = [x for x in nodes if isinstance(x, ast.If) and x not in inner]
        tests = self._head + [x.test for x in choices if _ends(x, flags)]
        for flag in sorted(set().union(*map(_reads, tests))):
            tests += self._values.get(flag, ())
        found = [x for x in in_scope(tests) if isinstance(x, ast.Compare) and len(x.ops) == 1]
        return [x for x in found if x not in inner and self._measures_progress(x)]

    def _measures_progress(self, test: ast.Compare) -> bool:
        behind = self._behind(_reads(test))
        if type(test.ops[0]) in ORDERINGS:
            return not behind.isdisjoint(self.carried) and not behind.isdisjoint(_SIZES)
        values = self._values.get(_residual(test), [])
        return any(_is_call_at(value, place) for value in values for place in self.carried)

    def selects_midpoints(self) -> bool:
        """Whether `where` picks two of its variables from among themselves and their average."""
        picks = {}
        for place in self.carried:
            calls = [x for x in in_scope(self._values.get(place, ())) if isinstance(x, ast.Call)]
            picked = [x.args[1:] for x in calls if last_name(x.func) == "where"]
            if picked and all(_place(x) for options in picked for x in options):
                picks[place] = {_place(x) for options in picked for x in options}
        for middle, values in self._values.items():
            ends = {place for place, options in picks.items() if middle in options}
            if len(ends) > 1 and all(_is_mean(x, ends, self._values.keys()) for x in values):
                return True
        return False


def _is_mean(value: ast.expr, ends: set[str], changing: Iterable[str]) -> bool:
    return len(used := _reads(value).intersection(changing)) == 2 and used <= ends


def _ends(choice: ast.If, flags: set[str]) -> bool:
    """Whether a branch leaves the loop, or sets a flag that does. One that raises is a check."""
    for node in (*choice.body, *choice.orelse):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
            if isinstance(node.value.value, bool) and _place(node.targets[0]) in flags:
                return True
        elif isinstance(node, ast.Break | ast.Return):
            return True
    return False


def _residual(test: Any) -> str:
    """The `r` of `r == 0` or of `abs(r) < tolerance`."""
    match test:
        case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(0)]):
            return name
        case ast.Compare(ast.Call(size, [ast.Name(name)]), [ast.Lt() | ast.LtE()]):
            return name if last_name(size) in MAGNITUDES else ""
    return ""


def _is_call_at(value: ast.expr, place: str) -> bool:
    calls = [x for x in ast.walk(value) if isinstance(x, ast.Call) and x.args]
    return any(_place(x.args[0]) == place for x in calls)


def lucky_guesses(function: Any) -> Iterator[tuple[ast.Return, str]]:
    """Each `return x` and its `r`, where `r = f(x)` is found to be zero in or before a loop."""
    nodes = list(in_scope(function.body))
    if not any(isinstance(x, ast.For | ast.While) for x in nodes):
        return
    assigned = [(_place(x.targets[0]), x.value) for x in nodes if isinstance(x, ast.Assign)]
    for node in nodes:
        match node:
            case ast.If(test, [ast.Return(ast.Name(guess)) as leaving]):
                for name in sorted(set(map(_residual, ast.walk(test))) - {""}):
                    if any(x == name and _is_call_at(value, guess) for x, value in assigned):
                        yield leaving, name


def tail_calls(function: Any, name: str) -> list[ast.Return]:
    """The statements with which it ends by calling itself."""
    found = []
    for node in in_scope(function.body):
        if isinstance(node, ast.Return) and (value := node.value):
            results = [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]
            if any(isinstance(x, ast.Call) and last_name(x.func) == name for x in results):
                found.append(node)
    return found
