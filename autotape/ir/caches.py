"""Every cache of the package is made here, so that one registry knows their sizes and bounds.

A full cache drops its oldest entries. It is not emptied, since that would also drop what the
running step needs.
"""

import collections
import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar, cast

from autotape import core

Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

UNBOUNDED = math.inf
_KEPT_WHEN_FULL = 0.75  # Dropping a quarter at once keeps evictions rare.


class Usage(NamedTuple):
    entries: int
    bounded: bool


class _Registered:
    def __init__(self, name: str, capacity: float) -> None:
        self.name = name
        self.capacity = capacity
        self._lock = threading.RLock()
        _registry.add(self)

    def __len__(self) -> int:
        raise NotImplementedError


_registry: weakref.WeakSet[_Registered] = weakref.WeakSet()


def usage() -> dict[str, Usage]:
    """The live caches by name. Those that share a name, such as each function's, are added up."""
    entries: collections.Counter[str] = collections.Counter()
    bounded = {}
    for cache in list(_registry):
        entries[cache.name] += len(cache)
        bounded[cache.name] = cache.capacity != UNBOUNDED
    return {name: Usage(entries[name], bounded[name]) for name in sorted(bounded)}


class Cache(_Registered, Generic[Value]):
    """Drops the least recently used entries once their weights exceed `capacity`.

    A key can be a whole log, so a hit hashes it once; an OrderedDict would hash it twice.
    """

    def __init__(self, name: str, capacity: float) -> None:
        self._entries: dict[Hashable, list[Any]] = {}  # key -> [last use, weight, value]
        self._weight = 0
        self._clock = itertools.count()
        super().__init__(name, capacity)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: Hashable) -> bool:
        """Unlike `get`, this does not count as a use."""
        return key in self._entries

    def keys(self) -> list[Any]:
        """From the least recently used to the most."""
        return [key for key, _ in self._by_age()]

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
            if self._weight > self.capacity:
                self._evict()
        return value

    def _by_age(self) -> list[tuple[Hashable, list[Any]]]:
        return sorted(self._entries.copy().items(), key=lambda item: item[1][0])

    def _evict(self) -> None:
        by_age = self._by_age()
        self._weight = sum(entry[1] for _, entry in by_age)
        for key, entry in by_age[:-1]:
            if self._weight <= self.capacity * _KEPT_WHEN_FULL:
                break
            del self._entries[key]
            self._weight -= entry[1]


class IdentityTable(core.Table, _Registered, Generic[Value]):
    """Gives the same object for a key for as long as anything else refers to that object.

    Calls and plans are compared by identity in the keys of other caches, so a second object for one
    key would make a compiled step look new. The newest `capacity` objects are kept alive.
    """

    def __init__(self, name: str, capacity: int) -> None:
        core.Table.__init__(self, capacity)
        _Registered.__init__(self, name, capacity)


class _Memo(_Registered):
    def __init__(self, name: str, capacity: float, function: Callable[..., Any]) -> None:
        size = None if capacity == UNBOUNDED else int(capacity)
        self.function = functools.lru_cache(size)(function)
        vars(self.function)["registration"] = self  # The registry holds it weakly.
        super().__init__(name, capacity)

    def __len__(self) -> int:
        return self.function.cache_info().currsize


def memoized(name: str, capacity: float) -> Callable[[Function], Function]:
    """`functools.lru_cache`, known to the registry."""
    return lambda function: cast(Any, _Memo(name, capacity, function).function)


class Sightings:
    """Keeps what will never come again out of another cache, by remembering only fingerprints.

    They must not depend on addresses, or a rerun of a script could make other choices.
    """

    def __init__(self, name: str) -> None:
        self._seen: Cache[bool] = Cache(name, 4096)

    def is_repeat(self, fingerprint: Hashable) -> bool:
        key = hash(fingerprint)
        return self._seen.get(key) or not self._seen.put(key, True)
