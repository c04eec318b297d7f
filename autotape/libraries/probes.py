"""Looks at a running loop's variables: at their values, and at how they move with one another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape import core
from autotape.errors import CutGradientError
from autotape.gradients.bare_tape import BareTape
from autotape.ir.settings import in_64_bits
from autotape.libraries.values import is_recorded
from autotape.numpy._arrays.array import Proxy, ndarray, of_tensor, scalar, unproxied
from autotape.numpy._arrays.python_numbers import as_float
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import as_tensor, refusing

_storage_of = vars(core.ArrayFields)["_storage"].__get__  # A scalar's attributes are slow to read.
ARRAYS = frozenset({np.ndarray, ndarray, Proxy})
Values = dict[Any, Any]  # A loop's variables, by their keys


def reals(x: Any) -> Any:
    """A float, or an array of its own, or None if it has no real values now."""
    kind = type(x)
    if kind is float:
        return x
    if issubclass(kind, Operand):
        # It is read with no recorder told, since no result is computed from what is read.
        tensor = _storage_of(x).tensor if kind is scalar else as_tensor(x)
        if tensor is not None and not tensor._is_readable():
            return None
        kind = type(x := np.asarray(scalar._values(x) if tensor is None else tensor._stored()))
    if issubclass(kind, float | int | np.floating | np.bool_):
        return float(x)
    if kind is np.ndarray and x.dtype.kind in "biuf" and x.size:
        return x.astype(float) if x.ndim else float(x)
    return None


def size_of(x: Any) -> float:
    """Of its largest element, or NaN if it has no real values."""
    if (values := reals(x)) is None:
        return np.nan
    return float(abs(values).max()) if shape_of(values) else abs(values)


def is_real(x: Any) -> bool:
    """Whether it holds floats, so that adding a zero leaves it what it is."""
    if type(x) is np.ndarray or issubclass(type(x), Operand | np.generic):
        return x.dtype.kind == "f"
    return type(x) is float


def copied(variables: Values) -> Values:
    """As they are now, although the loop may write into their arrays."""
    return {
        k: x.copy() if type(x) in ARRAYS and unproxied(x).ndim else x for k, x in variables.items()
    }


def contents(x: Any) -> Any:
    """An object that stays the same until `x` is replaced or written into."""
    return _storage_of(x).tensor if type(x) is ndarray else x


def is_moving(x: Any) -> bool:
    return issubclass(type(x), Operand) and is_recorded(x)


def anywhere(x: Any) -> bool:
    return bool(x.any() if type(x) is np.ndarray else x)


def shape_of(x: Any) -> tuple[int, ...]:
    return () if type(x) is scalar else getattr(x, "shape", ())


def plus(x: Any, zero: Any) -> Any:
    """`x`, in its own dtype, with the slope of `zero` added to its own."""
    return x + (zero.astype(x.dtype) if shape_of(zero) else as_float(zero[()]))


def uneven_weights(x: Any) -> Any:
    """One for each element, since an iteration may treat equal changes in a special way."""
    shape = shape_of(x)
    return 2 + np.cos(np.arange(x.size)).reshape(shape) if shape else 1.0


def refusing_zero(steering: Any, message: str) -> Any:
    return refusing("a search", [steering], np.float64(-0.0), CutGradientError(message))


class Probe:
    """A zero on a tape of its own. Added to variables, it shows what goes on depending on them."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self._tape = BareTape(persistent=True, watch_accessed_variables=False)
        self._source = as_tensor(np.zeros(shape))._alias()
        self._tape.__enter__()
        self._tape._watch(self._source)
        self.recording = self._tape._recording
        self.zero = of_tensor(self._source, is_scalar=False)

    def reaches(self, x: Any) -> bool:
        return issubclass(type(x), Operand) and self.recording.tracks(as_tensor(x))

    def slope(self, values: Sequence[Any]) -> Any:
        """Of the sum of their elements."""
        targets = [as_tensor(x) for x in values if self.reaches(x)]
        if not targets:
            return np.zeros(self._source.shape)
        with recording_only(()), np.errstate(all="ignore"):
            return in_64_bits(
                lambda: self._tape._gradient(targets, self._source, None, "zero").numpy()
            )

    def slopes(self, x: Any) -> Any:
        """The Jacobian."""
        with recording_only(()), np.errstate(all="ignore"):
            return in_64_bits(
                lambda: self._tape._jacobian(as_tensor(x), self._source, "zero").numpy()
            )

    def looking_away(self) -> Any:
        return recording_only([x for x in active_recorders() if x is not self.recording])

    def close(self) -> None:
        self._tape.__exit__(None, None, None)
        self.recording.release()
