"""Rewrites a function into its twin. With `A` for `support.py`:

    f(x)              A.redirected(f)(x)
    a[i]              A.item(a, i)
    a[i] = x          A.target(a, scope)[i] = x
    a += x            a = A.in_place("iadd", a, x, scope)
    a / b, a @ b      A.divide(a, b), A.matmul(a, b)
    (a == b).all()    A.equal_throughout(a, b).all()
    x == self.last    A.compared_with_state(x, self.last) ...
    except E:         except E: A.reraise_refusal()
    f"{x}", "%g" % x  A.formatted(x, ...), A.interpolated("%g", x)
    a < b, a loop     See `watching.py`.
    if x == 0: ...    See `special_cases.py`.

`scope` carries the function's variables, so that a write can replace the array that they refer to.
"""

import ast
import copy
from typing import Any

from autotape.libraries.flows import WRITING, last_name
from autotape.libraries.loops import MAGNITUDES
from autotape.libraries.memory import Memory
from autotape.libraries.nodes import HIDDEN, LOAD, STORE, Builder
from autotape.libraries.sources import names_in, parameters
from autotape.libraries.special_cases import SpecialCases
from autotape.libraries.watching import watch_searches
from autotape.support.location import HOOK_GLOBAL

_SCOPE, _OWNER, _INDEX = (f"{HIDDEN}{name}__" for name in ("scope", "owner", "index"))
_IN_PLACE = {
    ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.Div: "itruediv", ast.Pow: "ipow",
    ast.MatMult: "imatmul", ast.Mod: "imod", ast.FloorDiv: "ifloordiv",
}  # fmt: skip
_UNCHANGED = frozenset({ast.Name, ast.Constant, ast.Load, ast.Store})
_INDEXED_FUNCTIONS = frozenset({"r_", "c_", "mgrid", "ogrid"})
_REDUCTIONS = {("all", ast.Eq): "equal_throughout", ("any", ast.NotEq): "unequal_anywhere"}


def rewrite(function: ast.FunctionDef, name: str, is_method: bool) -> None:
    watch_searches(function, name)
    _Rewriter().visit(function)
    if is_method:
        make = Builder(function, is_point=True)
        noting = make.support("note_method_call", *map(make.name, parameters(function)))
        function.body.insert(0, ast.Expr(noting, **make.place))


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._first: list[str] = []  # The first parameter of the innermost function, if it has one
        self._writes = 0
        self._memory: Any = None  # Of the innermost function
        self._cases: Any = None  # Of the innermost function
        self._gaps: set[ast.AST] = set()  # The operands of `abs` and its kin, in comparisons

    def visit(self, node: Any) -> Any:
        new = node if type(node) in _UNCHANGED else super().visit(node)
        return self._cases.watched(node, new) if self._cases else new

    def _scope(self, make: Builder) -> ast.expr:
        self._writes += 1
        return make.name(_SCOPE)

    def visit_FunctionDef(self, node: Any) -> Any:
        make, names = Builder(node, is_point=True), parameters(node)
        outer, self._first, writes = self._first, names[:1], self._writes
        memory, self._memory = self._memory, Memory(node)
        cases, self._cases = self._cases, SpecialCases(node)
        self.generic_visit(node)
        self._cases.complete(node)
        self._first, self._memory, self._cases = outer, memory, cases
        node.decorator_list = [make.support("redirected", x) for x in node.decorator_list]
        if self._writes > writes:
            variables = {*names, *names_in(node)} - {_SCOPE, HOOK_GLOBAL}
            scope = make.assign(make.name(_SCOPE, STORE), make.scope(variables))
            node.body.insert(ast.get_docstring(node, clean=False) is not None, scope)
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Call(self, node: ast.Call) -> ast.expr:
        make, name = Builder(node), last_name(node.func)
        if _is_added(node.func):
            if name in ("ordered", "converges"):
                self._note_gaps(node)
            return self.generic_visit(node)  # type: ignore[return-value]
        is_bare = isinstance(node.func, ast.Name) and not node.args and not node.keywords
        if is_bare and name == "super" and self._first:
            return make.support("parent", make.name("__class__"), make.name(self._first[0]))
        if is_bare and name in ("locals", "vars"):
            return make.support("visible", node)
        if node.args:
            node.args[0] = _reduced_comparison(name, node.args[0])
        elif isinstance(node.func, ast.Attribute):
            node.func.value = _reduced_comparison(name, node.func.value)
        are_kept = self._are_kept(*node.args[:2]) if name == "isclose" else ()
        self.generic_visit(node)
        if any(are_kept):
            function = make.support("redirected", node.func)
            node.func = make.support("beside_state", function, make.constant(are_kept))
        elif name in WRITING or any(keyword.arg == "out" for keyword in node.keywords):
            node.func = make.support("writing", node.func, self._scope(make))
        else:
            node.func = make.support("redirected", node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr == "__class__" and isinstance(node.ctx, ast.Load):
            return Builder(node).support("class_of", node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        make, name = Builder(node), last_name(node.value)
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = make.support("target", node.value, self._scope(make))
        elif name in _INDEXED_FUNCTIONS:
            node.value = make.support("indexed", node.value)
        elif isinstance(node.ctx, ast.Load) and not _is_basic(node.slice):
            return make.support("item", node.value, node.slice)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        make, target = Builder(node), node.target
        if type(node.op) not in _IN_PLACE:  # No gradient passes through bits.
            return self.generic_visit(node)
        kept = {}  # The parts of the target, which Python evaluates only once
        if not isinstance(target, ast.Name):
            kept[_OWNER], target.value = self.visit(target.value), make.name(_OWNER)
        if isinstance(target, ast.Subscript):
            kept[_INDEX], target.slice = self.visit(target.slice), make.name(_INDEX)
        old = copy.copy(target)
        old.ctx = LOAD
        operator = make.constant(_IN_PLACE[type(node.op)])
        new = make.support("in_place", operator, old, self.visit(node.value), self._scope(make))
        return [
            *(make.assign(make.name(name, STORE), value) for name, value in kept.items()),
            make.assign(self.visit(target), new),
            *(ast.Delete([make.name(name, ast.Del())], **make.place) for name in kept),
        ]

    def _are_kept(self, *operands: ast.expr) -> tuple[bool, ...]:
        if len(operands) < 2 or any(isinstance(x, ast.Constant | ast.Starred) for x in operands):
            return ()
        return tuple(map(self._memory.is_kept, operands))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        is_gap = node in self._gaps and isinstance(node.op, ast.Sub)
        are_kept = self._are_kept(node.left, node.right) if is_gap else ()
        is_template = isinstance(getattr(node.left, "value", None), str)
        self.generic_visit(node)
        if any(are_kept):
            return _with_state(Builder(node), "sub", node.left, node.right, are_kept)
        if isinstance(node.op, ast.Mod) and is_template:
            return Builder(node).support("interpolated", node.left, node.right)
        if isinstance(node.op, ast.MatMult):
            return Builder(node).support("matmul", node.left, node.right)
        is_nonzero = isinstance(node.right, ast.Constant) and node.right.value
        if isinstance(node.op, ast.Div) and not is_nonzero:
            return Builder(node).support("divide", node.left, node.right)
        return node

    def _note_gaps(self, comparison: ast.expr) -> None:
        for part in ast.walk(comparison):
            if isinstance(part, ast.Call) and last_name(part.func) in MAGNITUDES:
                self._gaps.update(part.args)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        are_kept = self._are_kept(node.left, node.comparators[0]) or (False, False)
        self._note_gaps(node)
        self.generic_visit(node)
        make, (left, right) = Builder(node), (node.left, node.comparators[0])
        if len(node.ops) > 1 or not isinstance(node.ops[0], ast.Eq | ast.NotEq):
            return node
        are_state = tuple(
            type(x) is ast.Attribute or are_kept[i] for i, x in enumerate((left, right))
        )
        if not any(are_state) or any(isinstance(x, ast.Constant) for x in (left, right)):
            return node
        name = "eq" if isinstance(node.ops[0], ast.Eq) else "ne"
        return _with_state(make, name, left, right, are_state)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        make, parts = Builder(node), []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                spec = self.visit(part.format_spec or make.constant(""))
                conversion = make.constant(part.conversion)
                part = make.support("formatted", self.visit(part.value), conversion, spec)
            parts.append(part)
        return make.support("join", make.constant(""), ast.List(parts, LOAD, **make.place))

    def visit_Try(self, node: ast.Try) -> ast.Try:
        """A `return` in `finally` drops the exception."""
        self.generic_visit(node)
        if any(isinstance(x, ast.Return) for x in node.finalbody):
            make = Builder(node.finalbody[-1], is_point=True)
            node.finalbody.insert(-1, ast.Expr(make.support("reraise_refusal"), **make.place))
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        self.generic_visit(node)
        make = Builder(node, is_point=True)
        node.body.insert(0, ast.Expr(make.support("reraise_refusal"), **make.place))
        return node

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        """`case float():` asks as `isinstance` does. A pattern takes its class only by a name."""
        make, before = Builder(node, is_point=True), []
        for case in node.cases:
            for part in ast.walk(case.pattern):
                if isinstance(part, ast.MatchClass):
                    name = f"{HIDDEN}class_{part.lineno}_{part.col_offset}__"
                    value = make.support("matching", part.cls)
                    before.append(make.assign(make.name(name, STORE), value))
                    part.cls = make.name(name)
        self.generic_visit(node)
        return [*before, node]


def _is_added(function: ast.expr) -> bool:
    owner = getattr(function, "value", None)
    return isinstance(owner, ast.Name) and owner.id.startswith(HIDDEN)


def _with_state(make: Builder, name: str, x: ast.expr, y: ast.expr, are_state: tuple) -> ast.expr:
    return make.support("compared_with_state", make.constant(name), x, y, make.constant(are_state))


def _is_basic(index: ast.expr) -> bool:
    """Whether it surely holds no array."""
    if isinstance(index, ast.Tuple):
        return all(map(_is_basic, index.elts))
    return isinstance(getattr(index, "operand", index), ast.Constant | ast.Slice)


def _reduced_comparison(reduction: str, node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        if name := _REDUCTIONS.get((reduction, type(node.ops[0]))):  # type: ignore[arg-type]
            return Builder(node).support(name, node.left, node.comparators[0])
    return node
