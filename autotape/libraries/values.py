"""Tells which of a call's arguments are autotape's, and which of those are recorded."""

from collections.abc import Iterable, Iterator
from typing import Any

from autotape.numpy._arrays.array import paused_trackers
from autotape.numpy._arrays.array_likes import array_in
from autotape.numpy._arrays.host import LEAVES, can_be_read, is_plain, needs_ops
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.runtime.mutable import Mutable
from autotape.runtime.tensor import Operand

_MAX_DEPTH = 64  # NumPy's most dimensions. A list may hold itself.


def leaves(items: Iterable[Any], depth: int = 0) -> Iterator[Any]:
    """What lists, tuples and dicts hold, apart from plain numbers and NumPy's own arrays."""
    for item in items:
        kind = type(item)
        if kind in LEAVES:
            continue
        if kind is dict or issubclass(kind, (list, tuple)):
            parts = item.values() if kind is dict else item
            if depth < _MAX_DEPTH and not LEAVES.issuperset(map(type, parts)):
                yield from leaves(parts, depth + 1)
        else:
            yield item


def is_ours(leaf: Any) -> bool:
    return issubclass(type(leaf), (Operand, StandIn)) or array_in(leaf) is not leaf


def holds_ours(*items: Any) -> bool:
    return any(map(is_ours, leaves(items)))


def recorded_in(*items: Any) -> Iterator[Operand]:
    """The values that a gradient may pass through, or that are traced or batched."""
    for leaf in map(array_in, leaves(items)):
        if issubclass(type(leaf), StandIn):
            yield from recorded_in(leaf._arrays())
        elif issubclass(type(leaf), Operand) and not is_plain(leaf):
            if not can_be_read(leaf) or (leaf.dtype.kind not in "biu" and _is_tracked(leaf)):
                yield leaf


def is_recorded(*items: Any) -> bool:
    return next(recorded_in(*items), None) is not None


def _is_tracked(x: Operand) -> bool:
    if not isinstance(x, Mutable):
        return needs_ops(x)
    return needs_ops(x._array._current()) or bool(paused_trackers(x))
