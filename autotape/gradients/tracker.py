"""Knowing which tensors and Variables are tracked: what tapes and accumulators have in common."""

from collections.abc import Sequence

from autotape.errors import InvalidArgumentError
from autotape.gradients.plan import LEAF
from autotape.gradients.registry import GradientRegistry
from autotape.runtime.hot_path import NodeList, attach
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Operand, Tensor
from autotape.support.jax_trace import LOST_IN_JAX, current_jax_trace


class Tracker(NodeList, Recorder):
    """A tensor is tracked if it has one of this recorder's nodes."""

    differentiates = True

    def __init__(self, registry: GradientRegistry) -> None:
        super().__init__()
        self.registry = registry
        self.jax_trace = current_jax_trace()
        if (trace := current_trace()) is not None:
            trace.dependencies.add(registry)
        self.start_afresh()

    def watch(self, tensor: Tensor) -> None:
        if self.node_of(tensor) is None:
            attach(tensor, self.add_node(LEAF))

    def tracks(self, operand: Operand) -> bool:
        return isinstance(operand, Tensor) and self.node_of(operand) is not None

    def release(self) -> None:
        self.release_nodes()
        self.start_afresh()

    def release_nodes(self) -> None:
        super().release_nodes()
        self.batch_levels = frozenset()

    def note_export(self, operand: Operand) -> None:
        self.check_jax_trace([operand])

    def check_jax_trace(self, operands: Sequence[Operand]) -> None:
        if current_jax_trace() != self.jax_trace and any(map(self.tracks, operands)):
            raise InvalidArgumentError(LOST_IN_JAX)
