"""Finds, from its syntax, what ends a loop, and whether it may be a search or a solver."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from autotape.libraries.flows import (
    Flow,
    appended_to,
    filled_by,
    in_scope,
    is_part,
    last_name,
    overlaps,
    place_of,
    reads_of,
)
from autotape.libraries.sources import parameters

ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
MAGNITUDES = frozenset({"abs", "absolute", "fabs", "norm"})
_REPORTS = frozenset("debug error filterwarnings info print simplefilter warn warning".split())
CLOSENESS = frozenset({"allclose", "isclose"})


class Loop(Flow):
    def __init__(self, node: Any, calls: Iterable[ast.Call] = ()) -> None:
        super().__init__(node, calls)
        self.yields = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in in_scope(node.body))
        self.tests = self._tests_of_convergence()
        self.can_repeat = bool(self.tests) and self._can_repeat()

    def _tests_of_convergence(self) -> dict[ast.AST, bool]:
        """The comparisons that end it by what it carries, and whether each is in its head."""
        nodes = list(in_scope(self._body))
        if not self.carried or self.yields:
            return {}
        inner = {y for x in nodes if isinstance(x, ast.For | ast.While) for y in in_scope(x.body)}
        flags = set().union(*map(reads_of, self._head))
        choices = [x for x in nodes if isinstance(x, ast.If) and x not in inner]
        tests = dict.fromkeys(self._head, True)
        tests |= {x.test: False for x in choices if _leaves(x) or _sets_flag(x, flags)}
        for flag in sorted(set().union(*map(reads_of, tests))):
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
            behind = self._behind(reads_of(test))
            # A size takes a function or a power. A plain difference is a distance still to go.
            parts = in_scope([test, *(x for k in reads_of(test) for x in self._values.get(k, ()))])
            is_size = any(isinstance(x, ast.Call | ast.Pow) for x in parts)
            return is_size and any(overlaps(x, behind) for x in self.carried)
        values = self._values.get(_residual(test), [])
        return any(_is_call_at(value, place) for value in values for place in self.carried)

    def iteration(self) -> tuple:
        """The fields of `warm_starts.Iteration`."""
        behind = self._behind(set().union(*map(reads_of, self.tests)))
        own = [x for x in self.carried if overlaps(x, self._behind(self._sources[x], self.carried))]
        # What depends on itself alone is a count or a schedule.
        unknowns = [x for x in own if overlaps(x, behind) and self._sources[x] != {x}]
        feeding = self._behind(set(unknowns))
        stale = [x for x in self.carried if x not in own and overlaps(x, feeding)]
        numbers = [tuple(map(self.carried.index, places)) for places in (unknowns, stale)]
        return *numbers, self.can_repeat

    def _is_counter(self, place: str) -> bool:
        """Whether it only counts by constants, or only lists results."""
        values = self._values.get(place, ())
        is_fixed = all(isinstance(x, ast.Constant) for x in values)
        return is_fixed and place in self.updated - self.filled - self._scaled

    def _can_repeat(self) -> bool:
        """Whether putting its variables back undoes all that its own statements do."""
        node = self._node
        if isinstance(node, ast.For) and last_name(getattr(node.iter, "func", None)) != "range":
            return False
        after = in_scope(getattr(node, "orelse", ()))
        if any(isinstance(x, ast.Break | ast.Continue) for x in after):
            return False  # These would leave the loop that repeats it.
        statements = [x for x in in_scope(self._body) if isinstance(x, ast.Expr)]
        others = [x.value for x in statements if not (appended_to(x) or filled_by(x))]
        return all(last_name(x.func) in _REPORTS for x in others if isinstance(x, ast.Call))

    def may_hold_a_bracket(self) -> bool:
        """Whether it may compare, and carries two variables, or one that may be a pair."""
        if not any(isinstance(x, ast.Compare | ast.Call) for x in in_scope(self._body)):
            return False
        carried = [x for x in self.carried if not self._is_counter(x)]
        if len(carried) != 1:
            return bool(carried)
        values = self._values.get(carried[0], ())
        is_unpacked = carried[0] in self.filled or any(
            x.endswith("[1]") for x in self._read_first if is_part(x, carried[0])
        )
        return is_unpacked or any(isinstance(x, ast.Tuple | ast.List | ast.IfExp) for x in values)

    def selects_midpoints(self) -> bool:
        """Whether `where` picks two of its variables from among themselves and their average."""
        picks = {}
        for place in self.carried:
            calls = [x for x in in_scope(self._values.get(place, ())) if isinstance(x, ast.Call)]
            picked = [x.args[1:] for x in calls if last_name(x.func) == "where"]
            if picked and all(place_of(x) for options in picked for x in options):
                picks[place] = {place_of(x) for options in picked for x in options}
        for middle, values in self._values.items():
            ends = {place for place, options in picks.items() if middle in options}
            if len(ends) > 1 and all(_is_mean(x, ends, self._values.keys()) for x in values):
                return True
        return False


def _is_mean(value: ast.expr, ends: set[str], changing: Iterable[str]) -> bool:
    return len(used := reads_of(value).intersection(changing)) == 2 and used <= ends


def _leaves(choice: ast.If) -> bool:
    """Whether a branch ends the loop. One that raises is only a check."""
    return any(isinstance(x, ast.Break | ast.Return) for x in (*choice.body, *choice.orelse))


def _sets_flag(choice: ast.If, flags: set[str]) -> bool:
    for node in (*choice.body, *choice.orelse):
        match node:
            case ast.Assign([target], ast.Constant(bool())) if place_of(target) in flags:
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
    return any(place_of(x.args[0]) == place for x in calls)


def lucky_guesses(function: Any) -> Iterator[tuple[ast.Return, str, str, ast.expr]]:
    """Each `return x` of a solver that has found `r = f(x)` to be zero, with `r`, `x` and `f(x)`.

    A solver is a function that also calls `f` in a loop. If the loop carries `x`, it is no guess.
    """
    nodes = list(in_scope(function.body))
    loops = {x: set(in_scope(x.body)) for x in nodes if isinstance(x, ast.For | ast.While)}
    repeated = {
        place_of(x.func) for body in loops.values() for x in body if isinstance(x, ast.Call)
    }
    assignments = [x for x in nodes if isinstance(x, ast.Assign)] if repeated else []
    for node in nodes if assignments else ():
        match node:
            case ast.If(test, [ast.Return(ast.Name(guess)) as leaving]):
                names = set(map(_residual, ast.walk(test))) - {""}
                if not names or any(guess in Flow(x).carried for x in loops if node in loops[x]):
                    continue
                earlier = sorted(
                    (x for x in assignments if x.lineno < node.lineno), key=lambda x: -x.lineno
                )
                copies = {
                    guess,
                    *(place_of(x.targets[0]) for x in earlier if place_of(x.value) == guess),
                }
                for each in earlier:
                    match each:
                        case ast.Assign([ast.Name(name)], ast.Call(f, [ast.Name(at), *_]) as call):
                            if name in names and at in copies and place_of(f) in repeated:
                                yield leaving, name, at, call
                                break


def tail_calls(function: Any, name: str) -> dict[ast.Return, list[ast.Call]]:
    """The statements with which it ends by calling itself."""
    found, own = {}, {name, *(f"{first}.{name}" for first in parameters(function)[:1])}
    for node in in_scope(function.body):
        if isinstance(node, ast.Return) and (value := node.value):
            results = [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]
            if calls := [x for x in results if isinstance(x, ast.Call) and place_of(x.func) in own]:
                found[node] = calls
    return found
