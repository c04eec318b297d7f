"""Finds, from its syntax, which variables a loop writes, and from which it computes each."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from autotape.libraries.sources import FUNCTION_SCOPES, parameters

# NumPy's functions and methods that write into their first argument
WRITING = frozenset("at copyto fill fill_diagonal place put put_along_axis putmask".split())


def last_name(node: Any) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def in_scope(roots: Iterable[ast.AST]) -> Iterator[Any]:
    """These nodes, and those inside them that are in no inner scope."""
    nodes = list(roots)
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTION_SCOPES, ast.ClassDef)):
            nodes += ast.iter_child_nodes(node)


def place_of(node: Any) -> str:
    """The text of a variable, or of an attribute or an item of one. Otherwise it is empty."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) if path := place_of(owner):
            return f"{path}.{name}"
        case ast.Subscript(owner, key) if path := place_of(owner):
            if all(isinstance(x, ast.Name | ast.Constant) for x in getattr(key, "elts", [key])):
                return f"{path}[{ast.unparse(key)}]"
    return ""


def reads_of(node: ast.AST) -> set[str]:
    """The longest places, so `a.b` and not `a`. For a method, the place of its object."""
    found, nodes = set(), [node]
    for part in nodes:
        if isinstance(part, ast.Call) and isinstance(part.func, ast.Attribute):
            nodes += [part.func.value, *part.args, *part.keywords]
        elif not (place := place_of(part)):
            nodes += ast.iter_child_nodes(part)
        elif isinstance(part.ctx, ast.Load):  # type: ignore[attr-defined]
            found |= {place, *_indices(part)}
    return found


def _indices(place: ast.AST) -> set[str]:
    keys = [x.slice for x in ast.walk(place) if isinstance(x, ast.Subscript)]
    return {x.id for key in keys for x in ast.walk(key) if isinstance(x, ast.Name)}


def filled_by(statement: ast.AST) -> str:
    """The array that a call of `copyto` or its kin, or with `out`, writes into."""
    match statement:
        case ast.Expr(ast.Call(function, args, keywords)):
            outs = [x.value for x in keywords if x.arg == "out"]
            if last_name(function) in WRITING and last_name(function) != "fill":
                outs += args[:1]
            return place_of(outs[0]) if outs else ""
    return ""


def appended_to(statement: ast.AST) -> str:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner, "append"))):
            return place_of(owner)
    return ""


def is_part(place: str, whole: str) -> bool:
    return place.startswith((f"{whole}.", f"{whole}["))


def overlaps(place: str, others: Iterable[str]) -> bool:
    return any(x == place or is_part(place, x) or is_part(x, place) for x in others)


class Flow:
    """Of a `for`, a `while`, or a function that ends with these calls of itself."""

    def __init__(self, node: Any, calls: Iterable[ast.Call] = ()) -> None:
        self._head = [node.test] if isinstance(node, ast.While) else []
        self._node, self._body = node, node.body
        self._sources: dict[str, set[str]] = {}
        self._values: dict[str, list[ast.expr]] = {}  # What is assigned to each place
        self._augmented: dict[ast.AST, ast.operator] = {}  # The values of `+=` and its kin
        self._read_first = set().union(*map(reads_of, self._head))
        self.filled: set[str] = set()  # Arrays that it writes into, and never replaces
        self.updated: set[str] = set()  # By `+=` and its kin, or by `append`
        targets = [node.target] if isinstance(node, ast.For) else []
        names = [x for x in in_scope([*node.body, *targets]) if isinstance(x, ast.Name)]
        self._assigned = {x.id for x in names if isinstance(x.ctx, ast.Store)}
        own = set(map(place_of, in_scope(targets)))
        self._follow(node.body, set(own))
        for call in calls:
            self._pass_on(parameters(node), call)
        self.filled -= self._values.keys()
        self._read_first |= self.filled  # A write into a part keeps the rest.
        self._note_updates()
        # What belongs to this trip's item, as `item.size` does, is not carried to the next.
        places = [x for x in self._sources if x.replace("[", ".").partition(".")[0] not in own]
        self.carried = [x for x in places if overlaps(x, self._read_first)]
        self.places = self.carried + [x for x in places if x not in self.carried]

    def _pass_on(self, names: list[str], call: ast.Call) -> None:
        """Each argument of a function's call of itself is assigned to a parameter."""
        given = dict(zip(names[isinstance(call.func, ast.Attribute) :], call.args, strict=False))
        for name, value in (given | {x.arg: x.value for x in call.keywords}).items():
            if name in names and place_of(value) != name:
                self._sources.setdefault(name, set()).update(reads_of(value))
                self._values.setdefault(name, []).append(value)
                self._read_first.add(name)

    def _note_updates(self) -> None:
        """A statement such as `self.step()` may write the attributes that a `while` tests."""
        calls = [x.value for x in self._body if isinstance(x, ast.Expr)]
        changed = set().union(*map(reads_of, calls))
        for place in sorted(set().union(*map(reads_of, self._head)) - self._sources.keys()):
            if "." in place and place.rpartition(".")[0] in changed and place[-1] != "]":
                self._sources[place] = {place}

    def _follow(self, statements: list[Any], written: set[str]) -> set[str]:
        """Gives the places that are surely written once the statements have run."""
        for node in statements:
            if isinstance(node, ast.If):
                self._read(reads_of(node.test), written)
                branches = [self._follow(x, set(written)) for x in (node.body, node.orelse)]
                written = branches[0] & branches[1]
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
                self._assign(node, written)
            elif array := filled_by(node):
                self._read(reads_of(node), written)
                self._sources.setdefault(array, set()).update(reads_of(node))
                self.filled.add(array)
            elif history := appended_to(node):
                self._read({history, *reads_of(node)}, written)
                self._sources.setdefault(history, set()).update(reads_of(node))
                self.updated.add(history)
            elif not isinstance(node, (*FUNCTION_SCOPES, ast.ClassDef)):
                inner = set(written)
                for part in ast.iter_child_nodes(node):
                    if isinstance(part, ast.stmt | ast.excepthandler | ast.match_case):
                        inner = self._follow([part], inner)
                    else:
                        self._read(reads_of(part), inner)
        return written

    def _read(self, places: set[str], written: set[str]) -> None:
        self._read_first.update(
            x for x in places - written if not any(is_part(x, y) for y in written)
        )

    def _assign(self, node: Any, written: set[str]) -> None:
        if node.value is None:
            return
        targets, reads = getattr(node, "targets", None) or [node.target], reads_of(node)
        if isinstance(node, ast.AugAssign):
            reads.add(place_of(node.target))
            self.updated.add(place_of(node.target))
            self._augmented[node.value] = node.op
        self._read(reads, written)
        match targets, node.value:
            case _, ast.IfExp(_, body, other) if not isinstance(node, ast.AugAssign):
                # As with a statement, what chooses a value is no source of it.
                self._store(targets, node.value, reads_of(body) | reads_of(other), written)
            case [ast.Tuple(parts)], ast.Tuple(values) if len(parts) == len(values):
                for part, value in zip(parts, values, strict=True):
                    self._store([part], value, reads_of(part) | reads_of(value), written)
            case _:
                self._store(targets, node.value, reads, written)

    def _store(self, targets: list[Any], value: Any, reads: set[str], written: set[str]) -> None:
        for target in in_scope(targets):
            if not isinstance(getattr(target, "ctx", None), ast.Store):
                continue
            is_moving = not self._assigned.isdisjoint(_indices(target))
            if not is_moving and (place := place_of(target)):
                self._values.setdefault(place, []).append(value)
                written.add(place)
            else:
                while not self._assigned.isdisjoint(_indices(target)) or not place_of(target):
                    if (target := getattr(target, "value", None)) is None:
                        break
                if place := place_of(target):
                    self.filled.add(place)
            if place:
                self._sources.setdefault(place, set()).update(reads)

    def _behind(self, places: set[str], ends: Sequence[str] = ()) -> set[str]:
        """They, and all that the loop computes them from, as far back as the `ends`."""
        found = list(places)
        for place in found:
            for written, sources in self._sources.items():
                if written not in ends and overlaps(written, [place]):
                    found += sources.difference(found)
        return set(found)
