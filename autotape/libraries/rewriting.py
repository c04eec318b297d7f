"""Rewrites a function into its twin. With `A` for `support.py`:

    f(x)              A.redirected(f)(x)
    a[i]              A.item(a, i)
    a[i] = x          A.target(a, scope)[i] = x
    a += x            a = A.in_place("iadd", a, x, scope)
    a / b, a @ b      A.divide(a, b), A.matmul(a, b)
    (a == b).all()    A.equal_throughout(a, b).all()
    x == self.last    A.compared_with_state(x, self.last) ...
    except E:         except E: A.reraise_refusal()

`scope` carries the function's variables, so that a write can replace the array that they refer to.
"""

import ast
import copy
from typing import Any

from autotape.libraries.nodes import LOAD, STORE, Builder
from autotape.libraries.sources import names_in, parameters
from autotape.support.location import HOOK_GLOBAL

HIDDEN = "__autotape_"  # The start of each variable that a twin adds
_SCOPE, _OWNER, _INDEX = (f"{HIDDEN}{name}__" for name in ("scope", "owner", "index"))
_IN_PLACE = {
    ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.Div: "itruediv", ast.Pow: "ipow",
    ast.MatMult: "imatmul", ast.Mod: "imod", ast.FloorDiv: "ifloordiv",
}  # fmt: skip
_UNCHANGED = frozenset({ast.Name, ast.Constant, ast.Load, ast.Store})
# NumPy's functions and methods that write into their first argument
WRITING = frozenset("at copyto fill fill_diagonal place put put_along_axis putmask".split())
_INDEXED_FUNCTIONS = frozenset({"r_", "c_", "mgrid", "ogrid"})
_REDUCTIONS = {("all", ast.Eq): "equal_throughout", ("any", ast.NotEq): "unequal_anywhere"}


def rewrite(function: ast.FunctionDef, is_method: bool) -> None:
    _Rewriter().visit(function)
    if is_method:
        make = Builder(function, is_point=True)
        noting = make.support("note_holder", make.name(parameters(function)[0]))
        function.body.insert(0, ast.Expr(noting, **make.place))


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._first: list[str] = []  # The first parameter of the innermost function, if it has one
        self._writes = 0

    def visit(self, node: Any) -> Any:
        return node if type(node) in _UNCHANGED else super().visit(node)

    def _scope(self, make: Builder) -> ast.expr:
        self._writes += 1
        return make.name(_SCOPE)

    def visit_FunctionDef(self, node: Any) -> Any:
        make, names = Builder(node, is_point=True), parameters(node)
        outer, self._first, writes = self._first, names[:1], self._writes
        self.generic_visit(node)
        self._first = outer
        node.decorator_list = [make.support("redirected", x) for x in node.decorator_list]
        if self._writes > writes:
            variables = {*names, *names_in(node)} - {_SCOPE, HOOK_GLOBAL}
            scope = make.assign(make.name(_SCOPE, STORE), make.scope(variables))
            node.body.insert(ast.get_docstring(node, clean=False) is not None, scope)
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Call(self, node: ast.Call) -> ast.expr:
        make, name = Builder(node), _last_name(node.func)
        is_bare = isinstance(node.func, ast.Name) and not node.args and not node.keywords
        if is_bare and name == "super" and self._first:
            return make.support("parent", make.name("__class__"), make.name(self._first[0]))
        if is_bare and name in ("locals", "vars"):
            return make.support("visible", node)
        if node.args:
            node.args[0] = _reduced_comparison(name, node.args[0])
        elif isinstance(node.func, ast.Attribute):
            node.func.value = _reduced_comparison(name, node.func.value)
        self.generic_visit(node)
        if name in WRITING or any(keyword.arg == "out" for keyword in node.keywords):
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
        make, name = Builder(node), _last_name(node.value)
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

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            return Builder(node).support("matmul", node.left, node.right)
        is_nonzero = isinstance(node.right, ast.Constant) and node.right.value
        if isinstance(node.op, ast.Div) and not is_nonzero:
            return Builder(node).support("divide", node.left, node.right)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        make, (left, right) = Builder(node), (node.left, node.comparators[0])
        if len(node.ops) > 1 or not isinstance(node.ops[0], ast.Eq | ast.NotEq):
            return node
        are_state = tuple(isinstance(x, ast.Attribute) for x in (left, right))
        if not any(are_state) or any(isinstance(x, ast.Constant) for x in (left, right)):
            return node
        operator = make.constant("eq" if isinstance(node.ops[0], ast.Eq) else "ne")
        return make.support("compared_with_state", operator, left, right, make.constant(are_state))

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


def _is_basic(index: ast.expr) -> bool:
    """Whether it surely holds no array."""
    if isinstance(index, ast.Tuple):
        return all(map(_is_basic, index.elts))
    return isinstance(getattr(index, "operand", index), ast.Constant | ast.Slice)


def _last_name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _reduced_comparison(reduction: str, node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        if name := _REDUCTIONS.get((reduction, type(node.ops[0]))):  # type: ignore[arg-type]
            return Builder(node).support(name, node.left, node.comparators[0])
    return node
