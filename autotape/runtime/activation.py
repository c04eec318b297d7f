"""A recorder's `with` block: the thread and the trace in which it is open."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autotape.errors import FailedPreconditionError
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import ThreadState, local
from autotape.runtime.tensor import Tensor
from autotape.support.contexts import context


class Activation:
    """`kind` names the recorder in errors: "tape" or "accumulator"."""

    _state: ThreadState | None = None
    _pauses: frozenset[object] = frozenset()  # They may end in any order.
    _resume: Callable[[], None] | None = None
    is_stopped = False  # If so, it records nothing even inside its block.

    def __init__(self, kind: str, recorder: Recorder) -> None:
        self._kind = kind
        self._recorder = recorder
        self._trace = local.state.trace  # In which it was made, or last entered

    @property
    def is_open(self) -> bool:
        return self._state is not None

    def begin_step(self) -> None:
        """Before `enter`. An outermost block begins a training step.

        Running the last step, or the set-up of Variables, here gives every step the same log, even
        if the loop reads no value.
        """
        state = local.state
        if state.log.ends_before_a_tape and not state.recorders:
            state.log.flush()

    def enter(self) -> None:
        state = self._state = local.state
        self._trace = state.trace
        if not self.is_stopped:
            state.add_recorder(self._recorder)

    def leave(self) -> None:
        if self._state is not None:
            self._state.remove_recorder(self._recorder)
            self._state = None

    def stop(self) -> None:
        self.is_stopped = True
        if self._state is not None:
            self._state.remove_recorder(self._recorder)

    def restart(self) -> None:
        """Undoes `stop`, and makes Variables be read anew."""
        if (state := self._state) is not None:
            resumed = (self._recorder,) if self.is_stopped and not self._pauses else ()
            state.set_recorders(state.recorders + resumed)
        self.is_stopped = False

    @context
    def paused(self, on_pause: Callable[[], Callable[[], None]]) -> Iterator[Any]:
        """`on_pause` is called as the pause begins, and what it returns as the pause ends."""
        state = local.state
        self.refuse_inner_trace("stop_recording")
        if self._state is not state:
            raise FailedPreconditionError(
                f"This {self._kind} is not recording. Call stop_recording inside its `with` block."
            )
        pause = object()
        if not self._pauses:
            self._resume = self._resumption(state, on_pause())

        def undo() -> None:
            self._pauses -= {pause}
            if not self._pauses and self._resume is not None:
                state.paused = tuple(r for r in state.paused if r is not self._recorder)
                self._resume()
                self._resume = None

        yield undo
        self._pauses |= {pause}
        if self._recorder not in state.paused:
            state.paused += (self._recorder,)
        state.remove_recorder(self._recorder)

    def _resumption(self, state: ThreadState, on_resume: Callable[[], None]) -> Callable[[], None]:
        recorders = state.recorders
        was_recording = self._recorder in recorders
        position = recorders.index(self._recorder) if was_recording else len(recorders)
        resumes = was_recording or self.is_stopped  # It may be restarted during the pause.

        def resume() -> None:
            on_resume()
            if resumes and not self.is_stopped and self._state is state:
                others = tuple(r for r in state.recorders if r is not self._recorder)
                state.set_recorders((*others[:position], self._recorder, *others[position:]))

        return resume

    def refuse_inner_trace(self, method: str) -> None:
        """For a method that changes the records, which a trace could not repeat on later calls."""
        if self._state is local.state and self._trace is not local.state.trace:
            raise FailedPreconditionError(
                f"{method} was called inside a traced or checkpointed function, on a {self._kind} "
                "from outside, which sees the whole call as one op. Call it outside the function."
            )

    def check_visible(self, operands: Sequence[Any]) -> None:
        """Refuses a question about `operands` from the other side of a trace's boundary."""
        trace = local.state.trace
        if self._trace is trace:
            return note_identities(operands)
        if self._trace is not None and not self._trace.is_open:
            raise FailedPreconditionError(
                f"This {self._kind} recorded inside a traced or checkpointed function, and knows "
                "nothing outside it. Take the derivative inside the function, or record around "
                "the call."
            )
        note_identities(operands)
        tensors = [x for x in operands if isinstance(x, Tensor)]
        if any(x._log is trace and not self._recorder.tracks(x) for x in tensors):
            raise FailedPreconditionError(
                f"This {self._kind} recorded outside the traced function, so it does not know the "
                "function's arguments or what it computes. Record inside the function, or call it "
                "outside."
            )


def note_identities(operands: Sequence[Any]) -> None:
    """A trace must know each tensor whose identity matters, even if no op reads it."""
    if (trace := local.state.trace) is not None:
        for x in operands:
            if isinstance(x, Tensor):
                trace.note_identity(x)
