"""Cuts a graph that cannot be one program into pieces that can."""

from collections.abc import Callable, Sequence
from typing import Any

from autotape.backends.interface import Runner
from autotape.backends.reuse import Handover
from autotape.ir.graph import Graph

# XLA's compile time and memory are superlinear in a program's steps, and in its arguments.
MAX_PROGRAM_STEPS = 4000
MAX_PROGRAM_ARRAYS = 512


def is_too_wide(graph: Graph) -> bool:
    """Whether one of its steps alone has more arrays than a program should."""
    return any(len(call.inputs) + len(call.outputs) > MAX_PROGRAM_ARRAYS for call in graph.calls())


def piece_starts(graph: Graph) -> list[int]:
    """Where to cut so that no piece is too large to compile, or spans two devices."""
    starts = [0]
    device, alone = None, False
    arrays: set[int] = set()  # The piece's arguments, and those of its results that are outputs
    outputs = set(graph.outputs)
    for at, step in enumerate(graph.steps):
        if step is not None:
            wanted, runs_alone = step[0].across or step[0].device, step[0].op.traits.runs_alone
            moves = alone or runs_alone or (device and wanted and wanted != device)
            is_full = at - starts[-1] >= MAX_PROGRAM_STEPS or len(arrays) >= MAX_PROGRAM_ARRAYS
            if is_full or (at and moves):
                starts.append(at)
                device, arrays = None, set()
            for slot, spec in zip(step[1:], step[0].inputs, strict=True):
                if slot < starts[-1] and not spec.host_scalar:
                    arrays.add(slot)
            arrays.update(outputs.intersection(range(at, at + len(step[0].outputs))))
            device, alone = wanted or device, runs_alone
    return starts[1:]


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
