"""The immutable tensor."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from autotape import core
from autotape.backends.in_flight import confirmed, unconfirmed
from autotape.backends.reuse import unshared
from autotape.backends.xla.host_arrays import device_copies, device_of, note_default_device
from autotape.errors import FailedPreconditionError
from autotape.ir.settings import default_device, wide_enough
from autotape.ir.spec import Spec
from autotape.runtime.cells import Cell, present
from autotape.runtime.operand import Operand as Operand
from autotape.runtime.state import local

_chosen_device = jax.default_device
_LEAKED = "This tensor leaked out of a trace, so it has no value. Return it from the function."


class Tensor(core.TensorFields, Operand):
    """An immutable array. Make one with `asarray`.

    >>> x = at.asarray([1.0, 2.0])
    >>> (2 * x).at[0].set(7.0)
    Tensor([7., 4.], shape=(2,), dtype=float32)
    """

    __slots__ = ()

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
        value = present(self._held_value())
        if unshared:
            unshared.pop(id(value), None)
        return value

    def _held_value(self) -> Any:
        """`_started`, but it may be a cell."""
        while (log := self._log) is not None:
            if log.is_trace:
                return log.value_of(self)
            log.flush()
        if (value := self._value) is None:
            raise self._failure.error() if self._failure else FailedPreconditionError(_LEAKED)
        return value

    def _as_argument(self) -> Any:
        """`_started`, for a backend. NumPy data gives way to its copy on the device, if it has one.

        The user's integers stay on the host, where they can be checked when they are indices.
        """
        value = self._started()
        known = device_copies.get(id(value))
        if known and known[1] is not None and (self._spec.inexact or not self._is_given):
            value = self._value = known[1]
        return value

    def _is_readable(self) -> bool:
        """Whether it has, or can be given, one value on the host."""
        return not self._spec.axes and can_be_computed(self) and not self._is_tracer

    def _held(self) -> Tensor:
        return self

    def _uncommitted_device(self) -> Any:
        log, value = self._log, present(self._value)
        if log is not None and not log.is_trace:
            with log.steps_settings.applied():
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


# The compiled core has quicker forms of these. Help and signatures should show the general ones.
for _name in {"item", "numpy"} & vars(core.TensorFields).keys():
    functools.update_wrapper(getattr(Tensor, _name), getattr(Operand, _name), ["__doc__"], [])

core.hooks.tensor_type, core.hooks.operand_type, core.hooks.tracer_type = Tensor, Operand, Tracer
core.hooks.device_copies = device_copies
new_tensor: Callable[..., Tensor] = core.new_tensor  # Of a spec and a value


def given_tensor(spec: Spec, value: Any) -> Tensor:
    """A tensor of a Python number, or of a private copy of the user's NumPy data."""
    tensor = new_tensor(spec, value, True)
    if type(value) is np.ndarray and _chosen_device.value is not None:
        note_default_device(value)
    return tensor


# What the other rooms may know of a tensor. They never touch its fields.

spec_of: Callable[[Operand], Spec] = operator.attrgetter("_spec")


def specs_of(operands: Iterable[Operand]) -> tuple[Spec, ...]:
    return tuple(map(spec_of, operands))


def host_value(tensor: Tensor) -> Any:
    """The NumPy array or the Python number that it was made from, or else None."""
    if (log := tensor._log) is not None and log.is_trace:
        log.note_host_lookup()
    if not (tensor._is_given or tensor._spec.host_scalar):
        return None
    value = present(tensor._value)
    if isinstance(value, np.ndarray):
        return value if tensor._is_given else None
    return value if isinstance(value, int | float | complex) else None


def held_value(operand: Operand) -> Any:
    """What it holds now, to be looked at and not computed with. None if it is pending."""
    tensor = operand._held()
    return None if tensor is None else present(tensor._value)


def can_be_computed(tensor: Tensor) -> bool:
    """False in a trace that has no values, and after its kernel failed."""
    log = tensor._log
    return tensor._failure is None if log is None else log.readable


def is_traced_by_jax(tensor: Tensor) -> bool:
    return tensor._is_tracer


def is_traced(tensor: Tensor) -> bool:
    """By autotape or by JAX."""
    return tensor._is_tracer or (tensor._log is not None and tensor._log.is_trace)


def is_pending(tensor: Tensor) -> bool:
    return tensor._log is not None


def is_dropped(tensor: Tensor) -> bool:
    """Whether a memory limit has taken its value, which will be computed again."""
    return type(value := tensor._value) is Cell and value.value is None


def exchange_value(tensor: Tensor, equal_to: Callable[[Any], Any]) -> None:
    """If it has an array, holds `equal_to(array)` in its place."""
    if (value := tensor._value) is not None and type(value) is not Cell:
        tensor._value = equal_to(value)


def storage_key(tensor: Tensor) -> Hashable:
    """Equal for tensors that share a value."""
    return tensor._storage_key()


def is_recorded(tensor: Tensor) -> bool:
    """Whether any recorder has a node for it."""
    return tensor._has_nodes
