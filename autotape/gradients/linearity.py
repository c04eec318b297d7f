"""Checks that a user's rule is linear in its gradient, since only then has it a transpose."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autotape.errors import NotLinearError
from autotape.gradients.conform import one_per_input
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.dependence import Dependence, Step, Tensors
from autotape.gradients.nan_safe import is_guard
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
from autotape.gradients.registry import default_registry
from autotape.ir.caches import Cache
from autotape.ir.call import Call
from autotape.runtime.state import active_recorders, current_trace, recording_only, unobserved
from autotape.runtime.tensor import Operand, Tensor, can_be_computed, host_value, spec_of


def is_checking_a_rule() -> bool:
    """Whether a rule is running on placeholder gradients, whose values it must not read."""
    return any(isinstance(r, Dependence) and r.on_export for r in active_recorders())


def run_if_linear(
    plan: Plan, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions
) -> Sequence[Any]:
    """Runs the rule, and then checks the record of what it did with its gradients."""

    def refuse_export(record: Dependence) -> None:
        raise _not_linear(plan, "reads its value on the host")

    record = Dependence(
        [gradient for gradient in gradients if gradient is not None],
        keeps=_tensors_to_check,
        through_cuts=True,
        on_export=refuse_export,
        registry=options.registry,
    )
    try:
        try:
            with recording_only((record, *active_recorders())):
                results = one_per_input(plan, plan.run(saved, gradients, wanted, options))
        except Exception:  # If a nonlinear op came first, that is the error to report.
            _refuse_nonlinear_ops(plan, record.steps, options)
            raise
        _refuse_nonlinear_ops(plan, record.steps, options)
        if any(_has_constant_term(y, record) for y in itertools.compress(results, wanted)):
            raise _not_linear(plan, "returns a term that does not depend on it")
        return results
    finally:
        record.release()


def _not_linear(rule: Plan, reason: str) -> Exception:
    return NotLinearError(
        f"Forward mode transposes the rule of {rule.name} ({rule.origin}), but "
        f"that rule is not linear in its gradient: it {reason}. Use reverse mode, or a rule "
        "that only scales, moves and adds up the gradient."
    )


def _tensors_to_check(
    call: Call, dependent: tuple[bool, ...], inputs: Tensors, outputs: Tensors
) -> Tensors:
    """A host op's tensors, what is added to a gradient, and in a trace what may be zeros."""
    if not any(dependent):
        may_give_zeros = call.op.name == "Zeros" or (inputs and _is_additive(call))
        return (*inputs, *outputs) if may_give_zeros and current_trace() is not None else ()
    if call.op.run_on_host:
        return (*inputs, *outputs)
    others = [x for x, is_dependent in zip(inputs, dependent, strict=True) if not is_dependent]
    return others if others and _is_additive(call) else ()


def _refuse_nonlinear_ops(rule: Plan, steps: Sequence[Step], options: PassOptions) -> None:
    for call, dependent, kept in steps:
        if any(dependent) and not (
            _host_op_is_linear(plan_for(options.registry, call, dependent), kept)
            if call.op.run_on_host
            else _is_linear(call, dependent)
        ):
            raise _not_linear(rule, f"applies {call.op.name} to it") from None


def _has_constant_term(result: Any, record: Dependence) -> bool:
    """The gradients are placeholder zeros here, so a linear rule gives only zeros and NaNs."""
    if not isinstance(result, Operand):
        return isinstance(result, np.ndarray | np.generic | jax.Array | float | int) and bool(
            np.any(result)
        )
    tensor, zeros = result._current(), _known_zeros(record.steps)
    on_gradients = [step for step in record.steps if any(step.dependent)]
    if record.is_dependent(tensor):
        offsets = [
            x
            for call, dependent, kept in on_gradients
            if kept and _has_constant_slope(call, dependent) and _is_additive(call)
            for x in kept
            if not record.is_dependent(x) and not _is_zero(x, zeros, call)
        ]
    else:
        offsets = [] if _is_zero(tensor, zeros) else [tensor]
    if not offsets and all(_has_constant_slope(s.call, s.dependent) for s in on_gradients):
        return False
    value = _value_if_known(tensor)
    if value is not None:
        return bool(np.any((value != 0) & ~np.isnan(value)))
    # In a trace, an offset counts as nonzero unless it can be shown to be zero.
    return any((known := _value_if_known(x)) is None or np.any(known) for x in offsets)


def _known_zeros(steps: Sequence[Step]) -> set[int]:
    """The ids of the tensors that were made as zeros, or by moving and adding up zeros."""
    zeros: set[int] = set()
    for call, dependent, kept in steps:
        inputs, outputs = kept[: len(dependent)], kept[len(dependent) :]
        if not any(dependent) and all(_is_zero(x, zeros, call) for x in inputs):
            zeros.update(map(id, outputs))
    return zeros


def _is_zero(x: Tensor, zeros: set[int], call: Call | None = None) -> bool:
    """Whether `x` is known to add nothing, without computing it. Masks and indices add nothing."""
    if spec_of(x).host_scalar and (number := host_value(x)) is not None:
        if spec_of(x).inexact or call is None or call.op.traits.elementwise:
            return not number or isinstance(number, bool)
    return id(x) in zeros or not spec_of(x).inexact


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
    if _has_constant_slope(call, tracked) or is_guard(call):  # A guard only replaces inf and NaN.
        return True
    verdict = _verdicts.get((call, tracked))
    return (
        _verdicts.put((call, tracked), _transposes(call, tracked)) if verdict is None else verdict
    )


def _host_op_is_linear(plan: CallPlan, tensors: Sequence[Tensor]) -> bool:
    """Its kernel cannot be looked into, so its rule must show that its slope is constant."""
    if not isinstance(plan, FactoryPlan | BuiltinPlan):
        return False
    if (verdict := _verdicts.get(plan)) is not None:
        return verdict
    tensors = [x._alias() for x in tensors]
    varies = itertools.chain(plan.tracked, itertools.repeat(True))  # The outputs follow the inputs.
    record = Dependence(itertools.compress(tensors, varies), through_cuts=True)
    try:
        with recording_only((record,)), unobserved():
            saved, seeds = [tensors[i] for i in plan.saves], list(map(zeros_for, plan.outputs))
            options = PassOptions(default_registry)
            slopes = one_per_input(plan, plan.run(saved, seeds, plan.tracked, options))
            verdict = not record.was_exported and not any(
                slope is None
                or (isinstance(slope, Operand) and record.is_dependent(slope._current()))
                for slope in itertools.compress(slopes, plan.tracked)
            )
    finally:
        record.release()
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
