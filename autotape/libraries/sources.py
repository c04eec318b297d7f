"""The text of each hooked module, from which its functions' twins are compiled when first called."""

import ast
import functools
import warnings
from collections.abc import Iterator
from types import CodeType

from autotape.ir.caches import memoized

Function = ast.FunctionDef | ast.Lambda
# A function: its module's place in `_sources`, its line and column, and the class around it
Key = tuple[int, int, int, str]

_PARSING = "<autotape's import hook>"
FUNCTION_SCOPES = (
    ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp,
    ast.GeneratorExp,
)  # fmt: skip


class Source:
    """One for each time that a module runs: after a reload, old functions keep their old text."""

    def __init__(self, text: str, path: str) -> None:
        self.text, self.path = text, path
        _sources.append(self)
        self.number = _sources.index(self)  # Another thread may have added one meanwhile.

    def parsed(self) -> ast.Module:
        """A new tree. Its warnings, as of bad escapes, were given when the library was installed."""
        warnings.filterwarnings("ignore", module=_PARSING)
        try:
            return ast.parse(self.text, _PARSING)
        except SyntaxError as error:
            error.filename = self.path
            raise

    @functools.cached_property
    def code(self) -> CodeType:
        """The module as it is without the hook."""
        return compile(self.parsed(), self.path, "exec", dont_inherit=True)


_sources: list[Source] = []


def source_of(key: Key) -> Source:
    return _sources[key[0]]


def source_at(path: str) -> Source:
    return next(source for source in reversed(_sources) if source.path == path)


@memoized("trees of hooked modules", 16)
def tree_of(source: Source) -> ast.Module:
    """It is shared, so copy what is to be changed."""
    return source.parsed()


def function_at(key: Key) -> Function:
    _, line, column, _ = key
    nodes: list[ast.AST] = [tree_of(source_of(key))]
    for node in nodes:
        if isinstance(node, Function) and (node.lineno, node.col_offset) == (line, column):
            return node
        if getattr(node, "end_lineno", line) >= line and _first_line(node) <= line:
            nodes += ast.iter_child_nodes(node)
    raise LookupError(key)


def _first_line(node: ast.AST) -> int:
    return getattr((getattr(node, "decorator_list", None) or [node])[0], "lineno", 0)


def parameters(function: Function) -> list[str]:
    given = function.args
    named = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
    return [parameter.arg for parameter in named if parameter is not None]


def statements(function: Function) -> list[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else list(function.body)


def names_in(function: Function) -> set[str]:
    """Of the variables that it or a function inside it mentions."""
    nodes = [node for statement in statements(function) for node in ast.walk(statement)]
    declared = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
    return declared | {node.id for node in nodes if isinstance(node, ast.Name)}


def own_nodes(function: Function) -> Iterator[ast.AST]:
    """Those of its body that are in no inner scope."""
    nodes = statements(function)
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTION_SCOPES, ast.ClassDef)):
            nodes += ast.iter_child_nodes(node)


def inner_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from inner_codes(constant)
