"""Specs and calls, which are interned so that they compare by identity, and calling an op."""

import collections
import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from autotape.core.reference.hooks import hooks


class Table:
    """Gives one object for a key while anything refers to it, and keeps the newest ones alive."""

    def __init__(self, capacity: int) -> None:
        self._newest: collections.deque[Any] = collections.deque(maxlen=capacity)
        self._references: dict[Hashable, weakref.ref] = {}
        self._next_purge = 2 * capacity

    def __len__(self) -> int:
        return len(self._newest)

    def clear(self) -> None:
        self._references = {}
        self._newest.clear()

    def get(self, key: Hashable) -> Any:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def put(self, key: Hashable, value: Any) -> Any:
        """Gives `value`, or the object that another thread put there first."""
        references, reference = self._references, weakref.ref(value)
        if (first := references.setdefault(key, reference)()) is None:
            references[key], first = reference, value
        self._newest.append(first)
        if len(references) > self._next_purge:
            for old_key, old in references.copy().items():
                if old() is None and references.get(old_key) is old:
                    references.pop(old_key, None)
            self._next_purge = 2 * max(len(self._newest), len(references))
        return first


class SpecFields:
    """What is known of a value before it is computed."""

    shape: tuple[int, ...]
    ndim: int
    size: int
    nbytes: int  # With the hidden axes
    dtype: np.dtype
    weak: bool
    type: Any  # One object for the dtype and `weak`
    inexact: bool
    is_complex: bool
    needs_x64: bool
    host_scalar: bool  # Whether the value is a Python number
    device: Any  # None if it is not committed to one
    axes: tuple[Any, ...]  # Hidden leading axes, of `vmap` or of a parallel device
    across: Any  # The parallel device's axis, or None


def make_spec(
    shape: tuple[int, ...],
    dtype: np.dtype,
    weak: bool = False,
    device: Any = None,
    axes: tuple[Any, ...] = (),
    host_scalar: bool = False,
) -> Any:
    across = axes[0] if axes and axes[0].across_devices else None
    weak, device = bool(weak) and dtype.kind != "b", device if across is None else None
    key = (shape, dtype, weak, device, axes, host_scalar)
    if (spec := hooks.specs.get(key)) is not None:
        return spec
    spec = object.__new__(hooks.spec_type)
    spec.shape, spec.dtype, spec.weak, spec.device, spec.axes, spec.host_scalar = key
    spec.ndim, spec.size, spec.across = len(shape), math.prod(shape), across
    spec.nbytes = spec.size * dtype.itemsize * math.prod([axis.size for axis in axes])
    spec.type = hooks.element_type(dtype, weak)
    spec.inexact, spec.is_complex, spec.needs_x64 = spec.type.properties
    return hooks.specs.put(key, spec)


_serials = itertools.count()


class CallFields:
    """An op with its inputs' specs and its attributes. `ir.call.Call` sets the other fields."""

    op: Any
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    multiple: bool  # Whether its result is a tuple
    padding: tuple[None, ...]  # Follows it in a graph, once for each further output
    serial: int  # Orders calls by age, where their addresses would differ from run to run

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        call = super().__new__(cls)
        call.serial = next(_serials)
        return call


def find_call(op: Any, specs: Sequence[Any], attrs: Mapping[str, Any] | None, settings: Any) -> Any:
    """The one call for these arguments. It raises if the op does not accept them."""
    specs, attrs = tuple(specs), attrs or {}
    key = (op, specs, *[(name, hooks.freeze(op, value)) for name, value in attrs.items()])
    call = settings.calls.get(key)
    if call is None:
        call = settings.calls.put(key, hooks.new_call(op, specs, attrs, settings))
    return call


_recording_threads: set["ThreadFields"] = set()


class ThreadFields:
    """What one thread is doing. `runtime.state.ThreadState` sets the other fields."""

    log: Any
    recorders: tuple[Any, ...] = ()  # From the outermost to the innermost
    epoch: object  # Changes with the recorders, so that a Variable knows to tell them of a read
    has_only_tapes: bool

    def set_recorders(self, recorders: tuple[Any, ...]) -> None:
        only_tapes = all([getattr(recorder, "plans", None) is not None for recorder in recorders])
        self.recorders, self.epoch, self.has_only_tapes = recorders, object(), only_tapes
        (_recording_threads.add if recorders else _recording_threads.discard)(self)

    def recorders_elsewhere(self) -> list[Any]:
        """Those that are active in other threads."""
        others = [thread for thread in _recording_threads.copy() if thread is not self]
        return [recorder for thread in others for recorder in thread.recorders]


def apply(op: Any, operands: Sequence[Any], attrs: Mapping[str, Any] | None = None) -> Any:
    """Calls an op, giving a tensor or a tuple of tensors."""
    tensors, settings = [], hooks.current_settings()
    for operand in operands:
        if isinstance(operand, hooks.mutable_type):
            return hooks.on_mutables(op, tuple(operands), attrs or {})
    if not settings.x64 and _may_keep_64_bits(operands):
        op.check_arguments(len(operands), attrs or {})
        return hooks.on_wide(op, tuple(operands), attrs or {})
    for operand in operands:
        if type(operand) not in (hooks.tensor_type, float, int):
            op.check_arguments(len(operands), attrs or {})  # It may be meant as NumPy's `out`.
        tensors.append(hooks.to_tensor(operand))
    if not settings.x64 and _may_keep_64_bits(tensors):
        return hooks.on_wide(op, tuple(operands), attrs or {})
    call = find_call(op, [x._spec for x in tensors], attrs, settings)
    return hooks.apply_call(call, tensors)


def _may_keep_64_bits(operands: Sequence[Any]) -> bool:
    """Whether there is a 64-bit tensor, or NumPy's data and no tensor that it would give way to."""
    if specs := [
        x._spec for x in operands if isinstance(x, hooks.operand_type) and x.dtype != bool
    ]:
        return any(spec.needs_x64 and not spec.weak for spec in specs)
    return any(
        isinstance(x, np.generic)
        or (hasattr(type(x), "__array_ufunc__") and not isinstance(x, hooks.operand_type))
        for x in operands
    )


def as_function(op: Any) -> Callable[..., Any]:
    def function(*operands: Any, **attrs: Any) -> Any:
        return apply(op, operands, attrs)

    return function


class PlainTape:
    """A base of tapes, through which the compiled core takes over their everyday methods."""


def remembering(picker: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that picks an op by a tensor's spec and its other arguments, and by no more.

    The compiled core remembers the choice, and then applies the op without calling the function.
    """
    return lambda *arguments, **keywords: picker(*arguments, **keywords)


def update_variable(variable: Any, op: Any, delta: Any) -> bool:
    """Whether the core has given the Variable `op(value, delta)`. Only the compiled one does."""
    return False


class Operators:
    """The base of tensors and Variables, where the compiled core has its shortcuts for `x + y`."""

    __slots__ = ()


def bind_operator(name: str, op: Any) -> None:
    """Says which op an operator such as "add" calls, for those shortcuts."""
