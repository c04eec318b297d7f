"""Turns an op's static attributes into cache keys."""

import copy
import dataclasses
from collections.abc import Callable, Hashable
from itertools import repeat
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError

_PLAIN = frozenset({int, bool, str, type(None)})
_INT = frozenset({int})
_SEQUENCES = (tuple, list)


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
    if isinstance(value, _SEQUENCES):
        if _INT.issuperset(map(type, value)):  # A shape or axes
            return kind, int, *value
        return kind, *map(freeze, value, repeat(unhashable))
    if isinstance(value, np.dtype):
        return kind, value
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex):
        return kind, repr(value)
    if isinstance(value, dict):
        return kind, *map(freeze, value.items(), repeat(unhashable))
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(freeze, value))
    if kind is slice:
        return kind, freeze((value.start, value.stop, value.step), unhashable)
    if _is_record(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return kind, *map(freeze, fields, repeat(unhashable))
    return (kind, value) if isinstance(value, Hashable) else unhashable(value)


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
        return _ByIdentity(value)


def _freeze_unhashable(value: Any) -> Any:
    if isinstance(value, SimpleNamespace):
        return type(value), freeze(vars(value), _freeze_unhashable)
    return _ByIdentity(value)


class _ByIdentity:
    def __init__(self, value: Any) -> None:
        self.value = value  # Kept alive, so that its address is not reused

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value
