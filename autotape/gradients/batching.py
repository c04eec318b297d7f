"""A batch as a hidden axis: code written for one element runs on all of them.

Ops on a tensor with a hidden axis are mapped over it by `jax.vmap`, while tapes and rules see the
shape of one element. Entering and leaving a batch are ops, each the other's gradient.
"""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

from autotape.errors import UnimplementedError
from autotape.gradients.core_ops import broadcast_to, sum_over, zeros
from autotape.gradients.declare import op
from autotape.ir.caches import memoized
from autotape.ir.forms.conversion import unchanged
from autotape.ir.forms.families import broadcasting, same_attrs
from autotape.ir.forms.rules import FLOAT32, broadcast_shape, moved
from autotape.ir.op import Form, ShapeRule
from autotape.ir.spec import Axis, Spec
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import active_recorders, open_axes, set_open_axes
from autotape.runtime.tensor import Tensor, spec_of
from autotape.support.contexts import context


class BatchAxis(Axis):
    def __init__(self, level: int, size: int, randomness: str | None) -> None:
        self.order = level
        self.size = size
        self.randomness = randomness  # As `vmap` was told

    def enter(self, x: Tensor) -> Tensor:
        """Hides the first axis."""
        return _enter(x, axis=self)

    def leave(self, x: Tensor) -> Tensor:
        """Shows the batch as the first axis."""
        if self not in spec_of(x).axes:
            return broadcast_to(x, (self.size, *x.shape))
        return _leave(x, axis=self)

    def is_summed(self) -> bool:
        return self not in open_axes()

    def sum(self, tensor: Tensor) -> Tensor:
        return sum_over(self.leave(tensor), (0,))

    def spread(self, tensor: Tensor) -> Tensor:
        if self in spec_of(tensor).axes:
            return tensor
        return _spread(tensor, self.enter(zeros(shape=(self.size,), dtype=FLOAT32)))

    def unreadable(self) -> Exception:
        return UnimplementedError(
            "This tensor is batched by vmap, so it has no single value. Use at.where or at.cond "
            "in place of Python's `if`, and read results outside the mapped function."
        )


def _boundary(shape_rule: ShapeRule) -> dict[str, Any]:
    form = Form(shape_rule, lambda _: unchanged, passes=0, is_final=True)
    return {"form": form, "own_axis": "axis", "holomorphic": False}


@op(
    "EnterBatch",
    lambda g, axis: axis.leave(g),
    **_boundary(lambda x, *, axis: x.replace(shape=x.shape[1:], axes=(axis,))),
)
def _enter(x: Any, *, axis: BatchAxis) -> Any:
    return x


@op(
    "LeaveBatch",
    lambda g, axis: axis.enter(g),
    **_boundary(lambda x, *, axis: x.replace(shape=(axis.size, *x.shape), axes=())),
)
def _leave(x: Any, *, axis: BatchAxis) -> Any:
    return x


def _repeated(x: Spec, batched: Spec) -> Spec:
    return moved(x, broadcast_shape(x.shape, batched.shape))


# Not a broadcast, whose gradient is always summed: inside the batch, each element keeps its own.
@op(
    "SpreadBatch", lambda g: g, holomorphic=False, form=Form(_repeated, broadcasting, 1, same_attrs)
)
def _spread(x: Any, batched: Any) -> Any:
    return x


# A batch's level tells it from the others in play. A tape's backward pass reopens the batches that
# it recorded, so their levels stay taken while the tape lives.
_level_holders: weakref.WeakSet[Recorder] = weakref.WeakSet()


@memoized("batch axes", 1024)
def _axis(level: int, size: int, randomness: str | None) -> BatchAxis:
    return BatchAxis(level, size, randomness)


@context
def open_batch(
    size: int, reuse_levels: bool = True, randomness: str | None = "same"
) -> Iterator[Any]:
    """An axis that no other batch in play has. Levels are reused, so that programs repeat."""
    outer = open_axes()
    taken = {axis.order for axis in outer}
    for holder in list(_level_holders):
        if not (reuse_levels and holder.reusable_levels and holder in active_recorders()):
            taken |= holder.batch_levels
    axis = _axis(next(level for level in itertools.count() if level not in taken), size, randomness)

    def undo() -> None:
        set_open_axes(outer)
        hold_levels(frozenset({axis.order}))

    yield undo
    set_open_axes((*outer, axis))
    yield axis


def hold_levels(levels: frozenset[int]) -> None:
    for recorder in active_recorders():
        recorder.batch_levels |= levels
        _level_holders.add(recorder)


def share_levels(source: Recorder) -> None:
    """Before the backward pass of a tape that recorded batches."""
    if any(axis.order in source.batch_levels for axis in open_axes()):
        raise UnimplementedError(
            "This tape recorded a vmap, and its gradient is being taken inside a later one. "
            "Create the tape with persistent=True, or call gradient outside its `with` block."
        )
    hold_levels(source.batch_levels)
