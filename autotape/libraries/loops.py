"""Finds, from its syntax, what ends a loop, and whether it may be a search or a solver."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from autotape.libraries.flows import (
    Flow,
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
CLOSENESS = frozenset({"allclose", "isclose"})
_SUMS, _PRODUCTS = (ast.Add, ast.Sub), (ast.Mult, ast.Div)


class Loop(Flow):
    def __init__(self, node: Any, calls: Iterable[ast.Call] = ()) -> None:
        super().__init__(node, calls)
        self.yields = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in in_scope(node.body))
        self.tests = self._tests_of_convergence()

    def _tests_of_convergence(self) -> set[Any]:
        """The comparisons that end it by what it carries."""
        nodes = list(in_scope(self._body))
        if not self.carried or self.yields:
            return set()
        inner = {y for x in nodes if isinstance(x, ast.For | ast.While) for y in in_scope(x.body)}
        flags = set().union(*map(reads_of, self._head))
        choices = [x for x in nodes if isinstance(x, ast.If) and x not in inner]
        tests = self._head + [x.test for x in choices if _leaves(x) or _sets_flag(x, flags)]
        tests += [x for flag in set().union(*map(reads_of, tests)) for x in self._of(flag)]
        return {x for x in in_scope(tests) if x not in inner and self._measures_progress(x)}

    def _of(self, place: str) -> list[ast.expr]:
        return self._values.get(place, [])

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
        return any(_is_call_at(value, place) for value in values for place in self.places)

    def _feeds(self, place: str, reads: set[str]) -> bool:
        """Whether they are computed from it within one trip."""
        return overlaps(place, self._behind(reads, self.carried))

    def states(self) -> tuple[int, ...]:
        """Those that it computes from themselves and from others that it carries."""
        return tuple(
            i
            for i, place in enumerate(self.carried)
            if self._feeds(place, self._sources[place])
            and any(self._feeds(x, self._sources[place]) for x in self.carried if x != place)
        )

    def iteration(self) -> tuple[tuple, set[ast.AST]]:
        """The fields of `warm_starts.Iteration`, and the tests that follow a step of Newton's."""
        behind = self._behind(set().union(*map(reads_of, self.tests)))
        own = [x for x in self.carried if overlaps(x, self._behind(self._sources[x]))]
        tested = [x for x in own if overlaps(x, behind)]
        unknowns = [x for x in tested if not self._only_gathers(x)]
        steps = [step for x in unknowns for op, step in self._steps(x) if type(op) in _SUMS]
        steps = [x for x in steps if isinstance(x, ast.Call) or self._divides(x)]
        lines = [x.lineno for x in in_scope(steps) if hasattr(x, "lineno")]
        head = set(in_scope(self._head))
        later = {x for x in self.tests if lines and (x in head or x.lineno >= min(lines))}
        numbers = [tuple(map(self.carried.index, places)) for places in (tested, unknowns)]
        is_steered = len(tested) > 1 and self._behind(set(tested)) <= {*self.places}
        return (*numbers, bool(steps), is_steered), later

    def _resolved(self, value: ast.expr) -> list[ast.expr]:
        """What the loop assigns to it, if it is a variable that lasts only for a trip."""
        place = place_of(value)
        return (place not in self.carried and self._of(place)) or [value]

    def _steps(self, place: str) -> Iterator[tuple[ast.operator | None, ast.expr]]:
        """The operator and the `step` of each `place = place - step` and its kin, or else None."""
        for value in self._of(place):
            if op := self._augmented.get(value):
                yield from ((op, x) for x in self._resolved(value))
                continue
            for x in self._resolved(value):
                while isinstance(x, ast.BinOp) and isinstance(x.left, ast.BinOp) and _is_chain(x):
                    x = ast.BinOp(x.left.left, x.op, ast.BinOp(x.left.right, x.op, x.right))
                if isinstance(x, ast.BinOp) and place in map(place_of, self._resolved(x.left)):
                    yield from ((x.op, step) for step in self._resolved(x.right))
                else:
                    yield None, x

    def _only_gathers(self, place: str) -> bool:
        """Whether it is a sum or a product of terms that do not depend on it."""
        steps = list(self._steps(place))
        return bool(steps) and all(
            type(op) in _SUMS + _PRODUCTS and not overlaps(place, self._behind(reads_of(step)))
            for op, step in steps
        )

    def _divides(self, step: ast.expr) -> bool:
        """Whether it divides by what may be a derivative, or solves a system."""
        values = [
            step,
            *(x for k in self._behind(reads_of(step), self.carried) for x in self._of(k)),
        ]
        for x in in_scope(values):
            if isinstance(x, ast.BinOp) and isinstance(x.op, ast.Div):
                if any(self._feeds(place, reads_of(x.right)) for place in self.carried):
                    return True
            elif isinstance(x, ast.Call) and "solve" in last_name(x.func):
                return True
        return False

    def _is_counter(self, place: str) -> bool:
        """Whether it only counts by constants, or only lists results."""
        return place in self.updated - self.filled and all(
            isinstance(x, ast.Constant) and type(self._augmented.get(x, ast.Add())) in _SUMS
            for x in self._of(place)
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


def _is_chain(x: ast.BinOp) -> bool:
    """Whether it is `a + b - c` or `a * b / c`."""
    kinds = {type(x.op), type(getattr(x.left, "op", None))}
    return kinds <= {*_SUMS} or kinds <= {*_PRODUCTS}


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


def lucky_guesses(function: Any) -> Iterator[tuple[ast.Return, str]]:
    """Each `return x` of a solver that has found `r = f(x)` to be zero, with `r`.

    A solver is a function that also calls `f` in a loop. The `Search` sees to returns from that.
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
                if not names or any(node in body for body in loops.values()):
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
                        case ast.Assign([ast.Name(name)], ast.Call(f, [ast.Name(at), *_])):
                            if name in names and at in copies and place_of(f) in repeated:
                                yield leaving, name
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
