"""Runs Python on tensors that have no values, to get the graph of the ops that it calls."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp

from autotape.runtime.collector import RareCollections
from autotape.runtime.contexts import context
from autotape.runtime.graph import Graph, Step
from autotape.runtime.op import Call, Op
from autotape.runtime.settings import current_settings
from autotape.runtime.spec import Spec
from autotape.runtime.state import NO_LOG, Recorder, local
from autotape.runtime.tensor import Tensor, new_tensor

CONSTANT = Op("Constant", lambda *, value: jnp.asarray(value))
_LONG_STEPS = 128


class Trace:
    """Collects steps. A subclass says what becomes of tensors from outside, and of reads."""

    readable = False
    is_trace = True
    is_open = False
    _collections: RareCollections | None = None
    _long_from = _LONG_STEPS

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.input_specs: list[Spec] = []
        self.settings = current_settings()
        outer = local.state.trace
        # The registries whose rules were traced: a change to one makes the trace stale.
        self.registries: set[Any] = set() if outer is None else outer.registries

    def placeholder(self, spec: Spec) -> Tensor:
        self.input_specs.append(spec)
        return new_tensor(spec, None, self, -len(self.input_specs))

    def append(self, call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
        step = (call, *map(self.slot_of, inputs))
        start = len(self.steps)
        if start >= self._long_from:
            self._collections, self._long_from = RareCollections(start), 2 * start
        self.steps += (step, *call.padding)
        if len(call.outputs) == 1:
            return [new_tensor(call.outputs[0], None, self, start)]
        return [new_tensor(spec, None, self, at) for at, spec in enumerate(call.outputs, start)]

    def slot_of(self, tensor: Tensor) -> int:
        return tensor._slot if tensor._log is self else self.capture(tensor)

    def capture(self, tensor: Tensor) -> int:
        raise NotImplementedError

    def note_identity(self, tensor: Tensor) -> None:
        """Notes that the traced code depends on which tensor this is."""

    def materialize(self, tensor: Tensor) -> None:
        raise NotImplementedError

    def alias(self, tensor: Tensor) -> Tensor:
        return new_tensor(tensor._spec, None, self, tensor._slot)

    def graph(self, outputs: Sequence[Tensor]) -> Graph:
        slots = tuple(map(self.slot_of, outputs))
        return Graph(tuple(self.steps), slots)

    @context
    def active(self, recorders: Sequence[Recorder] = ()) -> Iterator[Any]:
        state = local.state
        previous, was_open = (state.trace, state.log, state.recorders), self.is_open

        def undo() -> None:
            state.switch_to(*previous)
            self.is_open = was_open
            self._restore_collections()

        yield undo
        self.is_open = True
        state.switch_to(self, NO_LOG, tuple(recorders))

    def _restore_collections(self) -> None:
        self._collections, self._long_from = None, _LONG_STEPS


class ClosedTrace(Trace):
    """A trace of the engine's own pure code, in which a tensor from outside is a constant."""

    def capture(self, tensor: Tensor) -> int:
        value = tensor._value if tensor._spec.host_scalar else tensor.numpy()
        call = CONSTANT.resolve((), {"value": value}, self.settings)
        return self.append(call, ())[0]._slot

    def materialize(self, tensor: Tensor) -> None:
        raise NeedsValues


class NeedsValues(Exception):
    """The traced code asked for a tensor's value."""
