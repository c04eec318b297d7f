"""Values that may be dropped and computed again. `history.py` decides when."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(eq=False, slots=True)
class Segment:
    """One run of a log, or of one call, that can be repeated. Only its results keep it alive."""

    history: Any
    run: Callable[[list[Any]], list[Any]]  # It may empty the list of values that it is given.
    inputs: list[Any]  # Cells, and values that cannot be dropped
    overwrites: list["Cell"]  # The inputs that are dropped as it runs, to spare it a copy
    number: int
    block: int
    nbytes: int  # Of its results
    outputs: list[weakref.ref | None] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False, slots=True, weakref_slot=True)
class Cell:
    """What a step holds in place of an array."""

    value: Any  # None while it is dropped
    nbytes: int
    segment: Segment | None = None  # None once its history has ended
    used_at: int = 0  # By its history's clock
    last_block: int = 0  # That made or read it
    anchor_of: int = 0  # The best block to start from, of those that need it. 0 stands for none.
    was_overwritten: bool = False

    def present(self) -> Any:
        segment, value = self.segment, self.value
        return value if value is not None or segment is None else segment.history.restore(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """This is how the core's loop reads it."""
        return np.array(self.present(), dtype, copy=copy)


def present(value: Any) -> Any:
    return value.present() if type(value) is Cell else value
