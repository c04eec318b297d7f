"""Notes of the rare events that can disconnect a gradient, each with the user's line.

Every tape keeps them, so they are cheap to take, bounded, and hold no tensor's value.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotape.core import Exits, Node
from autotape.debug.origins import Origin
from autotape.gradients.plan import NotDifferentiablePlan
from autotape.gradients.recording import Recording
from autotape.runtime.observer import Observer, Way
from autotape.runtime.state import op_clock
from autotape.runtime.tensor import Tensor
from autotape.support.location import Site, user_site

MAX_NOTES = 64  # Of each kind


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

    reset: Site | None = None
    # (site, whether ops had run in the tape's block, Variables' identities, tensors)
    watches: tuple[tuple[Site, bool, list[int], list[weakref.ref[Tensor]]], ...] = ()
    pauses: tuple[Site, ...] = ()  # Those in which ops ran
    _renumberings: list[dict[int, int]] | tuple[()] = ()
    _is_full = False

    def __init__(self, recording: Recording) -> None:
        self._exits = recording.exits = Exits(MAX_NOTES)  # The core notes most of them by itself.
        recording.observers = (self,)

    @property
    def entered(self) -> Site | None:
        """Where the tape's block first began."""
        return self._exits.entry and self._exits.entry[0]

    @property
    def exits(self) -> list[Exit]:
        exits = [Exit(*entry) for entry in self._exits.entries]
        return [exit._replace(nodes=self._moved(exit.nodes)) for exit in exits]

    @property
    def parents(self) -> dict[int, tuple[int, ...]]:
        """Of the nodes behind exits, which may have been freed since."""
        stale = {index for new in self._renumberings for index in new}
        return {i: self._moved(each) for i, each in self._exits.parents().items() if i not in stale}

    @property
    def overflowed(self) -> bool:
        return self._exits.overflowed or self._is_full

    def _moved(self, indices: Sequence[int]) -> tuple[int, ...]:
        for new in self._renumberings:
            indices = [new.get(index, index) for index in indices]
        return tuple(indices)

    def restarted(self, recording: Recording) -> "Notes":
        """Fresh notes for a tape that was reset."""
        notes = Notes(recording)
        notes.reset = user_site()
        if self.entered is not None:
            notes._exits.entry = self.entered, op_clock()
        return notes

    def watching(self, operands: Sequence[Any]) -> None:
        if operands and self._has_room(self.watches):
            late = self._exits.entry is not None and self._exits.entry[1] != op_clock()
            variables = [x._identity for x in operands if type(x) is not Tensor]
            tensors = [weakref.ref(x) for x in operands if type(x) is Tensor]
            self.watches += ((user_site(), late, variables, tensors),)

    def mark(self) -> tuple[Site, Any]:
        return user_site(), op_clock()

    def pause(self, site: Site, clock: Any) -> None:
        """At the end of a pause, with the `mark` from its start."""
        if op_clock() != clock and self._has_room(self.pauses):
            self.pauses += (site,)

    def op_recorded(self, node: Node) -> None:
        if self.replayed is not None:
            node.label = self.replayed
        elif type(node.plan) is NotDifferentiablePlan and node.label is None:
            node.label = Origin(user_site())

    def value_left(
        self, recording: Recording, way: Way | str, operands: Sequence[Any], into: Any = None
    ) -> None:
        tensors = [x for x in operands if type(x) is Tensor]
        variable = into if tensors else operands[0]
        identity = None if variable is None else variable._identity
        recording.note_exit(way, tensors, identity, self.replayed and self.replayed.site)

    def nodes_renumbered(self, new_indices: dict[int, int]) -> None:
        if self._exits.entries:
            self._renumberings = self._renumberings or []
            self._renumberings.append(new_indices)

    def _has_room(self, notes: Sequence[Any]) -> bool:
        self._is_full |= len(notes) == MAX_NOTES
        return len(notes) < MAX_NOTES
