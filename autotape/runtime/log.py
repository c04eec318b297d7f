"""The pending log: ops that were called, and have not run yet.

Only its own thread appends, and it takes no lock to do so. Another thread that needs a value runs
the steps logged so far and leaves the log open.
"""

import collections
import os
import threading
from collections.abc import Sequence
from typing import Any

from autotape.backends.failure import Failure
from autotape.backends.policy import run_graph
from autotape.backends.reuse import MIN_BYTES, Handover, holders, note_unshared, unshared
from autotape.ir.call import Call
from autotape.ir.graph import Graph
from autotape.ir.settings import Settings, current_settings
from autotape.runtime.hot_path import LogBuffer
from autotape.runtime.state import NO_LOG, local
from autotape.runtime.tensor import Tensor
from autotape.support.jax_trace import outside_traces

_new_lock = type(threading.RLock())  # The class itself, without the Python function around it
MAX_STEPS = 4096
# A cut inside a tape turns every saved value into an output, so a recording gets more room.
MAX_RECORDED_STEPS = 131072
MAX_HELD_BYTES = 256 * 2**20


class Log(LogBuffer):
    """Decides when its steps run, runs them, and gives the waiting tensors their values."""

    readable = True
    is_trace = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, MAX_STEPS, MAX_HELD_BYTES)
        self.mode = local.state.mode
        self.holds_derivative = False
        self.ends_before_a_tape = False  # See `Activation.begin_step`.
        self._replaced: dict[int, tuple[Any, Tensor]] = {}  # Assigned Variables' old values
        self._is_abandoned = False
        self._cut_before: Call | None = None
        self._lock = _new_lock()

    def note_derivative(self) -> None:
        self.holds_derivative = self.ends_before_a_tape = True

    def note_setup(self) -> None:
        """It computes a new Variable's first value."""
        self.ends_before_a_tape = True

    def note_assignment(self, variable: Any, old: Tensor) -> None:
        """The Variable goes back to its first `old` value if its new one cannot be computed."""
        self._replaced.setdefault(variable._identity, (variable, old))

    def abandon(self) -> None:
        """Its thread has ended, so whichever thread runs it also closes it."""
        self._is_abandoned = True
        self.forget_floats()
        if not self.live_tensors():
            self.close()

    def alias(self, tensor: Tensor) -> Tensor:
        if tensor._value is not None or local.state.log is not self:
            tensor._stored()
            return tensor._twin()
        return self.pending(tensor._spec, tensor._slot)

    def wants_cut(self, call: Call, recording: bool) -> bool:
        """Whether to run the log before `call`. Asked once the log has reached `limit`."""
        if self.room_bytes < 0:
            return True
        if self._cut_before is None:
            if (recording or self.holds_derivative) and self.limit < MAX_RECORDED_STEPS:
                self.raise_limit(MAX_RECORDED_STEPS)
                return False
            # Waiting for one particular call cuts a loop at the same point of its body each time.
            recent = collections.Counter(step[0] for step in self.steps[self.limit // 2 :] if step)
            self._cut_before = min(recent, key=lambda c: (recent[c], c.serial), default=call)
        return call is self._cut_before or len(self.steps) >= self.limit + MAX_STEPS

    def materialize(self, tensor: Tensor) -> None:
        self.flush()

    def flush(self) -> Failure | None:
        """Gives every live tensor its value. If interrupted, it can be run again."""
        with self._lock:
            was_abandoned = self._is_abandoned  # If not yet, it may still grow.
            live = self.live_tensors()  # Taken before the steps, so that each one's step is there.
            failure = self._compute(live) if live else None
            lost_update = failure is not None and self._restore_variables()
            state = local.state
            is_own = state.log is self
            if is_own:
                state.log = NO_LOG
            if is_own or was_abandoned:
                self.close()
                self._replaced = {}
        if failure is not None and lost_update:
            raise failure.error()
        return failure

    def _compute(self, live: list[Tensor]) -> Failure | None:
        slots = set()
        for tensor in live:
            slots.add(tensor._slot)
        graph = Graph(tuple(self.steps), tuple(sorted(slots)))
        state = local.state
        large = self._large_updates() if self._replaced and state.log is self else None
        handover = Handover(self._dropped_values(), self.inputs) if large else None
        if unshared:
            for value in self.inputs:
                unshared.pop(id(value), None)
        try:
            with self.settings.applied(), outside_traces():
                results = run_graph(graph, self.inputs, self.mode, handover)
            failure = self._deliver(live, graph.outputs, results)
            if handover is not None and failure is None:
                self._replaced = {}  # The old values may have been overwritten.
        except BaseException:
            if handover is not None and handover.results:  # The log cannot be run again.
                self._deliver(live, graph.outputs, handover.results[0])
                self._replaced = {}
            raise
        if large and handover is not None and handover.owns_results and failure is None:
            for tensor in large:
                note_unshared(tensor._value)
        return failure

    def _dropped_values(self) -> set[int]:
        return {id(pair[1]._value) for pair in self._replaced.values() if holders(pair, 1) == 1}

    def _large_updates(self) -> list[Tensor]:
        new = [variable._tensor for variable, _ in self._replaced.values()]
        return [x for x in new if x is not None and x._log is self and x._spec.nbytes >= MIN_BYTES]

    def _deliver(
        self, live: list[Tensor], slots: Sequence[int], results: list[Any]
    ) -> Failure | None:
        values = dict(zip(slots, results, strict=True))
        failure = None
        for tensor in live:
            value = values[tensor._slot]
            if type(value) is Failure:
                failure = failure or value
                tensor._log = FailedLog(value)
            else:
                tensor._is_given = False
                tensor._value = value
                tensor._log = None
        return failure

    def _restore_variables(self) -> bool:
        restored = False
        for variable, old in list(self._replaced.values()):
            if variable._tensor is not None and type(variable._tensor._log) is FailedLog:
                variable._hold(old)
                restored = True
        return restored


class FailedLog:
    """The log of a tensor whose computation failed: every use of it raises."""

    readable = False
    is_trace = False

    def __init__(self, failure: Failure) -> None:
        self._failure = failure

    def materialize(self, tensor: Tensor) -> None:
        raise self._failure.error()

    def alias(self, tensor: Tensor) -> Tensor:
        raise self._failure.error()


def open_log() -> Log:
    log = local.state.log = Log(current_settings())
    return log


def run_pending() -> Failure | None:
    """Runs this thread's log."""
    return local.state.log.flush()


def note_derivative() -> None:
    """Marks this thread's log as a whole training step's."""
    log = local.state.log
    if log.steps:
        log.note_derivative()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=run_pending)  # The child might not be able to compile it.
