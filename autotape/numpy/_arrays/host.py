"""Runs NumPy's own code, on operands whose values nothing is recording."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.array import (
    Array,
    Proxy,
    Subclassed,
    ndarray,
    of_numpy,
    paused_trackers,
    scalar,
    unproxied,
)
from autotape.numpy._arrays.array_likes import array_in
from autotape.numpy._arrays.stand_ins import StandIn, stand_in_for
from autotape.runtime.convert import check_depth
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable, nothing_records
from autotape.runtime.state import active_recorders, current_trace, recorders_elsewhere
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable

LEAVES = frozenset({int, float, bool, complex, str, slice, type(None), np.ndarray, np.float64})
_SEQUENCES = (list, tuple, deque)
_ORDINARY = LEAVES | {ndarray, scalar, Proxy, Tensor, type}
_SUBCLASSED = (np.ndarray, Subclassed, np.poly1d)


def is_plain(value: Any) -> bool:
    """Whether NumPy can compute with it, or with all that it holds, and lose nothing."""
    kind = type(value)
    if kind is ndarray or kind is scalar or kind is Proxy:
        tensor = value._storage.tensor
        return tensor is None or (_is_idle(tensor) and not paused_trackers(value))
    if kind in LEAVES:
        return True
    if isinstance(value, _SEQUENCES):
        return all(map(is_plain, value))
    if kind is dict:
        return all(map(is_plain, value.values()))
    if isinstance(value, StandIn):
        return is_plain(value._arrays())
    if isinstance(value, Operand):
        return _is_idle(value._current())
    if (array := array_in(value)) is not value:
        return is_plain(array)
    return not isinstance(value, jax.core.Tracer)


def is_subclassed(value: Any) -> bool:
    """Whether it is an array with a class of its own, or a poly1d, or a stand-in for either."""
    kind = type(value)
    if kind in _ORDINARY:
        return False
    return isinstance(value, _SUBCLASSED) and kind is not np.memmap


def subclassed_in(values: Iterable[Any], depth: int = 0) -> list[Any]:
    """Those among the values, and in their lists and tuples, that are `is_subclassed`."""
    check_depth(depth)
    found = []
    for value in values:
        if type(value) is list or type(value) is tuple:
            if not _ORDINARY.issuperset(map(type, value)):
                found += subclassed_in(value, depth + 1)
        elif is_subclassed(value):
            found.append(value)
    return found


def needs_stand_ins(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call has a stand-in for a subclass's instance, or one beside a recorded value."""
    if not kwargs and _ORDINARY.issuperset(map(type, args)):
        return False
    found = subclassed_in((*args, *kwargs.values()))
    if not found:
        return False
    return any(isinstance(x, StandIn) for x in found) or not (is_plain(args) and is_plain(kwargs))


def require_only_data(args: Sequence[Any]) -> None:
    """For a function that would give a plain array, whatever its operands' masks and classes."""
    for x in subclassed_in(args) if needs_stand_ins(args, {}) else ():
        if isinstance(own := x if isinstance(x, StandIn) else stand_in_for(x), Subclassed):
            own._as_data()


def _is_idle(tensor: Tensor) -> bool:
    if any([recorder.tracks(tensor) for recorder in recorders_elsewhere()]):
        return False
    return nothing_records() and spec_of(tensor).device is None and tensor._is_readable()


def is_only_scaled(array: Any, others: Sequence[Any]) -> bool:
    """While nothing records, a scalar of ours leaves an array of NumPy's, or a proxy, what it is.

    SciPy's optimisers scale their steps by such scalars, and their results must stay NumPy's own.
    """
    return nothing_records() and array.ndim > 0 and ndarray not in map(type, others)


def can_be_read(value: Operand) -> bool:
    """Whether it has values now, which it has not in a traced function or a batch."""
    tensor = value._storage.tensor if isinstance(value, Mutable) else value._current()
    return tensor is None or tensor._is_readable()


def needs_ops(operand: Operand) -> bool:
    """Whether computing on its values would lose a gradient, or it has no values yet."""
    recorders = (*active_recorders(), *recorders_elsewhere())
    operand = operand._as_recorded() if isinstance(operand, Variable) else operand
    is_tracked = any(recorder.tracks(operand) for recorder in recorders)
    return is_tracked or current_trace() is not None or not can_be_read(operand)


def substituted(value: Any, replace: Callable[[Any], Any]) -> Any:
    """`value`, with each array, tensor and Variable in it replaced."""
    kind = type(value)
    if kind in LEAVES:
        return value
    if isinstance(value, Operand):
        return replace(unproxied(value))
    if isinstance(value, _SEQUENCES):
        if LEAVES.issuperset(map(type, value)):
            return value
        items = [substituted(item, replace) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if kind is dict:
        return {key: substituted(item, replace) for key, item in value.items()}
    return value if (array := array_in(value)) is value else replace(unproxied(array))


def value_of(operand: Operand) -> Any:
    operand = unproxied(operand)
    if not isinstance(operand, Array):
        if isinstance(operand, Subclassed):
            return operand._exported()
        values = operand.numpy()
        return values.item() if spec_of(operand).weak and not values.ndim else values
    return operand._values() if is_plain(operand) else _snapshot(operand)


def _snapshot(array: Array) -> Any:
    values = array._read_as_operand().numpy()
    if array._axis_order is not None:
        ordered = np.empty_like(array._layout())
        ordered[...] = values
        return ordered
    return values[()] if type(array) is scalar else values


def without_proxies(args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """The arguments of a mirrored function, to which a proxy is an array like any other."""
    if Proxy in map(type, args):
        args = tuple(map(unproxied, args))
    return args, {name: unproxied(value) for name, value in kwargs.items()} if kwargs else kwargs


def values_of(nest: Any) -> Any:
    return substituted(nest, value_of)


def run_numpy(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a function that writes into no argument. Its views of an argument stay views."""
    operands: list[tuple[Any, Any]] = []

    def given(operand: Operand) -> Any:
        operands.append((operand, values := value_of(operand)))
        return values

    result = function(*substituted(args, given), **substituted(kwargs, given))
    operands += [(x, x) for x in (*args, *kwargs.values()) if type(x) is np.ndarray]
    return adopted(result, operands)


def adopted(result: Any, operands: Sequence[tuple[Any, Any]] = ()) -> Any:
    """NumPy's result with arrays of ours. `operands` pairs each with what NumPy got for it."""
    kind = type(result)
    if kind is np.ndarray:
        for operand, values in operands:
            if result is values:
                return operand if type(operand) is ndarray else of_numpy(result.copy("K"))
            if type(operand) is ndarray and is_view_of(result, operand):
                return operand._viewed(result)
    elif kind is list or kind is tuple:
        return kind(adopted(item, operands) for item in result)
    elif isinstance(result, tuple) and hasattr(result, "_fields"):
        if getattr(result, "__dict__", None):  # SciPy's results hold more than their items.
            return result
        return kind(*(adopted(item, operands) for item in result))
    return of_numpy(result)


def is_view_of(result: np.ndarray, array: Array) -> bool:
    if result.base is None:
        return False
    memory = array._storage.memory()
    return (
        result.base is memory or result.base is memory.base or np.may_share_memory(result, memory)
    )


def require_unrecorded(
    name: str, nest: Any, export: str = "x.numpy()", in_any_thread: bool = True
) -> None:
    """For a function that has no version on tensors."""
    message = (
        f"{name} has no differentiable version in autotape, and got a value that is being "
        "recorded, traced or batched. Write it with other functions. If no gradient is to pass "
        f"through it, use {export}."
    )

    def check(operand: Operand) -> None:
        if is_plain(operand):
            return
        tensor = to_tensor(operand)
        if not tensor._is_readable():
            raise UnimplementedError(message)
        for recorder in active_recorders():
            recorder.refuse_if_tracked(tensor, message)
        if in_any_thread:
            operand._refuse_if_tracked_elsewhere(f"{name}, which has no differentiable version,")

    substituted(nest, check)
