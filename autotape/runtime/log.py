"""The pending log: ops that were called, and have not run yet.

The core keeps its steps, and runs a small log by itself. This decides when a log is cut, and takes
a larger one to the policy. Any thread that needs one of its values may run it.
"""

import collections
from collections.abc import Sequence
from typing import Any

from autotape import core
from autotape.backends.failure import Failure
from autotape.backends.in_flight import unconfirmed
from autotape.backends.platforms import can_interpret
from autotape.backends.policy import is_new, run_graph
from autotape.backends.reuse import MIN_BYTES, Handover, holders, note_unshared, unshared
from autotape.backends.xla.meshes import Meshes
from autotape.ir.call import Call
from autotape.ir.graph import Graph, can_run_again
from autotape.ir.settings import Settings
from autotape.runtime.cells import Cell, present
from autotape.runtime.segments import run_log
from autotape.support.jax_trace import outside_traces

MAX_STEPS = 4096
# A cut inside a tape turns every saved value into an output, so a recording gets more room.
MAX_RECORDED_STEPS = 2**19
MAX_HELD_BYTES = 256 * 2**20


def _note_shared(values: Sequence[Any]) -> None:
    for key in map(id, values) if unshared else ():
        unshared.pop(key, None)


class Log(core.LogSteps):
    readable = True
    is_trace = False
    mode = ""  # Until it is started
    expects_program = False  # Whether `interprets` is off only until the pending steps have run
    _cut_before: Call | None = None

    def start(self, settings: Settings, mode: str) -> None:
        """For an empty log, whose steps will all have these settings."""
        with settings.applied():
            self.interprets = mode != "compiled" and can_interpret()
        self.expects_program = False
        self.settings, self.steps_settings, self.mode = settings, settings, mode
        self.limit = self.first_limit = MAX_STEPS
        self.max_held_bytes = MAX_HELD_BYTES
        if (history := self.history) is not None and not history.is_recording():
            # A backward pass reads what was dropped, and a program needs all its inputs at once.
            self.max_held_bytes = int(min(MAX_HELD_BYTES, history.block_bytes))

    def expect_program(self) -> None:
        """Logs the coming gradient as a log that compiles does, so the next step's is the same.

        Otherwise rules become templates after a few runs, and the changed log would compile again.
        """
        if self.interprets and self.mode == "deferred":
            self.interprets, self.expects_program = False, True

    def wants_cut(self, call: Call, recording: bool) -> bool:
        """Whether to run the log before `call`."""
        if self.held_bytes > self.max_held_bytes:
            return True
        if self.length < self.limit:
            return False
        if self.limit == self.first_limit and self.interprets and self.gains_little():
            return True  # It will not compile, and a short log runs from the processor's cache.
        if (recording or self.holds_derivative) and self.limit < MAX_RECORDED_STEPS:
            self.limit = MAX_RECORDED_STEPS
            return False
        if self._cut_before is None or self.length == self.limit:
            # Waiting for one particular call cuts a loop at the same point of its body each time.
            recent = collections.Counter(self.pending_calls()[self.limit // 2 :])
            self._cut_before = min(recent, key=lambda c: (recent[c], c.serial), default=call)
        return call is self._cut_before or self.length >= self.limit + MAX_STEPS

    def run_by_policy(self) -> Failure | None:
        """Gives every live tensor its value. If it is interrupted, it can be run again."""
        if self.expects_program:
            self.interprets, self.expects_program = True, False
        if self.history is not None and self.history.is_recording():
            if not self.exports_tensors_only and all(map(can_run_again, {*self.pending_calls()})):
                return self._run_as_segment()
        if self.interprets and not (Meshes.in_use or unconfirmed):
            if self.gains_little() or is_new(self.pending_calls()):
                return self.run()
        # A step that is left pending may need a Variable's old value.
        large = [] if self.exports_tensors_only else self._large_updates()
        steps, outputs, inputs, unseen, ticket = self.export(self._dropped() if large else ())
        handover = Handover(unseen) if large else None
        if Cell in map(type, inputs):
            inputs[:] = map(present, inputs)
        _note_shared(inputs)
        failures: list[Failure | None] = []

        def interpret(_: Sequence[Any], handover: Handover | None = None) -> list[Any]:
            inputs.clear()  # So that each is freed, or overwritten, at its last use
            failures.append(self.run())
            return []

        try:
            with self.steps_settings.applied(), outside_traces():
                results = run_graph(Graph(steps, outputs), inputs, self.mode, handover, interpret)
            failure = failures[0] if failures else self.deliver(ticket, results)
            if handover is not None and failure is None:
                self.replaced = {}  # The old values may have been overwritten.
        except BaseException:
            if handover is not None and handover.results:  # The log cannot be run again.
                self.deliver(ticket, handover.results[0])
                self.replaced = {}
            raise
        if handover is not None and handover.owns_results and failure is None:
            for tensor in large:
                note_unshared(tensor._value)
        return failure

    def _run_as_segment(self) -> Failure | None:
        steps, outputs, inputs, _, ticket = self.export()
        _note_shared(inputs)
        return self.deliver(ticket, run_log(self, Graph(steps, outputs), inputs))

    def _dropped(self) -> list[Any]:
        """The assigned Variables' old tensors, where nothing else refers to them."""
        return [pair[1] for pair in self.replaced.values() if holders(pair, 1) == 1]

    def _large_updates(self) -> list[Any]:
        new = [variable._tensor for variable, _ in list(self.replaced.values())]
        return [x for x in new if x is not None and x._spec.nbytes >= MIN_BYTES and x._log is self]

    def after_failure(self, failure: Failure) -> None:
        """Puts back each Variable whose new value failed, and then raises."""
        lost = [
            (variable, old)
            for variable, old in list(self.replaced.values())
            if variable._tensor is not None and variable._tensor._failure is not None
        ]
        for variable, old in lost:
            variable._hold(old)
        self.replaced = {}
        if lost:
            raise failure.error()
