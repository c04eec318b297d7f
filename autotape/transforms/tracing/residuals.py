"""Lets a tape around a traced function keep what its rules need, so that nothing is computed twice.

Which values are kept only matters for speed: the backward pass computes whatever else it needs.
"""

import functools
from collections.abc import Sequence
from typing import Any

from autotape.gradients.plan import Mask, PassOptions, plan_for
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry
from autotape.ir.call import Call
from autotape.runtime.dispatch import Now, execute, notify_function
from autotape.runtime.state import active_recorders, current_trace, thread_observer
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.trace_cache import TraceCache, Traced
from autotape.transforms.tracing.atomic import atomically
from autotape.transforms.tracing.composite import CompositePlan, Gradients
from autotape.transforms.tracing.host_results import NOTHING_KEPT, Kept
from autotape.transforms.tracing.subgraph import Subgraph


class _Saved(tuple):
    """What the tape's node holds: the inputs, as for any composite op, and the values besides."""

    residuals: Sequence[Tensor]
    slots: tuple[int, ...]


class _Forward(Traced):
    def __init__(self, body: Subgraph, registry: GradientRegistry, tracked: Mask) -> None:
        super().__init__([registry])
        reached = {id(x) for x, is_tracked in zip(body.inputs, tracked, strict=True) if is_tracked}
        kept: list[Tensor] = []
        for subject, inputs, outputs, *_ in body.events:
            pattern = tuple([id(x) in reached for x in inputs])
            if True in pattern:
                reached.update([id(y) for y in outputs if spec_of(y).inexact])
                values = [*inputs, *outputs]
                if isinstance(subject, Call):
                    values = [values[at] for at in plan_for(registry, subject, pattern).saves]
                kept += values
        self.acting = body.acting_slots() if body.call.effects.acts else []
        self.slots = tuple(sorted({*body.computed_slots(kept), *self.acting}))
        self.call = body.variant(giving=self.slots)


class _Backward(Traced):
    def __init__(self, backward: Subgraph, slots: tuple[int, ...]) -> None:
        super().__init__()
        self.call = backward.variant(taking=slots)


class KeepingResiduals:
    """Calls a subgraph. Under one tape, it and its backward pass join the log, like plain ops."""

    def __init__(self, body: Subgraph) -> None:
        self._body = body
        self._variants: TraceCache[Any] = TraceCache("traced code with residuals", 32)

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        return atomically(self._body, lambda: self._call(arguments))

    def _call(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        body, recorders = self._body, active_recorders()
        tape = recorders[0] if len(recorders) == 1 else None
        if type(tape) is not Recording or thread_observer() or not body.is_plain:
            return body(arguments)
        inputs = [*arguments, *body.implicit_inputs(arguments)]
        tracked = tuple([tape.node_of(x) is not None for x in inputs])
        if True not in tracked:
            return body.commit(body.apply(inputs))
        forward = self._variants.get(
            (tape.registry, tracked), lambda: _Forward(body, tape.registry, tracked)
        )
        outputs, count = execute(forward.call, inputs, _when(body)), len(body.call.outputs)
        saved = _Saved(inputs)
        saved.residuals, saved.slots = outputs[count:], forward.slots
        pull, pull_results = self._pull, body.pull_results
        if forward.acting:
            by_slot = dict(zip(saved.slots, saved.residuals, strict=True))
            kept = {slot: by_slot[slot] for slot in forward.acting}
            pull, pull_results = (functools.partial(f, kept=kept) for f in (pull, pull_results))
        plan = CompositePlan(body.call, pull, pull_results, body)
        notify_function(plan, inputs, outputs[:count], saved)
        return body.commit(outputs[:count])

    def _pull(
        self,
        saved: Sequence[Tensor],
        gradients: Gradients,
        wanted: Mask,
        options: PassOptions,
        kept: Kept = NOTHING_KEPT,
    ) -> Gradients:
        # No recorder knows the residuals, so a higher derivative starts again from the inputs.
        if type(saved) is not _Saved or active_recorders() or current_trace() or thread_observer():
            return self._body.pull(saved, gradients, wanted, options, kept=kept)
        specs = [None if gradient is None else spec_of(gradient) for gradient in gradients]
        values = [*saved, *(g for g in gradients if g is not None)]
        backward, connected = self._body.pullback(specs, wanted, options, values)
        if backward.is_plain:
            slots = saved.slots
            call = self._variants.get((backward, slots), lambda: _Backward(backward, slots)).call
            inputs = [*values, *backward.implicit_inputs(values), *saved.residuals]
            results = iter(backward.commit(execute(call, inputs, _when(backward))))
        else:
            results = iter(backward(values, kept))
        return [next(results) if is_connected else None for is_connected in connected]


def _when(body: Subgraph) -> Now | None:
    """What a caller can observe, such as a call to the host, still happens at the call."""
    call = body.call
    is_pure = body.now is Now.AS_A_LOG and not (call.effects.calls_host or call.is_placed)
    return None if is_pure else body.now
