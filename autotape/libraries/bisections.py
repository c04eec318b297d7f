"""Refuses the slope of a library's bisection.

Recorded values only steer a bisection, so its result has the slope of the first bracket, which is
not that of the root. A loop bisects if something that it halves moves half as far at each step,
while a comparison of recorded values changes its answer. A line search or a refined grid also
halves, but its comparison changes only once.
"""

import ast
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.gradients.forward import forward_errors_postponed
from autotape.libraries.sources import FUNCTION_SCOPES
from autotape.libraries.values import is_recorded
from autotape.numpy._arrays.array import unproxied
from autotape.numpy._arrays.host import can_be_read, value_of
from autotape.numpy._arrays.python_numbers import as_float
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import with_rule
from autotape.support.location import user_location

ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_SIGNS = frozenset({"copysign", "sign", "signbit"})
_VARIABLES = (ast.Name, ast.Attribute, ast.Subscript)
_ENOUGH = 5  # Halvings in a row
_CERTAIN = 16  # After these, rounding may spoil the pattern.
_PATIENCE = 64  # Iterations, after which a loop that is not halving is no longer watched


def watched_in(loop: ast.For | ast.While) -> tuple[list[Any], list[Any]]:
    """Its halvings and its decisions, or neither if it cannot be a bisection."""
    parts = [loop.test, *loop.body] if isinstance(loop, ast.While) else list(loop.body)
    nodes = list(_outside_inner_loops(parts))
    halvings, decisions = list(filter(_is_halving, nodes)), list(filter(_is_decision, nodes))
    return (halvings, decisions) if halvings and decisions else ([], [])


def is_midpoint(halving: ast.AST) -> bool:
    return any(isinstance(node, ast.Add | ast.Call) for node in ast.walk(halving))


def _outside_inner_loops(nodes: list[Any]) -> Iterator[ast.AST]:
    for node in nodes:
        if not isinstance(node, (*FUNCTION_SCOPES, ast.ClassDef, ast.For, ast.While)):
            yield node
            nodes += ast.iter_child_nodes(node)


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) and node.args else None
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _is_decision(node: Any) -> bool:
    if isinstance(node, ast.Compare):
        return len(node.ops) == 1 and type(node.ops[0]) in ORDERINGS
    return _called(node) in _SIGNS and not isinstance(node.args[-1], ast.Starred)


def _is_halving(node: Any) -> bool:
    if isinstance(node, ast.AugAssign):
        return isinstance(node.target, ast.Name) and _halves(node.op, node.value)
    if not isinstance(node, ast.BinOp):
        return _called(node) in ("mean", "average") and len(getattr(node.args[0], "elts", ())) == 2
    if isinstance(node.op, ast.Mult) and _halves(node.op, node.left):
        return _is_end_or_width(node.right)
    return _halves(node.op, node.right) and _is_end_or_width(node.left)


def _halves(op: ast.operator, by: ast.expr) -> bool:
    return isinstance(by, ast.Constant) and (type(op), by.value) in ((ast.Div, 2), (ast.Mult, 0.5))


def _is_end_or_width(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return isinstance(node.left, _VARIABLES) and isinstance(node.right, _VARIABLES)
    return isinstance(node, ast.Name)


def _values(x: Any) -> Any:
    """Its own float or array, or None if it has no real values now."""
    if issubclass(type(x), Operand):
        x = value_of(unproxied(x)) if can_be_read(x) else None
    if isinstance(x, float | int | np.floating | np.bool_):
        return float(x)
    return x.astype(float) if type(x) is np.ndarray and x.dtype.kind in "biuf" else None


def _are_alike(x: Any, y: Any) -> bool:
    return y is not None and getattr(x, "shape", ()) == getattr(y, "shape", ())


def _largest(x: Any) -> Any:
    return x.max(initial=0) if type(x) is np.ndarray else x


class Search:
    """Watches one run of a loop. Each element of an array has its own counts."""

    def __init__(self) -> None:
        self._iteration = self._switches = 0
        self._is_watching = True
        self._halvings: dict[str, tuple] = {}  # The last value and step, the count, and when
        self._decisions: dict[int, tuple] = {}  # The last answer, and how often it has changed
        self._steering: Any = None
        self._zero: Any = None

    def advance(self) -> None:
        self._iteration += 1
        if self._iteration == _PATIENCE and not self._is_halving():
            self._is_watching = False
            self._halvings.clear()

    def compare(self, site: int, name: str, x: Any, y: Any) -> Any:
        answer = getattr(operator, name)(x, y)
        if self._is_watching:
            self._decide(site, _values(answer), x, y)
        return answer

    def signed(self, site: int, x: Any) -> Any:
        if self._is_watching and (values := _values(x)) is not None:
            self._decide(site, values < 0, x)
        return x

    def _decide(self, site: int, answer: Any, *operands: Any) -> None:
        last, count = self._decisions.get(site, (None, 0))
        if answer is None or not _are_alike(answer, last):
            count = 0
        elif _largest(changed := answer != last):
            if recorded := [x for x in operands if isinstance(x, Operand) and is_recorded(x)]:
                count = count + changed
                self._switches, self._steering = max(self._switches, _largest(count)), recorded[0]
        self._decisions[site] = answer, count

    def halved(self, site: str, switches: int, x: Any, factor: Any = None) -> Any:
        """`x`, or the `factor` that is about to halve it. It is marked once the loop bisects."""
        result = x if factor is None else factor
        if not self._is_watching or (value := _values(x)) is None:
            return result
        last, last_step, count, _ = self._halvings.get(site, (None, np.nan, 0, 0))
        if not _are_alike(value, last):
            step, count = np.nan, 0
        elif type(value) is float:
            step, count = _counted(value, last, last_step, count)
        else:
            with np.errstate(all="ignore"):
                step, count = _counted(value, last, last_step, count)
        self._halvings[site] = value, step, count, self._iteration
        if self._switches < switches or _largest(count) < _ENOUGH:
            return result
        return result + self._mark()

    def _is_halving(self) -> bool:
        return any(
            when >= self._iteration - 1 and _largest(count) >= _ENOUGH
            for _, _, count, when in self._halvings.values()
        )

    def _mark(self) -> Any:
        """A zero that refuses a gradient, unless the loop goes on to finish by another method."""
        line = user_location()

        def rule(*_: Any) -> list[None]:
            if self._is_halving():
                raise CutGradientError(
                    f"At {line}, a loop finds its result by bisection, which gives it no slope. "
                    "Use another of the library's methods, or solve the same equation with "
                    "autotape.scipy.optimize.brentq on the library's forward function."
                )
            return [None]

        if self._zero is None:
            with forward_errors_postponed():
                zero = with_rule("bisection", [self._steering], [np.float64(-0.0)], rule)[0]
            self._zero = as_float(zero[()])
        return self._zero


def _counted(value: Any, last: Any, last_step: Any, count: Any) -> tuple[Any, Any]:
    """The step, and how many in a row have been half of the one before."""
    step = abs(value - last)
    is_half = abs(2 * step - last_step) < 1e-3 * step
    return step, (count + is_half) * (is_half | (step == 0) | (count >= _CERTAIN))
