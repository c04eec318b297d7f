"""All of a library's model but the values of its arrays."""

import copy
import functools
import itertools
import pickle
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.keys import key_kind, with_key, without_key
from autotape.ir.attributes import ByIdentity, freeze
from autotape.ir.caches import Cache, memoized
from autotape.ir.surroundings import users_code
from autotape.models.lifted.libraries import Library, Role, instance
from autotape.runtime.convert import ARRAY_TYPES
from autotape.runtime.module import is_module
from autotape.runtime.tensor import Operand

Path = tuple[str, ...]  # From a model to a part of it, which is a model too
_SCALARS = (int, float, complex, str, bytes, type(None), np.generic)
_CONTAINERS = (list, dict, set, np.ndarray, types.SimpleNamespace)
_serials = itertools.count()


class Leaf(NamedTuple):
    """An array of a model. A random key is kept as its data."""

    path: str
    role: Role
    shape: tuple[int, ...]
    dtype: np.dtype
    key_kind: Any


class Slot(np.ndarray):
    """Stands in a model for the array of this number.

    Flax takes anything but an array in a list or a dict for static. JAX refuses its dtype.
    """

    number: int
    leaf: Leaf

    def __new__(cls, number: int, leaf: Leaf) -> "Slot":
        slot = super().__new__(cls, (), object)
        slot.number, slot.leaf = number, leaf
        return slot


def _leaf(path: str, role: Role, value: Any) -> Leaf:
    if type(value) is Slot:
        return value.leaf._replace(path=path)
    data = without_key(value)
    if not jnp.issubdtype(data.dtype, jnp.inexact):
        role = Role.STATE
    dtype = data.dtype if isinstance(data, Operand) else jax.dtypes.canonicalize_dtype(data.dtype)
    return Leaf(path, role, data.shape, dtype, key_kind(value))


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic) and type(value) is not Slot:
        return value.dtype == bool or jnp.issubdtype(value.dtype, jnp.number)
    return isinstance(value, (*ARRAY_TYPES, Operand))


def parts_by_path(library: Library, model: Any) -> dict[Path, Any]:
    """The model, and the models inside it. A shared one has only its first path."""
    found: list[tuple[Path, Any]] = [((), model)]
    seen = {id(model)}
    for path, part in found:
        for names, value in _attributes(library, part):
            if library.is_model(value) and id(value) not in seen:
                seen.add(id(value))
                found.append(((*path, *names), value))
    return dict(found)


def _attributes(library: Library, part: Any) -> Iterator[tuple[Path, Any]]:
    """Its attributes and everything in them, down to the next models."""
    for name, value in sorted(vars(part).items()):
        yield from _nested(library, (name,), value)


def _nested(library: Library, path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    yield path, value
    if not (isinstance(value, _SCALARS) or library.is_model(value) or library.is_box(value)):
        for keys, child in jax.tree.leaves_with_path(value, lambda child: child is not value):
            if keys:
                name = jax.tree_util.keystr(keys, simple=True)
                yield from _nested(library, (*path, name), child)


@memoized("classes in lifted models", 1024)
def _is_users_class(cls: type) -> bool:
    return any(code is cls for code in users_code(cls))


def is_users(item: Any) -> bool:
    """Whether it is a function, a class or an object that is of no library."""
    if isinstance(item, types.FunctionType | types.MethodType | functools.partial):
        return bool(users_code(item))
    return _is_users_class(item if isinstance(item, type) else type(item))


def _refuse_modules(held: list[Any]) -> None:
    for item in filter(is_module, held):
        if item.variables():
            raise InvalidArgumentError(
                f"A Flax or Equinox model holds autotape's {type(item).__name__}, whose Variables "
                "it could neither train nor update. Give it a lifted part as part.unwrap(), or "
                "keep both as attributes of an at.Module."
            )


class Blueprint:
    """Equal blueprints are one object, so that a model that returns to a state finds its traces.

    Attributes:
        leaves: The arrays, in the order in which `build` takes them.
        template: The model, with a `Slot` for each array. It is only ever read.
        parts: The template's models, by path.
        constants: By id, the mutable objects and the user's functions in its static attributes.
            Every model that `build` makes shares them.
        code: What a trace must watch: the constants, and the user's classes.
    """

    def __init__(
        self, library: Library, structure: Any, others: dict[int, Any], leaves: Sequence[Leaf]
    ) -> None:
        """`others` are the library's leaves that are no arrays, by position."""
        self.library, self.leaves = library, tuple(leaves)
        self._structure, self._others = structure, others
        self.serial = next(_serials)
        self._slots = [Slot(number, leaf) for number, leaf in enumerate(leaves)]
        self.template = self.build({})
        self.parts = parts_by_path(library, self.template)
        self.paths = {id(part): path for path, part in self.parts.items()}
        self._contents: dict[Path, dict[str, int]] = {}
        self._aliases: dict[Path, dict[str, int]] = {}
        held, twins = self._held(self.parts), self._held(parts_by_path(library, self.build({})))
        shared = [x for x, twin in zip(held, twins, strict=True) if x is twin]
        _refuse_modules(held)
        self._scalars = tuple(freeze(x) for x in held if isinstance(x, _SCALARS))
        self.constants = {id(x): x for x in shared if self._can_change(x)}
        kinds = dict.fromkeys(map(type, [*self.parts.values(), *filter(library.is_box, held)]))
        self.code = (*filter(is_users, kinds), *self.constants.values())
        self._key = library, self.leaves, self._scalars, *map(ByIdentity, self.code)

    def _held(self, parts: dict[Path, Any]) -> list[Any]:
        return [x for part in parts.values() for _, x in _attributes(self.library, part)]

    def _can_change(self, item: Any) -> bool:
        if isinstance(item, (*_SCALARS, tuple, Slot)) or self.library.is_model(item):
            return False
        return isinstance(item, _CONTAINERS) or is_users(item)

    def build(self, arrays: dict[int, Any]) -> Any:
        """A new model with these arrays, by number. It has slots for the others."""
        supply = (arrays.get(slot.number, slot) for slot in self._slots)
        positions = range(len(self._slots) + len(self._others))
        leaves = [self._others[i] if i in self._others else next(supply) for i in positions]
        return self.library.unflatten(self._structure, leaves)

    def from_data(self, number: int, data: Any) -> Any:
        return with_key(data, self.leaves[number].key_kind)

    def contents(self, path: Path) -> dict[str, int]:
        """The numbers of a part's arrays, by their paths from it, sorted."""
        if path not in self._contents:
            entries = self.library.flatten(self.parts[path])[1]
            found = {e.path: e.value.number for e in entries if type(e.value) is Slot}
            self._contents[path] = dict(sorted(found.items()))
        return self._contents[path]

    def aliases(self, path: Path) -> dict[str, int]:
        """Like `contents`, for the further paths to shared arrays."""
        if path not in self._aliases:
            first, every = self.contents(path), self._every_path((), [self.parts[path]])
            self._aliases[path] = {name: number for name, number in every if name not in first}
        return self._aliases[path]

    def _every_path(self, path: Path, trail: list[Any]) -> Iterator[tuple[str, int]]:
        for names, value in _attributes(self.library, trail[-1]):
            if self.library.is_box(value) and type(slot := value.get_raw_value()) is Slot:
                yield ".".join((*path, *names)), slot.number
            elif self.library.is_model(value) and not any(value is part for part in trail):
                yield from self._every_path((*path, *names), [*trail, value])

    def is_like(self, other: "Blueprint") -> bool:
        try:
            return bool((self._structure, self._others) == (other._structure, other._others))
        except (TypeError, ValueError):  # A static array has no truth value.
            return False

    def _portable(self) -> Any:
        """The libraries know how to copy a model, but not their structures."""
        return self.build({slot.number: np.zeros(()) for slot in self._slots})

    def __deepcopy__(self, memo: dict) -> "Blueprint":
        if all(isinstance(x, types.FunctionType) for x in self.constants.values()):
            return self
        return _from_model(self.library, copy.deepcopy(self._portable(), memo), self.leaves)

    def pickled(self) -> tuple:
        """Plain data, for `unpickled`."""
        try:
            model = pickle.dumps(self._portable())
        except (AttributeError, pickle.PicklingError):  # It holds a lambda, or an initialiser.
            import cloudpickle

            model = cloudpickle.dumps(self._portable())
        leaves = [(leaf.path, leaf.role.name, *leaf[2:]) for leaf in self.leaves]
        return type(self.library).__name__, model, leaves


def unpickled(name: str, model: bytes, leaves: list[tuple]) -> Blueprint:
    library = instance(next(kind for kind in Library.__subclasses__() if kind.__name__ == name))
    described = [Leaf(path, Role[role], *rest) for path, role, *rest in leaves]
    return _from_model(library, pickle.loads(model), described)


def _from_model(library: Library, model: Any, leaves: Sequence[Leaf]) -> Blueprint:
    structure, entries = library.flatten(model)
    others = {i: entry.value for i, entry in enumerate(entries) if not _is_array(entry.value)}
    return _interned(Blueprint(library, structure, others, leaves))


_blueprints: Cache[list[Blueprint]] = Cache("structures of lifted models", 128)
_MAX_ALIKE = 8  # Of blueprints that differ only in what cannot be hashed, such as an activation


def _interned(new: Blueprint) -> Blueprint:
    alike = _blueprints.get(new._key) or []
    if (known := next(filter(new.is_like, alike), None)) is None:
        _blueprints.put(new._key, [new, *alike[: _MAX_ALIKE - 1]])
    return known or new


def _at_precision(leaf: Leaf, like: Leaf | None) -> Leaf:
    """With the dtype of `like`, if both are real floats or both are complex."""
    for kind in jnp.floating, jnp.complexfloating:
        if like is not None and all(jnp.issubdtype(x.dtype, kind) for x in (leaf, like)):
            return leaf._replace(dtype=like.dtype)
    return leaf


def take_apart(
    library: Library, model: Any, precisions: Sequence[Leaf] = ()
) -> tuple[Blueprint, list[Any]]:
    """Its blueprint, and its arrays as they are: keys stay keys, and slots stay slots.

    In the blueprint, a float array has the precision of the one in `precisions` at its path.
    """
    structure, entries = library.flatten(model)
    arrays = [entry for entry in entries if _is_array(entry.value)]
    others = {i: entry.value for i, entry in enumerate(entries) if not _is_array(entry.value)}
    like = {leaf.path: leaf for leaf in precisions}
    leaves = [_at_precision(_leaf(*entry), like.get(entry.path)) for entry in arrays]
    blueprint = Blueprint(library, structure, others, leaves)
    return _interned(blueprint), [entry.value for entry in arrays]
