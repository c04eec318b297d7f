"""Notes of the rare events that can disconnect a gradient, each with the user's line.

Every tape keeps them, so they are cheap to take, bounded, and hold no tensor's value.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotape.gradients.links import Node, find
from autotape.runtime.location import Site, user_site
from autotape.runtime.state import ThreadState
from autotape.runtime.tensor import Tensor
from autotape.runtime.variable import Variable

MAX_NOTES = 64  # Of each name
_MAX_ANCESTORS = 64
EXPORT, ASSIGN, COPY, DELETE = "<export>", "<assign>", "<Variable>", "<delete_trace>"


class Exit(NamedTuple):
    """A tracked value went where the tape cannot follow it."""

    name: str  # EXPORT, ASSIGN, COPY, DELETE, or an op with no float output
    site: Site
    time: int  # How many nodes the tape had made
    nodes: Sequence[int]  # The value's, if it is a tensor
    variable: int | None = None  # The identity of the Variable that was exported or assigned


class Notes:
    __slots__ = (
        "entered", "reset", "watches", "pauses", "exits", "parents", "overflowed", "_counts",
        "_clock_at_entry",
    )  # fmt: skip

    def __init__(self) -> None:
        self.entered: Site | None = None
        self.reset: Site | None = None
        # (site, whether ops had run in the tape's block, Variables' identities, tensors)
        self.watches: list[tuple[Site, bool, list[int], list[weakref.ref[Tensor]]]] = []
        self.pauses: list[Site] = []  # Those in which ops ran
        self.exits: list[Exit] = []
        self.parents: dict[int, tuple[int, ...]] = {}  # Of nodes behind exits, which may die
        self.overflowed = False
        self._counts: dict[str, int] = {}
        self._clock_at_entry: Any = None

    def enter(self, state: ThreadState) -> None:
        if self.entered is None:
            self.entered = user_site()
            self._clock_at_entry = state.clock()

    def restarted(self, state: ThreadState) -> "Notes":
        """Fresh notes for a tape that was reset."""
        notes = Notes()
        notes.reset = user_site()
        if self.entered is not None:
            notes.entered, notes._clock_at_entry = self.entered, state.clock()
        return notes

    def watch(self, state: ThreadState, operands: Sequence[Any]) -> None:
        """`operands` were not tracked until now."""
        if operands and self._has_room("<watch>"):
            late = self._clock_at_entry not in (None, state.clock())
            variables = [x._identity for x in operands if type(x) is not Tensor]
            tensors = [weakref.ref(x) for x in operands if type(x) is Tensor]
            self.watches.append((user_site(), late, variables, tensors))

    def pause(self, site: Site) -> None:
        if self._has_room("<pause>"):
            self.pauses.append(site)

    def exit(
        self,
        name: str,
        time: int,
        nodes: Sequence[Node],
        variable: Variable | None = None,
        site: Site | None = None,
    ) -> None:
        if not self._has_room(name):
            return
        identity = None if variable is None else variable._identity
        indices = [node.index for node in nodes]
        self.exits.append(Exit(name, site or user_site(), time, indices, identity))
        # An export runs the log, beside which a longer walk costs nothing.
        pending, budget = list(nodes), _MAX_ANCESTORS if name == EXPORT else len(nodes) + 1
        while pending and budget:
            node = pending.pop()
            if node.index not in self.parents:
                self.parents[node.index] = node.key[2:]
                pending += filter(None, [find(link, node.owner) for link in node.parents])
                budget -= 1

    def renumber(self, new: dict[int, int]) -> None:
        def moved(indices: Sequence[int]) -> tuple[int, ...]:
            return tuple(new.get(index, index) for index in indices)

        self.exits = [exit._replace(nodes=moved(exit.nodes)) for exit in self.exits]
        self.parents = {i: moved(parents) for i, parents in self.parents.items() if i not in new}

    def _has_room(self, name: str) -> bool:
        count = self._counts[name] = self._counts.get(name, 0) + 1
        self.overflowed |= count > MAX_NOTES
        return count <= MAX_NOTES
