"""The array interface that tensors, Variables and mutable arrays share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from jax.core import Tracer

from autotape.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from autotape.ir.settings import default_device, wide_enough
from autotape.ir.spec import Spec
from autotape.ir.weak_types import typed_as
from autotape.runtime.state import local
from autotape.support.jax_trace import outside_traces
from autotape.support.location import hook_remedy, is_called_by_percent

if TYPE_CHECKING:
    Tensor = Any  # A subclass, which this module cannot import
    Method = Callable[..., "Tensor"]

_NUMBER_HAS_NO_GRADIENT = (
    "A value that is being recorded cannot become a Python number, which would cut the gradient. "
    "float(x), math.exp(x), SciPy's own solvers and `array[i] = x` all ask for one. Use autotape's "
    "ops, autotape.math, or `import autotape.numpy as np`, whose arrays can be written to. If the "
    "cut is meant, use x.numpy()."
)


class Operand:
    """The array interface of tensors and Variables. `autotape.ops` binds the operators."""

    __slots__ = ()
    _spec: Spec
    __array_priority__ = 1000
    __hash__: ClassVar[None] = None  # type: ignore[assignment]

    def _current(self) -> Tensor:
        """The value, with no recorder told of the read."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return self._spec.ndim

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def device(self) -> Any:
        """The `jax.Device` or the `ParallelDevice` that holds the value."""
        if self._spec.across is not None:
            return self._spec.across.device
        return self._spec.device or self._uncommitted_device()

    def _uncommitted_device(self) -> Any:
        """The default device of the time at which the value was made."""
        tensor = self._held()
        return default_device() if tensor is None else tensor._uncommitted_device()

    def _held(self) -> Tensor | None:
        """`_current` as it is outside any trace, or None if that would take work or raise."""
        return None

    def numpy(self) -> np.ndarray:
        """The value as a read-only NumPy array. No gradient flows through it."""
        value = self._read()
        if type(value) is not np.ndarray and isinstance(value, Tracer):
            raise FailedPreconditionError(
                "This tensor is being traced by a JAX transformation, so it has no value yet. "
                "Return `tensor.jax()` from the transformed function and read the result."
            )
        array = np.asarray(value, self._spec.dtype).view()
        array.setflags(write=False)
        return array

    def jax(self) -> jax.Array:
        """The value as a JAX array. No gradient flows through it."""
        value = self._read()
        if isinstance(value, jax.Array):
            return value
        with outside_traces(), wide_enough([self._spec]):
            if (device := self._spec.device or self._uncommitted_device()) == default_device():
                return typed_as(self._spec, value)
            with jax.default_device(device):
                return typed_as(self._spec, value)

    def item(self) -> Any:
        """The only element, as a Python number. No gradient flows through it."""
        if self._spec.size != 1:
            raise InvalidArgumentError(
                f"A tensor of shape {self.shape} is not one number. Index it, or reduce it with "
                "at.sum, at.any or at.all."
            )
        return self.numpy().item()

    def tolist(self) -> Any:
        """The value as nested Python lists. No gradient flows through it."""
        return self.numpy().tolist()

    def _read(self) -> Any:
        tensor = self._current()
        for recorder in local.state.recorders:
            recorder.note_export(self)  # type: ignore[arg-type]
        if tensor._spec.axes:
            raise tensor._spec.axes[-1].unreadable()
        return tensor._stored()

    def _data_for_shape(self, subject: str) -> np.ndarray:
        """The value, for an op whose output's shape depends on it."""
        tensor = self._current()
        if not tensor._is_readable():
            if tensor._failure is not None and not tensor._spec.axes:
                tensor._stored()  # Raises the error that kept it from being computed
            raise UnimplementedError(
                f"{subject} gives a shape that depends on the data, so it cannot be traced, "
                "batched or run on a parallel device. Keep the shape fixed with at.where."
            )
        return tensor.numpy()

    def _refuse_if_tracked(self, conversion: str) -> None:
        operand: Any = self
        for recorder in local.state.recorders:
            recorder.refuse_if_tracked(
                operand,
                f"{conversion} would silently cut the gradient of a tensor that is being recorded. "
                "Use autotape's ops or autotape.numpy on it, or at.lift for a JAX function. If the "
                "cut is intended, call .numpy() or .jax()." + hook_remedy(),
            )

    def _refuse_plain_use(self, message: str) -> None:
        """Raises if a gradient would be lost by taking this for a plain value."""
        for recorder in reversed(local.state.recorders):
            if recorder.refuse_plain_use(self, message):
                break

    def _is_tracked_elsewhere(self) -> bool:
        """Never for a Tensor or a Variable, which a logger's thread must be able to read."""
        return False

    def _refuse_if_tracked_elsewhere(self, conversion: str) -> None:
        if self._is_tracked_elsewhere():
            raise FailedPreconditionError(
                f"This value is being recorded by another thread. {conversion} would silently cut "
                "its gradient. Do that work in the thread that entered the tape or accumulator. If "
                "the cut is meant, as for logging, use x.numpy()."
            )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._refuse_if_tracked("Conversion to a NumPy or JAX array")
        return np.asarray(self.numpy(), dtype, copy=copy)

    def _number(self) -> Any:
        """The only element as a Python number, whether or not it is being recorded."""
        return self.item()

    def __bool__(self) -> bool:
        return bool(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        number = float(self._number())
        state = local.state
        is_watched = state.recorders or state.recorders_elsewhere()
        if is_watched and not is_called_by_percent():  # Printing never raises.
            self._refuse_plain_use(_NUMBER_HAS_NO_GRADIENT + hook_remedy())
        return number

    def __complex__(self) -> complex:
        number = complex(self._number())
        self._refuse_plain_use(_NUMBER_HAS_NO_GRADIENT + hook_remedy())
        return number

    def __index__(self) -> int:
        if self._spec.shape or self._spec.dtype.kind not in "iu":
            raise TypeError(f"Only an integer scalar can be used as an index, not {self._spec}.")
        return self.item()

    def __len__(self) -> int:
        if not self._spec.shape:
            raise TypeError("A 0-d tensor has no length. Use .item() to get its number.")
        return self._spec.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(
            "Items cannot be assigned in place. Write `x = x.at[i].set(v)`, or for a Variable "
            "`x.assign(x.at[i].set(v))`. For arrays that can be written to, `import autotape.numpy "
            "as np`, and write `x = np.array(x)`."
        )

    def __format__(self, format_spec: str) -> str:
        return format(self._number(), format_spec) if format_spec else str(self)

    def _describe(self) -> str:
        tensor = self._current()
        layout = f"shape={self.shape}, dtype={self.dtype.name}"
        if tensor._spec.across is not None and len(tensor._spec.axes) == 1:
            return f"{tensor._spec.across.describe(tensor)}, {layout}"
        if tensor._spec.axes:
            return f"<mapped>, {layout}"
        if not tensor._is_readable():
            return f"<no value>, {layout}"
        values = np.asarray(tensor._stored(), self.dtype)
        return f"{np.array2string(values, separator=', ', prefix='Tensor(')}, {layout}"

    if TYPE_CHECKING:
        __getitem__: Method
        __add__: Method
        __radd__: Method
        __sub__: Method
        __rsub__: Method
        __mul__: Method
        __rmul__: Method
        __truediv__: Method
        __rtruediv__: Method
        __floordiv__: Method
        __rfloordiv__: Method
        __mod__: Method
        __rmod__: Method
        __pow__: Method
        __rpow__: Method
        __matmul__: Method
        __rmatmul__: Method
        __and__: Method
        __rand__: Method
        __or__: Method
        __ror__: Method
        __xor__: Method
        __rxor__: Method
        __lshift__: Method
        __rshift__: Method
        __neg__: Method
        __pos__: Method
        __abs__: Method
        __invert__: Method
        __lt__: Method
        __le__: Method
        __gt__: Method
        __ge__: Method
        __eq__: Method  # type: ignore[assignment]
        __ne__: Method  # type: ignore[assignment]

        def __getattr__(self, name: str) -> Any: ...
