"""Rewrites a flat graph with one loop for each repeat in it."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.backends.platforms import Platform, platform_of
from autotape.backends.xla.loops import kernels
from autotape.backends.xla.loops.builder import Builder, Feed, Value
from autotape.backends.xla.loops.finding import MAX_LAG, MIN_STEPS, Repeat, Wiring, find_repeats
from autotape.backends.xla.meshes import is_on_mesh, padded_on_mesh
from autotape.ir.graph import Graph, Step
from autotape.ir.resolve import resolve
from autotape.ir.spec import Spec

MAX_PICKS = 2  # A value that is needed after the loop from more trips than this fills a table.
MIN_ROWS = 16
MAX_SPARE_BYTES = 16 * 2**20
MAX_UNUSED_BYTES = 64 * 2**20
MAX_PADDED_BYTES = 2**20
# Tables cost a copy in and a copy out. A loop that moves more than this for each step of its body
# is dominated by its kernels, and stays unrolled while it is short enough to compile.
MAX_BYTES_PER_STEP = 32 * 2**10
MAX_UNROLLED_STEPS = 2000


class Rolled(NamedTuple):
    graph: Graph
    feeds: list[Feed]

    def inputs(self, original: Sequence[Any]) -> list[Any]:
        return [feed(original) for feed in self.feeds]


def roll(graph: Graph, has_feeds: bool = True, platform: Platform | None = None) -> Rolled | None:
    """An equivalent graph with loops, if there are any.

    A feed makes one of its inputs from the original's. Without feeds, it has the same inputs.
    """
    if len(graph.steps) < MIN_STEPS:
        return None
    calls = set(graph.calls())
    devices = {call.device for call in calls} - {None}
    if any(call.across or call.effects.acts for call in calls) or len(devices) > 1:
        return None
    wiring = Wiring(graph)
    loops = [_Loop(graph, wiring, repeat) for repeat in find_repeats(wiring)]
    loops = [loop for loop in loops if loop.pays_off()]
    if not loops:
        return None
    platform = platform or platform_of(*devices)
    builder = Builder(next(graph.calls()).settings, platform, has_feeds, len(graph.steps))
    steps: Sequence[Step] = graph.steps
    if builder.fits_any_length:
        steps = _with_padded_inputs(graph, wiring, loops, builder)
    done = 0
    for loop in loops:
        _copy(steps, range(done, loop.repeat.start), builder)
        loop.write(steps, builder)
        done = loop.repeat.stop
    _copy(steps, range(done, len(steps)), builder)
    outputs = tuple(map(builder.slot, graph.outputs))
    return Rolled(Graph(tuple(builder.steps), outputs), builder.feeds)


def _copy(steps: Sequence[Step], positions: range, builder: Builder) -> None:
    for at in positions:
        if (step := steps[at]) is None:
            continue
        call, *operands = step
        stacks = call.op.traits.stacks_inputs
        if stacks and len(operands) >= MIN_ROWS and len(set(call.inputs)) == 1:
            (table, spec), rows = builder.table(np.array(operands), call.inputs[0], len(operands))
            index, index_spec = builder.vector(rows, len(rows))
            first = builder.add(kernels.stack_call(spec, index_spec, call), [table, index])
        else:
            first = builder.add(call, [builder.slot(operand) for operand in operands])
        builder.slots.update((at + i, first + i) for i in range(len(call.outputs)))


def _table_rows(trips: int, row_bytes: int) -> int:
    rows = max(MIN_ROWS, 1 << (trips - 1).bit_length())
    return rows if (rows - trips) * row_bytes <= MAX_SPARE_BYTES else trips


def _with_padded_inputs(
    graph: Graph, wiring: Wiring, loops: Sequence["_Loop"], builder: Builder
) -> Sequence[Step]:
    """Gives spare rows to a sequence that a loop only slices, so that any length will do."""
    steps = list(graph.steps)
    # A result keeps its shape, and so does an operand that takes turns with others.
    exact = set(graph.outputs)
    for operands_by_trip in (loop.repeat.operands for loop in loops):
        changing = operands_by_trip[:, (operands_by_trip != operands_by_trip[0]).any(axis=0)]
        exact.update(changing[changing < 0].tolist())
    for loop in loops:
        for slot, spec in zip(loop.repeat.operands[0].tolist(), loop.operand_specs, strict=True):
            if slot >= 0 or slot in builder.slots or not spec.ndim or spec.axes or spec.device:
                continue
            rows = _table_rows(spec.shape[0], 0)
            padded = spec.replace(shape=(rows, *spec.shape[1:]))
            readers: dict[int, Any] = {i: steps[i] for i in wiring.reader[wiring.operands == slot]}
            if (
                padded.nbytes <= MAX_PADDED_BYTES
                and slot not in exact
                and loop.repeat.trips <= min(spec.shape[0], len(readers))
                and spec.shape[0] <= 2 * loop.repeat.trips
                and all(step[0].op.traits.ignores_padding for step in readers.values())
            ):
                builder.slots[slot] = builder.feed(functools.partial(_padded, ~slot, padded))
                for at, (call, *operands) in readers.items():
                    specs = (padded, *call.inputs[1:])
                    steps[at] = (resolve(call.op, specs, call.attrs, call.settings), *operands)
    return steps


def _padded(number: int, spec: Spec, inputs: Sequence[Any]) -> Any:
    if type(inputs[number]) is not np.ndarray and is_on_mesh(inputs[number]):
        return padded_on_mesh(inputs[number], spec.shape[0])
    array = np.zeros(spec.shape, spec.dtype)
    array[: len(inputs[number])] = inputs[number]
    return array


class _Loop:
    """A repeat, and which of its values the rest of the graph needs."""

    def __init__(self, graph: Graph, wiring: Wiring, repeat: Repeat) -> None:
        self.repeat = repeat
        self._graph = graph
        first_trip = graph.steps[repeat.start : repeat.start + repeat.period]
        self.operand_specs = [spec for step in first_trip if step for spec in step[0].inputs]
        later = np.concatenate(
            [wiring.operands[wiring.first_operand[repeat.stop] :], graph.outputs]
        )
        needed = np.unique(later[(later >= repeat.start) & (later < repeat.stop)]).astype(int)
        trips, offsets = np.divmod(needed - repeat.start, repeat.period)
        self._picks: list[tuple[int, int]] = []  # (offset in the body, trip)
        self._filled: dict[int, int] = {}  # From offset to how many of its rows are needed
        for offset in np.unique(offsets).tolist():
            own = trips[offsets == offset].tolist()
            if len(own) <= MAX_PICKS:
                self._picks += [(offset, trip) for trip in own]
            else:
                self._filled[offset] = len(own)
        rows = repeat.operands
        self._from_outside = rows[MAX_LAG] < repeat.start
        self._varies = self._from_outside & (rows != rows[0]).any(axis=0)
        read = {rows[:, c].tobytes(): self.operand_specs[c] for c in np.flatnonzero(self._varies)}
        self._row_bytes = sum(
            spec.nbytes for spec in [*read.values(), *map(self._spec, self._filled)]
        )

    def _spec(self, offset: int) -> Spec:
        return self._graph.result_spec(self.repeat.start + offset)

    def pays_off(self) -> bool:
        trips, period = self.repeat.trips, self.repeat.period
        unused = sum((trips - n) * self._spec(offset).nbytes for offset, n in self._filled.items())
        heavy = self._row_bytes > MAX_BYTES_PER_STEP * period
        return unused <= MAX_UNUSED_BYTES and not (heavy and trips * period <= MAX_UNROLLED_STEPS)

    def write(self, steps: Sequence[Step], builder: Builder) -> None:
        start, period, rows = self.repeat
        trips, is_fixed = len(rows), builder.platform.fixes_trips
        capacity = trips if is_fixed else _table_rows(trips, self._row_bytes)
        first_trip = steps[start : start + period]
        specs = [spec for step in first_trip if step for spec in step[0].inputs]

        # Each distinct column that does not read from its own trip is an input of the body.
        constants: dict[bytes, int] = {}
        carried: dict[bytes, int] = {}
        varying: dict[bytes, int] = {}
        keys = [rows[:, column].tobytes() for column in range(rows.shape[1])]
        for column, key in enumerate(keys):
            if rows[0, column] < start:
                outside = varying if self._varies[column] else constants
                (outside if self._from_outside[column] else carried).setdefault(key, column)
        inputs = {key: ~number for number, key in enumerate([*constants, *carried, *varying])}
        body_operands = (inputs.get(key, int(rows[0, c]) - start) for c, key in enumerate(keys))
        body_steps = tuple(s and (s[0], *[next(body_operands) for _ in s[1:]]) for s in first_trip)

        operands: list[Value] = [builder.integer(trips)]
        operands += [(builder.slot(int(rows[0, c])), specs[c]) for c in constants.values()]
        lags, outputs = [], []
        for column in carried.values():
            trip, offset = divmod(int(rows[MAX_LAG, column]) - start, period)
            lags.append(MAX_LAG - trip)
            outputs.append(offset)
            operands += [(builder.slot(int(s)), specs[column]) for s in rows[: lags[-1], column]]
        tables: dict[Value, int] = {}
        vectors: dict[bytes, tuple[int, Value]] = {}
        columns = []
        for column in varying.values():
            table, positions = builder.table(rows[:, column], specs[column], capacity)
            key = positions.tobytes()
            if key not in vectors and (positions != np.arange(trips)).any():
                vectors[key] = len(vectors), builder.vector(positions, capacity)
            index = vectors[key][0] if key in vectors else None
            columns.append((tables.setdefault(table, len(tables)), index, specs[column]))
        operands += [*tables, *(vector for _, vector in vectors.values())]
        operands += [builder.integer(trip) for _, trip in self._picks]

        body = Graph(body_steps, (*outputs, *self._filled, *(offset for offset, _ in self._picks)))
        inner = roll(body, has_feeds=False, platform=builder.platform)
        loop = kernels.Loop(
            body if inner is None else inner.graph,
            len(constants),
            tuple(lags),
            len(tables),
            tuple(columns),
            tuple(kernels.table_spec(self._spec(offset), capacity) for offset in self._filled),
            tuple((self._spec(offset), trip == trips - 1) for offset, trip in self._picks),
            trips if is_fixed else None,
        )
        call = kernels.loop_call(loop, [spec for _, spec in operands], builder.settings)
        self._note_results(builder, call.outputs, builder.add(call, [s for s, _ in operands]))

    def _note_results(self, builder: Builder, specs: Sequence[Spec], first: int) -> None:
        start, period, stop = self.repeat.start, self.repeat.period, self.repeat.stop
        for number, offset in enumerate(self._filled):
            builder.table_of[start + offset : stop : period] = len(builder.tables)
            builder.row_of[start + offset : stop : period] = np.arange(self.repeat.trips)
            builder.tables.append(((first + number, specs[number]), self._spec(offset)))
        for slot, (offset, trip) in enumerate(self._picks, first + len(self._filled)):
            builder.slots[start + trip * period + offset] = slot
