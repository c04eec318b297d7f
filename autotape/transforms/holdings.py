"""Walks over what an object holds, and names each part by its path."""

import collections
import functools
import sys
import types
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from autotape.ir.attributes import ByIdentity, freeze_any
from autotape.runtime.module import Holder, ModuleBase, Parts
from autotape.runtime.tensor import Operand
from autotape.runtime.variable import Variable
from autotape.support.portable import Portable

_LEAVES = (Operand, int, float, str, type(None), type, types.ModuleType, types.FunctionType)
# Their objects hold caches and locks, and none of a model's Variables.
_OPAQUE = frozenset({"autotape", "jax", "jaxlib", "numpy", "scipy", *sys.stdlib_module_names})


def attributes_of(item: Any) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    state: Any = object.__getstate__(item)
    own, slots = state if isinstance(state, tuple) else (state, {})
    return {k: v for k, v in ((own or {}) | slots).items() if not k.startswith("_autotape")}


def parts_of(item: Any) -> Parts | None:
    """The name and value of each thing directly in `item`, or None if it is a leaf."""
    if isinstance(item, _LEAVES):
        return None
    if isinstance(item, Holder):
        return item._autotape_parts()
    if isinstance(item, Portable):  # As in `self.block = at.checkpoint(Block())`
        return [("", item.__wrapped__)]  # type: ignore[attr-defined]
    if isinstance(item, types.MethodType):
        return [("", item.__self__)]
    if isinstance(item, functools.partial):
        return [("", item.func), *enumerate(item.args), *item.keywords.items()]
    if isinstance(item, np.ndarray) and item.dtype == object:
        return enumerate(item.flat)
    if isinstance(item, Mapping):
        return item.items()
    if isinstance(item, list | tuple | collections.deque):
        return zip(getattr(item, "_fields", range(len(item))), item, strict=True)
    is_opaque = str(type(item).__module__).partition(".")[0] in _OPAQUE
    if not is_opaque or isinstance(item, types.SimpleNamespace):
        if attributes := attributes_of(item):
            return attributes.items()
    children, structure = jax.tree.flatten_with_path(item, lambda child: child is not item)
    if jax.tree_util.treedef_is_leaf(structure):
        return None
    return [(jax.tree_util.keystr(path, simple=True), child) for path, child in children]


def walk(root: Any) -> Iterator[tuple[str, Any, bool]]:
    """The path of everything in `root`, the thing itself, and whether it was opened.

    It goes depth first. What is shared is opened only where it is first met, so cycles end.
    """
    stack, opened = [("", root)], {}
    while stack:
        path, item = stack.pop()
        parts = None if id(item) in opened else parts_of(item)
        yield path, item, parts is not None
        if parts is not None:
            opened[id(item)] = item  # Kept alive, so that its address is not reused
            # A wrapper has no name of its own, so wrapping a layer changes no path.
            named = [(".".join(filter(None, (path, str(name)))), part) for name, part in parts]
            stack += reversed(named)


def module_key(module: ModuleBase) -> Hashable:
    """A value that changes with any attribute at any depth, but not with a Variable's value."""
    if hasattr(type(module), "_autotape_key"):  # It knows its own changes, which spares the walk.
        return ByIdentity(module), module._autotape_key()  # type: ignore[attr-defined]

    def key(item: Any, is_opened: bool) -> Any:
        if isinstance(item, Variable):
            return item._identity, item.trainable
        if is_opened:
            return type(item)
        return ByIdentity(item) if isinstance(item, Holder) else freeze_any(item)

    return ByIdentity(module), *((path, key(x, is_opened)) for path, x, is_opened in walk(module))
