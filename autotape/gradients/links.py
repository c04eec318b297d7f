"""How recorders attach what they know to a tensor, without reference cycles.

`tensor._link` is the head of a chain with one link per recorder, and stands for the tensor's
identity. A node owns the heads of its op's inputs, so an op is freed as soon as no live tensor
depends on it. A node that saves its own output holds a stand-in that reaches the head weakly.
"""

import operator
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor

_chain_lock = threading.RLock()
_key_of = operator.attrgetter("key")


class Node:
    """One recorder's knowledge of a tensor, or of an op with several outputs."""

    __slots__ = ("owner", "index", "key", "parents", "saved", "next", "__weakref__")
    owner: object  # The recorder's token; None once it has let go
    index: int  # Larger than the index of every node that this one depends on
    key: tuple  # (plan, index, *inputs' indices), with -1 for an untracked input
    parents: tuple
    saved: Any
    next: Any


def new_node(owner: object, key: tuple, parents: tuple = (), saved: Any = None) -> Node:
    node = Node()
    node.owner = owner
    node.index = key[1]
    node.key = key
    node.parents = parents
    node.saved = saved
    node.next = None
    return node


def keys_of(nodes: Sequence[Node]) -> tuple[tuple, ...]:
    return tuple(map(_key_of, nodes))


class _Start:
    """A link that belongs to no recorder."""

    __slots__ = ("next", "siblings")
    owner = None
    index = -1

    def __init__(self, next: Any = None, siblings: Any = None) -> None:
        self.next = next
        self.siblings = siblings


class _Siblings(list[_Start]):
    """The chains of one op's outputs. They live together: a rule may use a dropped output."""


class _WeakLink(weakref.ref):
    __slots__ = ("position",)
    position: int | None
    owner = None
    index = -1

    @property
    def next(self) -> Any:
        target = self()
        if target is None or self.position is None:
            return target
        return _Start(target[self.position], target)


def find(link: Any, owner: object) -> Node | None:
    while link is not None and link.owner is not owner:
        link = link.next
    return link


def strong(link: Any) -> Any:
    return link.next if type(link) is _WeakLink else link


def attach(tensor: Tensor, node: Node) -> None:
    """Appends to the tensor's chain, dropping the nodes of recorders that have let go."""
    with _chain_lock:
        link = strong(tensor._link)
        if link is None or (type(link) is Node and link.owner is None and link.next is None):
            tensor._link = node
        else:
            _pruned_end(link).next = node


def _pruned_end(link: Any) -> Any:
    # Not inline: Python 3.12 skips a `with` block's exit if an interrupt lands on this loop.
    while (following := link.next) is not None:
        if type(following) is Node and following.owner is None:
            link.next = following.next
        else:
            link = following
    return link


def attach_together(outputs: Sequence[Tensor], nodes: Sequence[Node | None]) -> None:
    """`attach`, for the several outputs of a new op."""
    if any([output._link for output in outputs]):
        for output, node in zip(outputs, nodes, strict=True):
            if node is not None:
                attach(output, node)
    else:
        siblings = _Siblings(map(_Start, nodes))
        for output, start in zip(outputs, siblings, strict=True):
            output._link = _Start(start, siblings)


def stand_in(output: Tensor, position: int = 0) -> Tensor:
    """An op's output, with the same value and identity, that does not keep the op alive."""
    if local.state.trace is not None:
        return output  # A trace keeps its tensors anyway, and must see each identity as one object.
    alias = output._alias()
    head = output._link
    if head is not None:
        tied = type(head) is _Start
        link = alias._link = _WeakLink(head.siblings if tied else head)
        link.position = position if tied else None
    return alias
