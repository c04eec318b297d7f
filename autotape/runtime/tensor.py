"""The immutable tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from autotape.backends.in_flight import confirmed, unconfirmed
from autotape.backends.reuse import unshared
from autotape.backends.xla.host_arrays import device_copies, device_of, note_default_device
from autotape.ir.settings import default_device, wide_enough
from autotape.ir.spec import Spec
from autotape.runtime.operand import Operand as Operand
from autotape.runtime.state import local

_chosen_device = jax.default_device


class TensorFields:
    """The part of `Tensor` that compiles to a C structure, to which no operator can be added."""

    __slots__ = ("_spec", "_value", "_log", "_slot", "_link", "_is_given", "__weakref__")
    _spec: Spec
    _value: Any  # A JAX array or tracer, a private NumPy array or a number; None while pending
    _log: Any  # The log or trace that will produce the value, until it has
    _slot: int  # Its place in that log's graph
    _link: Any  # The head of the chain in which recorders keep what they know of this tensor
    # Whether its value is the user's own host data, which ops may check at the call. That must not
    # depend on whether NumPy or XLA computed a value. Unset while it is pending.
    _is_given: bool

    def _current(self) -> Any:
        return self

    # These override `Operand`'s, to be compiled.

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return self._spec.ndim

    def _read(self) -> Any:
        for recorder in local.state.recorders:
            recorder.note_export(self)
        if self._spec.axes:
            raise self._spec.axes[-1].unreadable()
        return self._stored()

    def _stored(self) -> Any:
        """The value, with its hidden axes, computed now if it is pending, and waited for."""
        value = self._started()
        if unconfirmed:
            value = self._value = confirmed(value)
        return value

    def _started(self) -> Any:
        """`_stored`, but an accelerator may still be computing it."""
        while self._value is None:
            log = self._log
            if log is not None:
                log.materialize(self)
            elif self._spec is None:  # Compiled, a field that was never set holds None.
                raise TypeError("Tensor() has no value. Make a tensor with at.asarray.")
        if unshared:
            unshared.pop(id(self._value), None)
        return self._value

    def _as_argument(self) -> Any:
        """`_started`, for a backend. NumPy data gives way to its copy on the device, if it has one.

        The user's integers stay on the host, where they can be checked when they are indices.
        """
        value = self._value
        if value is None or unshared:
            value = self._started()
        known = device_copies.get(id(value))
        if known and known[1] is not None and (self._spec.inexact or not self._is_given):
            value = self._value = known[1]
        return value

    def _is_readable(self) -> bool:
        """Whether it has, or can be given, one value on the host."""
        return not self._spec.axes and can_be_computed(self) and not is_traced_by_jax(self)

    def _alias(self) -> Tensor:
        """The same value under a new identity that no recorder knows."""
        log = self._log
        if log is None:
            return self._twin()
        return log.alias(self)

    def _twin(self) -> Tensor:
        """`_alias`, for a tensor that has its value."""
        twin = new_tensor(self._spec, self._value)
        if type(twin._value) is np.ndarray:
            twin._value = self._as_argument()
        twin._is_given = self._is_given
        return twin


class Tensor(TensorFields, Operand):
    """An immutable array. Make one with `asarray`.

    >>> x = at.asarray([1.0, 2.0])
    >>> (2 * x).at[0].set(7.0)
    Tensor([7., 4.], shape=(2,), dtype=float32)
    """

    __slots__ = ()

    def _held(self) -> Tensor:
        return self

    def _uncommitted_device(self) -> Any:
        log, value = self._log, self._value
        if value is None and hasattr(log, "settings") and not log.is_trace:
            with log.settings.applied():
                return default_device()
        if value is None or isinstance(value, Tracer) or self._spec.host_scalar:
            return default_device()
        if isinstance(value, jax.Array):
            return min(value.sharding.addressable_devices, key=operator.attrgetter("id"))
        return device_of(value)

    def __copy__(self) -> Tensor:
        """`copy()`: a new identity, through which gradients flow."""
        with wide_enough([self._spec]):
            return self.copy()

    def __deepcopy__(self, memo: dict) -> Tensor:
        return self.__copy__()

    def __repr__(self) -> str:
        return f"Tensor({self._describe()})"


def new_tensor(spec: Spec, value: Any, log: Any = None, slot: int = 0) -> Tensor:
    tensor = Tensor()
    tensor._spec = spec
    tensor._value = value
    tensor._log = log
    tensor._slot = slot
    tensor._link = None
    tensor._is_given = False
    return tensor


def given_tensor(spec: Spec, value: Any) -> Tensor:
    """A tensor of a Python number, or of a private copy of the user's NumPy data."""
    tensor = new_tensor(spec, value)
    tensor._is_given = True
    if type(value) is np.ndarray and _chosen_device.value is not None:
        note_default_device(value)
    return tensor


# What the other rooms may know of a tensor. They never touch its fields.

spec_of: Callable[[Operand], Spec] = operator.attrgetter("_spec")


def specs_of(operands: Iterable[Operand]) -> tuple[Spec, ...]:
    specs = []
    for operand in operands:
        specs.append(operand._spec)
    return tuple(specs)


def host_value(tensor: Tensor) -> Any:
    """The NumPy array or the Python number that it was made from, or else None."""
    value = tensor._value
    if isinstance(value, np.ndarray):
        return value if tensor._is_given else None
    return value if isinstance(value, int | float | complex) else None


def held_value(operand: Operand) -> Any:
    """What it holds now, to be looked at and not computed with. None if it is pending."""
    tensor = operand._held()
    return None if tensor is None else tensor._value


def can_be_computed(tensor: TensorFields) -> bool:
    """False in a trace that has no values, and after its kernel failed."""
    return tensor._log is None or tensor._log.readable


def is_traced_by_jax(tensor: TensorFields) -> bool:
    return isinstance(tensor._value, Tracer)


def storage_key(tensor: Tensor) -> Hashable:
    """Equal for tensors that share a value."""
    return (id(tensor._log), tensor._slot) if tensor._value is None else id(tensor._value)
