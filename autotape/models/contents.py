"""The state that a model holds, by name."""

import collections
import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.runtime.module import Holder, Parts
from autotape.runtime.tensor import Tensor
from autotape.runtime.variable import Variable
from autotape.transforms.holdings import walk

_HOLD_NOTHING = frozenset({Variable, Tensor, int, float, bool, str, type(None)})
_LIBRARIES = ("autotape", "jax", "numpy", "scipy")  # Their functions' closures hold caches.


class Contents:
    """What `is_wanted` in a root, once each, under the first path to it.

    Closures and distributions are searched last, so that they never rename an attribute's Variable.

    Attributes:
        found: Sorted by path.
        enclosed: The paths that lead through a closure or a distribution.
    """

    def __init__(self, root: Any, is_wanted: Callable[[Any], bool]) -> None:
        self.enclosed: set[str] = set()
        self._first: dict[int, tuple[str, Any]] = {}  # By id; the item keeps that unique
        self._aliases: dict[str, str] = {}  # From a further path of a shared thing to its first
        found: dict[str, Any] = {}
        tensors: dict[int, str] = {}
        for path, item, is_enclosed in self._everything(root):
            if is_wanted(item):
                if found.setdefault(path, item) is not item:
                    raise InvalidArgumentError(
                        f"Two different things have the path {path!r}. Rename a key or an "
                        "attribute."
                    )
                if is_enclosed:
                    self.enclosed.add(path)
            elif type(item) is Tensor:
                tensors[id(item)] = path
            elif type(item) in (set, frozenset) and any(isinstance(x, Holder) for x in item):
                raise InvalidArgumentError(
                    f"{path!r} is a set, whose members have no names or order. Use a list or a "
                    "dict."
                )
        self.found = {path: found[path] for path in sorted(found)}
        if tensors:
            self._refuse_views(tensors)

    def first_path(self, path: str) -> str:
        """The path under which a shared thing is found, given any that leads to it."""
        if path in self.found:
            return path
        first = ""
        for name in path.split("."):
            first = _joined(first, name)
            first = self._aliases.get(first, first)
        return first

    def _everything(self, root: Any) -> Iterator[tuple[str, Any, bool]]:
        pending, first = collections.deque([("", root)]), self._first
        while pending:
            prefix, start = pending.popleft()
            is_enclosed = bool(first)
            steps = [("", start, False)] if id(start) in first else walk(start)
            for path, item, is_opened in steps:
                path = _joined(prefix, path) if prefix else path
                if (known := first.get(id(item))) is not None:
                    self._aliases.setdefault(path, known[0])
                    continue
                first[id(item)] = path, item
                yield path, item, is_enclosed
                if not is_opened and type(item) not in _HOLD_NOTHING:
                    pending += [(_joined(path, name), x) for name, x in _enclosed_in(item)]

    def _refuse_views(self, tensors: dict[int, str]) -> None:
        for name, variable in self.found.items():
            for view in variable._live_views() if isinstance(variable, Variable) else ():
                if id(view) in tensors:
                    raise InvalidArgumentError(
                        f"{tensors[id(view)]!r} was made from the Variable {name!r} by a "
                        "transpose, a reshape or a slice. That is a copy, which neither follows "
                        "the Variable nor passes it a gradient. Take the view where it is used, or "
                        "in a property. To keep the present values, store view.copy()."
                    )


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def _enclosed_in(item: Any) -> Parts:
    """The parts of what `walk` takes for a leaf."""
    if isinstance(item, type | types.ModuleType):
        return []
    if isinstance(item, types.FunctionType):
        if str(item.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES:
            return _bound_in(item)
    attributes = getattr(item, "__dict__", {})
    if "__wrapped__" in attributes:
        return [("", attributes["__wrapped__"])]
    is_frozen = type(item).__module__.startswith("scipy.stats")
    names = ("args", "kwds") if is_frozen else getattr(type(item), "_autotape_data", ())
    return [(name, attributes[name]) for name in names if name in attributes]


def _bound_in(f: types.FunctionType) -> Parts:
    """Its closure, its default arguments and its attributes. Globals belong to no model."""
    code, parts = f.__code__, {}
    for name, cell in zip(code.co_freevars, f.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The name is not bound yet.
            parts[name] = cell.cell_contents
    positional = code.co_varnames[: code.co_argcount]
    parts |= zip(positional[::-1], (f.__defaults__ or ())[::-1], strict=False)
    return (vars(f) | parts | (f.__kwdefaults__ or {})).items()
