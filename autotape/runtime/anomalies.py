"""Anomaly detection: checks what each op makes, to stop where a NaN begins."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autotape.runtime.alarms import run_check
from autotape.runtime.contexts import Context, context, overriding
from autotape.runtime.location import Site, line_of, user_site
from autotape.runtime.op import Call
from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor
from autotape.runtime.value_checks import InRange, MakesNoNaN


class Origin(NamedTuple):
    """The user's call that led to an op."""

    site: Site | None
    gradient_of: tuple[str, ...] = ()  # The ops whose rules called it, the innermost first

    def __str__(self) -> str:
        parts = "".join(f"in the gradient of {name}, " for name in self.gradient_of)
        if self.site is None:
            return f"{parts}recorded before detect_anomalies began"
        return f"{parts}called at {line_of(self.site)}"


UNKNOWN_ORIGIN = Origin(None)


@dataclasses.dataclass(frozen=True)
class Detector:
    """A thread has one while it detects anomalies. A backward pass swaps it for each op."""

    backward: Origin | None = None  # The origin of the ops that the backward pass is calling
    checks_ops: bool = True  # Off inside a rule, which may make a NaN and then mask it
    checks_rules: bool = True  # Off while a pass runs on stand-in gradients

    def origin(self) -> Origin:
        return self.backward or Origin(user_site())

    def check_op(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        results = [y for y in outputs if y._spec.inexact]
        if not (self.checks_ops and inputs and results) or _is_told_to_make_nan(call):
            return
        origin = self.origin()
        subject = f"{call}, {origin},"
        check = MakesNoNaN(subject, len(results), call.op.elementwise, bool(origin.gradient_of))
        run_check(check, [*results, *(x for x in inputs if x._spec.inexact)])

    def check_range(self, indices: Tensor, low: int, high: int, subject: str) -> None:
        if self.checks_ops and indices.size:
            run_check(InRange(subject, low, high, line_of(user_site())), [indices])


def _is_told_to_make_nan(call: Call) -> bool:
    return any(isinstance(value, float) and math.isnan(value) for value in call.attrs.values())


def detecting(detector: Detector | None) -> Context:
    return overriding(local.state, detector=detector)


def detection_key() -> tuple[bool, bool] | None:
    """What a cached trace depends on: which checks it was given."""
    detector = local.state.detector
    return detector and (detector.checks_ops, detector.checks_rules)


def unchecked() -> contextlib.AbstractContextManager[None]:
    """For code whose values are stand-ins, or are masked before anyone sees them."""
    detector = local.state.detector
    if detector is None:
        return contextlib.nullcontext()
    return detecting(Detector(detector.backward, checks_ops=False, checks_rules=False))


@context
def detect_anomalies() -> Iterator[Any]:
    """A context in which this thread raises at the op that makes a NaN, or an inf in a gradient.

    A computed index that is out of range raises too. Every op runs at once and is read, so this is
    slow. A traced function is traced again with checks, and raises when its program has ended.
    """
    state = local.state
    state.log.flush()  # With no log open, every op takes the general path.
    yield functools.partial(setattr, state, "detector", state.detector)
    state.detector = state.detector or Detector()
