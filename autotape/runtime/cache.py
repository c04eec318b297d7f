"""A bounded cache for keys that are costly to hash."""

import itertools
import threading
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class BoundedCache(Generic[Value]):
    """Evicts the least recently used entries once their weights exceed `capacity`.

    A key can be a whole log, so a hit hashes it once; an OrderedDict would hash it twice.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, list[Any]] = {}  # key -> [last use, weight, value]
        self._weight = 0
        self._clock = itertools.count()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def keys(self) -> list[Any]:
        """From the least recently used to the most."""
        return [key for key, _ in sorted(self._entries.copy().items(), key=lambda item: item[1][0])]

    def get(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry[0] = next(self._clock)
        return entry[2]

    def put(self, key: Hashable, value: Value, weight: int = 1) -> Value:
        with self._lock:
            self._entries[key] = [next(self._clock), weight, value]
            self._weight += weight
            if self._weight > self._capacity:
                self._evict()
        return value

    def _evict(self) -> None:
        """Frees a quarter of the capacity at once, so that sorting is rare."""
        by_age = sorted(self._entries.items(), key=lambda item: item[1][0])
        self._weight = sum(entry[1] for _, entry in by_age)
        for key, entry in by_age[:-1]:
            if self._weight <= self._capacity * 0.75:
                break
            del self._entries[key]
            self._weight -= entry[1]
