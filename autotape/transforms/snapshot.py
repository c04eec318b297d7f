"""Calls a function later, with its surroundings as they were.

Nothing of the user's is ever rolled back. If something has changed, the function is copied, along
with each object on the way from it to the change. Every other object is shared with the original.
"""

import abc
import collections
import functools
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.errors import FailedPreconditionError
from autotape.ir.settings import in_64_bits
from autotape.ir.surroundings import (
    BUFFERS,
    HIDDEN,
    SEQUENCES,
    WRAPPERS,
    Parts,
    Walk,
    attributes_of,
    home_of,
    is_storage,
)
from autotape.runtime.mutable import Mutable
from autotape.support.portable import Portable

State = dict[int, Parts]  # By the object's id
_ABSENT: Any = object()
# The built-in classes whose instances, and those of their subclasses, can be copied
_BASES = (
    *SEQUENCES, dict, collections.OrderedDict, collections.defaultdict, types.SimpleNamespace,
    types.ModuleType, object,
)  # fmt: skip
# By an array's id, its latest copy. Snapshots share it for as long as the values stay the same.
_array_copies: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


class Snapshot:
    """What a finished walk found. `subject` names the function in errors.

    Args:
        pinned: By id, the parts to restore; by default, all. An object that is left out is seen as
            it is later, and so is a variable that is left out of its function's parts.
    """

    def __init__(self, subject: str, walk: Walk, pinned: State | None = None) -> None:
        self.subject, self.walk = subject, walk
        found, walk.found = walk.found, {}  # It would keep the values of unpinned names alive.
        self.items = {key: item for key, (item, _) in found.items()}
        self.storages: dict[int, Any] = {}  # By id, a copy of each
        self._then = {key: parts for key, (_, parts) in found.items()} if pinned is None else pinned
        for key in self._then:
            if isinstance(item := self.items[key], BUFFERS):
                self._then[key] = _values_of(item)
            elif is_storage(item):
                self.storages[key] = in_64_bits(item.copy)

    def present(self) -> State:
        """The parts that the pinned objects have now."""
        return {key: _parts(self.walk, self.items[key]) for key in self._then}

    def restored(
        self, present: State, is_exempt: Callable[[int, Any], bool] = lambda item_id, key: False
    ) -> "PrivateCopy | None":
        """None if nothing has changed. A part that `is_exempt` stays as it is now."""
        restored = {}
        for item_id, then in self._then.items():
            item, now = self.items[item_id], present[item_id]
            earlier = {
                key: then.get(key, _ABSENT)
                for key in changed_keys(then, now)
                if not is_exempt(item_id, key) and (key in then or _must_be_removed(item, key))
            }
            if earlier:
                parts = ((key, earlier.get(key, now.get(key, _ABSENT))) for key in then | now)
                restored[item_id] = {key: part for key, part in parts if part is not _ABSENT}
        return PrivateCopy(self, restored) if restored else None


def changed_keys(then: Parts, now: Parts) -> list[Any]:
    if then.keys() == now.keys() and all(map(operator.is_, then.values(), now.values())):
        return []
    return [key for key in then | now if then.get(key, _ABSENT) is not now.get(key, _ABSENT)]


def _must_be_removed(item: Any, key: Any) -> bool:
    """For a new part. A name may be bound late, unless it then hides one of the class's."""
    return type(key) is not str or (key[0] == "." and hasattr(type(item), key[1:]))


def _parts(walk: Walk, item: Any) -> Parts:
    return _values_of(item) if isinstance(item, BUFFERS) else walk.parts(item)


def _values_of(array: Any) -> Parts:
    """Its one part is a copy, which is the same object for as long as the values are the same."""
    values, copy = np.asanyarray(array), _array_copies.get(id(array))
    if isinstance(values, np.memmap) and values.mode == "r":
        return {}
    if copy is None or _fingerprint(copy) != _fingerprint(values):
        copy = _array_copies[id(array)] = values.copy("K")
    return {0: copy}


def _fingerprint(array: np.ndarray) -> tuple:
    return type(array), array.shape, array.dtype, array.tobytes()


class PrivateCopy:
    """`root` is the walk's root, with the `restored` parts in place of the present ones."""

    def __init__(self, snapshot: Snapshot, restored: State) -> None:
        self._snapshot = snapshot
        self._now = {key: snapshot.walk.parts(item) for key, item in snapshot.items.items()}
        self._wanted = self._now | restored
        self._stale = _with_holders(set(restored), self._wanted)
        self._copies: dict[int, Any] = {}  # By the original's id, with those of cells and globals
        self.root = self._copy(snapshot.walk.root)

    def contents(self) -> list[Parts]:
        """All that the copied objects hold. It changes if the function writes to one of them."""
        return [_contents(copy) for copy in self._copies.values()]

    def _copy(self, item: Any) -> Any:
        if id(item) in self._stale and id(item) not in self._copies:
            self._copies.setdefault(id(item), self._new(item, self._wanted[id(item)]))
        return self._copies[id(item)] if id(item) in self._stale else item

    def _new(self, item: Any, parts: Parts) -> Any:
        """An object that can be in a cycle is put in `_copies` before its parts are copied."""
        if HIDDEN in parts:
            raise self._cannot_copy(item)
        if isinstance(item, np.ndarray):
            return parts[0].copy("K")
        if is_storage(item):
            return in_64_bits(self._snapshot.storages[id(item)].copy)
        if isinstance(item, Mutable):
            return item._over(self._copy(parts[0]))
        if isinstance(item, types.FunctionType):
            return self._new_function(item, parts)
        if isinstance(item, type):
            return self._new_class(item, parts)
        if not isinstance(item, WRAPPERS):
            return self._new_instance(item, parts)
        arguments = self._positional(parts)
        if isinstance(item, Portable):
            return arguments[0]()
        if isinstance(item, functools.partial):
            return type(item)(arguments[0], *arguments[1], **arguments[2])
        wrapper: Any = type(item)(*arguments)
        if isinstance(item, functools.cached_property):
            wrapper.attrname = item.attrname
        return wrapper

    def _new_function(self, f: types.FunctionType, parts: Parts) -> types.FunctionType:
        now = self._now[id(f)]
        names = [
            key
            for key, part in parts.items()
            if type(key) is str and key[0] != "."
            if id(part) in self._stale or part is not now.get(key, _ABSENT)
        ]
        for home in (home_of(f, name) for name in names):
            if id(home) not in self._copies:
                self._copies[id(home)] = _new_home(home)
        replaced = {id(home_of(f, name)) for name in names}

        def private(home: Any) -> Any:
            return self._copies[id(home)] if id(home) in replaced else home

        cells = tuple(map(private, f.__closure__ or ()))
        copy = types.FunctionType(f.__code__, private(f.__globals__), f.__name__, None, cells)
        self._copies[id(f)] = copy
        for name in names:
            if isinstance(home := home_of(copy, name), dict):
                home[name] = self._copy(parts[name])
            else:
                home.cell_contents = self._copy(parts[name])
        copy.__defaults__ = self._copy(parts.get(0, f.__defaults__))
        copy.__kwdefaults__ = self._copy(parts.get(1, f.__kwdefaults__))
        vars(copy).update(self._attributes(f, vars(f), parts))
        return copy

    def _new_class(self, cls: type, parts: Parts) -> type:
        # Making a class runs its metaclass and its bases' hooks, which may register it somewhere.
        has_hooks = any("__init_subclass__" in vars(base) for base in cls.__mro__[1:-1])
        if has_hooks or type(cls) not in (type, abc.ABCMeta):
            raise self._cannot_copy(cls)
        layout = {name: x for name, x in vars(cls).items() if name in ("__module__", "__slots__")}
        new = type(cls)(cls.__name__, tuple(self._positional(parts)), layout)
        copy = self._copies.setdefault(id(cls), new)
        for name, value in self._attributes(cls, vars(cls), parts).items():
            if not isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType):
                setattr(copy, name, value)
        return copy

    def _new_instance(self, item: Any, parts: Parts) -> Any:
        base: Any = next(cls for cls in type(item).__mro__ if cls in _BASES)
        if hasattr(type(item), "__del__"):  # A copy would close what the two share.
            raise self._cannot_copy(item)
        kind = self._copy(parts.get(type, type(item)))
        items = [self._positional(parts)] if base in (tuple, frozenset) else []
        try:
            new = base.__new__(kind, *items)
        except TypeError:  # It has state that only compiled code knows.
            raise self._cannot_copy(item) from None
        copy = self._copies.setdefault(id(item), new)
        if issubclass(base, dict):
            base.__init__(copy, *[item.default_factory] if base is collections.defaultdict else [])
            for key, value in parts.items():
                if type(key) is tuple:
                    base.__setitem__(copy, self._copy(key[0]), self._copy(value))
        elif base in (list, set, collections.deque):
            limit = [item.maxlen] if base is collections.deque else []
            base.__init__(copy, self._positional(parts), *limit)
        for name, value in self._attributes(item, attributes_of(item), parts).items():
            if isinstance(slot := getattr(kind, name, None), types.MemberDescriptorType):
                slot.__set__(copy, value)
            else:
                vars(copy)[name] = value
        return copy

    def _positional(self, parts: Parts) -> list[Any]:
        return [self._copy(parts[key]) for key in sorted(k for k in parts if type(k) is int)]

    def _attributes(self, item: Any, present: Any, parts: Parts) -> dict[str, Any]:
        """The restored attributes, and the present values of those that the walk left out."""
        others = {k: x for k, x in present.items() if f".{k}" not in self._now[id(item)]}
        named = {k[1:]: x for k, x in parts.items() if type(k) is str and k[0] == "."}
        return {name: self._copy(x) for name, x in (others | named).items()}

    def _cannot_copy(self, item: Any) -> Exception:
        label = getattr(item, "__name__", None) or f"a {type(item).__name__}"
        return FailedPreconditionError(
            f"{self._snapshot.subject} reads something through {label} that has changed since the "
            "forward pass, and that cannot be copied as it was. Take the gradient before changing "
            "it, or pass the value as an argument."
        )


def _new_home(home: types.CellType | dict[str, Any]) -> Any:
    """A warning adds `__warningregistry__` to the globals, which must not count as a write."""
    return {"__warningregistry__": {}} | home if isinstance(home, dict) else types.CellType()


def _contents(copy: Any) -> Parts:
    if isinstance(copy, types.CellType):
        return {0: copy.cell_contents}
    if isinstance(copy, types.FunctionType | types.ModuleType | type):
        return dict(vars(copy))
    return _parts(Walk(copy), copy)


def _with_holders(changed: set[int], state: State) -> set[int]:
    """The ids of these objects, and of all that refer to them, directly or not."""
    holders = collections.defaultdict(list)
    for holder, parts in state.items():
        for part in state.keys() & map(id, parts.values()):
            holders[part].append(holder)
    queue = list(changed)
    for part in queue:
        queue += set(holders[part]) - changed
        changed.update(holders[part])
    return changed
