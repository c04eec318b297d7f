"""What a function can see besides its arguments: its closure, its globals, and what those hold.

`Walk` is the only code that looks into a user's function, and it never writes to what it finds.
A `Guard` keeps flat lists of what a walk found, for callers that trace again after a change. Those
that call the function again later use `transforms/snapshot.py`.
"""

import argparse
import array
import collections
import collections.abc
import contextlib
import gc
import io
import itertools
import operator
import random
import re
import sys
import sysconfig
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from autotape.ir.attributes import freeze
from autotape.ir.caches import memoized
from autotape.support.bytecode import UNSEEDED, Names, names_in
from autotape.support.portable import Portable

# What an object refers to directly. A key is the `name` of a global or a closure variable, an
# attribute's `.name`, a position, `(key,)` for a value in a dict, or `type` for the object's class.
Parts = dict[Any, Any]
HIDDEN = -1  # The key of a function that a library's wrapper holds in some unknown place

_LEAF: Parts = {}  # The parts of what cannot change, or is not looked into
_NEAR_OBJECTS = 2_000
# Their objects hold caches and locks, and none of a user's data.
_OPAQUE = {"autotape", "jax", "jaxlib", "numpy", *sys.stdlib_module_names}
_INSTALLED = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})
_VALUES = (int, float, complex, str, bytes, np.generic, type(None))
_PLAIN_VALUES = frozenset({bool, int, float, complex, str, bytes, type(None), np.float64})
BUFFERS = (np.ndarray, bytearray, array.array)
SEQUENCES = (tuple, list, set, frozenset, collections.deque)
WRAPPERS = (
    types.MethodType, partial, property, staticmethod, classmethod, cached_property, Portable,
)  # fmt: skip
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
# A guard compares these by their parts, and everything else also by identity.
_CONTAINERS = (tuple, list, dict, set, types.SimpleNamespace, types.MethodType)
_UNNAMED = frozenset({*SEQUENCES, *BUFFERS, dict})  # They have no attributes.
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
# Code that uses one of these may read any attribute.
_REFLECTION = frozenset("getattr vars asdict astuple .asdict .astuple .__dict__".split())
# These mention all of an object's attributes, which says nothing about what its users read.
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
_BOILERPLATE = _CONSTRUCTORS | {"__repr__", "__eq__", "__hash__", "__getstate__", "__setstate__"}


def reachable(f: Any) -> Iterator[Any]:
    """The nearest of the objects that it can reach."""
    return (item for item, _ in itertools.islice(Walk(f), _NEAR_OBJECTS))


def users_code(f: Any) -> list[Any]:
    """The functions and callable objects near `f` that are of no library."""
    found = {id(item): item for item in reachable(f) if callable(item)}
    return [item for item in found.values() if not is_library(_module_of(item))]


class Walk:
    """Iterates over the objects that `root` can reach, nearest first, with their parts.

    An object comes again if code that was found later names more of its parts.

    Args:
        select: Picks the names to follow, of those in each function that is found. Without it, the
            walk follows all of those, and also the attributes that no code names.
        without: Code to leave out.
    """

    def __init__(
        self,
        root: Any,
        select: Callable[[Names], frozenset[str]] | None = None,
        without: types.CodeType | None = None,
    ) -> None:
        self.root, self._select, self._without = root, select, without
        self.found: dict[int, tuple[Any, Parts]] = {}  # By id, less those that are leaves
        self.names: set[str] = set()
        self.first_code: types.CodeType | None = None  # That of `root`, or of what it wraps
        self._own_package: str | None = None  # Of the first callable, even if it is installed

    def __iter__(self) -> Iterator[tuple[Any, Parts]]:
        queue = [self.root]
        names_known: dict[int, int] = {}  # By id, how many there were when an object was opened
        while queue:
            for item in queue:
                if isinstance(item, _VALUES) or id(item) in self.found:
                    continue
                if callable(item):
                    self._note_code(item)
                parts = self.parts(item)
                yield item, parts
                if parts is _LEAF:
                    continue
                self.found[id(item)] = item, parts
                if type(item) not in _UNNAMED:
                    names_known[id(item)] = len(self.names)
                if not _PLAIN_VALUES.issuperset(map(type, parts.values())):
                    queue += parts.values()
            outdated = [key for key, count in names_known.items() if count < len(self.names)]
            queue = [self.found.pop(key)[0] for key in outdated]

    def run(self) -> "Walk":
        """Fills `found`."""
        collections.deque(self, maxlen=0)
        return self

    def follows(self, attribute: str) -> bool:
        return (names := self._attribute_names()) is None or attribute in names

    def follows_every_attribute(self) -> bool:
        return self._attribute_names() is None

    def is_of_a_library(self, item: Any) -> bool:
        """Whether its methods are not followed, though it may hold a user's data."""
        return _package_of(item) not in _OPAQUE and not self._is_own(_module_of(item))

    def _attribute_names(self) -> set[str] | None:
        """None stands for all."""
        return self.names if self._select and _REFLECTION.isdisjoint(self.names) else None

    def parts(self, item: Any) -> Parts:
        """Those that it has now. An array has none: its caller must look at the values."""
        kind = type(item)
        if kind is types.FunctionType:
            return self._of_function(item)
        if kind in SEQUENCES or kind is dict:
            return _items(item)
        if _is_operand(item):
            return {0: item._storage} if hasattr(kind, "_storage") else _LEAF
        if is_storage(item):
            return {0: item._version}
        if isinstance(item, types.ModuleType):
            is_own = self._is_own(getattr(item, "__name__", ""))
            names = self.names if _REFLECTION.isdisjoint(self.names) else None
            return _named(vars(item), names) if is_own else _LEAF
        if isinstance(item, type):
            return self._of_class(item) if self._is_own(_module_of(item)) else _LEAF
        if isinstance(item, BUFFERS):
            return {}
        if isinstance(item, WRAPPERS):
            return dict(enumerate(_constructor_arguments(item)))
        return self._of_instance(item)

    def _note_code(self, item: Any) -> None:
        if _package_of(item) in _OPAQUE:
            return
        if self._own_package is None and self._select is not None:
            self._own_package = _package_of(item)
        if type(item) is types.FunctionType and item.__code__ is not self._without:
            self.first_code = self.first_code or item.__code__
            self.names |= _selected(item.__code__, self._without, self._select)

    def _is_own(self, module: str) -> bool:
        return not is_library(module) or module.partition(".")[0] == self._own_package

    def _of_function(self, f: types.FunctionType) -> Parts:
        module, code = _module_of(f), f.__code__
        if code is self._without:
            return _LEAF
        if module.partition(".")[0] in _OPAQUE:  # Of a decorator's closure, only what it wraps
            if (wrapped := vars(f).get("__wrapped__")) is None:
                return _LEAF
            parts = {name: x for name, x in _bound(f, code.co_freevars).items() if x is wrapped}
            return parts or {HIDDEN: wrapped}
        names = _variables(code, self._without) & self.names
        parts = _bound(f, sorted(names if self._is_own(module) else names & {*code.co_freevars}))
        if f.__defaults__ or f.__kwdefaults__:
            parts |= {0: f.__defaults__, 1: f.__kwdefaults__}
        return parts | _named(vars(f), self._attribute_names()) if vars(f) else parts

    def _of_class(self, cls: type) -> Parts:
        parts: Parts = {i: base for i, base in enumerate(cls.__bases__) if base is not object}
        names = self._attribute_names()
        is_called = names is None or not names.isdisjoint((cls.__name__, ".__init__"))
        for name, value in vars(cls).copy().items():
            if name[:2] != "__":
                is_used = names is None or f".{name}" in names
            else:  # Python calls the special methods without naming them.
                is_unused = name in _BOILERPLATE and not (is_called and name in _CONSTRUCTORS)
                is_used = callable(value) and not is_unused
            if is_used:
                parts[f".{name}"] = value
        return parts

    def _of_instance(self, item: Any) -> Parts:
        kind, module, attributes = type(item), _module_of(item), attributes_of(item)
        package, parts = module.partition(".")[0], _items(item)
        if hasattr(kind, "__code__"):  # A compiled function
            return {HIDDEN: getattr(item, "__wrapped__", None)}
        if hasattr(kind, "_autotape_data"):  # One of autotape's objects that holds a user's data
            parts = {f".{name}": attributes.get(name) for name in kind._autotape_data}
            if not self._is_own(module):  # A user's subclass has attributes of its own too.
                return parts
        if self._is_own(module):
            return parts | _named(attributes, self._attribute_names()) | {type: kind}
        if isinstance(item, _NAMESPACES) or hasattr(kind, "trainable_variables"):  # Or a Module
            return _named(attributes, self._attribute_names())
        if package not in _OPAQUE:
            if self._select is None and not (attributes or parts):  # A class of an extension
                return dict(enumerate(gc.get_referents(item)))
            parts |= _named(attributes, self._attribute_names())
            if hasattr(kind, "__del__"):  # A resource, such as a progress bar
                return parts
            # A library's methods are not followed, so assume that they read all its numbers.
            return parts | {f".{name}": x for name, x in attributes.items() if _is_data(x)}
        if package in sys.stdlib_module_names and isinstance(item, collections.abc.Collection):
            if attributes or isinstance(item, (dict, *SEQUENCES)):
                return parts | _named(attributes, None)
            return dict(enumerate(gc.get_referents(item)))  # Such as a view of a dict
        wrapped = attributes.get("__wrapped__")
        return (parts or _LEAF) if wrapped is None else {HIDDEN: wrapped}


def _is_data(item: Any) -> bool:
    return isinstance(item, (*_VALUES, *BUFFERS, *_GENERATORS)) or _is_operand(item)


def _is_operand(item: Any) -> bool:
    return hasattr(type(item), "_spec") and hasattr(type(item), "_read")


def is_storage(item: Any) -> bool:
    """Whether it holds the values of an `autotape.numpy` array."""
    return hasattr(type(item), "note_write") and _package_of(item) == "autotape"


def _constructor_arguments(item: Any) -> tuple:
    if isinstance(item, types.MethodType):
        return item.__func__, item.__self__
    if isinstance(item, partial):
        return item.func, item.args, item.keywords
    if isinstance(item, property):
        return item.fget, item.fset, item.fdel
    if isinstance(item, staticmethod | classmethod):
        return (item.__func__,)
    if isinstance(item, cached_property):
        return (item.func,)
    return (item._recipe,)


def attributes_of(item: Any) -> dict[str, Any]:
    """Those in its `__dict__` and its slots, less autotape's caches. None of its own code runs."""
    attributes: dict[str, Any] = {}
    for cls in type(item).__mro__ if hasattr(type(item), "__slots__") else ():
        for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    attributes[name] = slot.__get__(item)
    with contextlib.suppress(AttributeError):
        attributes |= object.__getattribute__(item, "__dict__")
    return {name: x for name, x in attributes.items() if not name.startswith("_autotape")}


def home_of(f: types.FunctionType, name: str) -> types.CellType | dict[str, Any]:
    """The cell or the globals in which `f` looks the name up."""
    free = f.__code__.co_freevars
    return f.__closure__[free.index(name)] if f.__closure__ and name in free else f.__globals__


def _bound(f: types.FunctionType, names: Any) -> Parts:
    parts = {}
    for name in names:
        home = home_of(f, name)
        try:
            parts[name] = home[name] if isinstance(home, dict) else home.cell_contents
        except (KeyError, ValueError):  # A builtin, or a name that is not bound yet
            continue
    return parts


def _items(item: Any) -> Parts:
    if isinstance(item, dict):
        items = list(item.items() if type(item) is collections.OrderedDict else dict.items(item))
        keys = {position: key for position, (key, _) in enumerate(items)}
        return keys | {(key,): value for key, value in items}
    if not isinstance(item, SEQUENCES):
        return {}
    base: Any = next(kind for kind in SEQUENCES if isinstance(item, kind))
    return dict(enumerate(base.__iter__(item)))


def _named(attributes: Any, names: set[str] | None) -> Parts:
    """The attributes that are among `names`, or all of them."""
    named = ((f".{name}", value) for name, value in attributes.copy().items())
    return {key: value for key, value in named if names is None or key in names}


names_of = memoized("names in users' code", 4096)(names_in)


@memoized("variables in users' code", 4096)
def _variables(code: types.CodeType, without: types.CodeType | None) -> frozenset[str]:
    return frozenset(name for name in names_of(code, without).mentioned if name[0] != ".")


@memoized("names to follow in users' code", 4096)
def _selected(code: types.CodeType, without: types.CodeType | None, select: Any) -> frozenset[str]:
    names = names_of(code, without)
    if select is None:
        return names.mentioned
    if code.co_name in _BOILERPLATE:
        kept = (_variables(code, without) | {".__init__"}) - _REFLECTION
        return frozenset(name for name in select(names) if re.split(r"[:\[]", name)[0] in kept)
    return select(names)


def _module_of(item: Any) -> str:
    if type(item) is types.FunctionType:  # Its `__module__` may be that of a function it wraps.
        return str(item.__globals__.get("__name__"))
    is_code = isinstance(item, type) or hasattr(type(item), "__code__")
    return str((item if is_code else type(item)).__module__)


def _package_of(item: Any) -> str:
    return _module_of(item).partition(".")[0]


@memoized("modules of libraries", 4096)
def is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in _OPAQUE or file.startswith(_INSTALLED)


def _observed(names: Names) -> frozenset[str]:
    return names.observed


class _Reads(Walk):
    """Follows what can bear on the function's results, which a counter or a log cannot."""

    def __init__(self, root: Any) -> None:
        super().__init__(root, _observed)

    def _of_instance(self, item: Any) -> Parts:
        kind, parts = type(item), super()._of_instance(item)
        if hasattr(kind, "_users_code"):  # An Optimizer runs a user's schedule.
            return {0: item._users_code, 1: item.state}
        if hasattr(kind, "trainable_variables"):  # A Module finds these without naming them.
            held = attributes_of(item).items()
            return parts | {f".{name}": x for name, x in held if _has_variables(type(x))}
        if callable(item) and self.is_of_a_library(item):  # Such as a layer, with its sublayers
            return parts | {f".{name}": x for name, x in attributes_of(item).items()}
        return parts


def _has_variables(kind: type) -> bool:
    return hasattr(kind, "assign_sub") or hasattr(kind, "trainable_variables")


class Fingerprint:
    """Equal for surroundings that are interchangeable. It does not keep their objects alive."""

    def __init__(self, objects: list[Any], values: list[Any]) -> None:
        self._ids, self._values = tuple(map(id, objects)), tuple(values)
        self.references: list[weakref.ref] = []
        self._kept = []  # So that their addresses are not reused
        for item in objects:
            try:
                self.references.append(weakref.ref(item))
            except TypeError:
                self._kept.append(item)

    def has_the_objects_of(self, other: "Fingerprint") -> bool:
        references = itertools.chain(self.references, other.references)
        return self._ids == other._ids and all(each() is not None for each in references)

    def __hash__(self) -> int:
        return hash((self._ids, self._values))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Fingerprint)
            and self.has_the_objects_of(other)
            and self._values == other._values
        )


class Guard:
    """What `root`, a function or a tuple of functions and their static arguments, can read now.

    If `holds()` fails, a new guard's `fingerprint` says whether the change was real. A name may
    have been bound to an equal number, or an attribute added that no code reads.
    """

    def __init__(self, root: Any) -> None:
        self._root, self._walk = root, _Reads(root)
        seen = [item for item, _ in self._walk]
        self._draws = HostDraws(seen)
        # What these give cannot be compared, so code that may use them is traced on every call.
        self._is_volatile = UNSEEDED in self._walk.names or (
            "next" in self._walk.names and any(map(_is_iterator, seen))
        )
        # Each of these has three columns: where to look, for what, and the object that was there.
        self._items: tuple[list, list, list] = [], [], []
        self._attributes: tuple[list, list, list] = [], [], []
        self._sized: list[Any] = []
        self._iterated: list[Any] = []
        self._others: list[Callable[[], bool]] = []
        self._written_only = self._names_written_only(seen)
        self.fingerprint = self._watch_all()
        self._sizes = list(map(len, self._sized))
        self._members = list(itertools.chain.from_iterable(self._iterated))
        self._walk.found = {}

    def holds(self) -> bool:
        """Whether every name, attribute and item is the very object that it was."""
        (homes, keys, items), (owners, names, attributes) = self._items, self._attributes
        members = itertools.chain.from_iterable(self._iterated)
        try:
            return (
                list(map(len, self._sized)) == self._sizes
                and all(map(operator.is_, map(operator.getitem, homes, keys), items))
                and all(map(operator.is_, map(getattr, owners, names), attributes))
                and all(map(operator.is_, members, self._members))
                and all(map(operator.call, self._others))
            )
        except (KeyError, ValueError, RuntimeError):  # Something was, or is being, deleted.
            return False

    def survived_tracing(self) -> bool:
        """Asked after the function ran: whether a second run would be the same as that one."""
        if self._is_volatile or self._draws.happened():
            return False
        return self.holds() or Guard(self._root).fingerprint == self.fingerprint

    def _names_written_only(self, seen: list[Any]) -> set[str]:
        """The walk follows these only if some code uses `getattr`, which may read anything."""
        written: set[str] = set()
        for f in seen:
            if type(f) is types.FunctionType and f.__name__ not in ("__init__", "__post_init__"):
                names = names_of(f.__code__, None)
                written |= names.assigned | names.updated
        return written - self._walk.names

    def _watch_all(self) -> Fingerprint:
        objects: list[Any] = []
        values: list[Any] = []
        numbers: dict[Any, int] = {}  # In order of appearance
        queue: list[tuple[Any, tuple[str, ...] | None]] = [(self._root, None)]
        for item, keys in queue:
            if keys is not None:
                parts: Parts = {(key,): item[key] for key in keys if key in item}
                self._watch_items(item, {key: part for (key,), part in parts.items()})
                self._sized += [item] if len(parts) < len(keys) else []
            elif id(item) in self._walk.found:
                found = self._walk.found[id(item)][1]
                parts = {key: x for key, x in found.items() if key not in self._written_only}
                self._watch(item, parts)
            else:
                parts = {}
            if isinstance(item, BUFFERS):
                values.append(self._watch_buffer(item))
            else:
                objects.append(type(item) if type(item) in _CONTAINERS else item)
            values.append(len(parts))
            for key, part in parts.items():
                label = key if type(key) is str or keys else None
                if isinstance(part, _VALUES):
                    values.append((label, freeze(part)))
                    continue
                used = self._keys_used(key) if type(part) is dict else None
                if (id(part), used) not in numbers:
                    numbers[id(part), used] = len(numbers)
                    queue.append((part, used))
                values.append((label, numbers[id(part), used]))
        return Fingerprint(objects, values)

    def _keys_used(self, name: Any) -> tuple[str, ...] | None:
        """Those of a dict that is only ever read as `name["key"]`. Its others may change freely."""
        names = self._walk.names
        if type(name) is not str or f"{name}[" in names:
            return None
        if name[0] == "." and self._walk.follows_every_attribute():
            return None
        prefix = f"{name}:"
        return tuple(sorted(n[len(prefix) :] for n in names if n.startswith(prefix))) or None

    def _watch(self, item: Any, parts: Parts) -> None:
        kind = type(item)
        named = {key[1:]: x for key, x in parts.items() if type(key) is str and key[0] == "."}
        if kind in (tuple, frozenset) or isinstance(item, (*WRAPPERS, *BUFFERS)):
            return
        if kind in (list, set, collections.deque, dict):
            self._sized.append(item)
            self._iterated += [item, item.values()] if kind is dict else [item]
        elif kind is types.FunctionType:
            self._watch_function(item, parts)
            self._watch_items(vars(item), named)
        elif is_storage(item):
            self._others.append(lambda: item._version == parts[0])
        elif isinstance(item, type | types.ModuleType):
            self._watch_items(vars(item), named)
            self._sized.append(vars(item))
        elif _has_hidden_parts(item, parts, named):
            then = list(self._walk.parts(item).values())
            self._others.append(lambda: _are_same(self._walk.parts(item).values(), then))
        elif (held := _dict_of(item)) is not None:
            self._watch_items(held, named)
            self._sized.append(held)

    def _watch_function(self, f: types.FunctionType, parts: Parts) -> None:
        for name, value in parts.items():
            if type(name) is str and name[0] != ".":
                if isinstance(home := home_of(f, name), dict):
                    self._watch_items(home, {name: value})
                else:
                    _add_row(self._attributes, home, "cell_contents", value)
        if 0 in parts:
            _add_row(self._attributes, f, "__defaults__", parts[0])

    def _watch_items(self, home: Any, items: dict[str, Any]) -> None:
        for key, value in items.items():
            _add_row(self._items, home, key, value)

    def _watch_buffer(self, item: Any) -> tuple:
        """Gives its part of the fingerprint."""
        array = np.asarray(item)
        dtype, shape = array.dtype, array.shape
        if isinstance(item, np.memmap) and item.mode == "r":  # It may be larger than the memory.
            return item.filename, item.ctypes.data, dtype, shape, item.strides
        then = array.tobytes()
        mask = np.ma.getmaskarray(item).tobytes() if isinstance(item, np.ma.MaskedArray) else None

        def is_unchanged() -> bool:
            now = np.asarray(item)
            if mask is not None and np.ma.getmaskarray(item).tobytes() != mask:
                return False
            data: Any = now if now.flags.c_contiguous else now.tobytes()
            # Unlike `==`, `startswith` compares with an array's memory, and copies nothing.
            return now.shape == shape and now.dtype == dtype and then.startswith(data)

        self._others.append(is_unchanged)
        return type(item), dtype, shape, hash(then), hash(mask)


def surroundings(f: Any) -> Fingerprint:
    """A value that changes with the globals, closure variables and attributes that `f` reads."""
    return Guard(f).fingerprint


def _add_row(columns: tuple[list, list, list], *row: Any) -> None:
    for column, value in zip(columns, row, strict=True):
        column.append(value)


def _dict_of(item: Any) -> dict[str, Any] | None:
    try:
        return object.__getattribute__(item, "__dict__")
    except AttributeError:
        return None


def _has_hidden_parts(item: Any, parts: Parts, named: dict[str, Any]) -> bool:
    """Whether it can change other than in its `__dict__`, as slots and a list's subclass can."""
    if not named.keys() <= (_dict_of(item) or {}).keys():
        return True
    if isinstance(item, tuple) or type in parts and not isinstance(item, (dict, *SEQUENCES)):
        return False
    return isinstance(item, collections.abc.Collection) or hasattr(type(item), "_storage")


def _are_same(now: Any, then: list[Any]) -> bool:
    return len(now) == len(then) and all(map(operator.is_, now, then))


def _is_iterator(item: Any) -> bool:
    return hasattr(type(item), "__next__") and not isinstance(item, io.IOBase)


class HostDraws:
    """Notices draws from NumPy's and Python's generators: the global ones, and those in `items`."""

    def __init__(self, items: Iterable[Any], with_global: bool = True) -> None:
        found = [np.random.mtrand._rand, random.random.__self__] if with_global else []  # type: ignore[attr-defined]
        for item in items:
            if type(item).__name__ in ("builtin_function_or_method", "method"):
                item = item.__self__
            if isinstance(item, _GENERATORS):
                found.append(item)
        self._generators = list({id(each): each for each in found}.values())
        self._states = list(map(_state, self._generators))

    def happened(self) -> bool:
        return list(map(_state, self._generators)) != self._states


def _state(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return None
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return freeze(generator.get_state(legacy=False))
    return freeze(getattr(generator, "bit_generator", generator).state)
