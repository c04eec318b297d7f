"""Writes a rolled graph, keeping track of where each of the original's values now lives."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.backends.platforms import Platform
from autotape.backends.xla.loops import kernels
from autotape.ir.call import Call
from autotape.ir.engine_ops import CONSTANT
from autotape.ir.graph import Step
from autotape.ir.resolve import resolve
from autotape.ir.settings import Settings
from autotape.ir.spec import Spec, make_spec

# Makes one of the rolled graph's inputs from the original's.
Feed = Callable[[Sequence[Any]], Any]
Value = tuple[int, Spec]  # A slot of the rolled graph
_INDEX = np.dtype(np.int32)


class Builder:
    """With feeds, trip counts and indices are further inputs, unless the platform fixes them."""

    def __init__(
        self, settings: Settings, platform: Platform, has_feeds: bool, original_slots: int
    ) -> None:
        self.settings = settings
        self.platform = platform
        self.steps: list[Step] = []
        self.feeds: list[Feed] = []
        self.slots: dict[int, int] = {}
        # For a value that is a row of a table: the table's number in `tables`, and the row.
        self.table_of = np.full(original_slots, -1)
        self.row_of = np.zeros(original_slots, int)
        self.tables: list[tuple[Value, Spec]] = []  # With the spec of a row
        self._has_feeds = has_feeds
        self.fits_any_length = has_feeds and not platform.fixes_trips

    def add(self, call: Call, operands: Sequence[int]) -> int:
        self.steps += ((call, *operands), *call.padding)
        return len(self.steps) - len(call.outputs)

    def feed(self, feed: Feed) -> int:
        self.feeds.append(feed)
        return -len(self.feeds)

    def slot(self, original: int) -> int:
        """Where an original value is, taken out of its table if need be."""
        slot = self.slots.get(original)
        if slot is None:
            if original < 0:
                slot = self.feed(operator.itemgetter(~original)) if self._has_feeds else original
            else:
                (table, spec), row = self.tables[self.table_of[original]]
                index, index_spec = self.integer(int(self.row_of[original]))
                call = kernels.row_call(spec, index_spec, row, self.settings)
                slot = self.add(call, [table, index])
            self.slots[original] = slot
        return slot

    def integer(self, number: int) -> Value:
        if not self.fits_any_length:
            return self._fixed(np.array(number, _INDEX))
        return self.feed(lambda _: number), self.settings.scalar_specs[int]

    def vector(self, indices: np.ndarray, length: int) -> Value:
        padded = np.zeros(length, _INDEX)
        padded[: len(indices)] = indices
        if not self.fits_any_length:
            return self._fixed(padded)
        return self.feed(lambda _: padded), make_spec(padded.shape, _INDEX)

    def _fixed(self, array: np.ndarray) -> Value:
        call = resolve(CONSTANT, (), {"value": array}, self.settings)
        return self.add(call, ()), call.outputs[0]

    def table(self, originals: np.ndarray, row: Spec, rows: int) -> tuple[Value, np.ndarray]:
        """One table that holds the given values, and the row of each."""
        if self._has_feeds and row.host_scalar and (originals < 0).all():
            return self._packed_numbers(originals, row, rows), np.arange(len(originals))
        table_of = np.where(originals < 0, -1, self.table_of[np.maximum(originals, 0)])
        positions = self.row_of[np.maximum(originals, 0)]
        parts, offset = [], 0
        for number in np.unique(table_of[table_of >= 0]):
            parts.append(self.tables[number][0])
            positions[table_of == number] += offset
            offset += parts[-1][1].shape[0]
        singles, order = np.unique(originals[table_of < 0], return_inverse=True)
        positions[table_of < 0] = offset + order
        if len(parts) == 1 and not len(singles):
            return parts[0], positions
        call = kernels.table_call([spec for _, spec in parts], row, len(singles), self.settings)
        operands = [*(slot for slot, _ in parts), *map(self.slot, singles.tolist())]
        return (self.add(call, operands), call.outputs[0]), positions

    def _packed_numbers(self, originals: np.ndarray, row: Spec, rows: int) -> Value:
        numbers = (~originals).tolist()
        take = operator.itemgetter(*numbers, *numbers[:1] * (rows - len(numbers)))
        feed = self.feed(lambda inputs: np.array(take(inputs), row.dtype))
        return feed, make_spec((rows,), row.dtype, host_scalar=self.platform.packs_numbers)
