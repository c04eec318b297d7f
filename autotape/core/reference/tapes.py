"""A tape's nodes, and the views of them that the rooms above get."""

import enum
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from autotape.core.reference.hooks import hooks
from autotape.core.reference.steps import Identity, Step, identity_of, tensor_of, tensor_of_value

MAX_ANCESTORS = 64  # That are noted for a value which is read


_due_reviews: set[bool] = set()


def take_review() -> bool:
    """Whether any tape's `saved_bytes` has grown past its `review_at` since the last call."""
    was_due = bool(_due_reviews)
    _due_reviews.clear()
    return was_due


class Role(enum.IntEnum):
    OTHER = 0  # Python records it, and runs its rule.
    LEAF = 1
    OUTPUT = 2  # One output of an op that has a node of its own
    BUILT_IN = 3  # Its rule is pure, so the compiled core may trace it once and replay it.
    CUT = 4  # It is declared to pass no gradient.
    NO_GRADIENT = 5  # No output of it is a float, so it gets no node.
    FOREIGN = 6  # Another thread computed it from a tracked value, so no gradient may get here.


class Masking(enum.IntEnum):
    """The bits that say how a rule bears on the zeros of a gradient. See `gradients/masks.py`."""

    HIDES = 1  # It may give some elements of an input no gradient at all.
    HIDES_FINITE = 2  # Likewise, but never a NaN, so only a singular slope can be at stake.
    SPOILS = 4  # It may turn a gradient of 0 into NaN.
    SINGULAR = 8  # Its slope may be infinite where its inputs are finite.
    SCALES = 16  # It multiplies by a constant, which is all that it saves.
    NESTS = 32  # It runs a backward pass of its own, over traced code.


class PlanFields:
    """How to differentiate an op. `gradients.plan.Plan` has the rule."""

    call: Any = None
    inputs: Any = None  # Specs
    outputs: Any = None
    role: int = Role.OTHER
    masking: int = Masking.SPOILS | Masking.SINGULAR
    position = 0  # Of an OUTPUT
    saves: tuple[int, ...] = ()
    _declared: Sequence[bool] | None = None

    def declare(self, tracked: Iterable[bool], saves: Iterable[int]) -> None:
        """Says which inputs are tracked, and what to save, by position among inputs and outputs.

        A plan that does not say follows the inputs that the tape tracks, and saves nothing.
        """
        self._declared, self.saves = tuple(tracked), tuple(saves)


class Record:
    """A node itself. Only its tape holds it; everything else gets a `Node`."""

    home: weakref.ref  # Its identity
    index: int
    operands: Sequence[Identity | None] = ()  # None for one that is not tracked
    held: Sequence[Any] = ()  # Also those of saved inputs, which an outer tape may track
    saved: Sequence[Step] = ()
    kept: tuple[Any, ...] = ()  # What `Node.keep` was given, if it was called
    label: Any = None
    is_deleted = False  # Its tensor is no longer tracked, but later nodes may name it.
    is_noted = False  # Its parents are in its tape's `Exits`.

    def __init__(self, tape: dict[int, "Record"], plan: Any) -> None:
        self.tape, self.plan = tape, plan

    def place(self, home: Identity, index: int) -> None:
        # The callback is not Python code, in which an interrupt would be lost.
        self.home, self.index = weakref.ref(home, functools.partial(self.tape.pop, index)), index
        self.tape[index] = self

    def parent(self, position: int) -> "Record | None":
        """The node that an operand had when this one was recorded."""
        records = _records(self.operands[position], self.tape)
        earlier = [record for record in records if record.index < self.index]
        return max(earlier, key=lambda record: record.index, default=None)

    def parents(self) -> tuple[int, ...]:
        parents = map(self.parent, range(len(self.operands)))
        return tuple([-1 if parent is None else parent.index for parent in parents])


def _records(identity: Identity | None, tape: dict[int, Record]) -> list[Record]:
    records: list[Any] = [] if identity is None else [each() for each in identity.nodes.copy()]
    records = [record for record in records if record and tape.get(record.index) is record]
    return records


class Node:
    """A view of one node, which does not keep it alive. It is empty once the node has gone."""

    def __init__(self, record: Record) -> None:
        self._reference, self.index = weakref.ref(record), record.index

    def _record(self) -> Record | None:
        record = self._reference()
        return record if record and record.tape.get(self.index) is record else None

    def _home(self) -> Any:
        return (record := self._record()) and record.home()

    @property
    def plan(self) -> Any:
        return (record := self._record()) and record.plan

    @property
    def parents(self) -> tuple[int, ...]:
        """For each input, the index of its node, or -1."""
        return record.parents() if (record := self._record()) else ()

    def parent(self, position: int) -> "Node | None":
        if (record := self._record()) is None or not 0 <= position < len(record.operands):
            return None
        return Node(parent) if (parent := record.parent(position)) else None

    @property
    def saved(self) -> Any:
        """The tensors that its plan saves, or what it was given to `keep`."""
        if (record := self._record()) is None:
            return ()
        kept, steps = record.kept, record.saved
        if kept:
            return kept[0]
        # A user's gradient function may capture an output, which must not keep this node alive.
        return tuple(
            tensor_of(step)
            if position < len(record.operands) or step.position is not None
            else tensor_of_value(step)
            for position, step in zip(record.plan.saves, steps, strict=True)
        )

    def keep(self, saved: Any) -> None:
        """Frees the saved tensors, and holds this in their place."""
        if record := self._record():
            record.kept, record.saved = (saved,), ()

    @property
    def label(self) -> Any:
        """For the debugging tools to set."""
        return (record := self._record()) and record.label

    @label.setter
    def label(self, label: Any) -> None:
        if record := self._record():
            record.label = label


class Nodes:
    """A tape: the nodes that are alive, each after those that it depends on."""

    count = 0  # The index that the next node gets
    exits: "Exits | None" = None
    last_skeleton: "Skeleton | None" = None  # As it was before the pass that used the tape up
    # For the compiled core's shortcuts. With `plans`, it records built-in ops by itself.
    plans: Any = None
    registry: Any = None
    jax_trace: Any = None
    settings_used: set[Any]  # By the calls that it has recorded
    saved_bytes = 0.0  # Of all that it has ever saved. A value counts each time.
    review_at = math.inf
    _tape: dict[int, Record]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        nodes = super().__new__(cls)
        nodes._tape, nodes.settings_used = {}, set()
        return nodes

    def __del__(self) -> None:
        if "_tape" in vars(self):  # An interrupt may have cut `__new__` short.
            self._tape.clear()

    def release_nodes(self) -> None:
        self.settings_used = set()
        self._tape.clear()

    def count_saved(self, size: float) -> None:
        self.saved_bytes += size
        if self.saved_bytes > self.review_at:
            _due_reviews.add(True)

    def _record_of(self, tensor: Any) -> Record | None:
        records = _records(tensor._step.identity(), self._tape)
        return next(iter([record for record in records if not record.is_deleted]), None)

    def node_of(self, tensor: Any) -> Node | None:
        """None if the tape does not track it."""
        return Node(record) if (record := self._record_of(tensor)) else None

    def nodes_from(self, index: int) -> list[Node]:
        records = map(self._tape.get, range(index, self.count))
        return [Node(record) for record in records if record]

    def _attach(self, record: Record, home: Identity, index: int | None = None) -> Node:
        index, self.count = self.count if index is None else index, self.count + 1
        record.place(home, index)
        home.nodes.append(weakref.ref(record, home.nodes.remove))
        return Node(record)

    def add_leaf(self, plan: Any, tensor: Any) -> int:
        """Starts to track a tensor, and gives the index of its node."""
        return self._attach(Record(self._tape, plan), identity_of(tensor)).index

    def add_op(
        self,
        plan: Any,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        output_plans: Sequence[Any] | None = None,
    ) -> Node:
        """Records an op, as the node of its one output.

        With `output_plans`, the op gets a node of its own. Each output whose plan is not None gets
        one whose parent is the op's, in place of any that it had.
        """
        if plan.call is not None:
            self.settings_used.add(plan.call.settings)
        tracked = plan._declared or [self._record_of(x) is not None for x in inputs]
        record, tensors = Record(self._tape, plan), [*inputs, *outputs]
        record.operands = [identity_of(x) if tracked[at] else None for at, x in enumerate(inputs)]
        held = [x for at, x in enumerate(inputs) if tracked[at] or at in plan.saves]
        record.held = [identity_of(x).with_siblings() for x in held]
        record.saved = [tensors[position]._step for position in plan.saves]
        self.count_saved(sum([step.spec.nbytes for step in record.saved]))
        if output_plans is None:
            return self._attach(record, identity_of(outputs[0]))
        if any([position >= len(inputs) for position in plan.saves]):
            siblings = [weakref.ref(identity_of(y)) for y in outputs]
            for y in outputs:
                identity_of(y).siblings = siblings
                y._identities = identity_of(y).with_siblings()
        home = Identity(None)
        node = self._attach(record, home)
        for y, output_plan in zip(outputs, output_plans, strict=True):
            if output_plan is not None:
                if old := self._record_of(y):
                    self._tape.pop(old.index, None)
                output = Record(self._tape, output_plan)
                output.operands = [home]
                self._attach(output, identity_of(y))
        return node

    def delete_node(self, leaf: Any, tensor: Any) -> None:
        """Stops tracking a tensor. The nodes that used it find a leaf in its place."""
        if old := self._record_of(tensor):
            record = Record(self._tape, leaf)
            record.is_deleted = True
            self._attach(record, identity_of(tensor), old.index)

    def move_to_end(self, nodes: Iterable[Node]) -> dict[int, int]:
        """Gives them new indices, which it returns by the old ones."""
        new_indices = {}
        for node in nodes:
            if (record := node._record()) and (home := record.home()):
                new_indices[node.index], self.count = self.count, self.count + 1
                record.place(home, new_indices[node.index])
                record.is_noted = False
                del self._tape[node.index]
        return new_indices

    def skeleton(self, targets: Sequence[Any] | None = None) -> "Skeleton":
        """With `targets`, it may leave out the nodes that they do not depend on."""
        return Skeleton(list(self._tape.copy().values()))

    def note_exit(
        self, way: Any, tensors: Sequence[Any], variable: int | None = None, site: Any = None
    ) -> None:
        """Notes in `exits` that tracked values went where the tape cannot follow them."""
        if self.exits is not None:
            records = [record for record in map(self._record_of, tensors) if record]
            self.exits._note(way, site, self.count, records, variable)


class Skeleton:
    """A tape's structure at one moment. It holds no value."""

    def __init__(self, records: list[Record]) -> None:
        self._nodes = list(map(Node, records))
        self._keys: list[tuple] = [(each.plan, each.index, *each.parents()) for each in records]
        self._labels = {each.index: each.label for each in records if each.label is not None}
        self._tensors: list[tuple[Callable[[], Any], int]] = []

    def keys(self) -> tuple[tuple, ...]:
        """For each node: its plan, its index, and its inputs' indices, with -1 for no node."""
        return tuple(self._keys)

    def labels(self) -> dict[int, Any]:
        return self._labels

    def masking(self, sources: Iterable[int]) -> dict[int, tuple[int, int]]:
        """For each node that depends on a source: its `Masking`, and that of all its ancestors."""
        found = dict.fromkeys(sources, (0, 0))
        for node, (plan, index, *parents) in zip(self._nodes, self._keys, strict=True):
            known = [found[parent] for parent in parents if parent in found]
            if known and plan.role != Role.CUT:
                own, behind = plan.masking, 0
                if own & Masking.SCALES and _saves_an_ordinary_number(node._record()):
                    own = 0
                for of_parent, behind_parent in known:
                    behind |= of_parent | behind_parent
                found[index] = own, behind
        return found

    def may_need_guards(self, sources: Iterable[int], masked_seeds: Iterable[int]) -> bool:
        """False if no zero of a mask can meet inf or NaN, in a pass that has these sources."""
        found = self.masking(sources)
        for own, behind in found.values():
            if (
                own & Masking.NESTS
                or (own & Masking.HIDES and behind & Masking.SPOILS)
                or (own & Masking.HIDES_FINITE and behind & Masking.SINGULAR)
                or (own & Masking.SINGULAR and behind & Masking.SCALES)
            ):
                return True
        seeded = [found[index] for index in masked_seeds if index in found]
        return any([(own | behind) & Masking.SPOILS for own, behind in seeded])

    def distinct_plans(self) -> set[Any]:
        return {key[0] for key in self._keys}

    def replace_plans(self, replacement: Callable[[Any], Any]) -> None:
        self._keys = [(replacement(key[0]), *key[1:]) for key in self._keys]

    def remember_tensors(self, tape: Nodes) -> None:
        """Notes weakly which tensor each node is for, so that `index_of` outlasts the nodes."""
        for node in self._nodes:
            if (record := node._record()) and not record.is_deleted and (home := record.home()):
                if home.tensor() is not None:
                    self._tensors.append((home.tensor, node.index))

    def index_of(self, tensor: Any) -> int | None:
        return next((index for known, index in self._tensors if known() is tensor), None)


def _saves_an_ordinary_number(record: Record | None) -> bool:
    """Whether it is a Python number that is finite and not 0."""
    value = record.saved[0].value if record and record.saved else None
    return type(value) in (int, float) and 0 < abs(value) < math.inf  # type: ignore[arg-type]


class Exits:
    """Where tracked values left a tape, from which `explain` tells why a gradient is None."""

    def __init__(self, limit: int) -> None:
        # The way, the site, the tape's `count`, the values' nodes, and a Variable's identity
        self.entries: list[tuple[Any, Any, int, list[int], int | None]] = []
        self.entry: Any = None  # The site and the `op_clock` at which the tape's block first began
        self.overflowed = False  # Whether any way came up more than `limit` times
        self._limit = limit
        self._counts: dict[Any, int] = {}
        self._parents: dict[int, tuple[int, ...]] = {}

    def parents(self) -> dict[int, tuple[int, ...]]:
        """Of the values' nearest ancestors, by index. Their nodes may have been freed since."""
        return dict(self._parents)

    def _note(
        self, way: Any, site: Any, time: int, records: list[Record], variable: int | None
    ) -> None:
        self._counts[way] = self._counts.get(way, 0) + 1
        if self._counts[way] > self._limit:
            self.overflowed = True
            return
        indices = [record.index for record in records]
        self.entries.append((way, site or hooks.user_site(""), time, indices, variable))
        # A read also runs the log, which costs more than a longer walk.
        budget = MAX_ANCESTORS if way is hooks.export else len(records) + 1
        while records and budget:
            if not (record := records.pop()).is_noted:
                record.is_noted, budget = True, budget - 1
                self._parents.setdefault(record.index, record.parents())
                records += filter(None, map(record.parent, range(len(record.operands))))
