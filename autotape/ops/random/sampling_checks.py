"""Refuses bad parameters of discrete draws, whose results have no NaN to show them with."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.ir.forms.rules import default_int
from autotape.ops.arguments import on_host
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import at_least_float32
from autotape.runtime.checks import Check, Value, guard, run_check
from autotape.runtime.dispatch import execute
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, host_value, spec_of


class _Requirement(Check):
    def message(self) -> str:
        raise NotImplementedError

    def holds(self, xp: Any, x: Any) -> Any:
        """A boolean scalar. The first axes of `x` may be batches."""
        raise NotImplementedError

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        return ~self.holds(xp, arrays[0])

    def error(self, values: Sequence[Value]) -> Exception | None:
        # Under `jax.vmap`, it is asked about good values too.
        return None if self.holds(np, values[0].array) else InvalidArgumentError(self.message())

    def enforce(self, x: Tensor) -> Tensor:
        """`x`, checked. In a trace, the check runs only if what this gives is used."""
        if on_host(x):
            if not self.holds(np, np.asarray(host_value(x), x.dtype)):
                raise InvalidArgumentError(self.message())
        elif current_trace() is not None:
            return execute(guard(self, spec_of(x)), [x])[0]
        else:
            run_check(self, [x])
        return x


@dataclasses.dataclass(frozen=True)
class Between(_Requirement):
    subject: str
    low: float
    high: float
    includes_low: bool = True

    def message(self) -> str:
        start = f"from {self.low}" if self.includes_low else f"above {self.low}, and up"
        return f"{self.subject} is NaN or out of range. Use finite values {start} to {self.high}."

    def holds(self, xp: Any, x: Any) -> Any:
        x = at_least_float32(x)
        above = x >= float(self.low) if self.includes_low else x > float(self.low)
        return (above & (x <= float(self.high)) & xp.isfinite(x)).all()


@dataclasses.dataclass(frozen=True)
class Weights(_Requirement):
    """Probabilities along the last axis, which need not sum to 1."""

    nonzero: int

    def message(self) -> str:
        return (
            "choice got a p that is NaN, infinite or negative, or has too few non-zero values. "
            f"Give finite probabilities, at least {self.nonzero} of them above 0."
        )

    def holds(self, xp: Any, p: Any) -> Any:
        p = at_least_float32(p)
        # A NaN makes the sum NaN.
        total, lowest = p.sum(-1), p.min(initial=0)
        enough = total > 0 if self.nonzero == 1 else (p > 0).sum(-1) >= self.nonzero
        valid = enough & (total < np.inf) & (lowest >= 0)
        return valid.all() if valid.ndim else valid


@dataclasses.dataclass(frozen=True)
class TopLogits(_Requirement):
    """The largest logit of each row."""

    def message(self) -> str:
        return (
            "categorical got a row of logits that has a NaN or inf, or only -inf. Give each row "
            "at least one finite logit, and -inf for the classes that it rules out."
        )

    def holds(self, xp: Any, x: Any) -> Any:
        return xp.isfinite(x).all()


@dataclasses.dataclass(frozen=True)
class _AllTrue(_Requirement):
    complaint: str

    def message(self) -> str:
        return self.complaint

    def holds(self, xp: Any, x: Any) -> Any:
        return x.all()


def count(subject: str) -> Between:
    """For a number of trials or a mean, of which the draw must fit in an integer."""
    return Between(subject, 0, int(np.iinfo(default_int()).max))


def checked_low(low: Tensor, high: Tensor, dtype: np.dtype, endpoint: bool) -> Tensor:
    """`low`, after checking that the bounds fit in `dtype` and enclose an integer."""
    bounds: list[Any] = [low, high]
    if is_known := on_host(low) and on_host(high):
        bounds = [np.asarray(host_value(x), x.dtype) for x in (low, high)]
    first, top = (x.astype(np.int32) if x.dtype == bool else x for x in bounds)
    last = top if endpoint else top - 1
    with np.errstate(invalid="ignore"):
        valid = (first.astype(dtype) <= last.astype(dtype)) & (last <= top)  # 0 - 1 may wrap.
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for x in (first, last):
        if x.dtype.kind in "iu":
            own = np.iinfo(x.dtype)
            floor, ceiling = map(x.dtype.type, (max(lowest, own.min), min(highest, own.max)))
            valid &= (x >= floor) & (x <= ceiling)
        else:
            valid &= (x >= float(lowest)) & (x <= float(highest)) & (abs(x) < np.inf)
    requirement = _AllTrue(
        "integers got an empty range, or a bound that is NaN or out of range. Make high larger "
        f"than low, and keep both within {dtype}."
    )
    if not is_known:
        return where(requirement.enforce(valid), low, low.dtype.type(0))
    if not valid.all():
        raise InvalidArgumentError(requirement.message())
    return low
