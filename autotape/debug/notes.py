"""Notes of the rare events that can disconnect a gradient, each with the user's line.

Every tape keeps them, so they are cheap to take, bounded, and hold no tensor's value.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotape.debug.origins import Origin, node_origins
from autotape.gradients.plan import NotDifferentiablePlan
from autotape.gradients.recording import Recording
from autotape.runtime.hot_path import Node, note_ancestry
from autotape.runtime.observer import Observer, Way
from autotape.runtime.state import op_clock
from autotape.runtime.tensor import Tensor
from autotape.support.location import Site, user_site

MAX_NOTES = 64  # Of each kind
_MAX_ANCESTORS = 64


class Exit(NamedTuple):
    """A tracked value went where the tape cannot follow it."""

    way: Way | str  # A string is the name of an op with no float output.
    site: Site
    time: int  # How many nodes the tape had made
    nodes: Sequence[int]  # The value's, if it is a tensor
    variable: int | None = None  # The identity of the Variable that was exported or assigned


class Notes(Observer):
    # While a trace's ops are told to a recording after the fact: where the present one was called
    replayed: Origin | None = None
    _cuts: weakref.WeakSet[Node] | None = None

    def __init__(self) -> None:
        self.entered: Site | None = None
        self.reset: Site | None = None
        # (site, whether ops had run in the tape's block, Variables' identities, tensors)
        self.watches: list[tuple[Site, bool, list[int], list[weakref.ref[Tensor]]]] = []
        self.pauses: list[Site] = []  # Those in which ops ran
        self.exits: list[Exit] = []
        self.parents: dict[int, tuple[int, ...]] = {}  # Of nodes behind exits, which may die
        self.overflowed = False
        self._counts: dict[Way | str, int] = {}
        self._clock_at_entry: Any = None

    def restarted(self) -> "Notes":
        """Fresh notes for a tape that was reset."""
        notes = Notes()
        notes.reset = user_site()
        if self.entered is not None:
            notes.entered, notes._clock_at_entry = self.entered, op_clock()
        return notes

    def block_entered(self) -> None:
        if self.entered is None:
            self.entered, self._clock_at_entry = self.mark()

    def watching(self, operands: Sequence[Any]) -> None:
        if operands and self._has_room("<watch>"):
            late = self._clock_at_entry not in (None, op_clock())
            variables = [x._identity for x in operands if type(x) is not Tensor]
            tensors = [weakref.ref(x) for x in operands if type(x) is Tensor]
            self.watches.append((user_site(), late, variables, tensors))

    def mark(self) -> tuple[Site, Any]:
        return user_site(), op_clock()

    def pause(self, site: Site, clock: Any) -> None:
        """At the end of a pause, with the `mark` from its start."""
        if op_clock() != clock and self._has_room("<pause>"):
            self.pauses.append(site)

    def op_recorded(self, node: Node) -> None:
        if self.replayed is not None:
            node_origins[node] = self.replayed
        if type(node.key[0]) is NotDifferentiablePlan:
            if node not in node_origins:
                node_origins[node] = Origin(user_site())
            self._cuts = self._cuts or weakref.WeakSet()
            self._cuts.add(node)

    def cut_origins(self) -> dict[int, Origin]:
        """By node index, for the live ops that are not differentiable."""
        return {node.index: node_origins[node] for node in self._cuts or ()}

    def value_left(
        self, recording: Recording, way: Way | str, operands: Sequence[Any], into: Any = None
    ) -> None:
        if not self._has_room(way):
            return
        nodes: list[Any] = [recording.node_of(x) for x in operands if type(x) is Tensor]
        variable = into if nodes else operands[0]
        identity = None if variable is None else variable._identity
        site = (self.replayed and self.replayed.site) or user_site()
        self.exits.append(Exit(way, site, recording.count, [n.index for n in nodes], identity))
        # The value's nodes may be freed, so their ancestry is kept. An export also runs the log,
        # which costs far more than a longer walk.
        note_ancestry(self.parents, nodes, _MAX_ANCESTORS if way is Way.EXPORT else len(nodes) + 1)

    def nodes_renumbered(self, new: dict[int, int]) -> None:
        def moved(indices: Sequence[int]) -> tuple[int, ...]:
            return tuple(new.get(index, index) for index in indices)

        self.exits = [exit._replace(nodes=moved(exit.nodes)) for exit in self.exits]
        self.parents = {i: moved(parents) for i, parents in self.parents.items() if i not in new}

    def _has_room(self, kind: Way | str) -> bool:
        count = self._counts[kind] = self._counts.get(kind, 0) + 1
        self.overflowed |= count > MAX_NOTES
        return count <= MAX_NOTES
