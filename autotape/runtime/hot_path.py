"""The hot path: how a known op joins the log and the tape, and the two structures that it writes.

It only reads caches that the general path in `dispatch.py` fills, and hands over whatever they do
not cover. Its loops are written out, and its variables keep one type each, for the compiler's sake.
`tests/runtime/test_hot_path.py` checks that the two paths leave the same log and the same tape.

Only this module writes the fields of a `LogBuffer` or a `Node`, so their layout can change here.
"""

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import ref

import numpy as np
from jax.core import Tracer

from autotape.backends.xla.host_arrays import device_copies
from autotape.ir.caches import memoized
from autotape.ir.call import Call
from autotape.ir.graph import Step
from autotape.ir.op import NO_ATTRS, Attrs, Op
from autotape.ir.settings import FLAGS, Settings
from autotape.ir.spec import Spec
from autotape.runtime.convert import from_number
from autotape.runtime.mutable import Mutable, on_mutables
from autotape.runtime.state import NO_LOG, local
from autotape.runtime.tensor import Tensor
from autotape.support import cpython


def _weak(target: Any) -> Any:
    reference = cpython.weak_reference(target)
    cpython.hide_from_gc(reference)
    return reference


def _pending_tensor(spec: Spec, value: Any, log: Any, slot: int) -> Tensor:
    tensor = _Tensor()
    tensor._spec = spec
    tensor._value = value
    tensor._log = log
    tensor._slot = slot
    tensor._link = None
    return tensor


# The log

_ndarray, _Tensor = np.ndarray, Tensor
TRACED = 0  # In place of an input's slot, which is negative


class LogBuffer:
    """The steps and inputs of a pending log. `log.py` decides when they run."""

    def __init__(self, settings: Settings, limit: int, max_held_bytes: int) -> None:
        self.settings = settings
        self.flag_values: tuple | None = settings.values  # None once it is closed
        self.x64, self.default_device = settings.values[:2]
        self.other_flags = settings.values[2:]
        self.calls = settings.calls.recent
        self.limit = limit  # From this many steps on, every op takes the general path.
        self.room_bytes = max_held_bytes  # For further inputs
        self._empty()

    def _empty(self) -> None:
        self.steps: list[Step] = []
        self.inputs: list[Any] = []
        self.holders: list[ref[Tensor]] = []  # The tensors that steps will give their values
        self.input_slots: dict[int, int] = {}  # By id(value), which `inputs` keeps alive
        self.floats: dict[int, Tensor] = {}  # Likewise

    def close(self) -> None:
        self.flag_values, self.limit = None, 0
        self._empty()

    def forget_floats(self) -> None:
        """They refer back to the log, which would otherwise wait for the cycle collector."""
        self.floats = {}

    def raise_limit(self, limit: int) -> None:
        self.limit = limit

    def append(self, call: Call, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        """The call's pending outputs; None if JAX is tracing an input."""
        slots: list[Any] = [call]
        for x in inputs:
            if x._log is self:
                slot = x._slot
            elif (slot := self.admit(x)) == TRACED:
                return None
            slots.append(slot)
        start, step = len(self.steps), tuple(slots)
        if call.is_inert:
            cpython.hide_from_gc(step)
        self.steps.extend((step, *call.padding) if call.padding else (step,))
        outputs = []
        for at in range(len(call.outputs)):
            outputs.append(self.pending(call.outputs[at], start + at))
        return outputs

    def pending(self, spec: Any, slot: int) -> Tensor:
        tensor = _pending_tensor(spec, None, self, slot)
        self.holders.append(_weak(tensor))
        return tensor

    def live_tensors(self) -> list[Tensor]:
        """Those that still wait for a value. Only they become outputs."""
        live = []
        for holder in self.holders[:]:
            tensor = holder()
            if tensor is not None and tensor._log is self:
                live.append(tensor)
        return live

    def admit(self, tensor: Tensor) -> int:
        """The slot of a tensor that this log does not produce, or `TRACED` for a JAX tracer."""
        value = tensor._value
        if value is None:
            value = tensor._stored()
        if (known := self.input_slots.get(id(value))) is not None:
            return known
        if type(value) is _ndarray:
            value = tensor._as_argument() if device_copies else value
        elif not tensor._spec.host_scalar and isinstance(value, Tracer):
            return TRACED
        slot = ~len(self.inputs)
        self.inputs.append(value)
        if type(value) is not int:  # Small ints share an id by accident.
            self.input_slots[id(value)] = slot
        self.room_bytes -= tensor._spec.nbytes
        if self.room_bytes < 0:
            self.limit = 0
        return slot

    def number(self, number: float) -> Tensor:
        """A Python float as a run-time input. One object, such as a literal, is one input."""
        tensor = self.floats.get(id(number))
        if tensor is None:
            tensor = _pending_tensor(self.settings.scalar_specs[float], number, self, 0)
            tensor._slot = self.admit(tensor)
            self.floats[id(number)] = tensor
        return tensor

    def integer(self, number: int) -> Tensor:
        """A Python int as a run-time input of its own, since equal ints may be so by accident."""
        settings = self.settings
        if not -settings.int_bound <= number < settings.int_bound:
            return from_number(number)
        tensor = _pending_tensor(settings.scalar_specs[int], number, self, ~len(self.inputs))
        self.inputs.append(number)
        cpython.hide_from_gc(tensor)
        return tensor


# Nodes
#
# `tensor._link` is the head of a chain with one node for each recorder that tracks the tensor. A
# node owns the chains of its op's inputs, so an op is freed, by reference counts alone, as soon as
# no live tensor depends on it. To avoid a cycle, a node that saves its own output holds a stand-in
# tensor, which reaches the chain weakly.

_chain_lock = threading.RLock()


class Link:
    """A part of a chain."""

    __slots__ = ("owner", "next")
    owner: object  # The recorder's token; None once it has let go
    next: Any


class Node(Link):
    """One recorder's knowledge of a tensor, or of an op with several outputs."""

    __slots__ = ("index", "key", "parents", "saved", "__weakref__")
    index: int  # Larger than the index of every node that this one depends on
    key: tuple  # (plan, index, *inputs' indices), with -1 for an untracked input
    parents: tuple  # The inputs' chains
    saved: Any  # What its plan needs to differentiate it

    def keep(self, saved: Any) -> None:
        self.saved = saved

    def rewrite(self, key: tuple, parents: tuple, saved: Any) -> None:
        self.key, self.index, self.parents, self.saved = key, key[1], parents, saved

    def disown(self) -> None:
        self.owner = None


def new_node(owner: object, key: tuple, parents: tuple = (), saved: Any = ()) -> Node:
    node = Node.__new__(Node)
    node.owner = owner
    node.index = key[1]
    node.key = key
    node.parents = parents
    node.saved = saved
    node.next = None
    return node


def keys_of(nodes: Sequence[Node]) -> tuple[tuple, ...]:
    keys = []
    for node in nodes:
        keys.append(node.key)
    return tuple(keys)


def saved_by(nodes: Sequence[Node]) -> list[Tensor]:
    """For nodes whose rules are built in."""
    saved: list[Tensor] = []
    for node in nodes:
        if node.saved:
            saved.extend(node.saved)
    return saved


class _Start(Link):
    """A link that belongs to no recorder."""

    __slots__ = ("siblings",)

    def __init__(self, next: Any = None, siblings: Any = None) -> None:
        self.owner = None
        self.next = next
        self.siblings = siblings


class _Siblings(list[_Start]):
    """The chains of one op's outputs. They live together: a rule may use a dropped output."""


class _WeakLink(ref):
    """The head of a stand-in's chain."""

    __slots__ = ("position",)
    position: int | None  # Among the siblings, if that is what it refers to
    owner = None

    @property
    def next(self) -> Any:
        target = self()
        if target is None or self.position is None:
            return target
        return _Start(target[self.position], target)


def find(link: Any, owner: object) -> Node | None:
    if type(link) is _WeakLink:
        link = link.next
    known = link
    while known is not None and known.owner is not owner:
        known = known.next
    return known


def note_ancestry(parents: dict[int, tuple], nodes: Sequence[Node], budget: int) -> None:
    """Adds the inputs' indices of these nodes and of their ancestors, for up to `budget` in all."""
    pending = list(nodes)
    while pending and budget:
        node = pending.pop()
        if node.key[1] not in parents:
            parents[node.key[1]] = node.key[2:]
            budget -= 1
            for link in node.parents:
                if (parent := find(link, node.owner)) is not None:
                    pending.append(parent)


def chain_of(tensor: Tensor) -> Any:
    """A strong reference to the tensor's chain; None if no recorder ever tracked it."""
    link = tensor._link
    return link.next if type(link) is _WeakLink else link


def nodes_of(tensor: Tensor) -> Iterator[Node]:
    """Every recorder's node for the tensor, released ones included."""
    link = tensor._link
    while link is not None:
        if type(link) is Node:
            yield link
        link = link.next


def attach(tensor: Tensor, node: Node) -> None:
    """Appends to the tensor's chain, dropping the nodes of recorders that have let go."""
    with _chain_lock:
        link = chain_of(tensor)
        if link is None or (type(link) is Node and link.owner is None and link.next is None):
            tensor._link = node
        else:
            _pruned_end(link).next = node


def attach_if_new(value: Tensor, node: Node) -> None:
    """`attach`, for a tensor that no other thread has seen yet."""
    if value._link is None:
        value._link = node
    else:
        attach(value, node)


def _pruned_end(link: Any) -> Any:
    # A function of its own, because Python 3.12 skips the exit of a `with` block if an interrupt
    # lands on a loop directly inside it.
    while (following := link.next) is not None:
        if type(following) is Node and following.owner is None:
            link.next = following.next
        else:
            link = following
    return link


def attach_together(outputs: Sequence[Tensor], nodes: Sequence[Node | None]) -> None:
    """`attach`, for the several outputs of a new op."""
    if any([output._link for output in outputs]):
        for output, node in zip(outputs, nodes, strict=True):
            if node is not None:
                attach(output, node)
    else:
        siblings = _Siblings(map(_Start, nodes))
        for output, start in zip(outputs, siblings, strict=True):
            output._link = _Start(start, siblings)


def saved_values(
    positions: Sequence[int], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """The tensors at `positions` among the inputs followed by the outputs, for a node to keep."""
    count = len(inputs)
    saved = []
    for i in positions:
        saved.append(inputs[i] if i < count else _stand_in(outputs[i - count], i - count))
    return tuple(saved)


def _stand_in(output: Tensor, position: int) -> Tensor:
    """An op's output, with the same value and identity, that does not keep the op alive."""
    state = local.state
    if state.trace is not None:
        return output  # A trace keeps its tensors anyway, and must see each identity as one object.
    alias = output._alias()
    head = output._link
    if head is not None:
        tied = type(head) is _Start
        link = alias._link = _WeakLink(head.siblings if tied else head)
        cpython.hide_from_gc(link)
        cpython.hide_from_gc(alias)
        link.position = position if tied else None
    return alias


_FIRST_SWEEP = 16384
_NOTHING, _X, _Y, _Y_AND_X, _OTHERS = range(5)
_SHORTCUTS: dict[tuple, int] = {(): _NOTHING, (0,): _X, (1,): _Y, (1, 0): _Y_AND_X}
_NO_PLANS: dict[Any, Any] = {}


@memoized("shortcuts of plans", 1024)
def saving_shortcut(positions: Sequence[int], inputs: int) -> int:
    """A plan's `shortcut`, which tells `record_pair` what to save with one comparison."""
    if max(positions, default=-1) >= inputs:
        return _OTHERS
    return _SHORTCUTS.get(tuple(positions), _OTHERS)


class NodeList:
    """A recorder's nodes in order of index. It holds them weakly, since tensors own them."""

    def __init__(self) -> None:
        # The plans by call, for when the first, the second or both inputs are tracked, and for more
        # inputs by call and which are tracked. It records those that have a `shortcut` by itself.
        self.first_plans = self.second_plans = self.both_plans = self.other_plans = _NO_PLANS

    def start_afresh(self) -> None:
        self.token = object()  # The `owner` of its nodes
        self.count = 0  # The next node's index
        self.is_inert = True  # Until a node holds something of a user's, none can be in a cycle.
        self._nodes: list[ref[Node]] = []
        self._next_sweep = _FIRST_SWEEP

    def node_of(self, tensor: Tensor) -> Node | None:
        return find(tensor._link, self.token)

    def add_node(self, plan: Any, indices: Sequence[int] = (), parents: tuple = ()) -> Node:
        node = new_node(self.token, (plan, self.count, *indices), parents)
        self._enlist(node)
        return node

    def _enlist(self, node: Node) -> None:
        if self.count >= self._next_sweep:  # Drops the references to nodes that were freed.
            self._nodes = [each for each in self._nodes if each() is not None]
            self._next_sweep = self.count + max(_FIRST_SWEEP, len(self._nodes))
        self.count += 1
        self._nodes.append(_weak(node))

    def live_nodes(self) -> list[Node]:
        live = []
        for reference in self._nodes:
            if (node := reference()) is not None:
                live.append(node)
        return live

    def nodes_from(self, index: int) -> list[Node]:
        """The live nodes from that index on, found without visiting the earlier ones."""
        later = []
        for node in filter(None, map(operator.call, reversed(self._nodes))):
            if node.index < index:
                break
            later.append(node)
        return later[::-1]

    def move_to_end(self, moved: Sequence[Node]) -> dict[int, int]:
        """Gives these nodes, which are in order, new indices. Returns the new by the old."""
        new = {node.index: index for index, node in enumerate(moved, self.count)}
        self.count += len(new)
        first, later = moved[0].index, []
        while self._nodes and ((node := self._nodes[-1]()) is None or node.index >= first):
            self._nodes.pop()
            later += [node] if node is not None else []
        for node in moved:
            node.key = (node.key[0], *(new.get(index, index) for index in node.key[1:]))
            node.index = node.key[1]
        self._nodes += map(ref, sorted(later, key=lambda node: node.index))
        return new

    def release_nodes(self) -> None:
        """Frees what every node holds, even where tensors outlive the recorder."""
        self._empty_nodes()
        self._nodes = []

    def _empty_nodes(self) -> None:
        # Emptying the last frees most of the others, which are then skipped.
        for reference in reversed(self._nodes):
            node = reference()
            if node is not None:
                node.owner = node.saved = None
                node.parents = ()

    def record_pair(self, call: Call, x: Tensor, y: Tensor | None, out: Tensor) -> bool:
        """Records an op with a built-in rule on this recorder's own tensors. False for others."""
        a = b = None
        if x._link is not None and (a := find(x._link, self.token)) is None:
            return False
        if y is not None and y._link is not None and (b := find(y._link, self.token)) is None:
            return False
        plans = (
            self.first_plans if b is None else self.second_plans if a is None else self.both_plans
        )
        plan = plans.get(call)
        if plan is None or (shortcut := plan.shortcut) is None or (a is None and b is None):
            return False

        node = Node.__new__(Node)
        node.owner = self.token
        node.index = self.count
        node.next = None
        if y is None:
            node.key = (plan, node.index, a.key[1])  # type: ignore[union-attr]
            node.parents = (chain_of(x),)
        else:
            node.key = (
                plan,
                node.index,
                -1 if a is None else a.key[1],
                -1 if b is None else b.key[1],
            )
            node.parents = (chain_of(x), chain_of(y))
        out._link = node
        saves = shortcut
        if saves == _NOTHING:
            node.saved = ()
        elif saves == _X:
            node.saved = (x,)
        elif saves == _Y_AND_X:
            node.saved = (y, x)
        elif saves == _Y:
            node.saved = (y,)
        else:
            node.saved = saved_values(plan.saves, (x,) if y is None else (x, y), (out,))
        if (a is not None and a.next is not None) or (b is not None and b.next is not None):
            self.is_inert = False  # Another recorder's nodes may hold anything.
        self._finish(call, node, out)
        return True

    def record_known(self, call: Call, inputs: Sequence[Tensor], out: Tensor) -> bool:
        """`record_pair`, for any number of inputs."""
        if len(inputs) <= 2:
            return self.record_pair(call, inputs[0], inputs[1] if len(inputs) == 2 else None, out)
        tracked, parents = [], []
        key: list[Any] = [None, self.count]
        for x in inputs:
            source = None if x._link is None else find(x._link, self.token)
            if source is not None and source.next is not None:
                self.is_inert = False
            tracked.append(source is not None)
            key.append(-1 if source is None else source.key[1])
            parents.append(None if source is None else chain_of(x))
        key[0] = plan = self.other_plans.get((call, tuple(tracked)))
        if plan is None or plan.shortcut is None:
            return False
        node = out._link = new_node(self.token, tuple(key), tuple(parents))
        node.saved = saved_values(plan.saves, inputs, (out,))
        self._finish(call, node, out)
        return True

    def _finish(self, call: Call, node: Node, out: Tensor) -> None:
        self.is_inert = self.is_inert and call.is_inert
        if self.is_inert:
            if out._log is None or isinstance(out._log, LogBuffer):  # A trace may hold anything.
                cpython.hide_from_gc(out)
            cpython.hide_from_gc(node)
            cpython.hide_from_gc(node.key)
            cpython.hide_from_gc(node.parents)
            cpython.hide_from_gc(node.saved)
        self._enlist(node)


# The op call

_x64, _device, _precision, _dtypes, _ranks = FLAGS
ABSENT: Any = object()


class GeneralPath(NamedTuple):
    """The functions of `dispatch.py` that the hot path falls back on."""

    apply_keyed: Callable[[Op, Sequence[Any], Attrs, Hashable], Any]
    to_tensor: Callable[[Any], Tensor]
    notify: Callable[..., None]
    open_log: Callable[[], Any]


class _HotOp:
    def __init__(self, op: Op, general: GeneralPath, keyed: bool) -> None:
        self.op, self.keyed = op, keyed
        self.last: tuple | None = None
        self.earlier: tuple | None = None
        self.apply_keyed, self.to_tensor, self.notify, self.open_log = general

    def __call__(
        self, x: Any, y: Any = ABSENT, attrs: Attrs = NO_ATTRS, key: Hashable = None
    ) -> Tensor:
        return self.run(x, y, attrs, key)

    def as_function(self) -> Callable[..., Tensor]:
        def function(
            x: Any, y: Any = ABSENT, attrs: Attrs = NO_ATTRS, key: Hashable = None, /
        ) -> Tensor:
            return self.run(x, y, attrs, key)

        function.is_hot = True  # type: ignore[attr-defined]
        return function

    def generally(self, x: Any, y: Any, attrs: Attrs, key: Hashable) -> Tensor:
        operands = (x,) if y is ABSENT else (x, y)
        if isinstance(x, Mutable) or isinstance(y, Mutable):
            return on_mutables(functools.partial(self, attrs=attrs, key=key), operands, {})
        return self.apply_keyed(self.op, operands, attrs, key)

    def converted(self, log: LogBuffer, x: Any) -> Tensor | None:
        """None for a mutable array."""
        if type(x) is _Tensor:
            return x
        if type(x) is float:
            return log.number(x)
        if type(x) is int:
            return log.integer(x)
        return None if isinstance(x, Mutable) else self.to_tensor(x)

    def call_for(self, log: LogBuffer, x: Spec, y: Spec | None, key: Hashable) -> Call | None:
        """A loop's ops mostly have the operands of one of their last two calls."""
        for known in (self.last, self.earlier):
            if known is not None and known[1] is x and known[2] is y:
                if known[3] is key and known[4] is log.calls:
                    return known[0]
        call = log.calls.get((self.op, x, key) if y is None else (self.op, x, y, key))
        if call is not None and call.is_inert:
            self.last, self.earlier = (call, x, y, key, log.calls), self.last
        return call

    def run(self, x: Any, y: Any, attrs: Attrs, key: Hashable) -> Tensor:
        if attrs is not NO_ATTRS and not self.keyed:
            raise TypeError(
                f"{self.op.name} got too many operands. It has no `out`: use its result."
            )
        state = local.state
        if state.log is not NO_LOG:
            log = state.log
            if log.x64 is not _x64.value or log.default_device is not _device.value:
                return self.generally(x, y, attrs, key)
        elif state.mode == "eager" or state.trace is not None or state.observer is not None:
            return self.generally(x, y, attrs, key)
        else:
            log = self.open_log()

        a, b = self.converted(log, x), None
        if a is None:
            return self.generally(x, y, attrs, key)
        i = a._slot if a._log is log else log.admit(a)
        is_traced = i == TRACED and a._log is not log
        if y is ABSENT:
            call = self.call_for(log, a._spec, None, key)
            step: tuple = (call, i)
        else:
            if (b := self.converted(log, y)) is None:
                return self.generally(x, y, attrs, key)
            j = b._slot if b._log is log else log.admit(b)
            is_traced = is_traced or (j == TRACED and b._log is not log)
            call = self.call_for(log, a._spec, b._spec, key)
            step = (call, i, j)

        slot = len(log.steps)
        if (
            call is None
            or is_traced
            or slot >= log.limit  # Converting an operand may have closed the log; its limit is 0.
            or (
                call.reads_every_flag
                and log.other_flags != (_precision.value, _dtypes.value, _ranks.value)
            )
        ):
            return self.generally(a, ABSENT if b is None else b, attrs, key)
        if call.is_inert:
            cpython.hide_from_gc(step)
        log.steps.append(step)
        out = _pending_tensor(call.outputs[0], None, log, slot)
        log.holders.append(_weak(out))
        if state.recorders and (a._link is not None or (b is not None and b._link is not None)):
            recording = state.lone_recorder if isinstance(state.lone_recorder, NodeList) else None
            if recording is None or not recording.record_pair(call, a, b, out):
                self.notify(state, call, (a,) if b is None else (a, b), (out,))
        return out


def hot_function(op: Op, general: GeneralPath, keyed: bool) -> Callable[..., Tensor]:
    """`f(x, y=ABSENT, attrs, key)`, for an op with one output. Only if `keyed` are there attrs.

    `key` is hashed in place of `attrs`, so it must determine them, and they must never change.
    """
    return _HotOp(op, general, keyed).as_function()
