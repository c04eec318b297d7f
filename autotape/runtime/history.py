"""Keeps a long tape within its memory limit, by dropping values and computing them again.

Once a thread has a history, each run of its log is kept as a *segment*, whose results are cells.
Whoever reads a cell that was dropped runs its segment again, and before that the segments of any
inputs that were dropped too. No rule and no code of the user's takes part.

Segments are grouped in *blocks*, each of which saves an eighth of the limit. What a block takes
over from the one before is its *anchor*. Other values are dropped first. Then anchors are thinned,
so that their spacing doubles with their distance from the block that is in use. That needs no
knowledge of the tape's length, and the time grows by no more than its logarithm.
"""

import collections
import dataclasses
import itertools
import math
import statistics
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np

from autotape.backends.failure import Failure
from autotape.ir.graph import Graph
from autotape.runtime.cells import Cell, Segment, present
from autotape.runtime.given import Given

Run = Callable[[list[Any]], list[Any]]
Readers = collections.Counter[int]  # For a cell's id, how many segments are waiting to read it

BLOCKS_IN_LIMIT = 8
# Without a few anchors, time would grow with the square of the length. So however small the limit
# is, they may take this much.
MIN_ROOM_FOR_ANCHORS = 16 * 2**20
MIN_ANCHORS, LARGE_ANCHORS = 3, 16 * 2**20  # If so many take more than that, they must fit.


def min_cell_bytes(limit: float) -> float:
    """Smaller values are neither counted nor dropped, since a cell has a size of its own."""
    return min(max(limit / 2**16, 17), 1024)


@dataclasses.dataclass
class Member:
    """What a history knows of one of its tapes."""

    limit: float
    earlier: dict[Hashable, int]  # The sizes of what it saved before it joined, by storage key
    joined_at: int  # By the clock
    first_block: int
    seen: float = 0.0  # Its `saved_bytes` at the last segment
    given_bytes: int = 0  # Of the inputs since then that cannot be dropped, as last counted


class History:
    """Shared by the tapes of one thread that are near their limits."""

    def __init__(self, state: Any) -> None:
        self.limit = self.total_limit = math.inf  # The least of its tapes' limits, and their sum
        self.runs: dict[Hashable, Run] = {}  # So that equal segments share a graph
        self._state, self._lock = state, threading.RLock()
        self._tapes: weakref.WeakKeyDictionary[Any, Member] = weakref.WeakKeyDictionary()
        self._present: dict[int, weakref.ref] = {}  # The cells that could be dropped, by id
        self._given = Given()
        self._anchor_sizes = [0]  # For each block
        self._numbers = itertools.count()
        self._clock = 0  # The bytes that segments have made
        self._block, self._saved_in_block = 0, 0.0
        self._headroom = 0.0  # What may be added before the cells are counted again

    @property
    def block_bytes(self) -> float:
        return self.limit / BLOCKS_IN_LIMIT

    def join(self, tape: Any, limit: float, earlier: dict[Hashable, int]) -> Member:
        member = self._tapes[tape] = Member(limit, earlier, self._clock, self._block)
        self.recount()
        self._headroom = 0.0
        return member

    def leave(self, tape: Any) -> None:
        self._tapes.pop(tape, None)
        self.is_recording()

    def is_recording(self) -> bool:
        """Whether what runs now may be saved by one of its tapes. It ends if they have all gone."""
        state, tapes = self._state, list(self._tapes.items())
        if not tapes and state.log.history is self:
            with self._lock:
                # Otherwise any result that the user keeps would keep all that led to it.
                for cell in _with_values(self._present):
                    cell.segment = None
                self._present, self.runs, self._given, state.log.history = {}, {}, Given(), None
        open_tapes = (*state.recorders, *state.paused)
        return any([tape in open_tapes or tape.saved_bytes != its.seen for tape, its in tapes])

    # Going forward

    def run(self, graph: Graph, inputs: Sequence[Any], run: Run) -> list[Any]:
        """`run(inputs)`, with a cell for each large result. No output may be an input."""
        with self._lock:
            saved, smallest = self._saved_since_last_segment(), min_cell_bytes(self.limit)
            sizes = [graph.result_spec(slot).nbytes for slot in graph.outputs]
            inputs = list(map(self._as_input, inputs))
            overwrites = self._to_overwrite(graph, inputs, saved)
            number, block = next(self._numbers), self._block
            segment = Segment(self, run, inputs, overwrites, number, block, sum(sizes))
            results = self._run(segment, block, set(map(id, inputs)))
            for at, size in enumerate(sizes):
                if size >= smallest and type(results[at]) is not Failure:
                    cell = Cell(None, size, segment, last_block=block)
                    self._fill(cell, results[at])
                    results[at] = cell
            segment.outputs = [weakref.ref(y) if type(y) is Cell else None for y in results]
            self._saved_in_block += min(saved, segment.nbytes)
            if self._saved_in_block >= self.block_bytes:
                self._block, self._saved_in_block = block + 1, 0.0
                self._anchor_sizes.append(0)
            return results

    def _saved_since_last_segment(self) -> float:
        most = 0.0
        for tape, member in list(self._tapes.items()):
            most, member.seen = max(most, tape.saved_bytes - member.seen), tape.saved_bytes
        return most

    def _as_input(self, value: Any) -> Any:
        if type(value) is not Cell or value.segment is None or value.segment.history is not self:
            value = self.adopt(present(value))
        if type(value) is Cell:
            # A value from further back, as a backward pass reads them, has an anchor of its own.
            if value.last_block == self._block - 1:
                value.anchor_of = max(value.anchor_of, self._block, key=_spacing)
                self._anchor_sizes[-1] += value.nbytes
            value.last_block = self._block
        return value

    def adopt(self, value: Any) -> Any:
        """What to hold in place of a value that no segment made."""
        if getattr(value, "nbytes", 0) < min_cell_bytes(self.limit):
            return value
        with self._lock:
            if any([id(value) in member.earlier for member in self._tapes.values()]):
                return value
            if type(value) is np.ndarray:
                value = self._given.shared(value, self._packed_cell)
            if type(value) is not Cell and self._given.note(value, self._clock):
                self._headroom -= value.nbytes
            return value

    def _packed_cell(self, array: np.ndarray, packed: np.ndarray, unpack: Run) -> Cell:
        segment = Segment(
            self, unpack, [packed], [], next(self._numbers), self._block, array.nbytes
        )
        cell = Cell(None, array.nbytes, segment, last_block=self._block)
        segment.outputs.append(weakref.ref(cell))
        self._fill(cell, array)
        self._given.note(packed, self._clock)
        self._headroom -= array.nbytes + packed.nbytes
        return cell

    def _to_overwrite(self, graph: Graph, inputs: list[Any], saved: float) -> list[Cell]:
        """Large arrays that it writes into. A loop that reads at each step would copy them all."""
        slots = {step[1] for step in graph.steps if step and step[0].op.form.in_place}
        cells = [
            x
            for x in [inputs[~slot] for slot in slots if slot < 0]
            if type(x) is Cell and x.segment is not None and x.segment.block == self._block
            if x.nbytes > 4 * saved and not x.was_overwritten
        ]
        for cell in cells:
            cell.was_overwritten = True  # If it is read after all, it is kept from then on.
        return cells

    def _run(self, segment: Segment, focus: int, needed: Collection[int]) -> list[Any]:
        """`needed` has the ids of cells that must not be dropped to make room."""
        values = list(map(present, segment.inputs))
        self._headroom -= segment.nbytes
        if self._headroom < 0:
            self._make_room(segment.nbytes, focus, needed)
        for cell in segment.overwrites:
            if cell.segment is not None:
                cell.value = None
        results = segment.run(values)
        self._clock += segment.nbytes
        for x in segment.inputs:
            if type(x) is Cell:
                x.used_at = self._clock
        return results

    def _fill(self, cell: Cell, value: Any) -> None:
        self._present[id(cell)] = weakref.ref(cell)
        cell.value, cell.used_at = value, self._clock

    # Going back

    def restore(self, target: Cell) -> Any:
        """The value of a cell that was dropped.

        What a segment reads from far back, as a backward pass does, is restored when its turn
        comes, since all of that might not fit at once.
        """
        with self._lock:
            return self._restore(target, collections.Counter(), postpones=True)

    def _restore(self, target: Cell, readers: Readers, postpones: bool) -> Any:
        if target.value is not None or (last := target.segment) is None:
            return target.value
        segments = _needed_for(last, postpones)
        for segment in segments:
            readers.update(map(id, segment.inputs))
        for segment in segments:
            for x in filter(_is_dropped, segment.inputs):
                self._restore(x, readers, postpones=False)
            self._run_again(segment, last.block, readers)
        return target.value

    def _run_again(self, segment: Segment, focus: int, readers: Readers) -> None:
        shared = [(x, x.value) for x in segment.overwrites if readers[id(x)] > 1]
        results = self._run(segment, focus, readers)
        for cell, value in shared:
            self._fill(cell, value)
        for reference, result in zip(segment.outputs, results, strict=True):
            if reference and (output := reference()) is not None and output.value is None:
                if type(result) is Failure:
                    raise result.error()
                self._fill(output, result)
        for key in map(id, segment.inputs):
            readers[key] -= 1
            if not readers[key]:
                del readers[key]

    # Dropping

    def recount(self) -> int:
        """The bytes that cannot be dropped. It brings the limits and the members up to date."""
        tapes = dict(self._tapes.items())
        if limits := [member.limit for member in tapes.values()]:
            self.limit, self.total_limit = min(limits), sum(limits)
        # A Variable holds its value in any case.
        values = [v._held() for tape in tapes for v, _ in list(tape.variables.values())]
        shared = {x._storage_key() for x in values if x is not None}
        sizes: dict[Hashable, int] = {}
        for member in tapes.values():
            own = self._given.sizes_since(member.joined_at)
            member.given_bytes = sum([size for key, size in own.items() if key not in shared])
            sizes |= own | member.earlier
        return sum([size for key, size in sizes.items() if key not in shared])

    def room_for_anchors(self, member: Member) -> int:
        """What a limit must leave for large ones, or a long tape would seem to hang."""
        sizes = self._anchor_sizes[member.first_block :]
        size = MIN_ANCHORS * statistics.median_high(sizes)
        return size if size > LARGE_ANCHORS and len(sizes) > 2 * BLOCKS_IN_LIMIT else 0

    def _make_room(self, coming: int, focus: int, needed: Collection[int]) -> None:
        fixed, cells = self.recount(), _with_values(self._present)
        total = coming + sum([cell.nbytes for cell in cells])
        room = max(self.total_limit - fixed - self.block_bytes, self.limit / 4)
        recent = self._clock - self.block_bytes
        spare = [cell for cell in cells if cell.used_at < recent and id(cell) not in needed]
        spare.sort(key=lambda cell: _worth(cell, focus))
        for cell in spare:
            if total <= (max(room, MIN_ROOM_FOR_ANCHORS) if _worth(cell, focus) >= 1 else room):
                break
            cell.value = None
            total -= cell.nbytes
        self._present = {id(cell): weakref.ref(cell) for cell in cells if cell.value is not None}
        self._headroom = max(self.total_limit - fixed - total, (fixed + total) / BLOCKS_IN_LIMIT)


def _needed_for(last: Segment, postpones: bool) -> list[Segment]:
    """It, and the segments that lead to it from values that are present, in their first order."""
    found, unseen = {last}, [last]
    while unseen:
        segment = unseen.pop()
        for x in filter(_is_dropped, segment.inputs):
            if x.segment not in found and not (postpones and x.segment.block < segment.block - 1):
                found.add(x.segment)
                unseen.append(x.segment)
    return sorted(found, key=lambda segment: segment.number)


def _is_dropped(value: Any) -> bool:
    return type(value) is Cell and value.value is None


def _with_values(references: dict[int, weakref.ref]) -> list[Cell]:
    cells = [reference() for reference in references.values()]
    return [cell for cell in cells if cell is not None and cell.value is not None]


def _spacing(block: int) -> int:
    """The largest power of two that divides it. Thinning keeps the multiples of such a power."""
    return block & -block


def _worth(cell: Cell, focus: int) -> float:
    """Negative unless it is an anchor, and 1 or more for the logarithmically many best anchors."""
    if cell.anchor_of:
        return _spacing(cell.anchor_of) / (1 + abs(focus - cell.anchor_of))
    return -1 - abs(focus - cell.last_block)
