"""Keeps the results of users' host ops, so that code which is computed again does not call them.

What is kept is by slot in the trace. It only replaces values: gradients follow the journal as ever.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from autotape.ir.call import Call
from autotape.ir.graph import Graph
from autotape.ir.op import Op
from autotape.runtime.dispatch import execute, notify_function
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Tensor
from autotape.transforms.tracing.composite import (
    CompositePlan,
    InnerPullback,
    Pullback,
    run_composite,
)

Kept = Mapping[int, Tensor]
NOTHING_KEPT: Kept = MappingProxyType({})


def acting_slots(steps: Sequence[Any], start: int = 0) -> list[int]:
    """The results of the steps, from `start` on, that call a user's host op."""
    return [
        slot
        for at, step in enumerate(steps[start:], start)
        if step is not None and step[0].effects.acts
        for slot in range(at, at + len(step[0].outputs))
    ]


def with_slots_given(graph: Graph, inputs: Mapping[int, int], start: int) -> Graph:
    """The graph, pruned, with some slots read from the inputs of these numbers.

    Of the steps from `start` on that must run, it keeps those whose results are not given.
    """
    moved = {slot: ~number for slot, number in inputs.items()}.get
    steps = tuple([step and tuple(map(moved, step, step)) for step in graph.steps])
    outputs = tuple(map(moved, graph.outputs, graph.outputs))
    required = [
        at
        for at, step in enumerate(steps[start:], start)
        if step is not None and step[0].effects.must_run and at not in inputs
    ]
    pruned = Graph(steps, (*outputs, *required)).pruned(len(steps))
    return Graph(pruned.steps, pruned.outputs[: len(outputs)])


def run_keeping(
    call: Call,
    count: int,
    inputs: Sequence[Tensor],
    keep: Callable[[Sequence[Tensor]], None],
    pullback: Pullback,
    inner: InnerPullback | None = None,
) -> list[Tensor]:
    """`run_composite`, whose outputs after the first `count` go to `keep`, and to no recorder."""
    if len(call.outputs) == count:
        keep(())
        return run_composite(call, inputs, pullback, inner=inner)
    outputs = execute(call, inputs)
    keep(outputs[count:])
    if count:
        op = Op(call.op.name, lambda *arrays: call.emit(*arrays)[:count], traits=call.op.traits)
        specs = call.inputs, call.outputs[:count]
        seen = Call(op, {}, *specs, True, call.settings, call.device, inner=[call])
        plan = CompositePlan(seen, pullback, inner, None)
        notify_function(plan, inputs, outputs[:count], tuple(inputs))
    return outputs[:count]


def apply_keeping(
    body: Any, inputs: Sequence[Tensor], pullback: Callable[..., Any], kept: Kept
) -> list[Tensor]:
    """`Subgraph.apply`, given what was `kept` so far. `pullback` gets that and the body's own."""
    count, is_recorded = len(body.call.outputs), bool(active_recorders())
    new = [slot for slot in body.acting_slots() if slot not in kept] if is_recorded else []
    call = body.variant(list(kept), new) if kept or new else body.call
    if not call.outputs:
        return run_composite(call, [*inputs, *kept.values()], pullback)
    outputs = execute(call, [*inputs, *kept.values()], body.now)
    if is_recorded and count:
        kept = {**kept, **dict(zip(new, outputs[count:], strict=True))}
        pulls = (functools.partial(each, kept=kept) for each in (pullback, body.pull_results))
        plan = CompositePlan(body.call, next(pulls), next(pulls), body)
        notify_function(plan, inputs, outputs[:count], tuple(inputs))
    return outputs[:count]
