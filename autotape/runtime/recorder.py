"""What a tape, an accumulator or a trace's journal is told of the code that runs in its thread."""

from collections.abc import Callable, Sequence
from typing import Any

from autotape.errors import CutGradientError
from autotape.ir.call import Call
from autotape.ir.spec import Spec
from autotape.runtime.tensor import Operand, Tensor

# Work that runs further ops, and so must wait until every recorder has noted the present one
FollowUp = Callable[[], None]


class Recorder:
    follows_up_early = False  # Whether others' follow-ups may need the result of its own
    sees_outer_tangents = True  # Whether it hears of the ops of accumulators that were there first
    differentiates = False  # Whether it is a tape or an accumulator, or stands for one outside
    guards_kernel = False  # Whether it watches a user's JAX code for what that must not read
    batch_levels: frozenset[int] = frozenset()  # Of the finished batches that it recorded
    reusable_levels = False  # Whether a later batch may share them while it records
    tables: frozenset[Spec] = frozenset()  # The large ones of which it saw a few rows read

    def record(
        self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> FollowUp | None:
        """Notes one op."""
        raise NotImplementedError

    def record_function(
        self, plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> FollowUp | None:
        """Notes an op that brings its own gradient, in place of a rule in a registry."""
        raise NotImplementedError

    def read_variable(self, variable: Any, value: Tensor) -> None:
        """Notes that `value`, a new identity, is a read of `variable`."""

    def note_elsewhere(
        self, call: Call | None, inputs: Sequence[Operand], outputs: Sequence[Tensor]
    ) -> None:
        """Notes, from another thread, that an op there has computed `outputs` from `inputs`."""

    def review_memory(self) -> None:
        """Called before an op, once some tape has saved as much as it asked to be told of."""

    def tracks_elsewhere(self, operand: Operand) -> bool:
        """`tracks`, asked by another thread that is about to take `operand` for a plain value."""
        return False

    def note_export(self, operand: Operand) -> None:
        """Notes that a value is leaving for NumPy, JAX or Python."""

    def note_assign(self, variable: Any, value: Tensor, initial: bool = False) -> None:
        """Notes that `value` is going into `variable`, where no gradient follows it."""
        if variable.trainable and not initial:
            self.note_assign_from(variable, [value])

    def note_assign_from(self, variable: Any, origins: Sequence[Operand]) -> None:
        """Notes that a trainable Variable is getting a value that was computed from these."""

    def check_jax_trace(self, operands: Sequence[Operand]) -> None:
        """Raises if these operands are crossing into a JAX transformation that it cannot see."""

    def tracks(self, operand: Operand) -> bool:
        """Whether a derivative would be lost if `operand` left autotape."""
        return False

    def refuse_if_tracked(self, operand: Operand, message: str) -> None:
        """Raises if `operand` is tracked. A trace repeats the check on every call."""
        if self.tracks(operand):
            self.note_export(operand)  # This may raise a more exact error.
            raise CutGradientError(message)

    def refuse_plain_use(self, operand: Operand, message: str) -> bool:
        """Likewise, for `float` and its kin. Gives whether outer recorders need not be asked."""
        self.refuse_if_tracked(operand, message)
        return False
