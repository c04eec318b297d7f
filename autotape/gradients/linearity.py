"""Checks that a user's rule is linear in its gradient, since only then has it a transpose."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autotape.errors import UnimplementedError
from autotape.gradients.conform import one_per_input
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.plan import (
    BuiltinPlan,
    CallPlan,
    FactoryPlan,
    Mask,
    NotDifferentiablePlan,
    PassOptions,
    Plan,
    default_plan,
    plan_for,
)
from autotape.gradients.registry import GradientRegistry, default_registry
from autotape.gradients.tracker import Tracker
from autotape.ir.caches import Cache
from autotape.ir.call import Call
from autotape.runtime.state import active_recorders, recording_only, unobserved
from autotape.runtime.tensor import Operand, Tensor, can_be_computed, host_value, spec_of


class NotLinearError(UnimplementedError):
    """Forward mode met a rule that has no transpose."""


class _Probe(Tracker):
    """Follows what a rule computes from its gradients."""

    def __init__(self, rule: Plan, registry: GradientRegistry) -> None:
        super().__init__(registry)
        self._rule = rule
        self._zeros: dict[int, Tensor] = {}  # By id; the tensor keeps it unique
        self.offsets: list[Tensor] = []  # What it adds to, or mixes with, the gradient
        self.has_opaque_ops = False

    def refusal(self, reason: str) -> Exception:
        return NotLinearError(
            f"Forward mode transposes the rule of {self._rule.name} ({self._rule.origin}), but "
            f"that rule is not linear in its gradient: it {reason}. Use reverse mode, or a rule "
            "that only scales, moves and adds up the gradient."
        )

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        tracked = tuple(map(self.tracks, inputs))
        if any(tracked):
            if not (
                _host_op_is_linear(plan_for(self.registry, call, tracked), [*inputs, *outputs])
                if call.op.run_on_host
                else _is_linear(call, tracked)
            ):
                raise self.refusal(f"applies {call.op.name} to it")
            for output in outputs:
                self.watch(output)
            if not _has_constant_slope(call, tracked):
                self.has_opaque_ops = True
            elif _is_additive(call):
                pairs = zip(inputs, tracked, strict=True)
                self.offsets += [x for x, t in pairs if not t and not self.is_zero(x, call)]
        elif call.op.name == "Zeros" or (
            inputs and _is_additive(call) and all(self.is_zero(x, call) for x in inputs)
        ):
            self._zeros.update((id(output), output) for output in outputs)

    def is_zero(self, x: Tensor, call: Call | None = None) -> bool:
        """Whether `x` is known to add nothing, without computing it. Masks and indices do not."""
        if spec_of(x).host_scalar and (number := host_value(x)) is not None:
            if spec_of(x).inexact or call is None or call.op.traits.elementwise:
                return not number or isinstance(number, bool)
        return id(x) in self._zeros or not spec_of(x).inexact

    def record_function(
        self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> None:
        if plan.call is not None:
            self.record(plan.call, inputs, outputs)
        elif any(map(self.tracks, inputs)):  # A custom gradient, whose body was checked op by op
            for output in outputs:
                self.watch(output)

    def note_export(self, operand: Any) -> None:
        if self.tracks(operand):
            raise self.refusal("reads its value on the host")


def is_checking_a_rule() -> bool:
    return any(isinstance(recorder, _Probe) for recorder in active_recorders())


def run_if_linear(
    plan: Plan, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions
) -> Sequence[Any]:
    probe = _Probe(plan, options.registry)
    try:
        for gradient in gradients:
            if gradient is not None:
                probe.watch(gradient)
        with recording_only((probe, *active_recorders())):
            results = one_per_input(plan, plan.run(saved, gradients, wanted, options))
        for result, want in zip(results, wanted, strict=True):
            if want and _has_constant_term(result, probe):
                raise probe.refusal("returns a term that does not depend on it")
        return results
    finally:
        probe.release()


def _has_constant_term(result: Any, probe: _Probe) -> bool:
    """The gradients are stand-in zeros here, so a linear rule gives only zeros and NaNs."""
    if not isinstance(result, Operand):
        return isinstance(result, np.ndarray | np.generic | jax.Array | float | int) and bool(
            np.any(result)
        )
    tensor = result._current()
    suspects = probe.offsets if probe.tracks(tensor) else [] if probe.is_zero(tensor) else [tensor]
    if not suspects and not probe.has_opaque_ops:
        return False
    value = _value_if_known(tensor)
    if value is not None:
        return bool(np.any((value != 0) & ~np.isnan(value)))
    # In a trace, what cannot be shown to be zero is taken not to be.
    return any((known := _value_if_known(x)) is None or np.any(known) for x in suspects)


def _value_if_known(tensor: Tensor) -> np.ndarray | None:
    if not can_be_computed(tensor):
        return None
    value = tensor._stored()
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value)


def _is_additive(call: Call) -> bool:
    """Whether it is linear in all its float inputs together, as Add is and Mul is not."""
    plan = default_plan(call)
    specs = call.inputs + call.outputs
    if not isinstance(plan, BuiltinPlan):
        return False
    scales = (
        specs[i].inexact or specs[i].host_scalar and call.op.traits.elementwise for i in plan.saves
    )
    return not any(scales)


_verdicts: Cache[bool] = Cache("linearity verdicts", 4096)


def _is_linear(call: Call, tracked: tuple[bool, ...]) -> bool:
    plan = plan_for(default_registry, call, tracked)
    if isinstance(plan, NotDifferentiablePlan) or not plan.has_gradient:
        return False
    if _has_constant_slope(call, tracked):
        return True
    verdict = _verdicts.get((call, tracked))
    return (
        _verdicts.put((call, tracked), _transposes(call, tracked)) if verdict is None else verdict
    )


class _Dependence(Tracker):
    """Follows what is computed from some tensors."""

    was_read = False

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.record_function(None, inputs, outputs, None)

    def record_function(
        self, plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> None:
        if any(map(self.tracks, inputs)):
            for output in outputs:
                self.watch(output)

    def note_export(self, operand: Any) -> None:
        self.was_read |= self.tracks(operand)


def _host_op_is_linear(plan: CallPlan, tensors: Sequence[Tensor]) -> bool:
    """Its kernel cannot be looked into, so its rule must show that its slope is constant."""
    if not isinstance(plan, FactoryPlan | BuiltinPlan):
        return False
    if (verdict := _verdicts.get(plan)) is not None:
        return verdict
    dependence, tensors = _Dependence(default_registry), [x._alias() for x in tensors]
    try:
        for x, varies in itertools.zip_longest(tensors, plan.tracked, fillvalue=True):
            if varies:
                dependence.watch(x)  # type: ignore[arg-type]
        with recording_only((dependence,)), unobserved():
            saved, seeds = [tensors[i] for i in plan.saves], list(map(zeros_for, plan.outputs))
            options = PassOptions(default_registry)
            slopes = one_per_input(plan, plan.run(saved, seeds, plan.tracked, options))
            verdict = not dependence.was_read and not any(
                slope is None or (isinstance(slope, Operand) and dependence.tracks(slope._current()))
                for slope in itertools.compress(slopes, plan.tracked)
            )
    finally:
        dependence.release()
    return _verdicts.put(plan, verdict)


def _has_constant_slope(call: Call, tracked: tuple[bool, ...]) -> bool:
    """Whether its own rule needs neither these inputs nor the output."""
    plan = plan_for(default_registry, call, tracked)
    return isinstance(plan, BuiltinPlan) and all(
        i < len(tracked) and not tracked[i] for i in plan.saves
    )


def _transposes(call: Call, tracked: tuple[bool, ...]) -> bool:
    def transposed(*arrays: Any) -> Any:
        def restricted(*varied: Any) -> list[Any]:
            supply = iter(varied)
            inputs = [next(supply) if t else x for x, t in zip(arrays, tracked, strict=True)]
            outputs = zip(call.emit(*inputs), call.outputs, strict=True)
            return [y for y, spec in outputs if spec.inexact]

        varied = [x for x, t in zip(arrays, tracked, strict=True) if t]
        return jax.linear_transpose(restricted, *varied)(restricted(*varied))

    specs = [spec.replace(shape=spec.stored_shape[bool(spec.across) :]) for spec in call.inputs]
    try:
        jax.eval_shape(transposed, *(spec.abstract() for spec in specs))
    except Exception:  # JAX refuses a nonlinear function with errors of many types.
        return False
    return True
