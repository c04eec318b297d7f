"""The hot path: how a known op joins the log and the tape, and the two structures that it writes.

A PyTorch op costs 3-5 µs, and the general path in `dispatch.py` about as much; this one costs under
2. It only reads caches that the general path fills, and hands over whatever they do not cover.
`tests/runtime/test_hot_path.py` checks that the two paths leave the same log and the same tape.

Only this module writes the fields of a `LogBuffer` or a `Node`, so their layout can change here.
"""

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
from autotape.runtime.convert import from_number
from autotape.runtime.mutable import Mutable, on_mutables
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import NO_LOG, local
from autotape.runtime.tensor import Operand, Tensor, new_tensor

# The log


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
        slots = [x._slot if x._log is self else self.admit(x) for x in inputs]
        if None in slots:
            return None
        start = len(self.steps)
        self.steps += ((call, *slots), *call.padding)
        return [self.pending(spec, at) for at, spec in enumerate(call.outputs, start)]

    def pending(self, spec: Any, slot: int) -> Tensor:
        tensor = new_tensor(spec, None, self, slot)
        self.holders.append(ref(tensor))
        return tensor

    def live_tensors(self) -> list[Tensor]:
        """Those that still wait for a value. Only they become outputs."""
        return [t for holder in self.holders[:] if (t := holder()) is not None and t._log is self]

    def admit(self, tensor: Tensor) -> int | None:
        """The slot of a tensor that this log does not produce; None for a JAX tracer."""
        value = tensor._value
        if value is None:
            value = tensor._stored()
        slot = self.input_slots.get(id(value))
        if slot is not None:
            return slot
        if isinstance(value, Tracer):
            return None
        if device_copies and type(value) is np.ndarray:
            value = tensor._as_argument()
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
            tensor = new_tensor(self.settings.scalar_specs[float], number)
            tensor._slot = self.admit(tensor)  # type: ignore[assignment]
            tensor._log = self
            self.floats[id(number)] = tensor
        return tensor

    def integer(self, number: int) -> Tensor:
        """A Python int as a run-time input of its own, since equal ints may be so by accident."""
        settings = self.settings
        if not -settings.int_bound <= number < settings.int_bound:
            return from_number(number)
        tensor = new_tensor(settings.scalar_specs[int], number, self, ~len(self.inputs))
        self.inputs.append(number)
        return tensor


# Nodes
#
# `tensor._link` is the head of a chain with one node for each recorder that tracks the tensor. A
# node owns the chains of its op's inputs, so an op is freed, by reference counts alone, as soon as
# no live tensor depends on it. To avoid a cycle, a node that saves its own output holds a stand-in
# tensor, which reaches the chain weakly.

_chain_lock = threading.RLock()
_key_of = operator.attrgetter("key")


class Node:
    """One recorder's knowledge of a tensor, or of an op with several outputs."""

    __slots__ = ("owner", "index", "key", "parents", "saved", "next", "__weakref__")
    owner: object  # The recorder's token; None once it has let go
    index: int  # Larger than the index of every node that this one depends on
    key: tuple  # (plan, index, *inputs' indices), with -1 for an untracked input
    parents: tuple  # The inputs' chains
    saved: Any  # What its plan needs to differentiate it
    next: Any

    def keep(self, saved: Any) -> None:
        self.saved = saved

    def rewrite(self, key: tuple, parents: tuple, saved: Any) -> None:
        self.key, self.index, self.parents, self.saved = key, key[1], parents, saved

    def disown(self) -> None:
        self.owner = None


def new_node(owner: object, key: tuple, parents: tuple = (), saved: Any = ()) -> Node:
    node = Node()
    node.owner = owner
    node.index = key[1]
    node.key = key
    node.parents = parents
    node.saved = saved
    node.next = None
    return node


def keys_of(nodes: Sequence[Node]) -> tuple[tuple, ...]:
    return tuple(map(_key_of, nodes))


class _Start:
    """A link that belongs to no recorder."""

    __slots__ = ("next", "siblings")
    owner = None
    index = -1

    def __init__(self, next: Any = None, siblings: Any = None) -> None:
        self.next = next
        self.siblings = siblings


class _Siblings(list[_Start]):
    """The chains of one op's outputs. They live together: a rule may use a dropped output."""


class _WeakLink(ref):
    """The head of a stand-in's chain."""

    __slots__ = ("position",)
    position: int | None  # Among the siblings, if that is what it refers to
    owner = None
    index = -1

    @property
    def next(self) -> Any:
        target = self()
        if target is None or self.position is None:
            return target
        return _Start(target[self.position], target)


def find(link: Any, owner: object) -> Node | None:
    while link is not None and link.owner is not owner:
        link = link.next
    return link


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


def attach_to_read(value: Tensor, node: Node) -> None:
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
    return tuple(
        [inputs[i] if i < count else _stand_in(outputs[i - count], i - count) for i in positions]
    )


def _stand_in(output: Tensor, position: int) -> Tensor:
    """An op's output, with the same value and identity, that does not keep the op alive."""
    if local.state.trace is not None:
        return output  # A trace keeps its tensors anyway, and must see each identity as one object.
    alias = output._alias()
    head = output._link
    if head is not None:
        tied = type(head) is _Start
        link = alias._link = _WeakLink(head.siblings if tied else head)
        link.position = position if tied else None
    return alias


FIRST_SWEEP = 128
_SWEEP_INTERVAL = 16384
_SHORTCUTS: dict[tuple, str] = {(): "", (0,): "x", (1,): "y", (1, 0): "yx"}
_NO_PLANS: dict[Any, Any] = {}


@memoized("shortcuts of plans", 1024)
def saving_shortcut(positions: Sequence[int], inputs: int) -> str:
    """A plan's `shortcut`, which tells `record_pair` what to save with one comparison."""
    return _SHORTCUTS.get(tuple(positions), "any") if max(positions, default=-1) < inputs else "any"


class NodeList(Recorder):
    """A recorder's nodes in order of index. It holds them weakly, since tensors own them."""

    # The plans by call, for when the first, the second or both inputs are tracked. `record_pair`
    # makes a node by itself for those that have a `shortcut`.
    first_plans = second_plans = both_plans = _NO_PLANS

    def start_afresh(self) -> None:
        self.token = object()  # The `owner` of its nodes
        self.count = 0  # The next node's index
        self._nodes: list[ref[Node]] = []
        self._next_sweep = FIRST_SWEEP

    def node_of(self, tensor: Tensor) -> Node | None:
        link = tensor._link
        return link if link is None or link.owner is self.token else find(link, self.token)

    def add_node(self, plan: Any, indices: Sequence[int] = (), parents: tuple = ()) -> Node:
        if self.count >= self._next_sweep:  # Drops the references to nodes that were freed.
            self._nodes = [node for node in self._nodes if node() is not None]
            self._next_sweep = self.count + max(_SWEEP_INTERVAL, len(self._nodes))
            self.has_grown(len(self._nodes))
        node = new_node(self.token, (plan, self.count, *indices), parents)
        self.count += 1
        self._nodes.append(ref(node))
        return node

    def has_grown(self, nodes: int) -> None:
        """Called at `FIRST_SWEEP` nodes, and then rarely."""

    def live_nodes(self) -> list[Node]:
        return list(filter(None, map(operator.call, self._nodes)))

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
        # Emptying the last frees most of the others, which are then skipped.
        for node in filter(None, map(operator.call, reversed(self._nodes))):
            node.owner = node.saved = None
            node.parents = ()
        self._nodes = []

    def record_pair(self, call: Call, x: Tensor, y: Tensor | None, out: Tensor) -> None:
        """`record` written out for a built-in rule on this recorder's own tensors: 3x as fast."""
        owner = self.token
        index = self.count
        a = x._link
        b = None if y is None else y._link
        if b is None:
            plan = self.first_plans.get(call) if a.owner is owner else None
            key: Any = (plan, index, a.index) if y is None else (plan, index, a.index, -1)
        elif a is None:
            plan = self.second_plans.get(call) if b.owner is owner else None
            key = (plan, index, -1, b.index)
        else:
            plan = self.both_plans.get(call) if a.owner is owner and b.owner is owner else None
            key = (plan, index, a.index, b.index)
        if plan is None or (saves := plan.shortcut) is None or index >= self._next_sweep:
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
            node.saved = saved_values(plan.saves, (x,) if y is None else (x, y), (out,))
        self.count = index + 1
        self._nodes.append(ref(node))


# The op call

_x64, _device, _precision, _dtypes, _ranks = FLAGS
ABSENT: Any = object()


class GeneralPath(NamedTuple):
    """The functions of `dispatch.py` that the hot path falls back on."""

    apply_keyed: Callable[[Op, Sequence[Any], Attrs, Hashable], Any]
    to_tensor: Callable[[Any], Tensor]
    notify: Callable[..., None]
    open_log: Callable[[], Any]


def hot_function(op: Op, general: GeneralPath, keyed: bool) -> Callable[..., Tensor]:
    """`f(x, y=ABSENT, attrs, key)`, for an op with one output. Only if `keyed` are there attrs.

    `key` is hashed in place of `attrs`, so it must determine them, and they must never change.
    """
    apply_keyed, to_tensor, notify, open_log = general

    def generally(x: Any, y: Any, attrs: Attrs, key: Hashable) -> Tensor:
        operands = (x,) if y is ABSENT else (x, y)
        if isinstance(x, Mutable) or isinstance(y, Mutable):
            return on_mutables(lambda a, b=ABSENT: function(a, b, attrs, key), operands, {})
        return apply_keyed(op, operands, attrs, key)

    def function(
        x: Any, y: Any = ABSENT, attrs: Attrs = NO_ATTRS, key: Hashable = None, /
    ) -> Tensor:
        if attrs is not NO_ATTRS and not keyed:
            raise TypeError(f"{op.name} got too many operands. It has no `out`: use its result.")
        state = local.state
        log = state.log
        if log.x64 is not _x64.value or log.default_device is not _device.value:
            if log is not NO_LOG or state.mode == "eager" or state.trace or state.observer:
                return generally(x, y, attrs, key)
            log = open_log()

        if (kind := type(x)) is not Tensor:
            if Mutable._of is not None and isinstance(x, Mutable):
                return generally(x, y, attrs, key)
            x = log.number(x) if kind is float else log.integer(x) if kind is int else to_tensor(x)
        i = x._slot if x._log is log else log.admit(x)
        if y is ABSENT:
            y = None
            call = log.calls.get((op, x._spec, key))
            step: tuple = (call, i)
        else:
            kind = type(y)
            if kind is Tensor:
                pass
            elif kind is float:
                y = known if (known := log.floats.get(id(y))) is not None else log.number(y)
            elif kind is int:
                y = log.integer(y)
            elif Mutable._of is not None and isinstance(y, Mutable):
                return generally(x, y, attrs, key)
            else:
                y = y._read_as_operand() if isinstance(y, Operand) else to_tensor(y)
            j = y._slot if y._log is log else log.admit(y)
            call = log.calls.get((op, x._spec, y._spec, key)) if j is not None else None
            step = (call, i, j)

        steps = log.steps
        slot = len(steps)
        if (
            call is None
            or i is None
            or slot >= log.limit  # Converting an operand may have closed the log; its limit is 0.
            or (
                call.reads_every_flag
                and log.other_flags != (_precision.value, _dtypes.value, _ranks.value)
            )
        ):
            return generally(x, ABSENT if y is None else y, attrs, key)
        steps.append(step)
        out = Tensor()
        out._spec = call.outputs[0]
        out._value = out._link = None
        out._log = log
        out._slot = slot
        log.holders.append(ref(out))
        if x._link is not None or (y is not None and y._link is not None):
            recorder = state.lone_recorder
            if recorder is not None:
                recorder.record_pair(call, x, y, out)
            elif state.recorders:
                notify(state, call, (x,) if y is None else (x, y), (out,))
        return out

    function.is_hot = True  # type: ignore[attr-defined]
    return function
