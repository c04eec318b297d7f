"""Knowing which tensors and Variables are tracked: what tapes and accumulators have in common."""

import threading
from collections.abc import Sequence

from autotape import core
from autotape.core import Role
from autotape.errors import InvalidArgumentError
from autotape.gradients.plan import FOREIGN, LEAF, plan_for
from autotape.gradients.registry import GradientRegistry
from autotape.ir.call import Call
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import active_recorders, current_trace
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.support.jax_trace import LOST_IN_JAX, NO_TRACE, current_jax_trace

_adding_a_peer = threading.RLock()


class Tracker(core.Nodes, Recorder):
    """A tensor is tracked if it has one of this recorder's nodes."""

    differentiates = True
    # The threads that read one of its Variables for a derivative of their own
    _peers: frozenset[int] = frozenset()

    def __init__(self, registry: GradientRegistry, begins_now: bool = True) -> None:
        """One that does not begin now is told its JAX trace when it does."""
        self.registry = registry
        if begins_now:
            self.jax_trace = current_jax_trace()
        if (trace := current_trace()) is not None:
            trace.dependencies.add(registry)

    def watch(self, tensor: Tensor) -> None:
        if self.node_of(tensor) is None:
            self.add_leaf(LEAF, tensor)

    def tracks(self, operand: Operand) -> bool:
        return isinstance(operand, Tensor) and self.node_of(operand) is not None

    def note_elsewhere(
        self, call: Call | None, inputs: Sequence[Operand], outputs: Sequence[Tensor]
    ) -> None:
        tracked = tuple(map(self.tracks, inputs))
        if True not in tracked or call and plan_for(self.registry, call, tracked).role == Role.CUT:
            return
        if not isinstance(inputs[0], Tensor) and active_recorders():
            with _adding_a_peer:
                self._peers |= {threading.get_ident()}
        for y in outputs:
            if spec_of(y).inexact and self.node_of(y) is None:
                self.add_leaf(FOREIGN, y)

    def tracks_elsewhere(self, operand: Operand) -> bool:
        """What a peer computes is its own, so threads can train the same Variables side by side."""
        node = self.node_of(operand) if isinstance(operand, Tensor) else None
        if (node is None or node.plan is FOREIGN) and threading.get_ident() in self._peers:
            return False
        return self._passes_gradient(operand)

    def _passes_gradient(self, operand: Operand) -> bool:
        return self.tracks(operand)

    def release(self) -> None:
        """Frees what every node holds, even where tensors outlive the recorder."""
        self.release_nodes()
        self.batch_levels = frozenset()

    def note_export(self, operand: Operand) -> None:
        self.check_jax_trace([operand])

    def check_jax_trace(self, operands: Sequence[Operand]) -> None:
        if self.jax_trace is not None and current_jax_trace() != self.jax_trace:
            if any(map(self.tracks, operands)):
                raise InvalidArgumentError(LOST_IN_JAX)


core.hooks.jax_trace, core.hooks.no_jax_trace = current_jax_trace, NO_TRACE
