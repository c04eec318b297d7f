"""What a user's rule computes from `numpy()` is a constant, so its derivative must be an error."""

from collections.abc import Callable, Sequence
from typing import Any

from autotape.errors import UnimplementedError
from autotape.gradients.plan import FunctionPlan, HostReads, Mask, PassOptions, Plan
from autotape.runtime.dispatch import notify_function, to_tensor
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import active_recorders, current_trace, recording_only
from autotape.runtime.tensor import Operand, Tensor, spec_of, specs_of


def refusing_to_differentiate_reads(
    plan: Plan, options: PassOptions, run: Callable[[], list[tuple[int, Any]]]
) -> list[tuple[int, Any]]:
    """Runs a rule under recorders. They may never ask for its derivative, so the error waits."""
    recorders = active_recorders()
    reads = HostReads()
    with recording_only((*recorders, reads)):
        terms = run()
    outer = [recorder for recorder in recorders if recorder.differentiates]
    tracked = may_be_tracked(reads.values_read, outer)
    if not tracked or not terms:
        return terms
    # Its transpose is computed at once.
    if options.must_be_linear and any(recorder.tracks(x) for recorder in outer for x in tracked):
        raise _no_derivative(plan)
    results = [term if type(term) is Tensor else term.dense() for _, term in terms]
    inputs, outputs = [*results, *map(to_tensor, tracked)], [y._alias() for y in results]
    notify_function(_ComputedFromReads(plan, inputs, outputs), inputs, outputs, ())
    return [(position, y) for (position, _), y in zip(terms, outputs, strict=True)]


def may_be_tracked(operands: Sequence[Operand], recorders: Sequence[Recorder]) -> list[Operand]:
    """In a trace, such as a checkpoint's, only a later backward pass can tell."""
    if current_trace() is not None:
        return [x for x in operands if spec_of(x).inexact]
    return [x for x in operands if any(recorder.tracks(x) for recorder in recorders)]


class _ComputedFromReads(FunctionPlan):
    """Its inputs are a rule's results, which it passes on, and then what the rule read."""

    def __init__(self, rule: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().__init__(rule.name, specs_of(inputs), specs_of(outputs), "")
        self.origin = rule.origin

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        if any(wanted[len(gradients) :]):
            raise _no_derivative(self)
        return [*gradients, *[None] * (len(wanted) - len(gradients))]


def _no_derivative(rule: Plan) -> Exception:
    return UnimplementedError(
        f"The rule of {rule.name} ({rule.origin}) reads a value with numpy(), item() or jax(), or "
        "may use one that its forward pass read, so it cannot be differentiated again. Write it "
        "with autotape's ops on the arguments, or read at.stop_gradient(x) if a constant is "
        "meant."
    )
