"""An op made of other ops, which tapes record as one and which brings its own gradient."""

from collections.abc import Callable, Sequence
from typing import Any

from autotape.core import Masking
from autotape.gradients.plan import Mask, PassOptions, Plan
from autotape.gradients.registry import EVERY_INDEX
from autotape.ir.call import Call
from autotape.runtime.checks import with_an_output
from autotape.runtime.dispatch import Now, execute, notify_function
from autotape.runtime.state import active_recorders, current_trace
from autotape.runtime.tensor import Tensor
from autotape.support.clock import tick
from autotape.support.contexts import overriding
from autotape.transforms.tracing.late_rules import differentiating

Gradients = Sequence[Tensor | None]
# (inputs, outputs' gradients, wanted inputs, options) -> inputs' gradients
Pullback = Callable[[Sequence[Tensor], Gradients, Mask, PassOptions], Gradients]
# (inputs, outputs' gradients, tracked inputs, outputs' positions, options) -> their gradients
InnerPullback = Callable[[Sequence[Tensor], Gradients, Mask, Sequence[int], PassOptions], Gradients]


class CompositePlan(Plan):
    none_indices = EVERY_INDEX

    def __init__(
        self, call: Call, pullback: Pullback, inner: InnerPullback | None, body: Any
    ) -> None:
        super().__init__(call.op.name, call.inputs, call.outputs)
        self.call = call
        self.masking |= Masking.NESTS
        self._pullback = pullback
        self.output_gradients = inner
        self.body = body
        self._recorded_at = tick()

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        # A plan in a trace's journal is older than any tape's record of the outer call.
        with overriding(
            differentiating, recorded_at=None if current_trace() else self._recorded_at
        ):
            return self._pullback(saved, gradients, wanted, options)


def run_composite(
    call: Call,
    inputs: Sequence[Tensor],
    pullback: Pullback,
    now: Now | None = None,
    inner: InnerPullback | None = None,
    body: Any = None,
) -> list[Tensor]:
    """`body` is the `Subgraph` that the call runs, if it does no more than that."""
    if not call.outputs:
        if call.effects.must_run:
            execute(with_an_output(call), inputs)
        return []
    outputs = execute(call, inputs, now)
    if active_recorders():
        notify_function(CompositePlan(call, pullback, inner, body), inputs, outputs, tuple(inputs))
    return outputs
