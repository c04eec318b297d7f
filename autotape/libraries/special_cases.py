"""Finds, from its syntax, the tests by which a function may single out one point.

    if x == 0:      if A.compared(ties, case, A.eq, 0, x, 0):
        return 1        return A.unless_special(ties, 1)

`ties.py` sees which of them are ties, and refuses what the function then returns.
"""

import ast
from typing import Any

from autotape.libraries.flows import in_scope, last_name, reads_of
from autotape.libraries.loops import CLOSENESS, MAGNITUDES
from autotape.libraries.nodes import HIDDEN, LOAD, STORE, Builder
from autotape.libraries.sources import own_nodes

_TIES = f"{HIDDEN}ties__"
_SOLVING = frozenset({"closeness", "converges"})
_REPORTS = frozenset("debug error filterwarnings info print simplefilter warn warning".split())
_COUNTS = frozenset("callable hasattr isinstance len ndim shape size type".split())


class SpecialCases:
    """It reads a function after `watching.py`, which has taken its tests of convergence."""

    def __init__(self, function: Any) -> None:
        nodes: list[Any] = list(own_nodes(function))
        self._cases: dict[ast.AST, tuple[str, tuple]] = {}  # A kind, and a `ties.Case`
        assignments = [x for x in nodes if isinstance(x, ast.Assign)]
        self._values = {getattr(x.targets[0], "id", ""): x.value for x in assignments}
        if any(isinstance(x, ast.Yield | ast.YieldFrom) for x in nodes):
            return
        # A solver's ties choose among its steps, which all lead to the same solution.
        loops = [list(in_scope([x])) for x in nodes if isinstance(x, ast.For | ast.While)]
        solving = {x for loop in loops if _SOLVING & set(map(last_name, loop)) for x in loop}
        for node in [function, *(x for x in nodes if x not in solving)]:
            if isinstance(node, ast.IfExp):
                self._choice(node.test, [node.body], [node.orelse])
            elif isinstance(node, ast.Return) and _is_a_comparison(node.value):
                self._test(node.value, ([], []), False, "answer")
            elif last_name(getattr(node, "func", None)) == "where" and len(node.args) == 3:
                mask = node.args[0]
                for test in [mask, *map(self._values.get, reads_of(mask))]:
                    self._test(test, (node.args[2:], node.args[1:2]), False, "mask")
            for block in (getattr(node, name, None) for name in ("body", "orelse")):
                for i, x in enumerate(block if type(block) is list else ()):
                    if isinstance(x, ast.If):
                        rest = block[i + 1 :] if isinstance(x.body[-1], ast.Return) else []  # type: ignore[index]
                        self._choice(x.test, x.body, x.orelse or rest)

    def _choice(self, test: ast.expr, body: list[Any], other: list[Any]) -> None:
        match test, body:  # `if y > tiny: square = y * y` skips nothing that has a slope at zero.
            case ast.Call(args=[_, _, ast.Name(y), _]), [ast.Assign(value=square)] if not other:
                if ast.unparse(square) in (f"{y} * {y}", f"{y} ** 2"):
                    return
        is_solved = any(last_name(x) == "guessed" for x in in_scope(body))
        if not (is_solved or _only_reports(body) or _only_reports(other)):
            count = len(self._cases)
            self._test(test, (other, body), False, "if")
            if len(self._cases) > count and isinstance(getattr(test, "operand", test), ast.BoolOp):
                self._cases[test] = "decided", ()

    def _test(self, node: Any, branches: tuple, is_negated: bool, use: str) -> None:
        """`branches` run if the whole test is false and if it is true."""
        name = last_name(getattr(node, "func", node))
        match node:
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self._test(operand, branches, not is_negated, use)
            case ast.Call(_, [operand]) if name in ("all", "any"):
                return self._test(operand, branches, is_negated, use)
            case ast.BoolOp(_, parts):
                for part in parts:
                    self._test(part, branches, is_negated, use)
                return None
            case ast.Compare(x, [ast.Eq() | ast.NotEq() as operator], [y]):
                kind, operands = "eq" if isinstance(operator, ast.Eq) else "ne", [x, y]
            case ast.Call(_, [_, ast.Constant(order), x, _]) if name == "ordered":
                kind, operands = "small" if order in ("lt", "le") else "large", [x]
                if not _is_size(self._values.get(getattr(x, "id", None), x)):
                    return None
            case ast.Call(_, [x, y, *_]) if name in CLOSENESS:
                kind, operands = "close", [x, y]
            case ast.Call(function, operands) if use == "if" and HIDDEN not in ast.dump(function):
                kind = "asked"
            case ast.Name() | ast.Attribute() | ast.Subscript() if use == "if":
                kind, operands = "truth", [node]
            case _:
                return None
        if name not in _COUNTS and all(map(_may_be_recorded, operands)):
            # A branch that reads all that is compared, as a series does, may well have the slope.
            subjects = [self._subjects(x) for x in operands if not isinstance(x, ast.Constant)]
            reads = [set().union(*map(reads_of, branch)) for branch in branches]
            are_series = tuple(all(x & read for x in subjects) for read in reads)
            self._cases[node] = kind, (kind, use, is_negated, are_series)
        return None

    def _subjects(self, operand: ast.expr) -> set[str]:
        sizes = filter(_is_size, map(self._values.get, names := reads_of(operand)))
        return names.union(*map(reads_of, sizes)) - MAGNITUDES - {"np", "numpy", "math"}  # type: ignore[arg-type]

    def watched(self, old: ast.AST, new: Any) -> Any:
        """`new` is what `rewriting.py` has made of `old`."""
        if isinstance(old, ast.Return) and self._cases:
            make = Builder(old, is_point=True)
            value = new.value or make.constant(None)
            new.value = make.support("unless_special", make.name(_TIES), value)
        if old not in self._cases:
            return new
        make, (kind, case) = Builder(old), self._cases[old]
        start = make.name(_TIES), make.constant(case)
        if kind == "decided":
            return make.support(kind, start[0], make.support("count", start[0]), new)
        if kind == "truth":
            return make.support(kind, *start, new)
        if kind == "asked":
            return make.support(kind, *start, make.support("listen"), new)
        if isinstance(new, ast.Compare):
            function = make.support(kind).func
            new = make.call(function, new.left, new.comparators[0])
        first = {"ordered": 2, "compared_with_state": 1}.get(last_name(new.func), 0)
        new.args[:0] = *start, new.func, make.constant(first)
        new.func = make.support("compared").func
        return new

    def complete(self, function: Any) -> None:
        if self._cases:
            make = Builder(function, is_point=True)
            start = make.assign(make.name(_TIES, STORE), ast.List([], LOAD, **make.place))
            function.body.insert(ast.get_docstring(function, clean=False) is not None, start)
            end = make.support("unless_special", make.name(_TIES), make.constant(None))
            function.body.append(ast.Expr(end, **make.place))


def _is_a_comparison(node: Any) -> bool:
    name = last_name(getattr(node, "func", None))
    return isinstance(node, ast.Compare) or name == "ordered" or name in CLOSENESS


def _is_size(node: Any) -> bool:
    return last_name(getattr(node, "func", None)) in MAGNITUDES


def _may_be_recorded(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float)
    return type(node) is not ast.Starred and last_name(getattr(node, "func", node)) not in _COUNTS


def _only_reports(branch: list[Any]) -> bool:
    calls = [getattr(getattr(x, "value", None), "func", None) for x in branch]
    is_warning = all(last_name(x) in _REPORTS for x in calls)
    return bool(branch) and (is_warning or isinstance(branch[-1], ast.Raise))
