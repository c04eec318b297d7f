"""What the engine knows of mutable arrays, which `autotape.numpy` builds on immutable tensors.

A write replaces the tensor in an array's `Storage`, so tapes, traces and backends never see one.

A *proxy* is the mutable array that a transformed function gets in place of one of NumPy's own
arrays or a Python float. It behaves as that value would in a plain call: it keeps its dtype under
operators, methods and ops, until it meets a Tensor or a Variable and is converted to a Tensor.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import numpy as np

from autotape import core
from autotape.errors import InvalidArgumentError
from autotape.ir.settings import in_64_bits
from autotape.runtime.state import local, recorders_elsewhere
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.widths import (
    WIDE_DTYPES,
    Widens,
    at_own_width,
    has_wide_coordinates,
    keeps_64_bits,
    may_be_wide,
)
from autotape.support.habits import refuse_torch_keywords

Function = Callable[..., Any]


class Storage(core.StorageFields):
    """What an array shares with its views. A trace that read it depends on its `_version`."""

    __slots__ = ()

    def __init__(self, tensor: Tensor | None) -> None:
        state = local.state
        self.tensor = tensor  # None while NumPy holds the values
        self.was_written = False
        self._version = 0
        self._trace, self._open_axes = state.trace, state.open_axes

    @property
    def is_local(self) -> bool:
        """Whether it was made in the trace that is open now."""
        return self._trace is local.state.trace

    def note_read(self) -> None:
        trace = local.state.trace
        if trace is not None and trace is not self._trace:
            trace.dependencies.add(self)

    def note_write(self) -> None:
        """Called before the values change."""
        trace = local.state.trace
        if trace is not None and trace is not self._trace:
            trace.note_write(self)
        self._version += 1
        self.was_written = True

    def replace(self, tensor: Tensor | None) -> None:
        for axis in () if tensor is None else tensor._spec.axes:
            if not axis.across_devices and axis not in self._open_axes:
                raise InvalidArgumentError(
                    "An array from outside a vmap cannot take a different value for each element "
                    "of the batch. Write into a copy of it, or map over it."
                )
        self.note_write()
        self.tensor = tensor


class Mutable(Operand):
    """An `autotape.numpy` array or scalar, or a proxy."""

    __slots__ = ()
    _storage: Any
    _is_proxy: ClassVar[bool] = False
    # Constructors that `autotape.numpy` registers when the package is imported
    _of: ClassVar[Any]  # A new array of a tensor, or a scalar if the tensor has no axes
    _proxy_of: ClassVar[Any]  # A proxy whose values are those of an array
    _stand_in_for: ClassVar[Any]  # For an instance of a subclass of NumPy's ndarray

    @property
    def _array(self) -> "Mutable":
        """The array that holds the values, which is this one unless it is a proxy."""
        return self

    def _as_data(self) -> Any:
        """It, without the class of a subclass of ndarray. It raises if a meaning would be lost."""
        return self

    def _read_as_operand(self) -> Tensor:
        raise NotImplementedError

    def _like(self, tensor: Tensor) -> Any:
        """`_of`, but a scalar only if this is one."""
        raise NotImplementedError

    @property
    def _axis_order(self) -> tuple[int, ...] | None:
        """Its axes, from the outermost in memory to the innermost, or None for C order."""
        return self._array._axis_order

    def _in_order(self, order: tuple[int, ...] | None) -> Any:
        """For a new array that nothing else refers to: it, or one like it with this order."""
        return self if order is None else Mutable._proxy_of(self._array._in_order(order))

    def _overwrite(self, tensor: Tensor) -> None:
        raise NotImplementedError

    def _pin(self, tracks: Callable[[Tensor], bool], track: Callable[[Tensor], None]) -> Tensor:
        """Gives `track` its value, as a tensor from which all later reads, of any view, come."""
        raise NotImplementedError

    def _last_read(self) -> Tensor:
        """The tensor that ops last got from it, if it still has that value."""
        raise NotImplementedError

    def _current(self) -> Tensor:
        return self._read_as_operand()

    def _read(self) -> Any:
        return self._current()._read()

    def _refuse_if_tracked(self, conversion: str) -> None:
        if self._storage.tensor is not None:
            self._current()._refuse_if_tracked(conversion)
            self._refuse_if_tracked_elsewhere(conversion)

    def _is_tracked_elsewhere(self) -> bool:
        tensor = self._storage.tensor
        return tensor is not None and any(
            [r.tracks_elsewhere(tensor) for r in recorders_elsewhere()]
        )

    def _refuse_plain_use(self, message: str) -> None:
        if self._storage.tensor is not None:
            self._current()._refuse_plain_use(message)
            self._refuse_if_tracked_elsewhere("Taking it for a plain value, as float(x) does,")


def axis_order(layout: np.ndarray) -> tuple[int, ...] | None:
    """The axes, from the outermost in memory to the innermost, or None for C order."""
    if layout.flags.c_contiguous:
        return None
    long = [axis for axis, size in enumerate(layout.shape) if size > 1]
    by_stride = iter(sorted(long, key=lambda axis: -abs(layout.strides[axis])))
    order = tuple([next(by_stride) if axis in long else axis for axis in range(layout.ndim)])
    return None if order == tuple(range(layout.ndim)) else order


def nothing_records() -> bool:
    state = local.state
    return not state.recorders and state.trace is None


def recording_epoch() -> object:
    """A value that changes whenever a recorder or a trace begins or ends."""
    return local.state.epoch


def lowered(nest: Any) -> Any:
    """The nest with a tensor of the same dtype in place of each mutable array."""
    if isinstance(nest, Mutable):
        return nest._array._read_as_operand()
    return jax.tree.map(
        lambda x: x._array._read_as_operand() if isinstance(x, Mutable) else x, nest
    )


def as_operands(nest: Any) -> Any:
    """`lowered`, except that a proxy is converted as an op converts NumPy's data."""
    return jax.tree.map(lambda x: x._read_as_operand() if isinstance(x, Mutable) else x, nest)


def is_array(value: Any) -> bool:
    """Whether it is an `autotape.numpy` array or scalar, and not a proxy."""
    return isinstance(value, Mutable) and not value._is_proxy


def is_proxy(value: Any) -> bool:
    return isinstance(value, Mutable) and value._is_proxy


def raised(nest: Any) -> Any:
    """The nest with a new mutable array in place of each tensor."""
    return jax.tree.map(lambda x: Mutable._of(x) if type(x) is Tensor else x, nest)


def last_read(operand: Any) -> Any:
    return operand._last_read() if isinstance(operand, Mutable) else operand


def like(model: Any, tensor: Any) -> Any:
    """A tensor, or None, as a mutable array if `model` is one."""
    return model._like(tensor) if isinstance(model, Mutable) and tensor is not None else tensor


_ORDINARY = frozenset({Tensor, int, float, bool, str, type(None), np.ndarray})


def holds_mutables(items: Iterable[Any]) -> bool:
    for item in items:
        if type(item) not in _ORDINARY and (
            isinstance(item, Mutable) or (isinstance(item, list | tuple) and holds_mutables(item))
        ):
            return True
    return False


def on_mutables(
    function: Function, args: tuple, kwargs: dict[str, Any], widens: Widens = Widens.DATA
) -> Any:
    """Calls a function of tensors, with 64-bit types, and gives its results as mutable arrays.

    If its only mutable operands are proxies, it is as wide as a call on NumPy's data would be. A
    wide one gives proxies if they meet no Tensor or Variable. Any other gives tensors.
    """
    leaves = jax.tree.leaves((args, kwargs))
    operands = [x for x in leaves if isinstance(x, Operand | jax.Array)]
    if any(map(is_proxy, operands)) and not any(map(is_array, operands)):
        is_wide = keeps_64_bits(leaves, widens) and any(x.dtype in WIDE_DTYPES for x in operands)
        if is_wide and all(map(is_proxy, operands)):
            args, kwargs = jax.tree.map(lambda x: x._array if is_proxy(x) else x, (args, kwargs))
            results = on_mutables(function, args, kwargs)
            return jax.tree.map(lambda y: Mutable._proxy_of(y) if is_array(y) else y, results)
        is_wide = is_wide or has_wide_coordinates(leaves, widens)
        args, kwargs = (lowered if is_wide else as_operands)((args, kwargs))
        return at_own_width(function, args, kwargs, widens)

    def call() -> Any:
        positional, named = lowered((args, kwargs))
        return raised(function(*positional, **named))

    return in_64_bits(call)


def taking_mutables(function: Function, widens: Widens = Widens.DATA) -> Function:
    """`function`, called through `on_mutables` or `at_own_width` if its operands need that."""

    def either(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and _ORDINARY.issuperset(map(type, args)):
            if may_be_wide(args):
                return at_own_width(function, args, kwargs, widens)
            return function(*args)
        try:
            if holds_mutables(args) or holds_mutables(kwargs.values()):
                return on_mutables(function, args, kwargs, widens)
            if may_be_wide((*args, *kwargs.values())):
                return at_own_width(function, args, kwargs, widens)
            return function(*args, **kwargs)
        except TypeError:
            refuse_torch_keywords(function, kwargs)
            raise

    # Tracebacks and explanations name the function that the user called by its code.
    either.__code__ = either.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(either)
