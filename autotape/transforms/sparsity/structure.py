"""All that a pattern depends on: a tape's ops, how they are joined, and the indices they used."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core import Node
from autotape.gradients.plan import BuiltinPlan, Plan
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry
from autotape.ir.spec import Axis, Spec
from autotape.runtime.tensor import Tensor, host_value, spec_of
from autotape.transforms.sparsity.site import indexed
from autotape.transforms.tracing.composite import CompositePlan

# Traced code whose gradient is that of its ops, unlike a loop's or a branch's
_TRANSPARENT = ("Function", "Checkpoint", "Chunk")


class Opaque(NamedTuple):
    """In place of a plan whose rule is not built in, which may be new on every call."""

    name: str
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    axes: tuple[Axis, ...]
    inside: "Structure | None"  # Of traced code, whose sources are the tracked inputs
    is_barrier: bool  # A checkpoint's, which passes each input on


class Structure:
    """Equal for two calls of a function only if they have the same pattern. It holds no tensor.

    For a tape of traced code, `values_of` gives what its tensors are in the present call.
    """

    def __init__(
        self,
        recording: Recording,
        targets: Sequence[Tensor],
        sources: Sequence[Tensor],
        values_of: Callable[[list[Tensor]], list[Tensor]] = list,
    ) -> None:
        nodes = recording.nodes_from(0)
        self.keys = recording.skeleton().keys()
        self.is_pure = all([key[0].pure for key in self.keys])
        # A node's index, or -1 if the tape does not track it, and a spec
        self.targets, self.sources = (
            tuple([((*recording.indices_of(x), -1)[0], spec_of(x)) for x in tensors])
            for tensors in (targets, sources)
        )
        places, tensors = [], []
        for node in nodes:
            plan = node.plan
            if plan.saves and plan.name in indexed and type(plan) is BuiltinPlan:
                for position, x in zip(plan.saves, node.saved, strict=True):
                    if not spec_of(x).inexact:
                        places.append((node.index, position))
                        tensors.append(x)
        self._indices = dict(zip(places, map(_frozen, values_of(tensors)), strict=True))
        if not self.is_pure:
            self.keys = tuple(
                key
                if key[0].pure or type(key[0]) is BuiltinPlan
                else (_opaque(node, recording.registry, values_of), *key[1:])
                for node, key in zip(nodes, self.keys, strict=True)
            )

    def indices(self, index: int, plan: Plan) -> dict[int, np.ndarray]:
        """The values of a node's integer inputs, in order of position."""
        found = {}
        for position, spec in enumerate(plan.inputs):
            value = self._indices.get((index, position))
            if isinstance(value, bytes):
                found[position] = np.frombuffer(value, spec.dtype).reshape(spec.stored_shape)
            elif value is not None:
                found[position] = np.asarray(value)
        return found

    def _parts(self) -> tuple:
        return self.targets, self.sources, self.keys, self._indices

    def __hash__(self) -> int:
        return hash(
            (self.targets, len(self.keys))
        )  # Comparing the rest is quicker than hashing it.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._parts() == other._parts()


def _opaque(node: Node, registry: GradientRegistry, values_of: Callable) -> Opaque:
    plan, parents, inside = node.plan, node.parents, None
    # Finding its indices may run it again, which nothing must notice.
    if plan.body and plan.name.startswith(_TRANSPARENT) and not plan.call.effects.are_noticed:
        body, recording = plan.body, Recording(registry, watch_accessed_variables=False)
        sources = [x for x, parent in zip(body.inputs, parents, strict=True) if parent >= 0]
        try:
            body.retell(recording, sources)
            inputs = values_of(list(node.saved))
            inside = Structure(
                recording, body.targets, sources, lambda xs: body.values_of(xs, inputs)
            )
        finally:
            recording.release()
    is_barrier = type(plan) is CompositePlan and plan.name == "Barrier"
    return Opaque(plan.name, tuple(plan.inputs), tuple(plan.outputs), plan.axes, inside, is_barrier)


def _frozen(x: Tensor) -> Any:
    spec = spec_of(x)
    if spec.host_scalar and type(number := host_value(x)) is int:
        return number
    return np.asarray(x._stored(), spec.dtype).tobytes()
