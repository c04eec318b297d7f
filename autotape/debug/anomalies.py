"""Anomaly detection: checks what each op makes, to stop where a NaN begins."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

from autotape.core import Node
from autotape.debug.origins import UNKNOWN_ORIGIN, Origin
from autotape.debug.value_checks import FiniteGradient, InRange, MakesNoNaN
from autotape.gradients.plan import Plan
from autotape.ir.call import Call, describe
from autotape.runtime.checks import run_check
from autotape.runtime.control import observing
from autotape.runtime.observer import NO_SCOPE, Observer, Scope
from autotape.runtime.state import observed_by, thread_observer
from autotape.runtime.tensor import Tensor, spec_of
from autotape.support.contexts import Context
from autotape.support.location import line_of, user_site


@dataclasses.dataclass(frozen=True)
class Detector(Observer):
    """A thread's observer while it detects anomalies. Each scope swaps in an altered copy."""

    backward: Origin | None = None  # The origin of the ops that the backward pass is calling
    checks_ops: bool = True  # Off inside a rule, which may make a NaN and then mask it
    checks_rules: bool = True  # Off while a pass runs on stand-in gradients

    watches_passes = True

    def key(self) -> Hashable:
        return self.checks_ops, self.checks_rules

    def origin(self) -> Origin:
        return self.backward or Origin(user_site())

    def op_ran(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        results = _inexact(outputs)
        if not (self.checks_ops and inputs and results) or _is_told_to_make_nan(call):
            return
        origin = self.origin()
        subject, elementwise = f"{call}, {origin},", call.op.traits.elementwise
        check = MakesNoNaN(subject, len(results), elementwise, bool(origin.gradient_of))
        run_check(check, [*results, *_inexact(inputs)])

    def indices_used(self, indices: Tensor, low: int, high: int, subject: str) -> None:
        if self.checks_ops and indices.size:
            run_check(InRange(subject, low, high, line_of(user_site())), [indices])

    def looking_away(self) -> Scope:
        return observed_by(Detector(self.backward, checks_ops=False, checks_rules=False))

    def op_recorded(self, node: Node) -> None:
        node.label = self.origin()

    def differentiating(self, plan: Plan, node: Node | None) -> Scope:
        origin = self.origin() if node is None else node.label or UNKNOWN_ORIGIN
        return in_gradient_of(plan.name, origin)

    def running_rule(self) -> Scope:
        return observed_by(dataclasses.replace(self, checks_ops=False))

    def rule_gave(
        self, plan: Plan, position: int, result: Tensor, gradients: Sequence[Any], saved: Any
    ) -> None:
        incoming = [g for g in gradients if g is not None]
        if not self.checks_rules or any(result is g for g in incoming):
            return
        site, names = self.backward or UNKNOWN_ORIGIN
        op = describe(plan.name, plan.inputs)
        subject = f"The gradient of {op} for input {position}, {Origin(site, names[1:])},"
        values = _inexact(saved) if isinstance(saved, tuple | list) else []
        check = FiniteGradient(subject, len(incoming), plan.elementwise)
        run_check(check, [result, *incoming, *values])


def _inexact(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x for x in tensors if spec_of(x).inexact]


def _is_told_to_make_nan(call: Call) -> bool:
    return any(isinstance(value, float) and math.isnan(value) for value in call.attrs.values())


def current_detector() -> Detector | None:
    observer = thread_observer()
    return observer if isinstance(observer, Detector) else None


def in_gradient_of(name: str, origin: Origin) -> Scope:
    """A scope whose ops belong to the gradient of the op `name`, which came from `origin`."""
    detector = current_detector()
    if detector is None:
        return NO_SCOPE
    inner = Origin(origin.site, (name, *origin.gradient_of))
    return observed_by(dataclasses.replace(detector, backward=inner))


def detect_anomalies() -> Context:
    """A context in which this thread raises at the op that makes a NaN, or an inf in a gradient.

    A computed index that is out of range raises too. Every op runs at once and is read, so this is
    slow. A traced function is traced again with checks, and raises when its program has ended.
    """
    return observing(Detector())
