"""Runs Python on tensors that have no values, to get the graph of the ops that it calls."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autotape import core
from autotape.ir.engine_ops import CONSTANT
from autotape.ir.graph import Graph
from autotape.ir.resolve import resolve
from autotape.ir.settings import current_settings
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor
from autotape.support.contexts import Context, context, overriding


class Trace(core.TraceSteps):
    """Steps that never run. A subclass says what becomes of tensors from outside, and of reads."""

    readable = False
    is_trace = True
    is_open = False

    def __init__(self) -> None:
        self.settings = current_settings()
        outer = local.state.trace
        # What else the traced code depends on, such as the registries whose rules it ran
        self.dependencies: set[Any] = set() if outer is None else outer.dependencies

    def owns(self, tensor: Tensor) -> bool:
        return tensor._log is self

    def capture(self, tensor: Tensor) -> int:
        """The slot that stands for a tensor from outside."""
        raise NotImplementedError

    def note_identity(self, tensor: Tensor) -> None:
        """Notes that the traced code depends on which tensor this is."""

    def note_host_lookup(self) -> None:
        """Notes that the traced code would have checked a value, had it been NumPy's data."""

    def note_write(self, storage: Any) -> None:
        """Notes that a mutable array from outside is about to change."""
        raise NotImplementedError

    def value_of(self, tensor: Tensor) -> Any:
        """For code that reads one of its tensors."""
        raise NotImplementedError

    def graph(self, outputs: Sequence[Tensor]) -> Graph:
        slots = tuple(map(self.slot_of, outputs))
        return Graph(self.steps(), slots)

    @context
    def active(self, recorders: Sequence[Recorder] = ()) -> Iterator[Any]:
        yield self._undo_of_opening()
        self._open(recorders)

    def _open(self, recorders: Sequence[Recorder]) -> None:
        self.is_open = True
        local.state.switch_to(self, tuple(recorders))

    def _undo_of_opening(self) -> Callable[[], None]:
        state = local.state
        previous, was_open = (state.trace, state.recorders), self.is_open

        def undo() -> None:
            state.switch_to(*previous)
            self.is_open = was_open

        return undo


def switched_to(trace: Trace | None) -> Context:
    """A context whose ops go to an outer trace, or to none."""
    return overriding(local.state, trace=trace)


@context
def outside_own_traces() -> Iterator[Any]:
    """A context whose ops are computed, and which no recorder hears of."""
    state = local.state
    yield functools.partial(state.switch_to, state.trace, state.recorders)
    state.switch_to(None, ())


class ClosedTrace(Trace):
    """A trace of the engine's own pure code, in which a tensor from outside is a constant.

    A Python int becomes a further input instead, so that each position of a slice is no new call.
    """

    def __init__(self) -> None:
        super().__init__()
        self.integers: dict[int, int] = {}  # Their slots, by value

    def capture(self, tensor: Tensor) -> int:
        value = tensor._started() if tensor._spec.host_scalar else tensor.numpy()
        if type(value) is int:
            if value not in self.integers:
                self.integers[value] = self.placeholder(tensor._spec)._slot
            return self.integers[value]
        call = resolve(CONSTANT, (), {"value": value}, self.settings)
        return self.append(call, ())[0]._slot

    def value_of(self, tensor: Tensor) -> Any:
        raise NeedsValues


class NeedsValues(Exception):
    """The traced code asked for a tensor's value."""
