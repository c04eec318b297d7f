"""Finds the user's line, or operator, behind a call into autotape."""

import contextlib
import dis
import os
import sys
import warnings
from types import CodeType, FrameType

import jax
import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Calls also pass through these on their way in: `jax.tree.map`, NumPy's dispatch, `with` blocks.
_LIBRARIES = (
    _PACKAGE,
    os.path.dirname(jax.__file__) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.contextmanager.__code__.co_filename,
)

# Their frames are passed over in the search for a package that the import hook should be given.
_NOT_HOOKABLE = frozenset(
    {"autotape", "jax", "jaxlib", "numba", "numpy", "pandas", "scipy", *sys.stdlib_module_names}
) - {"__main__"}
HOOK_GLOBAL = "__autotape__"  # The one global that the import hook adds to a module

# The user's code, the offset of its current instruction, and the name of the function it called.
# Unlike a frame, it keeps no local variable alive.
Site = tuple[CodeType, int, str]


_PERCENT = {
    (instruction.opcode, instruction.arg)
    for instruction in dis.get_instructions(compile("x = a % b; a %= b", "", "exec"))
    if instruction.opname == "BINARY_OP"
}


def is_called_by_percent() -> bool:
    """Whether the `%` operator called the special method that calls this.

    `"%f" % x` asks for `x.__float__()` just as `math.exp(x)` does, and passes no other sign.
    """
    frame = sys._getframe(1).f_back
    return frame is not None and tuple(frame.f_code.co_code[frame.f_lasti :][:2]) in _PERCENT


def user_site(called: str = "") -> Site:
    """The nearest frame outside autotape, or the outermost frame. `line_of` does the slow part.

    Compiled functions have no frames, so one that the user called gives its own name as `called`.
    """
    frame = sys._getframe(1)
    code = frame.f_code
    while code.co_filename.startswith(_LIBRARIES) and (outer := frame.f_back) is not None:
        frame, called, code = outer, code.co_name, outer.f_code
    return code, frame.f_lasti, called


def hook_remedy() -> str:
    """For the error about a value that leaves its tape: how the import hook would help there."""
    frame: FrameType | None = sys._getframe(1)
    called = ""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _NOT_HOOKABLE:
            break
        frame, called = frame.f_back, package
    if called in ("jax", "jaxlib"):  # Code that calls JAX needs `lift`, which the error names too.
        return ""
    if frame is None or package == "__main__":
        return ' If a library does this, call at.install_import_hook("its_name") before its import.'
    line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    if HOOK_GLOBAL in frame.f_globals:
        return f" The import hook cannot follow what {package} does at {line}."
    return (
        f" To differentiate {package} as it is, which does this at {line}, call "
        f'at.install_import_hook("{package}") before it is imported.'
    )


def line_of(site: Site) -> str:
    """`file:line`."""
    code, offset, _ = site
    lines = (line for start, stop, line in code.co_lines() if start <= offset < stop)
    return f"{code.co_filename}:{next(lines, None) or code.co_firstlineno}"


def user_location() -> str:
    """`file:line` of `user_site`."""
    return line_of(user_site())


def warn_user(message: str, category: type[Warning]) -> None:
    """Warns at the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_code.co_filename.startswith(_LIBRARIES) and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
