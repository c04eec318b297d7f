"""The text of each hooked module, from which a function's twin is compiled when first called."""

import ast
import contextlib
import copy
import functools
import gc
import threading
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from autotape.ir.caches import memoized

Function = ast.FunctionDef | ast.Lambda
# A function: its module's place in `_sources`, its first line, and its last line or for a lambda
# its column's complement, and the name of the class around it
Key = tuple[int, int, int, str]

_PARSING = "<autotape's import hook>"
_lock = threading.RLock()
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

    def parsed(self, text: str | None = None) -> ast.Module:
        """A new tree of it, or of a part."""
        # Warnings, as of bad escapes, were given when the library was installed.
        warnings.filterwarnings("ignore", module=_PARSING)
        try:
            with handling_trees():
                return ast.parse(self.text if text is None else text, _PARSING)
        except SyntaxError as error:
            error.filename = self.path
            raise

    @functools.cached_property
    def code(self) -> CodeType:
        """The module as it is without the hook."""
        return compile(self.parsed(), self.path, "exec", dont_inherit=True)


_sources: list[Source] = []


@contextlib.contextmanager
def handling_trees() -> Iterator[None]:
    """Pauses the garbage collector, which would scan the heap as trees grow, and free nothing.

    It could also run a finalizer during a parse, or let another thread run. Before Python 3.11.8
    the parse fails if that code parses too.
    """
    with _lock:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if was_enabled:
                gc.enable()


def source_of(key: Key) -> Source:
    return _sources[key[0]]


def source_at(path: str) -> Source:
    return next(source for source in reversed(_sources) if source.path == path)


def key_of(source: Source, function: Function, owner: str) -> Key:
    place = ~function.col_offset if isinstance(function, ast.Lambda) else function.end_lineno
    return source.number, function.lineno, place or 0, owner


def function_at(key: Key) -> Function:
    """A new tree. A `def` has lines of its own, which are far quicker to parse than its module."""
    source, (_, first, last, _) = source_of(key), key
    if last < 0:
        return copy.deepcopy(_lambdas(source)[first, ~last])
    text = "\n".join(_lines(source)[first - 1 : last])
    is_indented = text[0].isspace()
    before = "\n" * (first - 2) + "if True:\n" if is_indented else "\n" * (first - 1)
    statement: Any = source.parsed(before + text).body[0]
    return statement.body[0] if is_indented else statement


@memoized("lines of hooked modules", 16)
def _lines(source: Source) -> list[str]:
    return source.text.split("\n")


@memoized("lambdas of hooked modules", 16)
def _lambdas(source: Source) -> dict[tuple[int, int], ast.Lambda]:
    found = [node for node in ast.walk(source.parsed()) if isinstance(node, ast.Lambda)]
    return {(node.lineno, node.col_offset): node for node in found}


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
