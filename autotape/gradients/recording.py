"""A tape's records: a node for each op on a tensor that it tracks."""

import functools
from collections.abc import Sequence
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.gradients.plan import (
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
from autotape.runtime.hot_path import (
    Node,
    attach,
    attach_if_new,
    attach_together,
    chain_of,
    find,
    saved_values,
)
from autotape.runtime.observer import Observer, Way
from autotape.runtime.recorder import FollowUp
from autotape.runtime.state import thread_observer
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable

_ANCESTORS_SEARCHED = 200


class Recording(Tracker):
    observers: tuple[Observer, ...] = ()

    def __init__(self, registry: GradientRegistry, watch_accessed_variables: bool) -> None:
        super().__init__(registry)
        self.watches_variables = watch_accessed_variables
        self.first_plans, self.second_plans, self.both_plans, self.other_plans = registry._hot_plans

    def start_afresh(self) -> None:
        super().start_afresh()
        # By the Variable's identity: the Variable, and the indices of its reads
        self.variables: dict[int, tuple[Variable, list[int]]] = {}
        self.has_functions = False  # Whether an op brought its own gradient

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

    def indices_of(self, source: Tensor | Variable) -> tuple[int, ...]:
        if isinstance(source, Variable):
            return tuple(self.variables.get(source._identity, (source, ()))[1])
        node = self.node_of(source)
        return () if node is None else (node.index,)

    def watch_variable(self, variable: Variable) -> list[int]:
        return self.variables.setdefault(variable._identity, (variable, []))[1]

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        if self.tracks(variable):
            node = self.add_node(LEAF)
            attach_if_new(value, node)
            self.watch_variable(variable).append(node.index)

    def untrack(self, operand: Tensor | Variable) -> None:
        self._value_left(Way.DELETE, [operand])
        if isinstance(operand, Variable):
            self.variables.pop(operand._identity, None)
            operand._forget_read()
        elif (node := self.node_of(operand)) is not None:
            node.disown()
            node.rewrite((LEAF, node.index), (), ())

    # Ops

    def record(
        self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> FollowUp | None:
        sources = [self.node_of(x) for x in inputs]
        tracked = tuple([source is not None for source in sources])
        if True not in tracked:
            return None
        plan = plan_for(self.registry, call, tracked)
        if not plan.has_gradient:
            self._value_left(plan.name, inputs)
            return None
        node = self._add_op(plan, inputs, sources)
        if plan.multiple:
            own = [
                self._add_output(node, position) if spec.inexact else None
                for position, spec in enumerate(call.outputs)
            ]
            attach_together(outputs, own)
        else:
            attach_if_new(outputs[0], node)
        if plan.saves:
            node.keep(saved_values(plan.saves, inputs, outputs))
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
        node = self._add_op(plan, inputs, sources)
        node.keep(saved)
        self.has_functions = True
        for position, (output, old) in enumerate(zip(outputs, earlier, strict=True)):
            if old is not None:
                old.rewrite((output_plan(position), old.index, node.index), (node,), ())
            elif spec_of(output).inexact:
                attach(output, self._add_output(node, position))
        if moved:  # Each node must still come after those that it depends on.
            self._renumber(self.move_to_end([moved[index] for index in sorted(moved)]))

    def _add_op(self, plan: Plan, inputs: Sequence[Tensor], sources: Sequence[Node | None]) -> Node:
        indices = [-1 if source is None else source.index for source in sources]
        parents = [source and chain_of(x) for x, source in zip(inputs, sources, strict=True)]
        node = self.add_node(plan, indices, tuple(parents))
        if not (plan.pure and plan.call.is_inert):  # type: ignore[union-attr]
            self.is_inert = False
        for observer in self.all_observers():
            observer.op_recorded(node)
        return node

    def _add_output(self, op: Node, position: int) -> Node:
        return self.add_node(output_plan(position), (op.index,), (op,))

    def _with_dependents(self, roots: list[Node]) -> dict[int, Node]:
        found = {root.index: root for root in roots}
        for node in self.nodes_from(min(found)) if found else ():
            if not found.keys().isdisjoint(node.key[2:]):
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

    def warn_if_tracked(self, operand: Any, message: str) -> bool:
        node = self.node_of(operand) if isinstance(operand, Tensor) else None
        if node is not None and self._is_cut_off(node):
            return False
        return super().warn_if_tracked(operand, message)

    def _is_cut_off(self, start: Node) -> bool:
        """Whether its nearest ancestors show that no gradient passes, as after `stop_gradient`."""
        nodes = [start]
        for node in nodes:
            if node.key[0] is LEAF or len(nodes) > _ANCESTORS_SEARCHED:
                return False
            if type(node.key[0]) is not NotDifferentiablePlan:
                parents = {find(chain, self.token) for chain in node.parents}
                nodes += filter(None, parents.difference(nodes))
        return True

    def note_assign(self, variable: Variable, value: Tensor, initial: bool = False) -> None:
        self._value_left(Way.COPY if initial else Way.ASSIGN, [value], variable)

    def _value_left(self, way: Way | str, operands: Sequence[Any], into: Any = None) -> None:
        if self.observers and (tracked := list(filter(self.tracks, operands))):
            for observer in self.observers:
                observer.value_left(self, way, tracked, into)
