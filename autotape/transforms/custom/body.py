"""Finds what the body of a custom gradient uses besides its arguments."""

from collections.abc import Sequence

from autotape.gradients.dependence import Dependence, has_gradient
from autotape.gradients.forward import forward_errors_postponed
from autotape.gradients.plan import NotDifferentiablePlan, default_plan, plan_for
from autotape.gradients.registry import has_a_rule_anywhere
from autotape.ir.call import Call
from autotape.ops.elementwise.casts import identity
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable


def body_record(outer: Sequence[Recorder]) -> Dependence:
    """A record that captures whatever the recorders around the call may want a gradient for."""
    in_trace = current_trace() is not None  # There, a tape may come to track a tensor later.

    def may_need_gradient(operand: Operand) -> bool:
        if not spec_of(operand).inexact or spec_of(operand).host_scalar:
            return False
        if isinstance(operand, Variable) and (replacement := operand._replacement()):
            if may_need_gradient(replacement.value):
                return True
        is_likely = operand.trainable if isinstance(operand, Variable) else in_trace
        return is_likely or any(recorder.tracks(operand) for recorder in outer)

    return Dependence(captures=may_need_gradient, passive=True)


def as_argument(record: Dependence, tensor: Tensor) -> Tensor:
    """A new identity for it, which tells the argument from the same tensor closed over."""
    with forward_errors_postponed():
        argument = identity(tensor) if spec_of(tensor).inexact else tensor
    record.add_source(argument)
    return argument


def captured_variables(record: Dependence) -> list[Variable]:
    return [x for x, _ in record.captured if isinstance(x, Variable)]


def captured_tensors(record: Dependence, outer: Sequence[Recorder]) -> list[Tensor]:
    """Those that the body used in a way that passes a gradient."""
    tensors = {
        id(x): x
        for x, call in record.captured
        if isinstance(x, Tensor) and (call is None or _may_pass_gradient(call, outer))
    }
    return list(tensors.values())


def _may_pass_gradient(call: Call, outer: Sequence[Recorder]) -> bool:
    if not any(spec.inexact for spec in call.outputs):
        return False
    if has_gradient(call) or (current_trace() is not None and has_a_rule_anywhere(call.op.name)):
        return True
    # A tape's own registry may give the op a rule, as for a straight-through estimator.
    registries = [recorder.registry for recorder in outer if hasattr(recorder, "registry")]
    plans = (plan_for(each, call, tuple(default_plan(call).tracked)) for each in registries)
    return not all(isinstance(plan, NotDifferentiablePlan) for plan in plans)
