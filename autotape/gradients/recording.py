"""A tape's records: which tensors it tracks, and the ops that made them."""

import operator
from collections.abc import Sequence
from typing import Any
from weakref import ref

from autotape.errors import InvalidArgumentError
from autotape.gradients.links import (
    Node,
    attach,
    attach_together,
    find,
    keys_of,
    new_node,
    stand_in,
    strong,
)
from autotape.gradients.notes import ASSIGN, COPY, DELETE, EXPORT, Notes
from autotape.gradients.observer import Hook, Observer
from autotape.gradients.plan import (
    LEAF,
    FactoryPlan,
    NotDifferentiablePlan,
    Plan,
    output_plan,
    plan_for,
)
from autotape.gradients.registry import GradientRegistry
from autotape.runtime.anomalies import Origin
from autotape.runtime.collector import RareCollections
from autotape.runtime.contexts import overriding
from autotape.runtime.jax_trace import LOST_IN_JAX, current_jax_trace
from autotape.runtime.location import user_site
from autotape.runtime.op import Call
from autotape.runtime.state import FollowUp, Recorder, local
from autotape.runtime.tensor import Tensor
from autotape.runtime.variable import Variable

_FIRST_SWEEP = 128
_SWEEP_INTERVAL = 16384


class Recording(Recorder):
    notes: Notes | None = None  # Only a recording that may have to explain itself takes them.
    replayed: Origin | None = None  # The origin of the op that it is being told of after the fact

    def __init__(self, registry: GradientRegistry, watch_accessed_variables: bool) -> None:
        self.registry = registry
        self._first_plans, self._second_plans, self._both_plans, _ = registry._plans
        self._watch_accessed_variables = watch_accessed_variables
        self.jax_trace = current_jax_trace()
        if (trace := local.state.trace) is not None:
            trace.registries.add(registry)
        self._clear()

    def _clear(self) -> None:
        self._owner = object()
        self._nodes: list[ref[Node]] = []  # In order of index; tensors own the nodes
        self._count = 0
        self.last_keys: Sequence[tuple] | None = None  # Of the nodes that a consuming pass found
        self.collections: RareCollections | None = None
        self._next_sweep = _FIRST_SWEEP
        # By the Variable's identity: the Variable, and the indices of its reads
        self.variables: dict[int, tuple[Variable, list[int]]] = {}
        self.has_functions = False  # Whether an op brought its own gradient
        # By node index, for ops that cut gradients, and for all while anomalies are detected
        self.origins: dict[int, Origin] = {}
        self.hooks: dict[int, list[Hook]] = {}  # By node index
        self.variable_hooks: dict[int, list[Hook]] = {}  # By the Variable's identity

    def make_collections_rare(self) -> None:
        if self._count >= _FIRST_SWEEP:
            self.collections = RareCollections(len(self._nodes))

    def live_nodes(self) -> list[Node]:
        return list(filter(None, map(operator.call, self._nodes)))

    def live_keys(self) -> Sequence[tuple]:
        return keys_of(self.live_nodes()) if self.last_keys is None else self.last_keys

    def release_nodes(self) -> None:
        """Frees every record, even where tensors outlive the tape."""
        # Emptying the last frees most of the others, which are then skipped.
        for node in filter(None, map(operator.call, reversed(self._nodes))):
            node.owner = node.saved = None
            node.parents = ()
        self._nodes = []
        self.batch_levels = frozenset()
        self.collections = None
        self.hooks, self.variable_hooks = {}, {}
        self.last_keys = None

    def release(self) -> None:
        self.release_nodes()
        self._clear()

    def indices_of(self, source: Tensor | Variable) -> tuple[int, ...]:
        if isinstance(source, Variable):
            return tuple(self.variables.get(source._identity, (source, ()))[1])
        node = self.node_of(source)
        return () if node is None else (node.index,)

    def node_of(self, tensor: Tensor) -> Node | None:
        link = tensor._link
        return link if link is None or link.owner is self._owner else find(link, self._owner)

    def tracks(self, operand: Tensor | Variable) -> bool:
        if isinstance(operand, Tensor):
            return self.node_of(operand) is not None
        return operand._identity in self.variables or (
            self._watch_accessed_variables and operand.trainable and operand._spec.inexact
        )

    def note_export(self, operand: Tensor | Variable) -> None:
        self.check_jax_trace([operand])
        self._note_exit(EXPORT, operand)

    def note_assign(self, variable: Variable, value: Tensor, initial: bool = False) -> None:
        if self.notes is not None and (node := self.node_of(value)) is not None:
            self.notes.exit(COPY if initial else ASSIGN, self._count, [node], variable)

    def _note_exit(self, name: str, operand: Tensor | Variable) -> None:
        if self.notes is None:
            return
        if isinstance(operand, Variable):
            if self.tracks(operand):
                self.notes.exit(name, self._count, [], operand)
        elif (node := self.node_of(operand)) is not None:
            self.notes.exit(name, self._count, [node])

    def add_hook(self, operand: Tensor | Variable, hook: Hook) -> None:
        if isinstance(operand, Variable):
            self.variable_hooks.setdefault(operand._identity, []).append(hook)
        else:
            self.hooks.setdefault(self.indices_of(operand)[0], []).append(hook)

    def observer(self, sources: Sequence[Any]) -> Observer | None:
        """What must see each step of a backward pass, if anything must."""
        if not (self.hooks or self.variable_hooks or local.state.detector):
            return None
        variables = [x._identity if isinstance(x, Variable) else None for x in sources]
        return Observer(self.origins, self.hooks, variables, self.variable_hooks)

    def check_jax_trace(self, operands: Sequence[Tensor | Variable]) -> None:
        if any(map(self.tracks, operands)) and current_jax_trace() != self.jax_trace:
            raise InvalidArgumentError(LOST_IN_JAX)

    def watch(self, tensor: Tensor) -> None:
        if self.node_of(tensor) is None:
            attach(tensor, self._add(LEAF))

    def watch_variable(self, variable: Variable) -> list[int]:
        return self.variables.setdefault(variable._identity, (variable, []))[1]

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        known = self.variables.get(variable._identity)
        if known is None and self._watch_accessed_variables:
            if variable.trainable and variable._spec.inexact:
                known = self.variables[variable._identity] = (variable, [])
        if known is not None:
            node = self._add(LEAF)
            if value._link is None:  # No other thread has seen this read yet.
                value._link = node
            else:
                attach(value, node)
            known[1].append(node.index)

    def untrack(self, operand: Tensor | Variable) -> None:
        self._note_exit(DELETE, operand)
        if isinstance(operand, Variable):
            self.variables.pop(operand._identity, None)
            operand._last_read = None
        elif (node := self.node_of(operand)) is not None:
            node.owner, node.key, node.parents, node.saved = None, (LEAF, node.index), (), ()

    def record_pair(self, call: Call, x: Tensor, y: Tensor | None, out: Tensor) -> None:
        """`record` written out for a built-in rule on this tape's own tensors: 3x as fast."""
        owner = self._owner
        index = self._count
        a = x._link
        b = None if y is None else y._link
        if b is None:
            plan = self._first_plans.get(call) if a.owner is owner else None
            key: Any = (plan, index, a.index) if y is None else (plan, index, a.index, -1)
        elif a is None:
            plan = self._second_plans.get(call) if b.owner is owner else None
            key = (plan, index, -1, b.index)
        else:
            plan = self._both_plans.get(call) if a.owner is owner and b.owner is owner else None
            key = (plan, index, a.index, b.index)
        if plan is None or (saves := plan.quick_saves) is None or index >= self._next_sweep:
            return Recorder.record_pair(self, call, x, y, out)

        node = out._link = Node()
        node.owner = owner
        node.index = index
        node.key = key
        node.parents = (a, b)
        node.next = None
        if not saves:
            node.saved = ()
        elif saves == "x":
            node.saved = (x,)
        elif saves == "yx":
            node.saved = (y, x)
        elif saves == "y":
            node.saved = (y,)
        else:
            node.saved = _saved(plan, (x,) if y is None else (x, y), (out,))
        self._count = index + 1
        self._nodes.append(ref(node))

    def record(
        self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> FollowUp | None:
        sources = list(map(self.node_of, inputs))
        if not any(sources):
            return None
        plan = plan_for(self.registry, call, tuple(map(bool, sources)))
        if not plan.has_gradient:
            if self.notes is not None:
                site = self.replayed and self.replayed.site
                self.notes.exit(plan.name, self._count, [*filter(None, sources)], site=site)
            return None
        node = self._add_op(plan, inputs, sources)
        if plan.multiple:
            own = [
                self._add(output_plan(position), (node.index,), (node,)) if spec.inexact else None
                for position, spec in enumerate(call.outputs)
            ]
            attach_together(outputs, own)
        else:
            attach(outputs[0], node)
        if plan.saves:
            node.saved = _saved(plan, inputs, outputs)
        # An op that a factory calls has its own factory run later, or they could recur for ever.
        if type(plan) is FactoryPlan and not local.state.in_factory:
            return lambda: _run_factory(plan, node)
        return None

    def record_function(
        self,
        plan: Plan,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        saved: Any,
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
        node.saved = saved
        self.has_functions = True
        for position, (output, old) in enumerate(zip(outputs, earlier, strict=True)):
            if old is not None:
                old.key = (output_plan(position), old.index, node.index)
                old.parents, old.saved = (node,), ()
            elif output._spec.inexact:
                attach(output, self._add(output_plan(position), [node.index], (node,)))
        if moved:
            self._move_to_end(moved)

    def _add_op(self, plan: Plan, inputs: Sequence[Tensor], sources: Sequence[Node | None]) -> Node:
        indices, parents = [], []
        for position, source in enumerate(sources):
            indices.append(-1 if source is None else source.index)
            parents.append(source and strong(inputs[position]._link))
        node = self._add(plan, indices, tuple(parents))
        if self.replayed is not None:
            self.origins[node.index] = self.replayed
        elif (detector := local.state.detector) is not None:
            self.origins[node.index] = detector.origin()
        elif self.notes is not None and type(plan) is NotDifferentiablePlan:
            self.origins[node.index] = Origin(user_site())
        return node

    def _add(self, plan: Plan, indices: Sequence[int] = (), parents: tuple = ()) -> Node:
        if self._count >= self._next_sweep:
            self._nodes = [node for node in self._nodes if node() is not None]
            self._next_sweep = self._count + max(_SWEEP_INTERVAL, len(self._nodes))
            if self.origins or self.hooks:
                live = {node.index for node in self.live_nodes()}
                self.origins = {i: origin for i, origin in self.origins.items() if i in live}
                self.hooks = {i: hooks for i, hooks in self.hooks.items() if i in live}
            self.make_collections_rare()
        node = new_node(self._owner, (plan, self._count, *indices), parents, ())
        self._count += 1
        self._nodes.append(ref(node))
        return node

    def _with_dependents(self, roots: list[Node]) -> dict[int, Node]:
        if not roots:
            return {}
        found = {root.index: root for root in roots}
        first = min(found)
        later = []
        for reference in reversed(self._nodes):
            if (node := reference()) is not None:
                if node.index <= first:
                    break
                later.append(node)
        for node in reversed(later):
            if not found.keys().isdisjoint(node.key[2:]):
                found[node.index] = node
        return found

    def _move_to_end(self, nodes: dict[int, Node]) -> None:
        """Renumbers nodes, so that each still comes after those that it depends on."""
        renumbered = {old: new for new, old in enumerate(sorted(nodes), self._count)}
        self._count += len(renumbered)
        first = min(nodes)
        later = []
        while self._nodes and ((node := self._nodes[-1]()) is None or node.index >= first):
            self._nodes.pop()
            later += [node] if node is not None else []
        for node in nodes.values():
            node.key = (node.key[0], *(renumbered.get(index, index) for index in node.key[1:]))
            node.index = node.key[1]
        self._nodes += map(ref, sorted(later, key=lambda node: node.index))
        for _, reads in self.variables.values():
            reads[:] = [renumbered.get(index, index) for index in reads]
        for table in (self.origins, self.hooks):
            table.update({new: table.pop(old) for old, new in renumbered.items() if old in table})  # type: ignore[misc]
        if self.notes is not None:
            self.notes.renumber(renumbered)


def _saved(plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    count = len(inputs)
    return tuple(
        [inputs[i] if i < count else stand_in(outputs[i - count], i - count) for i in plan.saves]
    )


def _run_factory(plan: FactoryPlan, node: Node) -> None:
    with overriding(local.state, in_factory=True):
        node.saved = plan.build(node.saved)
