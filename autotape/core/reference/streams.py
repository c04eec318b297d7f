"""Logs, which run their steps, and traces, which never do. Both can give them as a graph.

A graph's step is a call followed by its operands' slots. Slot `n` is the result of step `n`, and
slot `~n` is input `n`. A call with several results is followed by a None for each further one.
"""

import collections
import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autotape.core.reference.hooks import hooks
from autotape.core.reference.steps import Step, tensor_of

# An interrupt in the middle of a write loses the value, which is not worth it for a small one.
MAX_COPIED_BYTES = 1024
# What `sys.getrefcount(holder.field)` gives for an object that nothing else refers to
_ONE_HOLDER = 2

Ticket = list[tuple[weakref.ref, int]]


class LogSteps:
    """Steps that have been called and have not run. Any thread that needs a value may run them."""

    # The subclass decides when the log is cut, and sets these for the compiled core's shortcuts.
    settings: Any = None  # Of the calls that may join it
    limit = first_limit = 0  # From this length on, each call asks whether to cut.
    max_held_bytes = 0
    interprets = False  # Whether a log that would gain nothing from XLA may just run
    holds_derivative = ends_before_a_tape = False
    exports_tensors_only = False  # If so, a value that only a tape holds is left pending.
    history: Any = None  # While it has one, every run goes by way of `run_by_policy`.
    # It also defines these. The first calls `run`, or `export` and `deliver`.
    run_by_policy: Callable[..., Any]
    after_failure: Callable[..., None]

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_running = False
        self.calls = 0  # How many it has ever been given
        self.held_bytes = 0  # Of the values that its steps keep alive
        self.replaced: dict[int, Any] = {}  # The Variables that were assigned its results
        self._pending: dict[int, weakref.ref] = {}
        self._numbers, self._length, self._next_run = itertools.count(), 0, object()

    @property
    def length(self) -> int:
        """How many steps have joined it since it was empty, with those that were dropped."""
        return self._length if self._pending else 0

    def pending_calls(self) -> list[Any]:
        return [call for step in self._steps() if (call := step.call) is not None]

    def _steps(self) -> list[Step]:
        steps = [reference() for reference in self._pending.copy().values()]
        return [step for step in steps if step is not None and step.stream is self]

    def append(self, call: Any, inputs: Sequence[Any]) -> list[Any] | None:
        """The call's outputs. None if the log is running, or cannot compute with an input."""
        operands = [x._step for x in inputs]
        if self.is_running or any([x._is_tracer for x in inputs]):
            return None
        for step in operands:
            if step.stream not in (None, self) or step.has_failed:
                return None
            if step.stream is None and step.counted_in is not self._next_run:
                step.counted_in = self._next_run
                self.held_bytes += step.spec.nbytes
        return list(map(tensor_of, self.add_call(call, operands)))

    def add_call(self, call: Any, operands: Sequence[Step]) -> list[Step]:
        self.calls += 1
        step = self.add_step(call.outputs[0], call, operands)
        if not call.multiple:
            return [step]
        return [self.add_step(spec, None, [step], part) for part, spec in enumerate(call.outputs)]

    def add_step(
        self, spec: Any, call: Any, operands: Sequence[Step], part: int | None = None
    ) -> Step:
        step, number = Step(spec), next(self._numbers)
        step.stream, step.call, step.operands, step.part = self, call, (*operands,), part
        self._length = self.length + 1
        # The callback is not Python code, in which an interrupt would be lost.
        self._pending[number] = weakref.ref(step, functools.partial(self._pending.pop, number))
        return step

    def flush(self) -> Any:
        """Gives every pending step its value. Returns the first failure, if there was one."""
        with self.lock:
            was_running = self.is_running
            try:  # Not `finally`, whose own first line could be interrupted
                self.is_running = True
                failure = self.run_by_policy() if self._pending else None
                self.is_running = was_running
            except BaseException:
                self.is_running = was_running
                raise
            self.limit, self.held_bytes, self._next_run = self.first_limit, 0, object()
            self.holds_derivative = self.ends_before_a_tape = False
            if failure is not None:
                self.after_failure(failure)
            elif self.replaced:
                self.replaced = {}
        return failure

    def gains_little(self) -> bool:
        """Whether calling it as a compiled program would cost more than that saves."""
        savings = [saving(call) - hooks.saving_per_step for call in self.pending_calls()]
        return sum(savings) <= hooks.saving_per_log

    def run(self) -> Any:
        """The loop. Returns the first failure, if any. If it is interrupted, it can go on later."""
        failure = None
        for number, reference in self._pending.copy().items():
            if (step := reference()) is not None and step.stream is self:
                _run_step(step)
                if failure is None and step.has_failed:
                    failure = step.value
            self._pending.pop(number, None)
        return failure

    def export(self, spare_tensors: Iterable[Any] = ()) -> tuple[Any, ...]:
        """The pending steps as a graph, for a backend. They stay pending until `deliver`.

        Returns:
            The graph's steps. Its outputs: the slots, in order, that something outside the log
            needs. The values of its inputs. The ids of those values of `spare_tensors` that nothing
            but these tensors and this log can see. And a ticket for `deliver`.
        """
        while True:  # A finalizer or a signal handler may run the log at any moment.
            run = self._next_run
            try:
                exported = self._exported(spare_tensors)
            except LookupError:
                if run is self._next_run:
                    raise
            if run is self._next_run:
                return exported

    def _exported(self, spare_tensors: Iterable[Any]) -> tuple[Any, ...]:
        self._run_leftovers()
        steps = self._steps()
        reads = collections.Counter([id(x) for step in steps for x in step.operands])
        is_needed = [_holders(steps, at) > reads[id(steps[at])] for at in range(len(steps))]
        if self.exports_tensors_only:
            is_needed = list(map(_has_tensor, steps))
        spare = _unseen_values(steps, spare_tensors)
        graph, inputs, slots = _as_graph(steps)
        needed = list(itertools.compress(steps, is_needed))
        outputs = sorted({slots[step] for step in needed})
        positions = {slot: position for position, slot in enumerate(outputs)}
        ticket = [(weakref.ref(step), positions[slots[step]]) for step in needed]
        return tuple(graph), tuple(outputs), inputs, spare, ticket

    def _run_leftovers(self) -> None:
        """An interrupted run leaves steps that have nothing to compute, and no place in a graph."""
        for step in self._steps():
            is_ready = step.call is None and step.operands[0].stream is None
            if is_ready or step.is_overwriting or any([x.has_failed for x in step.operands]):
                _run_step(step)

    def deliver(self, ticket: Ticket, values: Sequence[Any]) -> Any:
        """Takes the values of an exported graph's outputs. Returns the first failure, if any."""
        failure = None
        for reference, position in ticket:
            if (step := reference()) is not None and step.stream is self:
                step.complete(values[position])
                if failure is None and step.has_failed:
                    failure = step.value
        for number, reference in self._pending.copy().items():
            if (step := reference()) is None or step.stream is None:
                self._pending.pop(number, None)
        return failure


def _run_step(step: Step) -> None:
    call = step.call
    if failures := [x.value for x in step.operands if x.has_failed]:
        value = failures[0]
    elif call is None:
        value = step.operands[0].value
        value = value if step.part is None else _compact(value[step.part])
    elif step.is_overwriting:
        value = hooks.lost_value(call)
    else:
        overwrites = bool(call.op.form.in_place) and _can_overwrite(step)
        arguments = list(map(_host_argument, step.operands))
        step.is_overwriting = overwrites
        value = _compact(hooks.run_form(call, arguments, overwrites))
    if step.stream is not None:  # A signal handler may have run the log meanwhile.
        step.complete(value)


def _can_overwrite(step: Step) -> bool:
    """Whether only this step can see the memory of its first operand, which is large."""
    if _holders(step.operands, 0) or sys.getrefcount(step.operands[0].value) > _ONE_HOLDER:
        return False
    array = step.operands[0].value
    if type(array) is not np.ndarray or not array.flags.carray or array.nbytes <= MAX_COPIED_BYTES:
        return False
    # A weak reference means that a copy of it is kept, on a device, under its address.
    while type(array) is np.ndarray and not weakref.getweakrefcount(array):
        if array.flags.owndata or sys.getrefcount(array.base) > _ONE_HOLDER:
            return array.flags.owndata
        array = array.base
    return False


def _host_argument(step: Step) -> Any:
    """A NumPy array, or a NumPy scalar, on which arithmetic is ten times as quick."""
    value = step.value
    if type(value) is not np.ndarray or step.spec.host_scalar:
        value = hooks.to_host(value, step.spec)
    return value[()] if value.ndim == 0 else value


def _compact(value: Any) -> Any:
    """A result as it is kept: not as a NumPy scalar, nor as a small view of a large array."""
    if type(value) is np.ndarray and type(value.base) is np.ndarray:
        return value.copy() if value.base.nbytes > 2 * value.nbytes else value
    return np.asarray(value) if isinstance(value, np.generic) else value


def _has_tensor(step: Step) -> bool:
    identity = step.identity()
    return identity is not None and identity.tensor() is not None


def _holders(items: Sequence[Any], at: int) -> int:
    """How many references there are to an item, besides the sequence's."""
    return sys.getrefcount(items[at]) - _ONE_HOLDER


def _unseen_values(steps: list[Step], tensors: Iterable[Any]) -> set[int]:
    holds = [x._step for x in {id(x): x for x in tensors}.values()]
    candidates = {id(step.value) for step in holds if step.value is not None}
    holds += [x for step in steps for x in step.operands if id(x.value) in candidates]
    counts, distinct = collections.Counter(map(id, holds)), list(set(holds))
    del holds
    # A value is unseen if all its holders are steps that have no holders but those counted.
    hidden = [
        at for at in range(len(distinct)) if _holders(distinct, at) == counts[id(distinct[at])]
    ]
    sharers = collections.Counter([id(distinct[at].value) for at in hidden])
    return {
        id(step.value)
        for step in distinct
        if sys.getrefcount(step.value) == _ONE_HOLDER - 1 + sharers[id(step.value)]
    }


def _as_graph(steps: list[Step]) -> tuple[list[Any], list[Any], dict[Step, int]]:
    graph: list[Any] = []
    inputs: list[Any] = []
    slots: dict[Step, int] = {}
    by_value: dict[int, int] = {}
    for step in steps:
        for operand in step.operands:
            if operand not in slots:
                operand.prefer_device_copy()
                value = operand.exported()
                # One object is one input, but small ints are one object by accident.
                key = id(operand if type(value) is int else value)
                slots[operand] = by_value.setdefault(key, ~len(inputs))
                if slots[operand] == ~len(inputs):
                    inputs.append(value)
        if step.call is None:
            slots[step] = slots[step.operands[0]] + (step.part or 0)
        else:
            slots[step] = len(graph)
            graph += [(step.call, *[slots[x] for x in step.operands]), *step.call.padding]
    return graph, inputs, slots


class Template:
    """A graph that can be run on NumPy values."""

    def __init__(self, steps: Sequence[Any], outputs: Sequence[int], input_count: int) -> None:
        self._steps, self._outputs = [step for step in steps if step is not None], outputs

    def run(self, inputs: Any, consume: bool = False) -> list[Any]:
        """The outputs' values, with a failure for each that could not be computed.

        `consume` empties the list of inputs, to let them be overwritten. None may be an output.
        """
        log = LogSteps()
        results = self._logged(log, inputs)
        if consume:
            inputs.clear()
        log.run()
        return [results[slot].exported() if slot >= 0 else inputs[~slot] for slot in self._outputs]

    def _logged(self, log: LogSteps, inputs: Sequence[Any]) -> dict[int, Step]:
        results: list[Step] = []
        for call, *slots in self._steps:
            operands = [
                results[slot] if slot >= 0 else Step(spec, inputs[~slot])
                for slot, spec in zip(slots, call.inputs, strict=True)
            ]
            results += log.add_call(call, operands)
        return {slot: results[slot] for slot in self._outputs if slot >= 0}


class TraceSteps:
    """Steps that never run, and whose tensors have slots in place of values."""

    capture: Callable[..., int]  # The subclass gives the slot for a tensor from outside.
    input_count: int
    _graph: list[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        trace = super().__new__(cls)
        trace._graph, trace.input_count = [], 0
        return trace

    @property
    def length(self) -> int:
        return len(self._graph)

    def steps(self, stop: int | None = None) -> tuple[Any, ...]:
        """The graph's steps, up to a `length` that it had."""
        return tuple(self._graph[:stop])

    def placeholder(self, spec: Any) -> Any:
        """A tensor for a new input."""
        self.input_count += 1
        return self._tensor_at(spec, -self.input_count)

    def alias(self, tensor: Any) -> Any:
        """A new identity for the same slot."""
        return self._tensor_at(tensor._spec, self.slot_of(tensor))

    def slot_of(self, tensor: Any) -> int:
        return tensor._slot if tensor._log is self else self.capture(tensor)

    def append(self, call: Any, inputs: Sequence[Any]) -> list[Any]:
        """Adds a call, and gives its outputs."""
        step = (call, *map(self.slot_of, inputs))
        first = len(self._graph)
        self._graph += [step, *call.padding]
        return [self._tensor_at(spec, slot) for slot, spec in enumerate(call.outputs, first)]

    def _tensor_at(self, spec: Any, slot: int) -> Any:
        step = Step(spec)
        step.stream, step.position = self, slot
        return tensor_of(step)


def saving(call: Any) -> float:
    """The microseconds that a call would take less in a compiled program."""
    return hooks.saving_of(call)


def has_kernel(call: Any) -> bool:
    """Whether the core can run it with no Python. Only the compiled one has such kernels."""
    return False


def interpreted_ops() -> int:
    """How many steps those kernels have run."""
    return 0
