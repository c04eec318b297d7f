"""Steps, which hold values; identities, which gradients reach; and tensors, which hold both."""

import gc
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from autotape.core.reference.calls import Operators
from autotape.core.reference.hooks import hooks


def _gone() -> Any:
    """Stands for a weak reference to something that has died."""


class Step:
    """One value. A pending step with no call is its operand, or with `part` one result of it."""

    identity: Callable[[], "Identity | None"] = staticmethod(_gone)
    stream: Any = None  # The log or the trace that it is pending in
    call: Any = None
    operands: tuple["Step", ...] = ()
    part: int | None = None
    position: int | None = None  # Its slot in a trace's graph
    is_given = False  # Whether the value is the user's own host data
    is_overwriting = False  # Whether its call has begun to write over its first operand
    counted_in: object = None  # The run of a log that has counted its bytes

    def __init__(self, spec: Any, value: Any = None) -> None:
        self.spec = spec
        self.value = value  # An array, a number, a sequence of several results, or a failure

    @property
    def has_failed(self) -> bool:
        return type(self.value) is hooks.failure_type

    def complete(self, value: Any) -> None:
        # One statement with no call in it, so that no interrupt can divide it.
        self.value, self.stream, self.call, self.operands = value, None, None, ()

    def prefer_device_copy(self) -> None:
        """NumPy data gives way to its copy on the device, unless it is the user's integers."""
        known = hooks.device_copies.get(id(self.value))
        if known and known[1] is not None and (self.spec.inexact or not self.is_given):
            self.value = known[1]

    def exported(self) -> Any:
        """The value in C order, as users and XLA expect it."""
        if type(self.value) is np.ndarray and not self.value.flags.c_contiguous:
            self.value = self.value.copy()
        return self.value


class Identity:
    """Lives while a gradient can reach it: through its tensor, or through a later op's node."""

    tensor: Callable[[], Any] = staticmethod(_gone)
    # The outputs of an op that saves them live and die together, as its rule may use any of them.
    siblings: Sequence[weakref.ref] = ()

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self.nodes: list[weakref.ref] = []  # On every tape

    def with_siblings(self) -> tuple[Any, ...]:
        """What to hold in order to keep it alive."""
        return (self, *[sibling() for sibling in self.siblings])


class TensorFields(Operators):
    """The fields of `Tensor`. The rooms above use only the properties, `_spec` and the methods."""

    __slots__ = ("_spec", "_step", "_identities", "__weakref__")
    _spec: Any
    _step: Step
    _identities: tuple[Identity, ...]

    def __new__(cls, *args: Any, **kwargs: Any) -> "TensorFields":
        raise TypeError("Tensor() has no value. Make a tensor with at.asarray.")

    @property
    def _value(self) -> Any:
        """None if it is pending or has failed. It can be set to the same elements elsewhere."""
        return None if self._step.has_failed else self._step.exported()

    @_value.setter
    def _value(self, value: Any) -> None:
        if self._step.stream is None and not self._step.has_failed:
            self._step.value = value

    @property
    def _failure(self) -> Any:
        return self._step.value if self._step.has_failed else None

    @property
    def _log(self) -> Any:
        """The log or the trace that it is pending in, or None."""
        return self._step.stream

    @property
    def _slot(self) -> Any:
        """Its slot in the graph of the trace that it is pending in."""
        return self._step.position

    @property
    def _is_given(self) -> bool:
        return self._step.is_given

    @_is_given.setter
    def _is_given(self, is_given: bool) -> None:
        self._step.is_given = is_given

    @property
    def _is_tracer(self) -> bool:
        return isinstance(self._step.value, hooks.tracer_type)

    @property
    def _has_nodes(self) -> bool:
        identity = self._step.identity()
        return identity is not None and bool(identity.nodes)

    def _storage_key(self) -> Hashable:
        """Equal for tensors that share a value."""
        step = self._step
        while step.operands and step.call is None and step.part is None:
            step = step.operands[0]
        if step.position is not None:
            return id(step.stream), step.position
        return id(step if step.value is None else step.value)

    def _current(self) -> Any:
        return self

    def _alias(self: Any) -> Any:
        """The same value under a new identity, which no recorder tracks."""
        step, log = self._step, hooks.local.state.log
        stream = step.stream
        if stream is not None and step.position is not None:
            return stream.alias(self)
        if stream is log and not log.is_running:
            return tensor_of(log.add_step(step.spec, None, [step]))
        if stream is not None or step.has_failed:
            self._started()
        step.prefer_device_copy()  # A log sees only a Variable's reads, and not its own tensor.
        return new_tensor(step.spec, step.value, step.is_given)


def new_tensor(spec: Any, value: Any, is_given: bool = False) -> Any:
    step = Step(spec, value)
    step.is_given = is_given
    return tensor_of(step)


def tensor_of(step: Step) -> Any:
    """The step's own tensor if that is alive, since traces tell tensors apart by their ids."""
    identity = step.identity() or Identity(step.spec)
    if (tensor := identity.tensor()) is None:
        tensor = tensor_of_value(step)
        tensor._identities = identity.with_siblings()
        step.identity, identity.tensor = weakref.ref(identity), weakref.ref(tensor)
    return tensor


def tensor_of_value(step: Step) -> Any:
    """A tensor that does not keep its identity alive, for a node to hold its own output by."""
    tensor = object.__new__(hooks.tensor_type)
    tensor._spec, tensor._step, tensor._identities = step.spec, step, ()
    return tensor


def identity_of(tensor: TensorFields) -> Identity:
    identity = tensor._step.identity()
    if identity is None:  # It came from `tensor_of_value`, and has outlived the node.
        identity = Identity(tensor._spec)
        tensor._identities, identity.tensor = (identity,), weakref.ref(tensor)
        tensor._step.identity = weakref.ref(identity)
    return identity


def step_count() -> int:
    """For tests of leaks: a number that comes back down once steps and nodes have been freed."""
    return sum(type(each) in (Step, Identity) for each in gc.get_objects())
