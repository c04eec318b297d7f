"""Finds, from its syntax, what a loop carries from one trip to the next, and what ends it."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from autotape.libraries.sources import FUNCTION_SCOPES, parameters

ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
MAGNITUDES = frozenset({"abs", "absolute", "fabs", "norm"})
_REPORTS = frozenset("debug error filterwarnings info print simplefilter warn warning".split())
# NumPy's functions and methods that write into their first argument
WRITING = frozenset("at copyto fill fill_diagonal place put put_along_axis putmask".split())
CLOSENESS = frozenset({"allclose", "isclose"})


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
    """The text of a variable, or of an attribute or an item of one. Otherwise it is empty."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) if path := _place(owner):
            return f"{path}.{name}"
        case ast.Subscript(owner, key) if path := _place(owner):
            if all(isinstance(x, ast.Name | ast.Constant) for x in getattr(key, "elts", [key])):
                return f"{path}[{ast.unparse(key)}]"
    return ""


def _reads(node: ast.AST) -> set[str]:
    """The longest places, so `a.b` and not `a`. For a method, the place of its object."""
    found, nodes = set(), [node]
    for part in nodes:
        if isinstance(part, ast.Call) and isinstance(part.func, ast.Attribute):
            nodes += [part.func.value, *part.args, *part.keywords]
        elif not (place := _place(part)):
            nodes += ast.iter_child_nodes(part)
        elif isinstance(part.ctx, ast.Load):  # type: ignore[attr-defined]
            found |= {place, *_indices(part)}
    return found


def _indices(place: ast.AST) -> set[str]:
    keys = [x.slice for x in ast.walk(place) if isinstance(x, ast.Subscript)]
    return {x.id for key in keys for x in ast.walk(key) if isinstance(x, ast.Name)}


def _filled_by(statement: ast.AST) -> str:
    """The array that a call of `copyto` or its kin, or with `out`, writes into."""
    match statement:
        case ast.Expr(ast.Call(function, args, keywords)):
            outs = [x.value for x in keywords if x.arg == "out"]
            if last_name(function) in WRITING and last_name(function) != "fill":
                outs += args[:1]
            return _place(outs[0]) if outs else ""
    return ""


def _appended_to(statement: ast.AST) -> str:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner, "append"))):
            return _place(owner)
    return ""


def _is_part(place: str, whole: str) -> bool:
    return place.startswith((f"{whole}.", f"{whole}["))


def _overlap(place: str, others: Iterable[str]) -> bool:
    return any(x == place or _is_part(place, x) or _is_part(x, place) for x in others)


class Loop:
    """A `for`, a `while`, or a function that ends by calling itself."""

    def __init__(self, node: Any, calls: Iterable[ast.Call] = ()) -> None:
        self._head = [node.test] if isinstance(node, ast.While) else []
        self._node, self._body = node, node.body
        self._sources: dict[str, set[str]] = {}
        self._values: dict[str, list[ast.expr]] = {}  # What is assigned to each place
        self._read_first = set().union(*map(_reads, self._head))
        self.filled: set[str] = set()  # Arrays that it writes into, and never replaces
        self.updated: set[str] = set()  # By `+=` and its kin, or by `append`
        self._scaled: set[str] = set()
        stores = [
            x
            for x in in_scope([*node.body, getattr(node, "target", node)])
            if isinstance(x, ast.Name)
        ]
        self._assigned = {x.id for x in stores if isinstance(x.ctx, ast.Store)}
        self.tested: set[str] = set()  # Attributes that only its calls can write
        own = {_place(x) for x in ast.walk(node.target)} if isinstance(node, ast.For) else set()
        self._follow(node.body, set(own))
        for call in calls:
            self._pass_on(parameters(node), call)
        self.filled -= self._values.keys()
        self._read_first |= self.filled  # A write into a part keeps the rest.
        self._note_updates()
        # What belongs to this trip's item, as `item.size` does, is not carried to the next.
        places = [x for x in self._sources if x.replace("[", ".").partition(".")[0] not in own]
        self.carried = [x for x in places if _overlap(x, self._read_first)]
        self.places = self.carried + [x for x in places if x not in self.carried]
        self.yields = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in in_scope(node.body))
        self.tests = self._tests_of_convergence()
        self.can_repeat = bool(self.tests) and self._can_repeat()

    def _pass_on(self, names: list[str], call: ast.Call) -> None:
        """Each argument of a function's call of itself is assigned to a parameter."""
        given = dict(zip(names[isinstance(call.func, ast.Attribute) :], call.args, strict=False))
        for name, value in (given | {x.arg: x.value for x in call.keywords}).items():
            if name in names and _place(value) != name:
                self._sources.setdefault(name, set()).update(_reads(value))
                self._values.setdefault(name, []).append(value)
                self._read_first.add(name)

    def _note_updates(self) -> None:
        """A statement such as `self.step()` may write the attributes that a `while` tests."""
        calls = [x.value for x in self._body if isinstance(x, ast.Expr)]
        changed = set().union(*map(_reads, calls))
        for place in sorted(set().union(*map(_reads, self._head)) - self._sources.keys()):
            if "." in place and place.rpartition(".")[0] in changed and place[-1] != "]":
                self._sources[place] = {place}
                self.tested.add(place)

    def _follow(self, statements: list[Any], written: set[str]) -> set[str]:
        """Gives the places that are surely written once the statements have run."""
        for node in statements:
            if isinstance(node, ast.If):
                self._read(_reads(node.test), written)
                branches = [self._follow(x, set(written)) for x in (node.body, node.orelse)]
                written = branches[0] & branches[1]
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
                self._assign(node, written)
            elif array := _filled_by(node):
                self._read(_reads(node), written)
                self._sources.setdefault(array, set()).update(_reads(node))
                self.filled.add(array)
            elif history := _appended_to(node):
                self._read({history, *_reads(node)}, written)
                self._sources.setdefault(history, set()).update(_reads(node))
                self.updated.add(history)
            elif not isinstance(node, (*FUNCTION_SCOPES, ast.ClassDef)):
                inner = set(written)
                for part in ast.iter_child_nodes(node):
                    if isinstance(part, ast.stmt | ast.excepthandler | ast.match_case):
                        inner = self._follow([part], inner)
                    else:
                        self._read(_reads(part), inner)
        return written

    def _read(self, places: set[str], written: set[str]) -> None:
        self._read_first.update(
            x for x in places - written if not any(_is_part(x, y) for y in written)
        )

    def _assign(self, node: Any, written: set[str]) -> None:
        if node.value is None:
            return
        targets, reads = getattr(node, "targets", None) or [node.target], _reads(node)
        if isinstance(node, ast.AugAssign):
            reads.add(_place(node.target))
            self.updated.add(_place(node.target))
            if not isinstance(node.op, ast.Add | ast.Sub):
                self._scaled.add(_place(node.target))
        self._read(reads, written)
        for target in in_scope(targets):
            if not isinstance(getattr(target, "ctx", None), ast.Store):
                continue
            is_moving = not self._assigned.isdisjoint(_indices(target))
            if not is_moving and (place := _place(target)):
                self._values.setdefault(place, []).append(node.value)
                written.add(place)
            else:
                while not self._assigned.isdisjoint(_indices(target)) or not _place(target):
                    if (target := getattr(target, "value", None)) is None:
                        break
                if place := _place(target):
                    self.filled.add(place)
            if place:
                self._sources.setdefault(place, set()).update(reads)

    def _behind(self, places: set[str], ends: Sequence[str] = ()) -> set[str]:
        """They, and all that the loop computes them from, as far back as the `ends`."""
        found = list(places)
        for place in found:
            for written, sources in self._sources.items():
                if written not in ends and _overlap(written, [place]):
                    found += sources.difference(found)
        return set(found)

    def _tests_of_convergence(self) -> dict[ast.AST, bool]:
        """The comparisons that end it by what it carries, and whether each is in its head."""
        nodes = list(in_scope(self._body))
        if not self.carried or self.yields:
            return {}
        inner = {y for x in nodes if isinstance(x, ast.For | ast.While) for y in in_scope(x.body)}
        flags = set().union(*map(_reads, self._head))
        choices = [x for x in nodes if isinstance(x, ast.If) and x not in inner]
        tests = dict.fromkeys(self._head, True)
        tests |= {x.test: False for x in choices if _leaves(x) or _sets_flag(x, flags)}
        for flag in sorted(set().union(*map(_reads, tests))):
            tests |= dict.fromkeys(self._values.get(flag, ()), False)
        return {
            x: is_head
            for test, is_head in tests.items()
            for x in in_scope([test])
            if x not in inner and self._measures_progress(x)
        }

    def _measures_progress(self, test: ast.AST) -> bool:
        is_closeness = isinstance(test, ast.Call) and last_name(test.func) in CLOSENESS
        if not is_closeness and not (isinstance(test, ast.Compare) and len(test.ops) == 1):
            return False
        if is_closeness or type(test.ops[0]) in ORDERINGS:  # type: ignore[attr-defined]
            behind = self._behind(_reads(test))
            # A size takes a function or a power. A plain difference is a distance still to go.
            parts = in_scope([test, *(x for k in _reads(test) for x in self._values.get(k, ()))])
            is_size = any(isinstance(x, ast.Call | ast.Pow) for x in parts)
            return is_size and any(_overlap(x, behind) for x in self.carried)
        values = self._values.get(_residual(test), [])
        return any(_is_call_at(value, place) for value in values for place in self.carried)

    def iteration(self) -> tuple:
        """The fields of `warm_starts.Iteration`."""
        behind = self._behind(set().union(*map(_reads, self.tests)))
        own = [x for x in self.carried if _overlap(x, self._behind(self._sources[x], self.carried))]
        # What depends on itself alone is a count or a schedule.
        unknowns = [x for x in own if _overlap(x, behind) and self._sources[x] != {x}]
        feeding = self._behind(set(unknowns))
        stale = [x for x in self.carried if x not in own and _overlap(x, feeding)]
        numbers = [tuple(map(self.carried.index, places)) for places in (unknowns, stale)]
        return *numbers, self.can_repeat

    def _is_counter(self, place: str) -> bool:
        """Whether it only counts by constants, or only lists results."""
        values = self._values.get(place, ())
        is_fixed = all(isinstance(x, ast.Constant) for x in values)
        return (
            is_fixed
            and place not in self.filled
            and place in self.updated
            and place not in self._scaled
        )

    def _can_repeat(self) -> bool:
        """Whether putting its variables back surely undoes a run of it."""
        node = self._node
        if isinstance(node, ast.For) and last_name(getattr(node.iter, "func", None)) != "range":
            return False
        if any(
            isinstance(x, ast.Break | ast.Continue) for x in in_scope(getattr(node, "orelse", ()))
        ):
            return False
        calls = [
            x.value
            for x in in_scope(self._body)
            if isinstance(x, ast.Expr) and not (_appended_to(x) or _filled_by(x))
        ]
        return all(
            last_name(getattr(x, "func", None)) in _REPORTS or isinstance(x, ast.Constant)
            for x in calls
        )

    def may_hold_a_bracket(self) -> bool:
        """Whether it may compare, and carries two variables, or one that may be a pair."""
        if not any(isinstance(x, ast.Compare | ast.Call) for x in in_scope(self._body)):
            return False
        carried = [x for x in self.carried if not self._is_counter(x)]
        if len(carried) != 1:
            return bool(carried)
        values = self._values.get(carried[0], ())
        is_unpacked = carried[0] in self.filled or any(
            x.endswith("[1]") for x in self._read_first if _is_part(x, carried[0])
        )
        return is_unpacked or any(isinstance(x, ast.Tuple | ast.List | ast.IfExp) for x in values)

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


def _leaves(choice: ast.If) -> bool:
    """Whether a branch ends the loop. One that raises is only a check."""
    return any(isinstance(x, ast.Break | ast.Return) for x in (*choice.body, *choice.orelse))


def _sets_flag(choice: ast.If, flags: set[str]) -> bool:
    for node in (*choice.body, *choice.orelse):
        match node:
            case ast.Assign([target], ast.Constant(bool())) if _place(target) in flags:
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


def lucky_guesses(function: Any) -> Iterator[tuple[ast.Return, str, str, ast.expr]]:
    """Each `return x` of a solver that has found `r = f(x)` to be zero, with `r`, `x` and `f(x)`.

    A solver is a function that also calls `f` in a loop. If the loop carries `x`, it is no guess.
    """
    nodes = list(in_scope(function.body))
    loops = {x: set(in_scope(x.body)) for x in nodes if isinstance(x, ast.For | ast.While)}
    repeated = {_place(x.func) for body in loops.values() for x in body if isinstance(x, ast.Call)}
    assignments = [x for x in nodes if isinstance(x, ast.Assign)] if repeated else []
    for node in nodes if assignments else ():
        match node:
            case ast.If(test, [ast.Return(ast.Name(guess)) as leaving]):
                names = set(map(_residual, ast.walk(test))) - {""}
                if not names or any(guess in Loop(x).carried for x in loops if node in loops[x]):
                    continue
                earlier = sorted(
                    (x for x in assignments if x.lineno < node.lineno), key=lambda x: -x.lineno
                )
                copies = {
                    guess,
                    *(_place(x.targets[0]) for x in earlier if _place(x.value) == guess),
                }
                for each in earlier:
                    match each:
                        case ast.Assign([ast.Name(name)], ast.Call(f, [ast.Name(at), *_]) as call):
                            if name in names and at in copies and _place(f) in repeated:
                                yield leaving, name, at, call
                                break


def tail_calls(function: Any, name: str) -> dict[ast.Return, list[ast.Call]]:
    """The statements with which it ends by calling itself."""
    found = {}
    for node in in_scope(function.body):
        if isinstance(node, ast.Return) and (value := node.value):
            results = [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]
            if calls := [
                x for x in results if isinstance(x, ast.Call) and last_name(x.func) == name
            ]:
                found[node] = calls
    return found
