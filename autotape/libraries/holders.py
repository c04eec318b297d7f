"""Remembers which objects of hooked libraries may hold autotape's arrays.

An object may keep such an array from a method's twin. Later calls on it then need the twins too,
even while nothing records. Most keep none, and the first such call finds that out.
"""

import gc
import weakref
from types import FunctionType, ModuleType
from typing import Any

from autotape import core
from autotape.runtime.mutable import Mutable

_MAX_OBJECTS = 10_000  # One that reaches more counts as a holder.
_NOT_SEARCHED = (type, ModuleType, FunctionType, str, float, int)


class _Holder(weakref.ref):
    __slots__ = ("is_searched",)
    is_searched: bool


def note_holder(instance: Any) -> None:
    key, holders = id(instance), core.holders
    holder = holders.get(key)
    # `isinstance` would call a library's `__getattribute__`, whose twin calls this.
    if holder is None and type(instance).__weakrefoffset__ and not issubclass(type(instance), type):
        holder = holders[key] = _Holder(instance, lambda _: holders.pop(key, None))
    if holder is not None:
        holder.is_searched = False


def note_method_call(instance: Any, *args: Any) -> None:
    if core.meets_arrays(*args):
        return note_holder(instance)
    holder = core.holders.get(id(instance))
    if holder is not None and not holder.is_searched:
        holder.is_searched = True
        if not _reaches_arrays(instance):
            core.holders.pop(id(instance), None)


def _reaches_arrays(instance: Any) -> bool:
    found, seen = [instance], {id(instance)}
    for item in found:
        if issubclass(type(item), Mutable) or len(found) > _MAX_OBJECTS:
            return True
        for part in gc.get_referents(item):
            if id(part) not in seen and not issubclass(type(part), _NOT_SEARCHED):
                seen.add(id(part))
                found.append(part)
    return False
