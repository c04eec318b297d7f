"""Warns, once, when one line of the user's keeps compiling because a shape keeps changing."""

import itertools
import threading

from autotape.ir.caches import Cache
from autotape.ir.graph import Graph
from autotape.ir.spec import Spec
from autotape.support.location import user_site, warn_user

CHANGES_BEFORE_WARNING = 12
_COMPARED_STEPS = 200

# By the user's line: the last ops that compiled there, and how often only their shapes had changed
_last: Cache[tuple[list[tuple[str, tuple[Spec, ...]]], int]] = Cache("lines that compiled", 256)
warned = threading.Event()


class _Expected(threading.local):
    is_on = False  # Set where compiling for each shape is the purpose


expected = _Expected()


def note_compilation(graph: Graph) -> None:
    if warned.is_set() or expected.is_on:
        return
    site = user_site()
    calls = itertools.islice(graph.calls(), _COMPARED_STEPS)
    ops = [(call.op.name, call.inputs) for call in calls]
    earlier, changes = _last.get(site) or ([], 0)
    change = _first_changed_shape(earlier, ops)
    _last.put(site, (ops, changes + bool(change)))
    if change and changes + 1 >= CHANGES_BEFORE_WARNING:
        warned.set()
        warn_user(
            f"This line has compiled for {changes + 1} changes of shape, each of which takes from "
            f"tens of milliseconds to seconds. Last, {change}. Pad that axis to a few sizes, such "
            "as powers of two, and mask the padding. at.cache_compilations(folder) keeps what was "
            "compiled for later runs, and at.log_compiles() shows each compilation.",
            RuntimeWarning,
        )


def _first_changed_shape(old: list[tuple[str, tuple[Spec, ...]]], new: list) -> str | None:
    for (old_name, before), (name, after) in zip(old, new, strict=False):
        if old_name != name:
            break
        for number, (was, spec) in enumerate(zip(before, after, strict=False)):
            if was.shape != spec.shape:
                return f"input {number} of {name} changed from {was} to {spec}"
    return None
