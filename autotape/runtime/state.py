"""What each thread is doing: its execution mode, pending log and active recorders."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from autotape.errors import InvalidArgumentError
from autotape.runtime.contexts import context

if TYPE_CHECKING:
    from autotape.runtime.op import Call
    from autotape.runtime.spec import Axis
    from autotape.runtime.tensor import Tensor
    from autotape.runtime.variable import Variable

FollowUp = Callable[[], None]


class Recorder:
    """Something that is told of the ops that run in its thread, such as a tape."""

    follows_up_early = False  # Whether others' follow-ups may need the result of its own
    batch_levels: frozenset[int] = frozenset()  # Of the finished batches that it recorded
    reusable_levels = False  # Whether a later batch may share them while it records

    def record(
        self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> FollowUp | None:
        """Notes one op. Work that runs other ops is returned, to run once all have noted it."""
        raise NotImplementedError

    def record_pair(self, call: Call, x: Tensor, y: Tensor | None, out: Tensor) -> None:
        """`record`, for a lone recorder and an op with one output and at most two inputs."""
        follow_up = self.record(call, (x,) if y is None else (x, y), (out,))
        if follow_up is not None:
            follow_up()

    def record_function(
        self, plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> FollowUp | None:
        """Notes an op that brings its own gradient, in place of a rule in a registry."""
        raise NotImplementedError

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        """Notes that `value`, a new identity, is a read of `variable`."""

    def note_export(self, operand: Tensor | Variable) -> None:
        """Notes that a value is leaving for NumPy, JAX or Python."""

    def note_assign(self, variable: Variable, value: Tensor, initial: bool = False) -> None:
        """Notes that `value` is going into `variable`, where no gradient follows it."""

    def check_jax_trace(self, operands: Sequence[Tensor | Variable]) -> None:
        """Raises if these operands are crossing into a JAX transformation that it cannot see."""

    def tracks(self, operand: Tensor | Variable) -> bool:
        """Whether a derivative would be lost if `operand` left autotape."""
        return False

    def refuse_if_tracked(self, operand: Tensor | Variable, message: str) -> None:
        """Raises if `operand` is tracked. A trace repeats the check on every call."""
        if self.tracks(operand):
            self.note_export(operand)  # It may have a more exact objection.
            raise InvalidArgumentError(message)


class _NoLog:
    """Stands in while no log is open. Its settings match none, so calls take the general path."""

    flag_values = x64 = None
    steps = ()
    holds_backward_pass = False

    def flush(self) -> None:
        pass


NO_LOG: Any = _NoLog()


def checked_mode(mode: str, source: str) -> str:
    if mode not in ("deferred", "eager"):
        raise InvalidArgumentError(f'{source} is {mode!r}; use "deferred" or "eager".')
    return mode


_DEFAULT_MODE = checked_mode(
    os.environ.get("AUTOTAPE_EXECUTION") or "deferred", "AUTOTAPE_EXECUTION"
)


class ThreadState:
    __slots__ = (
        "mode", "log", "trace", "recorders", "lone_recorder", "epoch", "open_axes", "in_factory",
        "always_compile", "detector", "general_calls",
    )  # fmt: skip

    def __init__(self) -> None:
        self.mode = _DEFAULT_MODE
        self.log: Any = NO_LOG
        self.trace: Any = None
        self.open_axes: tuple[Axis, ...] = ()
        self.in_factory = False
        self.always_compile = False
        self.detector: Any = None  # Set while anomalies are detected
        self.general_calls = 0  # Of the ops that did not take the hot path
        self.set_recorders(())

    def clock(self) -> tuple[int, int]:
        """A value that differs once an op has been called, at no cost to the hot path."""
        return self.general_calls, len(self.log.steps)

    def set_recorders(self, recorders: tuple[Recorder, ...]) -> None:
        self.recorders = recorders
        self.lone_recorder = recorders[0] if len(recorders) == 1 else None
        self.epoch = object()  # A Variable's last read can be reused until this changes.

    def add_recorder(self, recorder: Recorder) -> None:
        self.set_recorders((*self.recorders, recorder))

    def remove_recorder(self, recorder: Recorder) -> None:
        self.set_recorders(tuple(other for other in self.recorders if other is not recorder))

    @context
    def recording_only(self, recorders: Sequence[Recorder]) -> Iterator[Any]:
        yield functools.partial(self.set_recorders, self.recorders)
        self.set_recorders(tuple(recorders))

    def switch_to(self, trace: Any, log: Any, recorders: tuple[Recorder, ...]) -> None:
        self.trace, self.log = trace, log
        self.set_recorders(recorders)

    @context
    def in_kernel(self, watcher: Recorder) -> Iterator[Any]:
        """For a user's JAX code, whose ops are no part of the open trace, log or tapes."""
        yield functools.partial(self.switch_to, self.trace, self.log, self.recorders)
        self.switch_to(None, NO_LOG, (watcher,))


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


local = _Local()
