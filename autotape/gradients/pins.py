"""Which tensor a mutable array stands for, to one tape or accumulator."""

import weakref
from collections.abc import Callable
from typing import Any

from autotape.gradients.tracker import Tracker
from autotape.runtime.mutable import Mutable
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Tensor


class Pins:
    """Each method leaves anything but a mutable array as it is."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._pinned: dict[int, tuple[weakref.ref, Tensor]] = {}

    def pin(self, operand: Any, track: Callable[[Tensor], None]) -> Any:
        """Its present value, which from now on it means as a source. `track` is told of it."""
        if not isinstance(operand, Mutable):
            return operand
        tensor = self._recorded(lambda: operand._pin(self._tracker.tracks, track))
        self._pinned[id(operand)] = weakref.ref(operand), tensor
        return tensor

    def source(self, operand: Any) -> Any:
        """Its value when it was pinned, or else the one that ops last read."""
        if not isinstance(operand, Mutable):
            return operand
        array, tensor = self._pinned.get(id(operand), (None, None))
        return tensor if array is not None and array() is operand else operand._last_read()

    def target(self, operand: Any) -> Any:
        """Its present value. A view is read only when it is used, so maybe after the block."""
        return self._recorded(operand._read_as_operand) if isinstance(operand, Mutable) else operand

    def forget(self) -> None:
        self._pinned.clear()

    def _recorded(self, read: Callable[[], Tensor]) -> Tensor:
        recorders = active_recorders()
        if self._tracker in recorders:
            return read()
        with recording_only((*recorders, self._tracker)):
            return read()
