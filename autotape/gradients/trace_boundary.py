"""Refuses a question to a tape or an accumulator from the other side of a trace's boundary."""

from collections.abc import Sequence
from typing import Any

from autotape.errors import FailedPreconditionError
from autotape.runtime.state import Recorder, local
from autotape.runtime.tensor import Tensor


def note_identities(operands: Sequence[Any]) -> None:
    """A trace must know each tensor whose identity matters, even if no op reads it."""
    if (trace := local.state.trace) is not None:
        for x in operands:
            if isinstance(x, Tensor):
                trace.note_identity(x)


def check_visible(kind: str, recorder: Recorder, entered_in: Any, operands: Sequence[Any]) -> None:
    """`entered_in` is the trace in which the recorder ran, or None."""
    trace = local.state.trace
    if entered_in is trace:
        return note_identities(operands)
    if entered_in is not None and not entered_in.is_open:
        raise FailedPreconditionError(
            f"This {kind} recorded inside a traced or checkpointed function, and knows nothing "
            "outside it. Take the derivative inside the function, or record around the call."
        )
    note_identities(operands)
    if any(isinstance(x, Tensor) and x._log is trace and not recorder.tracks(x) for x in operands):
        raise FailedPreconditionError(
            f"This {kind} recorded outside the traced function, so it does not know the function's "
            "arguments or what it computes. Record inside the function, or call it outside."
        )
