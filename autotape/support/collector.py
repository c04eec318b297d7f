"""Keeps Python's cycle collector from rescanning a growing tape or trace.

Each recorded op makes about seven containers. At the default threshold, scanning them and the rest
of the heap took two thirds of the time of a 60,000-op step.
"""

import gc
import threading

THRESHOLD = 200_000
_CONTAINERS_PER_OP = 32  # With room for the tape to double, and for its backward pass


class RareCollections:
    """While any instance is alive, the collector waits for at least `THRESHOLD` new containers."""

    _lock = threading.RLock()
    _alive: set[int] = set()
    _previous: int | None = None
    _raised: tuple[int, ...] = ()  # The thresholds that may have been set here

    def __init__(self, ops: int = 0) -> None:
        wanted = max(THRESHOLD, _CONTAINERS_PER_OP * ops)
        with self._lock:
            self._alive.add(id(self))
            if 0 < (threshold := gc.get_threshold()[0]) < wanted:
                if threshold not in self._raised:
                    RareCollections._previous = threshold
                RareCollections._raised += (wanted,)
                gc.set_threshold(wanted)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self.__del__()

    def __del__(self) -> None:
        with self._lock:
            self._alive.discard(id(self))
            if not self._alive and self._previous is not None:
                if gc.get_threshold()[0] in self._raised:  # Or else the user has chosen another.
                    gc.set_threshold(self._previous)
                RareCollections._previous, RareCollections._raised = None, ()
