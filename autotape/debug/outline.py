"""The structure of what a tape recorded, with none of its saved values."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from autotape.core import Node, Skeleton
from autotape.debug.notes import Notes
from autotape.debug.origins import Origin
from autotape.gradients.plan import CallPlan, Output, Plan
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry
from autotape.ir.spec import Spec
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
    """Making one only copies references.

    For the body of a traced function, `parameters` and `results` have each one's node index, or -1.
    """

    parameters: Sequence[int] = ()
    results: Sequence[int] = ()
    is_released = False

    def __init__(
        self, recording: Recording, notes: Notes, skeleton: Skeleton | None = None
    ) -> None:
        self.registry = recording.registry
        self.notes = notes
        self.watches_variables = recording.watches_variables
        if skeleton is None:
            skeleton = recording.skeleton()
            skeleton.remember_tensors(recording)
        self._skeleton = skeleton
        self._variables = recording.variables
        self._has_functions = recording.has_functions

    def without_values(self, keep_bodies: bool) -> Self:
        """With `keep_bodies`, traced code is outlined now, since it may not outlive the nodes."""
        if self._has_functions:
            registry = self.registry if keep_bodies else None
            self._skeleton.replace_plans(
                lambda plan: (
                    plan if plan.pure or isinstance(plan, CallPlan) else _emptied(plan, registry)
                )
            )
        return self

    @functools.cached_property
    def keys(self) -> Sequence[tuple]:
        """For each node: its plan, its index, and its inputs' indices, with -1 for no node."""
        return self._skeleton.keys()

    @property
    def origins(self) -> dict[int, Origin]:
        return self._skeleton.labels()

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
        index = self._skeleton.index_of(tensor)
        return () if index is None else (index,)


def feeds_other_results(node: Node, registry: GradientRegistry) -> bool:
    """Whether it is a result of traced code that computes another result from it."""
    if type(node.plan) is not Output:
        return False
    op: Any = node.parent(0)
    body, position = outline_inside(op.plan, registry), node.plan.position
    if body is None or position >= len(body.results) or body.results[position] < 0:
        return False
    dependents = {body.results[position]}
    for _, index, *parents in body.keys:
        if not dependents.isdisjoint(parents):
            dependents.add(index)
    return sum(result in dependents for result in body.results) > 1
