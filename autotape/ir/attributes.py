"""Turns an op's static attributes into cache keys."""

import copy
import dataclasses
from collections.abc import Callable, Container, Hashable
from itertools import repeat
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError

_PLAIN = frozenset({int, bool, str, type(None)})
_INT = frozenset({int})
_DATA = (int, float, complex, str, bytes, np.ndarray, np.generic, np.dtype)


def _refuse(value: Any) -> Any:
    raise InvalidArgumentError(
        f"A static value must be hashable, and a {type(value).__name__} is not. Pass tensors as "
        "positional arguments, and use numbers, strings or tuples for static ones."
    )


def freeze(value: Any, unhashable: Callable[[Any], Any] = _refuse) -> Any:
    """A key that is equal only for interchangeable values: 1, 1.0 and True differ, as do ±0.0."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is dict:
        kinds = (*map(type, value), *map(type, value.values()))
        if _PLAIN.issuperset(kinds):  # Most ops' attributes, at a third of the cost
            return kind, kinds, *value.items()
    if kind is tuple or kind is list:
        if _INT.issuperset(map(type, value)):  # A shape or axes
            return kind, int, *value
        return kind, *map(freeze, value, repeat(unhashable))
    if isinstance(value, tuple | list):
        return kind, _attributes(value), *map(freeze, value, repeat(unhashable))
    if isinstance(value, np.dtype):
        return kind, value
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex):
        return kind, repr(value)
    if isinstance(value, dict):
        return kind, _attributes(value), *map(freeze, value.items(), repeat(unhashable))
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(freeze, value))
    if kind is slice:
        return kind, freeze((value.start, value.stop, value.step), unhashable)
    by_identity = kind.__eq__ is object.__eq__
    if _is_record(value):
        names = [field.name for field in dataclasses.fields(value)]
        rest = ByIdentity(value) if by_identity else _attributes(value, names)
        return kind, rest, *(freeze(getattr(value, name), unhashable) for name in names)
    if not isinstance(value, Hashable):
        return unhashable(value)
    if by_identity or isinstance(value, MethodType | type):
        return kind, value
    return kind, value, _attributes(value)


def _attributes(value: Any, besides: Container[str] = ()) -> tuple:
    """What an object holds that its `==` may overlook, such as a layer's weights."""
    held = getattr(value, "__dict__", {})
    return tuple(
        (name, _shallow(item))
        for name, item in held.items()
        if name not in besides and not name.startswith("_autotape")
    )


def _shallow(value: Any) -> Any:
    """Objects inside stand for themselves, since they may refer back to their holder."""
    if type(value) in (tuple, list, dict):
        return type(value), *map(_shallow, value.items() if type(value) is dict else value)
    if isinstance(value, _DATA):
        return freeze(value)
    return ByIdentity(value)


def snapshot(value: Any) -> Any:
    """A copy that the caller's later changes cannot reach."""
    if type(value) in _PLAIN or (type(value) is tuple and _INT.issuperset(map(type, value))):
        return value
    if type(value) in (tuple, list):
        return type(value)(map(snapshot, value))
    if type(value) is dict:
        if _PLAIN.issuperset(map(type, value.values())):
            return value.copy()
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | set) or _is_record(value):
        return copy.deepcopy(value)
    return value


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def freeze_any(value: Any) -> Any:
    """`freeze`, but a part that cannot be frozen, such as a tensor, stands for itself."""
    try:
        return freeze(value, _freeze_unhashable)
    except RecursionError:  # It refers to itself.
        return ByIdentity(value)


def _freeze_unhashable(value: Any) -> Any:
    if isinstance(value, SimpleNamespace):
        return type(value), freeze(vars(value), _freeze_unhashable)
    return ByIdentity(value)


class ByIdentity:
    def __init__(self, value: Any) -> None:
        self.value = value  # Kept alive, so that its address is not reused

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value
