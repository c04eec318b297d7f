"""Finds stretches of a flat graph that repeat: the same calls, wired in the same way."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autotape.ir.graph import Graph

MIN_TRIPS = 4
MIN_STEPS = 40  # Fewer compile quickly as they are, and XLA fuses them better.
MAX_LAG = 3  # How many trips back a carried value may come from
_MAX_PERIODS = 24
_MAX_MULTIPLE = 8
_MAX_FALSE_STARTS = 6


class Repeat(NamedTuple):
    """`trips` copies of `period` slots from `start`.

    `operands` has a row for each trip, and a column for each operand of the body. A column either
    reads from before `start` on every trip, or always the same distance back.
    """

    start: int
    period: int
    operands: np.ndarray

    @property
    def trips(self) -> int:
        return len(self.operands)

    @property
    def stop(self) -> int:
        return self.start + self.period * self.trips


class Wiring:
    """A graph's calls and operands as arrays."""

    def __init__(self, graph: Graph) -> None:
        numbers: dict[object, int] = {None: 0}
        self.tokens = np.array(
            [numbers.setdefault(step and step[0], len(numbers)) for step in graph.steps]
        )
        counts = [len(step) - 1 if step else 0 for step in graph.steps]
        self.first_operand = np.concatenate([[0], np.cumsum(counts)])
        self.operands = np.array([s for step in graph.steps if step for s in step[1:]], int)
        self.reader = np.repeat(np.arange(len(counts)), counts)  # Each operand's step

    def rows(self, start: int, period: int, trips: int) -> np.ndarray:
        first, last = self.first_operand[[start, start + period * trips]]
        return self.operands[first:last].reshape(trips, (last - first) // trips)


def find_repeats(wiring: Wiring) -> list[Repeat]:
    """Disjoint repeats in order, preferring those that remove the most steps."""
    tokens = wiring.tokens
    runs = [(*run, p) for p in _likely_periods(tokens) for run in _periodic_runs(tokens, p)]
    runs.sort(key=lambda run: (run[0] - run[1] + run[2], run))
    free = np.ones(len(tokens), bool)
    repeats: list[Repeat] = []
    for run_start, run_stop, period in runs:
        for start, stop in _true_runs(free[run_start:run_stop], _min_length(period)):
            # Calls can repeat sooner than their wiring does.
            options = []
            for multiple in range(1, _MAX_MULTIPLE + 1):
                found = list(
                    _regular(wiring, run_start + start, run_start + stop, period * multiple)
                )
                options.append((sum(r.stop - r.start - r.period for r in found), -multiple, found))
                if options[-1][0] > (stop - start) / 2:
                    break
            for repeat in max(options)[2]:
                free[repeat.start : repeat.stop] = False
                repeats.append(repeat)
    return sorted(repeats, key=lambda repeat: repeat.start)


def _min_length(period: int) -> int:
    return max(MIN_STEPS, MIN_TRIPS * period)


def _likely_periods(tokens: np.ndarray) -> list[int]:
    """The commonest distances from a window of calls to its next occurrence."""
    votes: collections.Counter[int] = collections.Counter()
    windows, width = tokens.astype(np.uint64), 1
    while width * MIN_TRIPS <= len(tokens):
        order = np.argsort(windows, kind="stable")
        distances = np.diff(order)[np.diff(windows[order]) == 0]
        for distance, count in zip(*np.unique(distances, return_counts=True), strict=True):
            if _min_length(distance) <= len(tokens) and count >= distance:
                votes[int(distance)] = max(votes[int(distance)], int(count))
        mixed = windows[:-width] * np.uint64(0x9E3779B97F4A7C15)
        windows, width = (mixed ^ (mixed >> np.uint64(29))) + windows[width:], width * 2
    return [period for period, _ in votes.most_common(_MAX_PERIODS)]


def _true_runs(mask: np.ndarray, min_length: int) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(start, stop) for start, stop in edges[np.diff(edges)[:, 0] >= min_length].tolist()]


def _periodic_runs(tokens: np.ndarray, period: int) -> list[tuple[int, int]]:
    same = tokens[period:] == tokens[:-period]
    return [
        (start, stop + period) for start, stop in _true_runs(same, _min_length(period) - period)
    ]


def _regular(wiring: Wiring, start: int, stop: int, period: int) -> Iterator[Repeat]:
    """The parts of a run of repeating calls whose wiring repeats too."""
    tokens = wiring.tokens
    while start < stop and tokens[start] == 0:  # Not among one call's outputs
        start += 1
    false_starts = 0
    while (trips := (stop - start) // period) >= MIN_TRIPS and false_starts < _MAX_FALSE_STARTS:
        if start + trips * period < len(tokens) and tokens[start + trips * period] == 0:
            trips -= 1
        rows = wiring.rows(start, period, trips)
        count = _regular_trips(rows, start, period)
        if count * period >= _min_length(period):
            yield Repeat(start, period, rows[:count])
            start, false_starts = start + count * period, 0
        else:
            start, false_starts = start + period, false_starts + 1


def _regular_trips(rows: np.ndarray, start: int, period: int) -> int:
    if len(rows) <= MAX_LAG:
        return 0
    model = rows[MAX_LAG]
    expected = model + period * (np.arange(len(rows)) - MAX_LAG)[:, None]
    from_loop = (model >= start) & (expected >= start)
    regular = np.where(from_loop, rows == expected, rows < start).all(axis=1)
    return len(rows) if regular.all() else int(regular.argmin())
