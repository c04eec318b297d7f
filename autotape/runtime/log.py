"""The pending log: ops that were called, and have not run yet.

Only its own thread appends, and it takes no lock to do so. Another thread that needs a value runs
the steps logged so far and leaves the log open.
"""

import collections
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.core import Tracer

from autotape.runtime.collector import RareCollections
from autotape.runtime.convert import from_number
from autotape.runtime.executor import Failure, run_graph
from autotape.runtime.graph import Graph, Step
from autotape.runtime.jax_trace import outside_traces
from autotape.runtime.op import Call
from autotape.runtime.reuse import MIN_BYTES, Handover, note_unshared, unshared
from autotape.runtime.settings import Settings
from autotape.runtime.state import NO_LOG, local
from autotape.runtime.tensor import Tensor, new_tensor

MAX_STEPS = 4096
# A cut inside a tape turns every saved value into an output, so a recording gets more room.
MAX_RECORDED_STEPS = 131072
MAX_HELD_BYTES = 256 * 2**20


class Log:
    readable = True
    is_trace = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.flag_values: tuple | None = settings.values
        self.x64, self.default_device = settings.values[:2]
        self.other_flags = settings.values[2:]
        self.calls = settings.calls
        self.steps: list[Step] = []
        self.inputs: list[Any] = []
        self.holders: list[weakref.ref[Tensor]] = []  # Only live tensors become outputs.
        self.input_slots: dict[int, int] = {}  # By id(value), which `inputs` keeps alive
        self.floats: dict[int, Tensor] = {}  # Likewise
        self.limit = MAX_STEPS  # From this length on, `wants_cut` is asked before each step.
        self.holds_backward_pass = False
        self.replaced: dict[int, tuple[Any, Tensor | None]] = {}  # Assigned Variables' old values
        self.collections: RareCollections | None = None  # A long tape's, kept until this has run
        self._held_bytes = 0
        self._anchor: Call | None = None
        self._lock = threading.RLock()

    def append(self, call: Call, slots: Sequence[int]) -> list[Tensor]:
        start = len(self.steps)
        self.steps += ((call, *slots), *call.padding)
        outputs = []
        for at, spec in enumerate(call.outputs, start):
            outputs.append(output := new_tensor(spec, None, self, at))
            self.holders.append(weakref.ref(output))
        return outputs

    def admit(self, tensor: Tensor) -> int | None:
        """The slot of a tensor that this log does not produce; None for a JAX tracer."""
        value = tensor._value
        if value is None:
            value = tensor._stored()
        slot = self.input_slots.get(id(value))
        if slot is not None:
            return slot
        if isinstance(value, Tracer):
            return None
        if type(value) is np.ndarray:
            value = tensor._as_argument()
        slot = ~len(self.inputs)
        self.inputs.append(value)
        if type(value) is not int:  # Small ints share an id by accident.
            self.input_slots[id(value)] = slot
        self._held_bytes += tensor._spec.nbytes
        if self._held_bytes > MAX_HELD_BYTES:
            self.limit = 0
        return slot

    def number(self, number: float) -> Tensor:
        """A Python float as a run-time input. One object, such as a literal, is one input."""
        tensor = self.floats.get(id(number))
        if tensor is None:
            tensor = new_tensor(self.settings.scalar_specs[float], number)
            tensor._slot = self.admit(tensor)  # type: ignore[assignment]
            tensor._log = self
            self.floats[id(number)] = tensor
        return tensor

    def integer(self, number: int) -> Tensor:
        """A Python int as a run-time input of its own, since equal ints may be so by accident."""
        settings = self.settings
        if not -settings.int_bound <= number < settings.int_bound:
            return from_number(number)
        tensor = new_tensor(settings.scalar_specs[int], number, self, ~len(self.inputs))
        self.inputs.append(number)
        return tensor

    def alias(self, tensor: Tensor) -> Tensor:
        if tensor._value is not None or local.state.log is not self:
            return new_tensor(tensor._spec, tensor._stored())
        alias = new_tensor(tensor._spec, None, self, tensor._slot)
        self.holders.append(weakref.ref(alias))
        return alias

    def wants_cut(self, call: Call, recording: bool) -> bool:
        """Whether to run the log before `call`. Asked once the log has reached `limit`."""
        if self._held_bytes > MAX_HELD_BYTES:
            return True
        if self._anchor is None:
            if (recording or self.holds_backward_pass) and self.limit < MAX_RECORDED_STEPS:
                self.limit = MAX_RECORDED_STEPS
                return False
            # Waiting for one particular call cuts a loop at the same point of its body each time.
            recent = collections.Counter(step[0] for step in self.steps[self.limit // 2 :] if step)
            self._anchor = min(recent, key=lambda c: (recent[c], c.serial), default=call)
        return call is self._anchor or len(self.steps) >= self.limit + MAX_STEPS

    def materialize(self, tensor: Tensor) -> None:
        self.flush()

    def flush(self) -> Failure | None:
        """Gives every live tensor its value. If interrupted, it can be run again."""
        with self._lock:
            live = self._live_tensors()  # Read first: each one's step was appended before it.
            failure = self._compute(live) if live else None
            lost_update = failure is not None and self._restore_variables()
            state = local.state
            if state.log is self:
                state.log = NO_LOG
                self.flag_values, self.limit = None, 0
                self.steps, self.inputs, self.holders = [], [], []
                self.input_slots, self.floats, self.replaced = {}, {}, {}
                self.collections = None
        if failure is not None and lost_update:
            raise failure.error()
        return failure

    def _live_tensors(self) -> list[Tensor]:
        # Not inline: Python 3.12 skips a `with` block's exit if an interrupt lands on this loop.
        return [t for ref in self.holders[:] if (t := ref()) is not None and t._log is self]

    def _compute(self, live: list[Tensor]) -> Failure | None:
        graph = Graph(tuple(self.steps), tuple(sorted({tensor._slot for tensor in live})))
        state = local.state
        large = self._large_updates() if self.replaced and state.log is self else None
        handover = Handover(self.replaced, self.inputs) if large else None
        if unshared:
            for value in self.inputs:
                unshared.pop(id(value), None)
        try:
            with self.settings.applied(), outside_traces():
                results = run_graph(graph, self.inputs, state.always_compile, handover)
            failure = self._deliver(live, graph.outputs, results)
            if handover is not None and failure is None:
                self.replaced = {}  # Overwritten, perhaps; and an interrupt may keep the log open.
        except BaseException:
            if handover is not None and handover.results:  # The log cannot be run again.
                self._deliver(live, graph.outputs, handover.results[0])
                self.replaced = {}
            raise
        if large and handover is not None and handover.owns_results:
            for tensor in large:
                note_unshared(tensor._value)
        return failure

    def _large_updates(self) -> list[Tensor]:
        new = [variable._tensor for variable, _ in self.replaced.values()]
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
                tensor._value = value
                tensor._log = None
        return failure

    def _restore_variables(self) -> bool:
        restored = False
        for variable, old in list(self.replaced.values()):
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
