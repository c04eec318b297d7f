"""The structure of what a tape recorded, with none of its saved values."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from autotape.debug.notes import Notes
from autotape.gradients.plan import CallPlan, Output, Plan
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry
from autotape.ir.spec import Spec
from autotape.runtime.hot_path import Node, keys_of, nodes_of
from autotape.runtime.tensor import Operand, Tensor, spec_of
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


def outline_inside(plan: Plan, registry: GradientRegistry) -> Any:
    """The `Outline` of the ops that a plan stands for, if it knows them."""
    return plan.body and plan.body.outline(registry)


class _WeakBody:
    """Traced code that may be freed. Its outline can be taken beforehand."""

    def __init__(self, body: Any, keep_for: GradientRegistry | None) -> None:
        self._body = weakref.ref(body)
        self._outline = body.outline(keep_for) if keep_for else None

    def outline(self, registry: GradientRegistry) -> Any:
        body = self._body()
        return self._outline or (body and body.outline(registry))


def _emptied(plan: Plan, keep_body_for: GradientRegistry | None) -> Plan:
    """Stands for a plan that may hold tensors."""
    empty = Plan(plan.name, plan.inputs, plan.outputs)
    empty.origin, empty.is_read = plan.origin, plan.is_read
    empty.body = plan.body and _WeakBody(plan.body, keep_body_for)
    return empty


class Outline:
    """Every `gradient` call leaves one behind, so making it only copies references.

    For the body of a traced function, `parameters` and `results` have each one's node index, or -1.
    """

    parameters: Sequence[int] = ()
    results: Sequence[int] = ()
    is_released = False
    _known: Sequence[tuple[weakref.ref, tuple[int, ...]]] = ()

    def __init__(
        self, recording: Recording, notes: Notes, keys: Sequence[tuple] | None = None
    ) -> None:
        self.registry = recording.registry
        self.notes = notes
        self.origins = notes.cut_origins()
        self.watches_variables = recording.watches_variables
        self.keys = keys_of(recording.live_nodes()) if keys is None else keys
        self._variables = recording.variables
        self._token = recording.token
        self._has_functions = recording.has_functions

    def without_values(self, keep_bodies: bool) -> Self:
        """With `keep_bodies`, traced code is outlined now, since it may not outlive the nodes."""
        if self._has_functions:
            registry = self.registry if keep_bodies else None
            self.keys = [
                key
                if key[0].pure or isinstance(key[0], CallPlan)
                else (_emptied(key[0], registry), *key[1:])
                for key in self.keys
            ]
        return self

    def released(self, recording: Recording, operands: Sequence[Any], keep_bodies: bool) -> Self:
        """Before the recording frees its nodes. It goes on knowing which are the `operands`."""
        tensors = [x for x in operands if type(x) is Tensor]
        self._known = [(weakref.ref(x), recording.indices_of(x)) for x in tensors]
        self.is_released = True
        return self.without_values(keep_bodies)

    @functools.cached_property
    def variables(self) -> dict[int, tuple[str | None, Spec, list[int]]]:
        """Names, specs and reads by identity. It lets go of the Variables, which may hold it."""
        variables, self._variables = self._variables, {}
        return {key: (v.name, spec_of(v), reads) for key, (v, reads) in variables.items()}

    @functools.cached_property
    def by_index(self) -> dict[int, tuple]:
        return {key[1]: key for key in self.keys}

    def end(self, value: Any) -> End:
        if isinstance(value, Variable):
            reads = self.variables.get(value._identity, (None, None, ()))[2]
            return End(
                "Variable",
                spec_of(value),
                tuple(reads),
                value._identity,
                value.name,
                value.trainable,
            )
        if not isinstance(value, Operand):
            return End(type(value).__name__, None)
        tensor = value._current()
        return End("tensor", spec_of(tensor), self._nodes_of(tensor), tensor=weakref.ref(tensor))

    def _nodes_of(self, tensor: Tensor) -> Sequence[int]:
        for known, indices in self._known:
            if known() is tensor:
                return indices
        for node in nodes_of(tensor):  # A released node has no owner, but still has its key.
            if node.owner is self._token or (
                self.is_released and self.by_index.get(node.index) is node.key
            ):
                return (node.index,)
        return ()


def feeds_other_results(node: Node, registry: GradientRegistry) -> bool:
    """Whether it is a result of traced code that computes another result from it."""
    if type(node.key[0]) is not Output:
        return False
    body, position = outline_inside(node.parents[0].key[0], registry), node.key[0].position
    if body is None or position >= len(body.results) or body.results[position] < 0:
        return False
    dependents = {body.results[position]}
    for _, index, *parents in body.keys:
        if not dependents.isdisjoint(parents):
            dependents.add(index)
    return sum(result in dependents for result in body.results) > 1
