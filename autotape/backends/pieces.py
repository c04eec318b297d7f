"""Cuts a graph into pieces, if it cannot be one program or would take more memory as one."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autotape.backends.interface import Runner
from autotape.backends.platforms import platform_of
from autotape.backends.reuse import Handover
from autotape.ir.graph import Graph

# XLA's compile time and memory are superlinear in a program's steps, and in its arguments.
MAX_PROGRAM_STEPS = 4000
MAX_PROGRAM_ARRAYS = 512
# A pass is a rise and fall of the memory in use, by this much and by half of the deepest fall.
MIN_PASS_BYTES = 2**22


def is_too_wide(graph: Graph) -> bool:
    """Whether one of its steps alone has more arrays than a program should."""
    return any(len(call.inputs) + len(call.outputs) > MAX_PROGRAM_ARRAYS for call in graph.calls())


def piece_starts(graph: Graph) -> list[int]:
    """Where to cut so that no piece is too large to compile, or has two devices or two passes."""
    starts, new_passes = [0], _with_shared_part(graph, list(_independent_passes(graph)))
    device, alone = None, False
    arrays: set[int] = set()  # The piece's arguments, and those of its results that are outputs
    outputs = set(graph.outputs)
    for at, step in enumerate(graph.steps):
        if step is not None:
            wanted, runs_alone = step[0].across or step[0].device, step[0].op.traits.runs_alone
            moves = alone or runs_alone or (device and wanted and wanted != device)
            is_full = at - starts[-1] >= MAX_PROGRAM_STEPS or len(arrays) >= MAX_PROGRAM_ARRAYS
            if is_full or (at and moves) or at in new_passes:
                starts.append(at)
                device, arrays = None, set()
            for slot, spec in zip(step[1:], step[0].inputs, strict=True):
                if slot < starts[-1] and not spec.host_scalar:
                    arrays.add(slot)
            arrays.update(outputs.intersection(range(at, at + len(step[0].outputs))))
            device, alone = wanted or device, runs_alone
    return starts[1:]


def _independent_passes(graph: Graph) -> Iterator[int]:
    """Where a pass starts that needs nothing of the one before it, as a micro-batch's does.

    On a CPU, XLA would interleave them and hold the values of all at once, with any scheduler.
    """
    sizes = [spec.nbytes for call in graph.calls() for spec in call.outputs]
    if sum(sizes) < 2 * MIN_PASS_BYTES or not platform_of().interprets:
        return
    if any(call.is_placed or call.effects.are_noticed for call in graph.calls()):
        return
    last_use = {slot: at for at, step in enumerate(graph.steps) if step for slot in step[1:]}
    last_use.update(dict.fromkeys(graph.outputs, len(sizes)))
    changes = [*sizes, 0]
    for slot, size in enumerate(sizes):
        changes[last_use.get(slot, slot)] -= size
    held = list(itertools.accumulate(changes[:-1]))
    deepest = max(map(operator.sub, itertools.accumulate(held, max), held))
    least = max(MIN_PASS_BYTES, deepest / 2)
    for top, bottom, next_top in _valleys(held, least):
        freed = {
            slot
            for step in graph.steps[top : bottom + 1]
            for slot in (step[1:] if step else ())
            if slot >= 0 and last_use[slot] <= bottom and sizes[slot] >= least / 64
        }
        if freed and not _depends(graph, next_top, freed):
            # A call's further outputs stay with it.
            yield from [at for at in range(bottom + 1, next_top + 1) if graph.steps[at]][:1]


def _with_shared_part(graph: Graph, starts: list[int]) -> set[int]:
    """Also cuts where the passes begin to differ, so that what they share compiles once."""
    bounds = list(itertools.pairwise([0, *starts, len(graph.steps)]))
    passes = [[step and step[0] for step in graph.steps[low:high]] for low, high in bounds]
    alike = (len(set(calls)) == 1 for calls in zip(*passes, strict=False))
    shared = sum(itertools.takewhile(bool, alike))
    if 2 * shared < min(map(len, passes)):
        return set(starts)
    return {*starts, *(low + shared for low, _ in bounds)}


def _valleys(heights: Sequence[int], depth: float) -> Iterator[tuple[int, int, int]]:
    """The lowest position of each valley that is this deep, between those of its two peaks."""
    turns, is_rising = [0], True
    for at, height in enumerate(heights):
        gain = (height - heights[turns[-1]]) * (1 if is_rising else -1)
        if gain > 0 or gain == 0 and not is_rising:  # Sums of gradients stay with their pass.
            turns[-1] = at
        elif gain <= -depth:
            turns.append(at)
            is_rising = not is_rising
    return zip(turns[::2], turns[1::2], turns[2::2], strict=False)


def _depends(graph: Graph, slot: int, on: set[int]) -> bool:
    needed = {slot}
    for at in range(slot, min(on), -1):
        if at in needed:
            step = graph.steps[at]
            needed.update(step[1:] if step else [at - 1])
    return not needed.isdisjoint(on)


def in_pieces(graph: Graph, starts: Sequence[int], prepare: Callable[[Graph], Runner]) -> Runner:
    pieces = [(prepare(piece), reads, fills) for piece, reads, fills in graph.pieces(starts)]
    last_reader = {slot: number for number, (_, reads, _) in enumerate(pieces) for slot in reads}
    last_reader.update(dict.fromkeys(graph.outputs, -1))

    def run(inputs: Sequence[Any], handover: Handover | None = None) -> list[Any]:
        values = [None] * len(graph.steps) + list(reversed(inputs))
        for number, (run_piece, reads, fills) in enumerate(pieces):
            results = run_piece([values[slot] for slot in reads])
            for slot, value in zip(fills, results, strict=True):
                values[slot] = value
            for slot in reads:
                if last_reader[slot] == number:
                    values[slot] = None
        return [values[slot] for slot in graph.outputs]

    return run
