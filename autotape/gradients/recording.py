"""A tape's records: a node for each op on a tensor that it tracks."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from autotape import core
from autotape.core import Node
from autotape.errors import InvalidArgumentError
from autotape.gradients.budget import Budget, first_review, tensors_in
from autotape.gradients.plan import (
    FOREIGN,
    LEAF,
    FactoryPlan,
    NotDifferentiablePlan,
    Plan,
    output_plan,
    plan_for,
    running_factory,
)
from autotape.gradients.registry import GradientRegistry
from autotape.gradients.tracker import Tracker
from autotape.ir.call import Call
from autotape.runtime.observer import Observer, Way
from autotape.runtime.recorder import FollowUp
from autotape.runtime.state import thread_observer
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable
from autotape.support.location import user_site

_ANCESTORS_SEARCHED = 200


class Recording(Tracker):
    observers: tuple[Observer, ...] = ()
    has_functions = False  # Whether an op brought its own gradient
    holds_model = False  # Whether a kernel's gradient will make the backward pass a program
    memory_limit: float | None = math.inf  # None stands for the default.
    budget: Budget | None = None  # Made once it has saved enough to need one

    def __init__(
        self, registry: GradientRegistry, watch_accessed_variables: bool, begins_now: bool = True
    ) -> None:
        Tracker.__init__(self, registry, begins_now)
        self.watches_variables = watch_accessed_variables
        self.plans = registry._plans  # With these, the core records built-in ops by itself.
        # By the Variable's identity: the Variable, and the indices of its reads
        self.variables: dict[int, tuple[Variable, list[int]]] = {}
        self.updates: dict[int, int] = {}  # Likewise: `count` when it first got a tracked value

    def reset(self) -> None:
        self.release()
        self.variables, self.has_functions, self.last_skeleton = {}, False, None
        self.updates = {}

    def release(self) -> None:
        super().release()
        if (budget := self.budget) is not None:
            self.budget, self.review_at = None, self.saved_bytes + first_review(self.memory_limit)
            budget.release(self)

    def review_memory(self) -> None:
        if self.saved_bytes > self.review_at:
            self.budget = self.budget or Budget(self.memory_limit)
            self.budget.review(self)

    def all_observers(self) -> tuple[Observer, ...]:
        observer = thread_observer()
        return self.observers if observer is None else (observer, *self.observers)

    # What is tracked

    def tracks(self, operand: Any) -> bool:
        if isinstance(operand, Tensor):
            return self.node_of(operand) is not None
        return operand._identity in self.variables or (
            self.watches_variables and operand.trainable and spec_of(operand).inexact
        )

    def indices_of(self, source: Tensor | Variable) -> Sequence[int]:
        if type(source) is Tensor:
            node = self.node_of(source)
            return () if node is None else (node.index,)
        known = self.variables.get(source._identity)  # type: ignore[union-attr]
        return () if known is None else known[1]

    def watch_variable(self, variable: Variable) -> None:
        self.variables.setdefault(variable._identity, (variable, []))

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        if (known := self.variables.get(variable._identity)) is not None:
            known[1].append(self.add_leaf(LEAF, value))
        elif self.watches_variables and variable.trainable and spec_of(variable).inexact:
            self.variables[variable._identity] = variable, [self.add_leaf(LEAF, value)]

    def untrack(self, operand: Tensor | Variable) -> None:
        self._value_left(Way.DELETE, [operand])
        if isinstance(operand, Variable):
            self.variables.pop(operand._identity, None)
            operand._forget_read()
        else:
            self.delete_node(LEAF, operand)

    # Ops

    def record(
        self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> FollowUp | None:
        tracked = tuple([self.node_of(x) is not None for x in inputs])
        if True not in tracked:
            return None
        plan = plan_for(self.registry, call, tracked)
        if not plan.has_gradient:
            self._value_left(plan.name, inputs)
            return None
        node = self._add_op(plan, inputs, outputs, plan.multiple)
        # An op that a factory calls has its own factory run later, or they could recur for ever.
        if type(plan) is FactoryPlan and not running_factory.active:
            return functools.partial(plan.run_factory, node)
        return None

    def record_function(
        self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> None:
        """Records an op whose outputs already exist, replacing any earlier record of them."""
        sources = [self.node_of(x) for x in inputs]
        if not any(sources):
            return
        earlier = [self.node_of(output) for output in outputs]
        moved = self._with_dependents([node for node in earlier if node is not None])
        if any(source is not None and source.index in moved for source in sources):
            raise InvalidArgumentError(
                f"An input of {plan.name} is, or was computed from, one of its outputs. "
                "Record an op only with outputs that come from its inputs."
            )
        self._add_op(plan, inputs, outputs, outputs_have_nodes=True).keep(saved)
        self.has_functions = True
        self.count_saved(sum([spec_of(x).nbytes for x in tensors_in(saved) or outputs]))
        if moved:  # Each node must still come after those that it depends on.
            pairs = zip(earlier, outputs, strict=True)
            new = {old.index: self.indices_of(y)[0] for old, y in pairs if old is not None}
            new |= self.move_to_end([moved[index] for index in sorted(moved.keys() - new.keys())])
            self._renumber(new)

    def _add_op(
        self,
        plan: Plan,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        outputs_have_nodes: bool,
    ) -> Node:
        output_plans = None
        if outputs_have_nodes:
            output_plans = [
                output_plan(position) if spec_of(y).inexact else None
                for position, y in enumerate(outputs)
            ]
        node = self.add_op(plan, inputs, outputs, output_plans)
        for observer in self.all_observers():
            observer.op_recorded(node)
        return node

    def _with_dependents(self, roots: list[Node]) -> dict[int, Node]:
        found = {root.index: root for root in roots}
        for node in self.nodes_from(min(found)) if found else ():
            if not found.keys().isdisjoint(node.parents):
                found[node.index] = node
        return found

    def _renumber(self, new_indices: dict[int, int]) -> None:
        for _, reads in self.variables.values():
            reads[:] = [new_indices.get(index, index) for index in reads]
        for observer in self.observers:
            observer.nodes_renumbered(new_indices)

    # Values that go where no gradient follows

    def note_export(self, operand: Operand) -> None:
        super().note_export(operand)
        self._value_left(Way.EXPORT, [operand])

    def refuse_plain_use(self, operand: Any, message: str) -> bool:
        return self._passes_gradient(operand) and super().refuse_plain_use(operand, message)

    def _is_cut_off(self, start: Node) -> bool:
        """Whether its nearest ancestors show that no gradient passes, as after `stop_gradient`."""
        for number, node in enumerate(self.ancestors([start])):
            if node.plan in (LEAF, FOREIGN) or number > _ANCESTORS_SEARCHED:
                return False
        return True

    def ancestors(self, starts: Sequence[Node], first: int = 0) -> Iterator[Node]:
        """These nodes, and those from index `first` on that a gradient could reach from them."""
        nodes, seen = list(starts), {node.index for node in starts}
        for node in nodes:
            yield node
            if type(node.plan) is not NotDifferentiablePlan:
                for position, index in enumerate(node.parents):
                    if index >= first and index not in seen:
                        if (parent := node.parent(position)) is not None:
                            seen.add(index)
                            nodes.append(parent)

    def note_assign(self, variable: Variable, value: Tensor, initial: bool = False) -> None:
        self._value_left(Way.COPY if initial else Way.ASSIGN, [value], variable)
        super().note_assign(variable, value, initial)

    def note_assign_from(self, variable: Variable, origins: Sequence[Operand]) -> None:
        if any(map(self._passes_gradient, origins)):
            self.updates.setdefault(variable._identity, self.count)

    def _passes_gradient(self, operand: Any) -> bool:
        node = self.node_of(operand) if isinstance(operand, Tensor) else None
        return self.tracks(operand) if node is None else not self._is_cut_off(node)

    def _value_left(self, way: Way | str, operands: Sequence[Any], into: Any = None) -> None:
        if self.observers and (tracked := list(filter(self.tracks, operands))):
            for observer in self.observers:
                observer.value_left(self, way, tracked, into)


core.hooks.export, core.hooks.user_site = Way.EXPORT, user_site
