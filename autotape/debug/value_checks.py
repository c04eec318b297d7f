"""What counts as a bad value, and what is said about one."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.errors import NumericsError, OutOfRangeError
from autotape.runtime.checks import Check, Value


@dataclasses.dataclass(frozen=True)
class Finite(Check):
    """Its one value has no NaN and no inf."""

    message: str
    location: str

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        return ~xp.isfinite(arrays[0]).all()

    def error(self, values: Sequence[Value]) -> Exception:
        found = _first(values[0], ~np.isfinite(values[0].array))
        return NumericsError(
            f"{self.message}: check_numerics at {self.location} found {found}. Run under "
            "at.detect_anomalies() to find the op that made it."
        )


@dataclasses.dataclass(frozen=True)
class InRange(Check):
    """Its one value has only integers in `[low, high)`."""

    subject: str
    low: int
    high: int
    location: str

    def _outside(self, indices: Any) -> Any:
        indices = indices.astype(np.int8) if indices.dtype == bool else indices
        limits = np.iinfo(indices.dtype)  # A bound that the dtype cannot hold would wrap around.
        return (indices < max(self.low, limits.min)) | (
            indices > min(self.high - 1, limits.max) if self.high else True
        )

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        return self._outside(arrays[0]).any()

    def error(self, values: Sequence[Value]) -> Exception:
        found = _first(values[0], self._outside(values[0].array))
        return OutOfRangeError(
            f"{self.subject} out of range for size {self.high} at {self.location}: {found}. Use "
            f"values from {self.low} to {self.high - 1}."
        )


@dataclasses.dataclass(frozen=True)
class MakesNoNaN(Check):
    """Its values are an op's `results` outputs, then its inputs. It may pass a NaN on."""

    subject: str
    results: int
    elementwise: bool
    inf_counts: bool

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        flags = (self._bad(xp, array).any() for array in arrays[: self.results])
        return functools.reduce(xp.logical_or, flags)

    def _bad(self, xp: Any, array: Any) -> Any:
        return ~xp.isfinite(array) if self.inf_counts else xp.isnan(array)

    def error(self, values: Sequence[Value]) -> Exception | None:
        inputs = values[self.results :]
        for result in values[: self.results]:
            bad = self._bad(np, result.array)
            for x in inputs:
                bad = bad & ~_reaching(self._bad(np, x.array), x, result, self.elementwise)
            if bad.any():
                return NumericsError(
                    f"{self.subject} made {_first(result, bad)}."
                    f"{_there('Its inputs', inputs, result, bad, self.elementwise)} "
                    f"{self._remedy(inputs)}"
                )
        return None

    def _remedy(self, inputs: Sequence[Value]) -> str:
        if self.inf_counts:
            return "The gradient overflowed: scale the loss down, or use a wider dtype."
        if any(np.isinf(x.array).any() for x in inputs):
            return (
                "An input holds inf, from a mask or an overflow. Apply a mask with at.where, and "
                "find an overflow with at.check_numerics."
            )
        return "Keep its inputs in its domain, with at.where or at.clip before the op."


@dataclasses.dataclass(frozen=True)
class FiniteGradient(Check):
    """Its values are a rule's result, the `incoming` gradients, and what the rule had saved."""

    subject: str
    incoming: int
    elementwise: bool

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        return ~xp.isfinite(arrays[0]).all()

    def error(self, values: Sequence[Value]) -> Exception | None:
        result, incoming = values[0], values[1 : 1 + self.incoming]
        saved = values[1 + self.incoming :]
        bad = ~np.isfinite(result.array)
        for g in incoming:
            bad = bad & ~_reaching(~np.isfinite(g.array), g, result, self.elementwise)
        unreached = np.False_
        if self.elementwise:
            unreached = _reaching(incoming[0].array == 0, incoming[0], result, True)
        for x in saved:  # A NaN that was masked out should not come back as a gradient.
            bad = bad & (unreached | ~_reaching(np.isnan(x.array), x, result, self.elementwise))
        if not bad.any():
            return None
        if (bad & unreached).ravel()[np.argmax(bad)]:
            remedy = (
                "The gradient that reached it there is exactly 0, though nothing masks it, and 0 "
                "times a slope that is not finite is NaN. Simplify the function, or keep the op's "
                "input away from that point. If 0 is the right limit, use Tape(nan_safe=True)."
            )
        else:
            remedy = (
                "Its slope there is not finite, or the gradient overflowed. Keep its inputs away "
                "from that point, for example by adding a small epsilon."
            )
        there = _there("The values that it saved", saved, result, bad, self.elementwise)
        return NumericsError(f"{self.subject} made {_first(result, bad)}.{there} {remedy}")


def _reaching(flags: np.ndarray, x: Value, result: Value, elementwise: bool) -> Any:
    """For each element of `result`, whether a flagged element of `x` may have gone into it."""
    aligned = _aligned(flags, x, result) if elementwise else None
    return flags.any() if aligned is None else aligned


def _aligned(array: np.ndarray, x: Value, result: Value) -> np.ndarray | None:
    """An array laid out as `x`, broadcast to `result`; None if it does not fit."""
    batches = [a for a in result.spec.axes if not a.across_devices]
    leading = [axis.size if axis in x.spec.axes else 1 for axis in batches]
    shape = (*leading, *[1] * (result.spec.ndim - x.spec.ndim), *x.spec.shape)
    try:
        return np.broadcast_to(array.reshape(shape), result.array.shape)
    except ValueError:
        return None


def _first(value: Value, bad: np.ndarray) -> str:
    index = tuple(map(int, np.unravel_index(np.argmax(bad), value.array.shape)))
    batches = len(index) - value.spec.ndim
    number = value.array[index]
    text = f"{'NaN' if np.isnan(number) else number} at index {index[batches:]} of {value.spec}"
    text += f", in batch element {index[:batches]}" if batches else ""
    return f"{text} ({np.count_nonzero(bad)} of {value.array.size} elements)"


def _there(
    subject: str, inputs: Sequence[Value], result: Value, bad: np.ndarray, elementwise: bool
) -> str:
    """A sentence that gives an elementwise op's inputs at the first bad element."""
    aligned = [_aligned(x.array, x, result) for x in inputs if elementwise]
    numbers = [str(x.flat[np.argmax(bad)]) for x in aligned if x is not None]
    return f" {subject} there: {', '.join(numbers)}." if numbers else ""
