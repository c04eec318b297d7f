"""A graph of which elements are computed from which.

A tensor is an array of *marks*, one for each element. Mark 0 depends on nothing, marks 1 to n are
the arguments' elements, and each later one stands for the union of some earlier ones. So an op that
only moves elements moves their marks, and adds nothing to the graph.
"""

import math
from collections.abc import Sequence

import numpy as np

from autotape.transforms.sparsity.capacity import require_room

Marks = np.ndarray
MARK = np.int32


class ElementGraph:
    def __init__(self, sources: int) -> None:
        self.sources = sources
        self.count = 1 + sources
        self.depths = np.zeros(self.count, MARK)  # A mark is deeper than its parts.
        self.edges: list[tuple[Marks, Marks]] = []  # Parts, and the unions that they go into
        self._edge_count = 0

    def add(self, count: int, parts: Marks, unions: np.ndarray) -> Marks:
        """`count` new marks. Each of `parts` goes into the one that `unions` numbers."""
        first, self.count = self.count, self.count + count
        self._edge_count += len(parts)
        require_room(max(self._edge_count, self.count))
        if self.count > len(self.depths):
            self.depths = np.resize(self.depths, 2 * self.count)
        self.depths[first : self.count] = self.depths[parts].max(initial=0) + 1
        self.edges.append((parts, (unions + first).astype(MARK)))
        return np.arange(first, self.count, dtype=MARK)

    def union(self, first: Marks, second: Marks) -> Marks:
        """Element by element, with broadcasting."""
        result = np.maximum(first, second, order="C")
        smaller = np.minimum(first, second, order="C").ravel()
        flat = result.ravel()
        (mixed,) = ((smaller != flat) & (smaller != 0)).nonzero()
        if count := len(mixed):
            parts = np.concatenate([smaller[mixed], flat[mixed]])
            flat[mixed] = self.add(count, parts, np.arange(2 * count) % count)
        return result

    def merged(self, marks: Marks, axes: Sequence[int]) -> Marks:
        """The union along these axes, which are kept with size 1."""
        shape = [1 if axis in axes else size for axis, size in enumerate(marks.shape)]
        if not marks.size:
            return np.zeros(shape, MARK)
        # Along an axis that was broadcast, one element stands for all.
        marks = marks[tuple(slice(None) if stride else slice(1) for stride in marks.strides)]
        kept = [1 if axis in axes else size for axis, size in enumerate(marks.shape)]
        groups = np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), marks.shape)
        merged = self._grouped(marks.ravel(), groups.ravel(), math.prod(kept))
        return np.broadcast_to(merged.reshape(kept), shape)

    def linked(
        self, marks: Marks, axis: int, origins: np.ndarray, places: np.ndarray, size: int
    ) -> Marks:
        """Along `axis`, which gets this size, each of `places` depends on its one of `origins`."""
        marks = np.moveaxis(marks, axis, -1)
        rows = math.prod(marks.shape[:-1])
        require_room(rows * len(origins))
        groups = np.arange(rows)[:, None] * size + places
        linked = self._grouped(marks[..., origins].ravel(), groups.ravel(), rows * size)
        return np.moveaxis(linked.reshape(*marks.shape[:-1], size), -1, axis)

    def running(self, marks: Marks) -> Marks:
        """The union of each prefix of the last axis, by halving, so that the graph is shallow."""
        if marks.shape[-1] < 2:
            return marks
        result = marks.copy()
        even, odd = result[..., ::2], result[..., 1::2]
        odd[...] = self.running(self.union(even[..., : odd.shape[-1]], odd))
        even[..., 1:] = self.union(even[..., 1:], odd[..., : even.shape[-1] - 1])
        return result

    def _grouped(self, marks: Marks, groups: np.ndarray, count: int) -> Marks:
        present = marks != 0
        marks, groups = marks[present], groups[present]
        result, is_mixed = np.zeros(count, MARK), np.zeros(count, bool)
        result[groups] = marks
        is_mixed[groups[result[groups] != marks]] = True
        if is_mixed.any():
            numbers, chosen = np.cumsum(is_mixed) - 1, is_mixed[groups]
            unions = numbers[groups[chosen]]
            result[is_mixed] = self.add(int(numbers[-1]) + 1, marks[chosen], unions)
        return result
