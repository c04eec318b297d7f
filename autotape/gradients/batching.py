"""A batch as a hidden axis: code written for one element runs on all of them.

Ops on a tensor with a hidden axis are mapped over it by `jax.vmap`, while tapes and rules see the
shape of one element. Entering and leaving a batch are ops, each the other's gradient.
"""

import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from autotape.errors import UnimplementedError
from autotape.gradients.core_ops import FLOAT32, broadcast_to, sum_over, zeros
from autotape.gradients.declare import register_builtin
from autotape.runtime.contexts import context
from autotape.runtime.dispatch import apply
from autotape.runtime.op import Attrs, Op
from autotape.runtime.spec import Axis, Spec
from autotape.runtime.state import Recorder, local
from autotape.runtime.tensor import Tensor


class BatchAxis(Axis):
    def __init__(self, level: int, size: int) -> None:
        self.order = level
        self.size = size

    def enter(self, x: Tensor) -> Tensor:
        """Hides the first axis."""
        return apply(_ENTER, [x], {"axis": self})

    def leave(self, x: Tensor) -> Tensor:
        """Shows the batch as the first axis."""
        if self not in x._spec.axes:
            return broadcast_to(x, (self.size, *x.shape))
        return apply(_LEAVE, [x], {"axis": self})

    def is_summed(self) -> bool:
        return self not in local.state.open_axes

    def sum(self, tensor: Tensor) -> Tensor:
        return sum_over(self.leave(tensor), (0,))

    def spread(self, tensor: Tensor) -> Tensor:
        if self in tensor._spec.axes:
            return tensor
        return apply(_SPREAD, [tensor, self.enter(zeros(shape=(self.size,), dtype=FLOAT32))], {})

    def unreadable(self) -> Exception:
        return UnimplementedError(
            "This tensor is batched by vmap, so it has no single value. Use at.where or at.cond "
            "in place of Python's `if`, and read results outside the mapped function."
        )


class _Boundary(Op):
    def handles(self, axis: Axis, attrs: Attrs) -> bool:
        return axis is attrs["axis"]

    def infer(self, specs: Sequence[Spec], attrs: Attrs) -> Spec:
        (spec,), axis = specs, attrs["axis"]
        if self is _ENTER:
            return spec.replace(shape=spec.shape[1:], axes=(axis,))
        return spec.replace(shape=(axis.size, *spec.shape), axes=())


_ENTER = register_builtin(
    _Boundary("EnterBatch", lambda x, *, axis: x), lambda g, axis: axis.leave(g), holomorphic=False
)
_LEAVE = register_builtin(
    _Boundary("LeaveBatch", lambda x, *, axis: x), lambda g, axis: axis.enter(g), holomorphic=False
)
# Not a broadcast, whose gradient is always summed: inside the batch, each element keeps its own.
_SPREAD = register_builtin(
    Op("SpreadBatch", lambda x, batched: x), lambda g: g, None, holomorphic=False
)

# A tape's backward pass reopens the batches that it recorded, so their levels stay taken.
_level_holders: weakref.WeakSet[Recorder] = weakref.WeakSet()
_axis = functools.lru_cache(maxsize=1024)(BatchAxis)


@context
def open_batch(size: int, reuse_levels: bool = True) -> Iterator[Any]:
    """An axis that no other batch in play has. Levels are reused, so that programs repeat."""
    state = local.state
    outer = state.open_axes
    taken = {axis.order for axis in outer}
    for holder in list(_level_holders):
        if not (reuse_levels and holder.reusable_levels and holder in state.recorders):
            taken |= holder.batch_levels
    axis = _axis(next(level for level in itertools.count() if level not in taken), size)

    def undo() -> None:
        state.open_axes = outer
        hold_levels(frozenset({axis.order}))

    yield undo
    state.open_axes = (*outer, axis)
    yield axis


def hold_levels(levels: frozenset[int]) -> None:
    for recorder in local.state.recorders:
        recorder.batch_levels |= levels
        _level_holders.add(recorder)


def share_levels(source: Recorder) -> None:
    """Before the backward pass of a tape that recorded batches."""
    if any(axis.order in source.batch_levels for axis in local.state.open_axes):
        raise UnimplementedError(
            "This tape recorded a vmap, and its gradient is being taken inside a later one. "
            "Create the tape with persistent=True, or call gradient outside its `with` block."
        )
    hold_levels(source.batch_levels)
