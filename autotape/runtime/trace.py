"""Runs Python on tensors that have no values, to get the graph of the ops that it calls."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autotape.ir.call import Call
from autotape.ir.engine_ops import CONSTANT
from autotape.ir.graph import Graph, Step
from autotape.ir.resolve import resolve
from autotape.ir.settings import current_settings
from autotape.ir.spec import Spec
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import NO_LOG, local
from autotape.runtime.tensor import Tensor, new_tensor
from autotape.support import cpython
from autotape.support.contexts import Context, context, overriding


class Trace:
    """Collects steps. A subclass says what becomes of tensors from outside, and of reads."""

    readable = False
    is_trace = True
    is_open = False

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.input_specs: list[Spec] = []
        self.settings = current_settings()
        outer = local.state.trace
        # What else the traced code depends on, such as the registries whose rules it ran
        self.dependencies: set[Any] = set() if outer is None else outer.dependencies

    def placeholder(self, spec: Spec) -> Tensor:
        self.input_specs.append(spec)
        return new_tensor(spec, None, self, -len(self.input_specs))

    def append(self, call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
        step = (call, *[x._slot if x._log is self else self.capture(x) for x in inputs])
        if call.is_inert:
            cpython.hide_from_gc(step)
        start = len(self.steps)
        self.steps += (step, *call.padding)
        if len(call.outputs) == 1:
            return [new_tensor(call.outputs[0], None, self, start)]
        return [new_tensor(spec, None, self, at) for at, spec in enumerate(call.outputs, start)]

    def owns(self, tensor: Tensor) -> bool:
        return tensor._log is self

    def slot_of(self, tensor: Tensor) -> int:
        return tensor._slot if tensor._log is self else self.capture(tensor)

    def capture(self, tensor: Tensor) -> int:
        raise NotImplementedError

    def note_identity(self, tensor: Tensor) -> None:
        """Notes that the traced code depends on which tensor this is."""

    def note_write(self, storage: Any) -> None:
        """Notes that a mutable array from outside is about to change."""
        raise NotImplementedError

    def materialize(self, tensor: Tensor) -> None:
        raise NotImplementedError

    def alias(self, tensor: Tensor) -> Tensor:
        return new_tensor(tensor._spec, None, self, self.slot_of(tensor))

    def graph(self, outputs: Sequence[Tensor]) -> Graph:
        slots = tuple(map(self.slot_of, outputs))
        return Graph(tuple(self.steps), slots)

    @context
    def active(self, recorders: Sequence[Recorder] = ()) -> Iterator[Any]:
        yield self._undo_of_opening()
        self._open(recorders)

    def _open(self, recorders: Sequence[Recorder]) -> None:
        self.is_open = True
        local.state.switch_to(self, NO_LOG, tuple(recorders))

    def _undo_of_opening(self) -> Callable[[], None]:
        state = local.state
        previous, was_open = (state.trace, state.log, state.recorders), self.is_open

        def undo() -> None:
            state.switch_to(*previous)
            self.is_open = was_open

        return undo


def switched_to(trace: Trace | None) -> Context:
    """A context whose ops go to an outer trace, or to none."""
    return overriding(local.state, trace=trace, log=NO_LOG)


def set_traced_value(tensor: Tensor, value: Any) -> None:
    """For a trace whose values can be read: gives its tensor one, or takes it back with None."""
    tensor._value = value


class ClosedTrace(Trace):
    """A trace of the engine's own pure code, in which a tensor from outside is a constant.

    A Python int becomes a further input instead, so that each position of a slice is no new call.
    """

    def __init__(self) -> None:
        super().__init__()
        self.integers: dict[int, int] = {}  # Their slots, by value

    def restart(self) -> tuple[list[Step], list[int]]:
        """Gives the steps and integers so far, and forgets them."""
        traced = self.steps, list(self.integers)
        self.steps, self.input_specs, self.integers = [], [], {}
        return traced

    def capture(self, tensor: Tensor) -> int:
        value = tensor._value if tensor._spec.host_scalar else tensor.numpy()
        if type(value) is int:
            if value not in self.integers:
                self.integers[value] = self.placeholder(tensor._spec)._slot
            return self.integers[value]
        call = resolve(CONSTANT, (), {"value": value}, self.settings)
        return self.append(call, ())[0]._slot

    def materialize(self, tensor: Tensor) -> None:
        raise NeedsValues


class NeedsValues(Exception):
    """The traced code asked for a tensor's value."""
