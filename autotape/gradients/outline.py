"""The structure of what a tape recorded, with none of its saved values."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autotape.gradients.links import Node, find
from autotape.gradients.notes import Notes
from autotape.gradients.plan import CallPlan, Output, Plan
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry
from autotape.runtime.spec import Spec
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.variable import Variable


class End(NamedTuple):
    """A target or a source, as a tape knows it."""

    kind: str  # The name of its type
    spec: Spec | None  # None if it is not a tensor or a Variable
    nodes: Sequence[int] = ()
    variable: int | None = None  # A Variable's identity
    name: str | None = None
    trainable: bool = False
    tensor: Callable[[], Tensor | None] = lambda: None


class _Emptied(Plan):
    """Stands for a plan that may hold tensors."""

    def __init__(self, plan: Plan, keep_body_for: GradientRegistry | None) -> None:
        super().__init__(plan.name, plan.inputs, plan.outputs)
        self.origin, self.is_read = plan.origin, plan.is_read
        self._body = plan.body and weakref.ref(plan.body)
        self._outline = plan.inside(keep_body_for) if keep_body_for else None

    def inside(self, registry: GradientRegistry) -> Any:
        body = self._body and self._body()
        return self._outline or (body and body.outline(registry))


class Outline:
    """Every `gradient` call leaves one behind, so making it only copies references.

    It goes on knowing `operands` after their nodes are freed. For the body of a traced function,
    `inputs` and `results` have a node index, or -1, for each.
    """

    inputs: Sequence[int] = ()
    results: Sequence[int] = ()

    def __init__(self, recording: Recording, operands: Sequence[Any] = ()) -> None:
        self.registry = recording.registry
        self.notes = recording.notes or Notes()
        self.origins = recording.origins
        self.watches_variables = recording._watch_accessed_variables
        self._variables = recording.variables
        self.keys: Sequence[tuple] = ()
        self.is_released = False
        self._owner = recording._owner
        self._has_functions = recording.has_functions
        self._known = [
            (weakref.ref(x), recording.indices_of(x)) for x in operands if type(x) is Tensor
        ]

    def with_keys(self, keys: Sequence[tuple], keep_bodies: bool = False) -> "Outline":
        """With `keep_bodies`, traced code is outlined now, since it may not outlive the nodes."""
        self.keys = keys
        if self._has_functions:
            registry = self.registry if keep_bodies else None
            self.keys = [
                key
                if key[0].pure or isinstance(key[0], CallPlan)
                else (_Emptied(key[0], registry), *key[1:])
                for key in keys
            ]
        return self

    @functools.cached_property
    def variables(self) -> dict[int, tuple[str | None, Spec, list[int]]]:
        """Names, specs and reads by identity. It lets go of the Variables, which may hold it."""
        variables, self._variables = self._variables, {}
        return {key: (v.name, v._spec, reads) for key, (v, reads) in variables.items()}

    @functools.cached_property
    def by_index(self) -> dict[int, tuple]:
        return {key[1]: key for key in self.keys}

    def end(self, value: Any) -> End:
        if isinstance(value, Variable):
            reads = self.variables.get(value._identity, (None, None, ()))[2]
            return End(
                "Variable", value._spec, tuple(reads), value._identity, value.name, value.trainable
            )
        if not isinstance(value, Operand):
            return End(type(value).__name__, None)
        tensor = value._current()
        return End("tensor", tensor._spec, self._nodes_of(tensor), tensor=weakref.ref(tensor))

    def _nodes_of(self, tensor: Tensor) -> Sequence[int]:
        if (node := find(tensor._link, self._owner)) is not None:
            return (node.index,)
        for known, indices in self._known:
            if known() is tensor:
                return indices
        link = tensor._link if self.is_released else None
        while link is not None:  # A freed node has no owner, but still has its key.
            if type(link) is Node and self.by_index.get(link.index) is link.key:
                return (link.index,)
            link = link.next
        return ()


def outline_of(recording: Recording, keep_bodies: bool = False) -> Outline:
    return Outline(recording).with_keys(recording.live_keys(), keep_bodies)


def release_to_outline(recording: Recording, operands: Sequence[Any], any_none: bool) -> Outline:
    """Frees the recording's nodes, after a backward pass between `operands`."""
    outline, keys = Outline(recording, operands), recording.live_keys()
    recording.release_nodes()
    outline.is_released = True
    return outline.with_keys(keys, any_none)


def feeds_other_results(recording: Recording, tensor: Tensor) -> bool:
    """Whether it is a result of traced code that computes another result from it."""
    node = recording.node_of(tensor)
    if node is None or type(node.key[0]) is not Output:
        return False
    body, position = node.parents[0].key[0].inside(recording.registry), node.key[0].position
    if body is None or position >= len(body.results) or body.results[position] < 0:
        return False
    dependents = {body.results[position]}
    for _, index, *parents in body.keys:
        if not dependents.isdisjoint(parents):
            dependents.add(index)
    return sum(result in dependents for result in body.results) > 1
