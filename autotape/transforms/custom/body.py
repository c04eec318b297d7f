"""Watches the body of a custom gradient for what it uses besides its arguments."""

from collections.abc import Sequence
from typing import Any

from autotape.gradients.forward import forward_errors_postponed
from autotape.gradients.plan import NotDifferentiablePlan, default_plan, plan_for
from autotape.gradients.registry import default_registry, has_a_rule_anywhere
from autotape.gradients.tracker import Tracker
from autotape.ir.call import Call
from autotape.ops.elementwise.casts import identity
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.variable import Variable


class BodyUses(Tracker):
    """Finds the Variables that a body reads, and the outside tensors that it differentiates."""

    sees_outer_tangents = False

    def __init__(self, outer: Sequence[Recorder]) -> None:
        super().__init__(default_registry)
        self._outer = outer
        self._registries = {r.registry for r in outer if isinstance(r, Tracker)} - {
            default_registry
        }
        self._trace = current_trace()
        self._read: dict[int, Variable] = {}
        self.all_variables: dict[int, Variable] = {}  # Those without a gradient too
        self.closed_over: dict[int, Tensor] = {}

    @property
    def variables_read(self) -> list[Variable]:
        return list(self._read.values())

    def own(self, argument: Tensor) -> Tensor:
        """A new identity, which tells the argument from the same tensor closed over."""
        with forward_errors_postponed():
            inside = identity(argument) if spec_of(argument).inexact else argument
        self.watch(inside)
        return inside

    def tracks(self, operand: Any) -> bool:
        return False

    def warn_if_tracked(self, operand: Any, message: str) -> bool:
        """What comes from the arguments has its gradient from `backward`, so nothing is lost."""
        return isinstance(operand, Tensor) and self.node_of(operand) is not None

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        if spec_of(variable).inexact:
            self.all_variables[variable._identity] = variable
        # Any other read counts as a closed-over tensor, which a tape around a trace may track.
        tracked = variable.trainable or any(r.tracks(variable) for r in self._outer)
        if spec_of(variable).inexact and tracked:
            self._read.setdefault(variable._identity, variable)
            self.watch(value)

    def note_uses(self, tensors: Sequence[Tensor]) -> None:
        for x in tensors:
            # In a trace, a tape may come to track a tensor later.
            may_be_tracked = self._trace is not None or any(r.tracks(x) for r in self._outer)
            if spec_of(x).inexact and not spec_of(x).host_scalar and may_be_tracked:
                if self.node_of(x) is None:
                    self.closed_over[id(x)] = x

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if any(spec.inexact for spec in call.outputs):
            plan = default_plan(call)
            # A tape's own registry may give the op a rule, as for a straight-through estimator.
            plans = [plan, *(plan_for(r, call, tuple(plan.tracked)) for r in self._registries)]
            cuts = all(isinstance(each, NotDifferentiablePlan) for each in plans)
            cuts = cuts and (self._trace is None or not has_a_rule_anywhere(call.op.name))
            self.record_function(plan, () if cuts else inputs, outputs, None)

    def record_function(
        self, plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> None:
        self.note_uses(inputs)
        for output in outputs:
            self.watch(output)
