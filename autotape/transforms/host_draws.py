"""Refuses draws from NumPy's or Python's generators in code that runs once for many elements."""

import functools
import itertools
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from autotape.ir.surroundings import HostDraws, Parts, Walk, names_of
from autotape.support.bytecode import GLOBAL_DRAW, UNSEEDED, Names
from autotape.support.contexts import context

Result = TypeVar("Result")
_NEAR_OBJECTS = 2_000
# These take a seed from the system even if they are given one, and then overwrite it.
_RESEEDING = frozenset({"RandomState", "Philox", "jumped"})
_SEEDING_ONCE = frozenset(
    "default_rng SeedSequence MT19937 PCG64 PCG64DXSM SFC64 Random SystemRandom".split()
)
_CONSTRUCTORS = frozenset(dot + name for dot in ("", ".") for name in _RESEEDING | _SEEDING_ONCE)
# NumPy takes a missing seed from the system through the first of these.
_SYSTEM_DRAWS = (random.SystemRandom.getrandbits.__code__, random.SystemRandom.random.__code__)
_SEEDING = random.Random.seed.__code__


def refusing_host_draws(
    functions: Any, run: Callable[[], Result], error: Callable[[], Exception]
) -> Result:
    """`run()`, which calls `functions`. It raises `error()` if they drew, or made a fresh seed."""
    walk = _Nearby(functions, _observed)
    items = [item for item, _ in itertools.islice(walk, _NEAR_OBJECTS)]
    # Another thread may draw from the global generators, so they count only if they are named.
    has_module = any(item is random or item is np.random for item in items)
    draws = HostDraws(items, has_module or GLOBAL_DRAW in walk.names)
    seeds: list[bool] = []
    if _CONSTRUCTORS.isdisjoint(walk.names):
        result = run()
    elif sys.getprofile() is None:
        with _noting_fresh_seeds(seeds):
            result = run()
    else:  # A profiler has the hook, so only a literal `default_rng()` shows.
        result, seeds = run(), [UNSEEDED in walk.names]
    if any(seeds) or draws.happened():
        raise error()
    return result


@context
def _noting_fresh_seeds(seeds: list[bool]) -> Iterator[Any]:
    """A generator that the code makes and drops leaves no state, so this watches calls."""

    def watch(frame: types.FrameType, event: str, _: Any) -> None:
        if event != "call" or (code := frame.f_code).co_filename != _SEEDING.co_filename:
            return
        if code is _SEEDING:
            is_fresh = frame.f_locals["a"] is None
        else:
            is_fresh = code in _SYSTEM_DRAWS and _keeps_its_seed(frame)
        if is_fresh and not _is_in_an_import(frame):
            seeds.append(True)

    yield functools.partial(sys.setprofile, None)
    sys.setprofile(watch)


def _keeps_its_seed(frame: Any) -> bool:
    """NumPy's compiled code has no frames, so its caller's names tell which constructor ran."""
    while frame.f_code.co_filename == _SEEDING.co_filename:
        frame = frame.f_back
    code = frame.f_code
    if _RESEEDING.isdisjoint(code.co_names):
        return not _SEEDING_ONCE.isdisjoint(code.co_names)
    return UNSEEDED in names_of(code, None).observed


def _is_in_an_import(frame: Any) -> bool:
    """Whether it was called, inside the watched code, by a module that seeds its own generator."""
    while frame.f_code is not refusing_host_draws.__code__:
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


def _observed(names: Names) -> frozenset[str]:
    return names.observed


class _Nearby(Walk):
    def parts(self, item: Any) -> Parts:
        is_data = type(item) in (list, tuple, dict, set) and len(item) > _NEAR_OBJECTS
        return {} if is_data else super().parts(item)
