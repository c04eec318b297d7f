"""All that a pattern depends on: a tape's ops, how they are joined, and the indices they used."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.gradients.plan import BuiltinPlan, Plan
from autotape.gradients.recording import Recording
from autotape.ir.spec import Axis, Spec
from autotape.runtime.hot_path import keys_of
from autotape.runtime.tensor import Tensor, host_value, spec_of
from autotape.transforms.sparsity.site import indexed


class Opaque(NamedTuple):
    """In place of a plan whose rule is not built in, which may be new on every call."""

    name: str
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    axes: tuple[Axis, ...]


class Structure:
    """Equal for two calls of a function only if they have the same pattern. It holds no tensor."""

    def __init__(
        self, recording: Recording, targets: Sequence[Tensor], sources: Sequence[Tensor]
    ) -> None:
        nodes = recording.live_nodes()
        self.keys = keys_of(nodes)
        self.is_pure = all([key[0].pure for key in self.keys])
        # A node's index, or -1 if the tape does not track it, and a spec
        self.targets, self.sources = (
            tuple([((*recording.indices_of(x), -1)[0], spec_of(x)) for x in tensors])
            for tensors in (targets, sources)
        )
        self._indices: dict[int, list[tuple[int, int | bytes]]] = {}
        for node in nodes:
            plan = node.key[0]
            if node.saved and plan.name in indexed and type(plan) is BuiltinPlan:
                pairs = zip(plan.saves, node.saved, strict=True)
                self._indices[node.index] = [
                    (position, _frozen(x)) for position, x in pairs if not spec_of(x).inexact
                ]
        if not self.is_pure:
            self.keys = tuple(
                [key if key[0].pure else (_opaque(key[0]), *key[1:]) for key in self.keys]
            )

    def indices(self, index: int, plan: Plan) -> dict[int, np.ndarray]:
        """The values of a node's integer inputs, in order of position."""
        found = {}
        for position, value in sorted(self._indices.get(index, ())):
            spec = plan.inputs[position]
            found[position] = (
                np.frombuffer(value, spec.dtype).reshape(spec.stored_shape)
                if isinstance(value, bytes)
                else np.asarray(value)
            )
        return found

    def _parts(self) -> tuple:
        return self.targets, self.sources, self.keys, self._indices

    def __hash__(self) -> int:
        return hash(
            (self.targets, len(self.keys))
        )  # Comparing the rest is quicker than hashing it.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._parts() == other._parts()


def _opaque(plan: Plan) -> Opaque:
    return Opaque(plan.name, tuple(plan.inputs), tuple(plan.outputs), plan.axes)


def _frozen(x: Tensor) -> Any:
    spec = spec_of(x)
    if spec.host_scalar and type(number := host_value(x)) is int:
        return number
    return np.asarray(x._stored(), spec.dtype).tobytes()
