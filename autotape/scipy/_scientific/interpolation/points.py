"""Knots and query points, which may be constant, recorded, or without values in a trace or a batch.

Constants are taken as NumPy's own arrays, so that the part of a formula that only they enter runs
in NumPy and stays off the tape.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import ndarray, of_numpy, of_tensor, scalar, unproxied
from autotape.numpy._arrays.conversion import asarray, numpys_asarray
from autotape.numpy._arrays.host import can_be_read, is_plain, substituted, value_of, values_of
from autotape.ops.indexing.subscripts import getitem
from autotape.ops.sorting.searching import searchsorted
from autotape.runtime.checks import Check, Value, run_check
from autotape.runtime.state import active_recorders, current_trace
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import as_tensor, numbers

_DOUBLE = np.dtype(float)


def operand(x: Any) -> Any:
    """NumPy's own array if `x` is constant, and else one of ours. With no axes it is a scalar."""
    if is_plain(x):
        return np.asarray(x._values() if type(x) is ndarray else values_of(x))[()]
    if type(x := unproxied(x)) is scalar:
        return x
    x = asarray(x)
    return x if x.ndim else x[()]


def doubles(x: Any) -> Any:
    """`operand`, as float64 or complex128."""
    x = operand(x)
    return x if x.dtype == _DOUBLE else operand(x.astype(complex if x.dtype.kind == "c" else float))


def shared(x: Any, dtype: Any) -> Any:
    """An array for an object to hold. As in SciPy, it sees later writes into `x` if that fits."""
    return asarray(numpys_asarray(x, dtype))


def as_result(x: Any) -> Any:
    """A new array of ours, since SciPy gives an array even for one point."""
    if type(x) is scalar:
        return of_tensor(x._read_as_operand(), is_scalar=False)
    return x if type(x) is ndarray and x.base is None else _copy(x)


def _copy(x: Any) -> Any:
    return x.copy() if isinstance(x, Operand) else of_numpy(np.array(x))


def is_known(x: Any) -> bool:
    """Whether Python may branch on the values of an `operand`."""
    return not isinstance(x, Operand) or (current_trace() is None and can_be_read(x))


def may_hold(mask: Any) -> bool:
    """False only if no element is true, so that the usual case can skip the ops for a rare one."""
    return not is_known(mask) or bool(mask.any() if mask.ndim else mask)


@dataclasses.dataclass(frozen=True)
class _NoneTrue(Check):
    message: str

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        return xp.any(arrays[0])

    def error(self, values: Sequence[Value]) -> Exception:
        return InvalidArgumentError(self.message)


def refuse_if(mask: Any, message: str) -> None:
    """Raises a ValueError if an element is true: now, or when the traced function runs."""
    if not is_known(mask):
        in_64_bits(run_check, _NoneTrue(message), [as_tensor(mask)])
    elif may_hold(mask):
        raise InvalidArgumentError(message)


def sampled(nest: Any) -> Any:
    """Values for SciPy to check the arguments with. Zeros stand for those that are not known."""

    def sample(x: Any) -> Any:
        return np.array(numbers(x) if is_plain(x) or is_known(x) else np.zeros(x.shape, x.dtype))[
            ()
        ]

    return substituted(nest, sample)


def sampled_knots(x: Any, may_repeat: bool = False) -> Any:
    """Likewise. Knots that are not known must turn out to increase."""
    if is_known(x := operand(x)):
        return sampled(x)
    steps = np.diff(x.ravel())
    message = "Knots that are traced or batched must be in increasing order. Sort them first."
    refuse_if(~(steps >= 0 if may_repeat else steps > 0), message)
    return np.arange(x.size, dtype=x.dtype).reshape(x.shape)


def search(knots: Any, x: Any, low: int, high: int, side: Any = "right") -> Any:
    """`searchsorted`, clipped to `low` and `high`, as an index for `picked`."""
    if not isinstance(x, Operand) and not isinstance(knots, Operand):
        return np.minimum(np.maximum(knots.searchsorted(x, side), low), high)
    is_on_host = is_known(x) and is_known(knots) and not _may_be_replayed(x)
    if is_on_host and not x.ndim:
        while low < high:  # A few comparisons of scalars cost much less than one op on the array.
            middle = (low + high) // 2
            if x < knots[middle] if side == "right" else x <= knots[middle]:
                high = middle
            else:
                low = middle + 1
        return low
    found = of_tensor(in_64_bits(searchsorted, as_tensor(knots), as_tensor(x), side))
    return np.minimum(np.maximum(value_of(found) if is_on_host else found, low), high)


def _may_be_replayed(x: Any) -> bool:
    """Whether a recorder other than a tape follows it, as a solver's does its time and state.

    The same ops then serve every interval, if Python does not read which one the point lies in.
    """
    others = [recorder for recorder in active_recorders() if not recorder.differentiates]
    return bool(others) and isinstance(x, Operand) and any(r.tracks(as_tensor(x)) for r in others)


def picked(a: Any, *index: Any) -> Any:
    """`a[index]`, without reading an index that an op computed."""
    if not any([isinstance(i, Operand) for i in index]):
        return a[index]
    items = tuple(i if isinstance(i, slice) else as_tensor(i) for i in index)
    return of_tensor(in_64_bits(getitem, as_tensor(a), items))


def widened(x: Any, count: int) -> Any:
    """With `count` more axes at the end, to broadcast against values that are not scalars."""
    return x[(..., *[None] * count)] if count and np.ndim(x) else x


def filled(mask: Any, fill: Any, values: Any) -> Any:
    """`values`, with `fill` at the points that the mask of their first axes selects."""
    if not may_hold(mask):
        return values
    return np.where(widened(mask, values.ndim - mask.ndim), fill, values)


def clamped(x: Any, start: Any, end: Any) -> Any:
    """Unlike `clip`, it leaves all of the slope to a point that lies on an end."""
    return operand(filled(x < start, start, filled(x > end, end, x)))


def wrapped(x: Any, start: Any, end: Any) -> Any:
    """The same point of the period from `start` to `end`."""
    return start + (x - start) % (end - start)


def placed(values: Any, count: int, axis: int) -> Any:
    """The result, with its first `count` axes, which are the points', where the data had `axis`."""
    if axis and count:
        values = np.moveaxis(values, range(count), range(axis, axis + count))
    return as_result(values)
