"""Follows a graph of elements from end to end, which gives the pattern."""

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from autotape.transforms.sparsity.capacity import require_room
from autotape.transforms.sparsity.elements import MARK, ElementGraph, Marks

_CHUNK = 2**21  # Entries that are handled at once
_SAMPLES = 16  # Sizes are estimated to within about a quarter.
# In entries copied: too little to be worth an estimate, and then an estimate from the other side
_CHEAP_WORK_PER_EDGE, _CHEAP_WORK_PER_ENTRY = 16, 64


def pattern_of(graph: ElementGraph, results: Marks) -> csr_array:
    """A row for each of the results' marks, with the arguments' elements that it depends on."""
    (rows,) = results.nonzero()
    ends, starts = graph.add(len(results), results[rows], rows), np.arange(1, graph.sources + 1)
    is_needed = np.zeros(graph.count, bool)
    is_needed[ends] = True
    edges = []
    for parts, unions in reversed(graph.edges):
        kept = is_needed[unions]
        edges.append((parts[kept], unions[kept]))
        is_needed[edges[-1][0]] = True
    parts, unions = map(np.concatenate, zip(*edges, strict=True))
    depths = graph.depths[: graph.count]
    del edges

    forward = _Sweep(parts, unions, depths, starts, ends)
    with contextlib.suppress(_OverBudget):
        return forward.run(_CHUNK + _CHEAP_WORK_PER_EDGE * len(parts))
    sweep, sizes = forward, forward.estimated_sizes()
    require_room(entries := sizes[ends].sum())
    # A sparse result may have dense intermediates from one side only, as `sum(x - mean(x))` has.
    if sizes.sum() > _CHEAP_WORK_PER_ENTRY * entries:
        backward = _Sweep(unions, parts, -depths, ends, starts)
        if (other_sizes := backward.estimated_sizes()).sum() < sizes.sum():
            sweep, sizes = backward, other_sizes
    require_room(np.bincount(depths, sizes).max())
    return sweep.run() if sweep is forward else csr_array(sweep.run().T)


class _OverBudget(Exception):
    pass


class _Sweep:
    """Finds, depth by depth, the set of `starts` that reaches each mark. Edges go tail to head."""

    def __init__(
        self, tails: Marks, heads: Marks, depths: np.ndarray, starts: Marks, ends: Marks
    ) -> None:
        self._starts, self._ends, self._count = starts, ends, len(depths)
        order = np.lexsort((heads, depths[heads]))
        self._tails, heads = tails[order], heads[order]
        firsts = np.flatnonzero(np.diff(heads, prepend=-1))
        self._heads, self._bounds = heads[firsts], np.append(firsts, len(heads))
        cuts = np.diff(depths[self._heads]) | np.diff(firsts // (_CHUNK // _SAMPLES))
        self._cuts = [0, *np.flatnonzero(cuts) + 1, len(firsts)] if len(firsts) else []

    def _steps(self) -> Iterator[tuple[Marks, Marks, np.ndarray]]:
        """Heads that do not depend on each other, their tails, and where each head's begin."""
        for low, high in itertools.pairwise(self._cuts):
            bounds = self._bounds[low : high + 1]
            yield self._heads[low:high], self._tails[bounds[0] : bounds[-1]], bounds - bounds[0]

    def estimated_sizes(self) -> np.ndarray:
        """The least of k exponential draws is about 1 / k, and a minimum counts nothing twice."""
        least = np.full((self._count, _SAMPLES), np.inf, np.float32)
        draws = np.random.default_rng(0).standard_exponential((len(self._starts), _SAMPLES))
        least[self._starts] = draws
        for heads, tails, bounds in self._steps():
            least[heads] = np.minimum.reduceat(least[tails], bounds[:-1])
        return np.minimum((_SAMPLES - 1) / least.sum(1, float), len(self._starts))

    def run(self, budget: float = math.inf) -> csr_array:
        """The sets of `ends` as rows, if that takes copying no more entries than `budget`."""
        sets = _Sets(self._count, self._starts)
        for step, (_, tails, _) in enumerate(self._steps()):
            sets.last_use[tails] = step
        sets.last_use[self._ends] = len(self._cuts)
        for step, (heads, tails, bounds) in enumerate(self._steps()):
            offsets = np.append(0, np.cumsum(sets.sizes[tails]))[bounds]
            if (budget := budget - offsets[-1]) < 0:
                raise _OverBudget
            cuts = np.flatnonzero(np.diff(offsets[:-1] // _CHUNK)) + 1
            for low, high in itertools.pairwise([0, *cuts, len(heads)]):
                own = tails[bounds[low] : bounds[high]]
                unions = sets.as_rows(own, offsets[low : high + 1] - offsets[low])
                unions.sum_duplicates()
                sets.store(heads[low:high], unions, step)
        return sets.as_rows(self._ends, np.append(0, np.cumsum(sets.sizes[self._ends])))


class _Sets:
    """A set for each mark, end to end in one array, from which those past their last use go."""

    def __init__(self, count: int, starts: Marks) -> None:
        self.sizes, self._firsts = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.last_use = np.full(count, -1, MARK)
        self._width = self._used = len(starts)
        self._members = np.arange(self._width, dtype=MARK)
        self.sizes[starts], self._firsts[starts] = 1, self._members

    def _joined(self, marks: Marks) -> np.ndarray:
        sizes = self.sizes[marks]
        ends = np.cumsum(sizes)
        require_room(total := ends[-1] if len(ends) else 0)
        places = np.repeat((self._firsts[marks] - ends + sizes).astype(MARK), sizes)
        places += np.arange(total, dtype=MARK)
        return self._members[places]

    def as_rows(self, marks: Marks, offsets: np.ndarray) -> csr_array:
        members = self._joined(marks)
        arrays = np.ones(len(members), bool), members, offsets.astype(MARK)
        return csr_array(arrays, (len(offsets) - 1, self._width))

    def store(self, marks: Marks, rows: csr_array, step: int) -> None:
        if self._used + rows.nnz > len(self._members):
            (live,) = (self.last_use >= step).nonzero()
            kept, sizes = self._joined(live), self.sizes[live]
            self._firsts[live], self._used = np.cumsum(sizes) - sizes, len(kept)
            require_room(needed := self._used + rows.nnz)
            self._members = np.empty(min(2 * needed + len(self.sizes), 2**31 - 1), MARK)
            self._members[: self._used] = kept
        self._firsts[marks] = self._used + rows.indptr[:-1]
        self.sizes[marks] = np.diff(rows.indptr)
        self._members[self._used : self._used + rows.nnz] = rows.indices
        self._used += rows.nnz
