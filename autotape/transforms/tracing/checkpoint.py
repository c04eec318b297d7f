"""Trades time for memory: a function's intermediates are computed again in the backward pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.gradients.linearity import is_checking_a_rule
from autotape.gradients.plan import Mask, PassOptions
from autotape.ir.call import Call, interned_call
from autotape.ir.op import Form, Op, Traits
from autotape.ir.settings import current_settings
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.support.portable import transformation
from autotape.transforms.array_calls import OuterWrites
from autotape.transforms.nests import Template
from autotape.transforms.tracing.atomic import atomically
from autotape.transforms.tracing.composite import Gradients, run_composite
from autotape.transforms.tracing.host_results import NOTHING_KEPT, Kept
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.subgraph import Subgraph


@transformation
def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with only its inputs saved for the backward pass.

    Its Python code runs once for each call. The backward pass repeats the ops that it called, on
    the same tensors, Variables' values, random draws and results of host ops.

    Args:
        f: Gradients also reach the tensors and Variables that it closes over.

    >>> at.grad(at.checkpoint(lambda x: (x * x) ** 2))(at.asarray(2.0))
    Tensor(32., shape=(), dtype=float32)
    """

    @functools.wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not active_recorders():
            return f(*args, **kwargs)
        template = Template()
        trace = OpenTrace("a checkpointed function", readable=True, runs_once=True)
        writes = OuterWrites(trace)

        def results(_: Any) -> list[Tensor]:
            return writes.results_of(lambda: template.extract(f(*args, **kwargs)))

        body = Subgraph("Checkpoint", trace, [], results)
        pullback = functools.partial(_recompute, body, trace)
        outputs = atomically(
            body, lambda: body.commit(body.apply(body.implicit_inputs(()), pullback))
        )
        return template.fill(writes.commit(outputs))

    return checkpointed


def _recompute(
    body: Subgraph,
    trace: OpenTrace,
    inputs: Sequence[Tensor],
    gradients: Gradients,
    wanted: Mask,
    options: PassOptions,
    kept: Kept = NOTHING_KEPT,
) -> Gradients:
    if kept and trace.acted is not None:  # A rule may read a value.
        trace.acted.update(kept)
    values: list[Any] = [*inputs, *gradients]
    arrays = [i for i, x in enumerate(values) if x is not None and not spec_of(x).host_scalar]
    # Forward mode has no backward pass to wait for, and could not transpose the barrier.
    if not (options.must_be_linear or is_checking_a_rule()):
        for position, x in zip(arrays, _barrier([values[i] for i in arrays]), strict=True):
            values[position] = x
    return body.pull(values[: len(inputs)], values[len(inputs) :], wanted, options, kept=kept)


def _barrier(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same values, once all are ready. XLA cannot then reuse the first computation."""
    specs, settings = specs_of(tensors), current_settings()
    call = interned_call(
        (_BARRIER, specs, settings), lambda: Call(_BARRIER, {}, specs, specs, True, settings)
    )
    return run_composite(call, tensors, lambda inputs, gradients, *_: gradients)


_BARRIER = Op(
    "Barrier",
    lambda *arrays: jax.lax.optimization_barrier(arrays),
    Form(numpy=lambda _: lambda *arrays: arrays, passes=0),
    Traits(forbids_merging=True),
)
