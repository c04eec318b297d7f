"""A choice between two computations."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autotape.errors import UnimplementedError
from autotape.gradients.batching import BatchAxis
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.plan import Mask, PassOptions
from autotape.ir.spec import Spec, sorted_axes
from autotape.ops.elementwise.casts import like, stop_gradient
from autotape.ops.elementwise.selection import where
from autotape.ops.reductions.basic import argmax
from autotape.runtime.state import active_recorders, thread_observer
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.transforms.array_calls import Bridge, Kind
from autotape.transforms.control_flow.branch import Branch, MaskedBranch
from autotape.transforms.control_flow.common import (
    any_along,
    check_alike,
    control_call,
    flatten,
    gives_way,
    in_python,
    predicate,
    strong,
    with_axes,
)
from autotape.transforms.tracing.composite import Gradients
from autotape.transforms.tracing.host_results import Kept, run_keeping
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.subgraph import Subgraph


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`, also when traced.

    If `pred` differs across a `vmap` batch, both run and each element takes its own result.

    Args:
        pred: A scalar.
        true_fun, false_fun: Traced, both must give the same structure, shapes and dtypes.
        *operands: Nests of tensors.

    >>> at.function(lambda x: at.cond(x > 0, at.sqrt, at.negative, x))(4.0)
    Tensor(2., shape=(), dtype=float32)
    """
    bridge = Bridge(operands)
    branches = bridge.body(true_fun), bridge.body(false_fun)
    narrow: dict[int, Any] = {}  # By position, the specs that 64-bit results have given way to
    while True:
        with contextlib.suppress(_TraceAgain):
            return bridge.run(functools.partial(_cond, bridge, narrow), pred, *branches, operands)


class _TraceAgain(Exception):
    """A traced branch raised the bridge's kind or narrowed a result, so both are traced again."""


def _cond(
    bridge: Bridge,
    narrow: dict[int, Any],
    pred: Any,
    true_fun: Callable,
    false_fun: Callable,
    operands: tuple,
) -> Any:
    pred = predicate("cond", pred)
    leaves, structure = flatten(operands)
    operands = structure.unflatten(leaves)
    if in_python([pred]) and pred._is_readable():
        results, structure = flatten((true_fun if pred else false_fun)(*operands))
        return structure.unflatten(results)
    returned: list[tuple[list[Tensor], Any]] = []

    def branch(function: Callable[..., Any]) -> list[Tensor]:
        returned.append(flatten(function(*operands)))
        if bridge.has_changed_width:
            raise _TraceAgain
        first, last = returned[0][0], returned[-1][0]
        if bridge.kind is Kind.TENSOR and bridge.has_wide_data:
            last[:] = [like(y, narrow[i]) if i in narrow else y for i, y in enumerate(last)]
            for i, pair in enumerate(zip(first, last, strict=False)):
                if i not in narrow and (gives_way(*pair) or gives_way(*pair[::-1])):
                    narrow[i] = min(specs_of(pair), key=lambda spec: spec.dtype.itemsize)
                    raise _TraceAgain
        check_alike("The results of cond's branches", returned[0], returned[-1])
        return returned[-1][0]

    chosen = traced_cond(pred, [functools.partial(branch, f) for f in (true_fun, false_fun)])
    return returned[0][1].unflatten(chosen)


def traced_cond(pred: Tensor, functions: Sequence[Callable[[], Gradients]]) -> Gradients:
    """A result that is None in one branch is zeros there; None in both, it stays None."""
    if spec_of(pred).axes:
        return _selected(pred, functions)
    first, second = branches = [Branch(function) for function in functions]
    variables = {u.variable._identity: u.variable for b in branches for u in b.body.assigned}
    old_values = [v.read() if v._is_state else v._current()._alias() for v in variables.values()]
    inputs = [*first.inputs, *second.inputs, *old_values]
    middle, end = len(first.inputs), len(first.inputs) + len(second.inputs)

    def run(number: int, xs: Sequence[Tensor]) -> list[Tensor | None]:
        own = xs[middle:end] if number else xs[:middle]
        return branches[number].run(own, dict(zip(variables, xs[end:], strict=True)))

    versions: list[list[Any]] = [
        list(pair) for pair in zip(first.results, second.results, strict=True)
    ]
    versions += [
        [old, *(u.current for b in branches for u in b.body.assigned if u.variable is variable)]
        for old, variable in zip(old_values, variables.values(), strict=True)
    ]
    specs = [[spec_of(x) for x in options if x is not None] for options in versions]

    def aligned(number: int) -> Subgraph:
        """Both branches as functions of the same inputs, with outputs of the same specs."""
        trace = OpenTrace("a branch of cond")
        parameters = [trace.placeholder(spec_of(x)) for x in inputs]

        def body(_: Any) -> list[Tensor]:
            return [
                with_axes(
                    zeros_for(options[0]) if output is None else strong(output),
                    sorted_axes(axis for spec in options for axis in spec.axes),
                )
                for output, options in zip(run(number, parameters), specs, strict=True)
                if options
            ]

        return Subgraph("Branch", trace, parameters, body)

    outputs = iter(_switch(pred, aligned(0), aligned(1), inputs))
    results = [next(outputs) if options else None for options in specs[: len(first.results)]]
    for variable, value in zip(variables.values(), outputs, strict=True):
        variable._commit(value)
    return results


def _switch(pred: Tensor, first: Subgraph, second: Subgraph, inputs: list[Tensor]) -> list[Tensor]:
    """The call's outputs are the results, and then those of each branch's host ops."""
    bodies, count, is_recorded = (first, second), len(first.call.outputs), bool(active_recorders())
    slots = [b.acting_slots() if b.call.effects.acts and is_recorded else [] for b in bodies]
    calls = [b.variant(giving=s) if s else b.call for b, s in zip(bodies, slots, strict=True)]
    extras = [call.outputs[count:] for call in calls]
    kept: list[Kept] = []

    def emit(number: int, *arrays: Any) -> list[Any]:
        outputs = calls[number].emit(*arrays)
        own, unused = outputs[count:], list(map(_zeros_in_kernel, extras[1 - number]))
        return [*outputs[:count], *([*unused, *own] if number else [*own, *unused])]

    def pullback(
        xs: Sequence[Tensor], gradients: Gradients, wanted: Mask, options: PassOptions
    ) -> Any:
        pulls = [
            functools.partial(body.pull, xs[1:], gradients, wanted[1:], options, kept=own)
            for body, own in zip(bodies, kept, strict=True)
        ]
        return [None, *traced_cond(xs[0], pulls)]

    def inner(xs: Sequence[Tensor], *rest: Any) -> Gradients:
        gradients, tracked, positions, options = rest
        pulls = [
            functools.partial(
                body.pull_results, xs[1:], gradients, tracked[1:], positions, options, own
            )
            for body, own in zip(bodies, kept, strict=True)
        ]
        return traced_cond(xs[0], pulls)

    def kernel(pred: Any, *arrays: Any) -> Any:
        return jax.lax.cond(pred, functools.partial(emit, 0), functools.partial(emit, 1), *arrays)

    def keep(results: Sequence[Tensor]) -> None:
        supply = iter(results)
        kept[:] = [{slot: next(supply) for slot in own} for own in slots]

    operands, outputs = [pred, *inputs], (*first.call.outputs, *extras[0], *extras[1])
    call = control_call("Cond", tuple(calls), bodies, kernel, operands, outputs)
    return run_keeping(call, count, operands, keep, pullback, inner)


def _zeros_in_kernel(spec: Spec) -> Any:
    batches = (axis.size for axis in spec.axes if not axis.across_devices)
    return jnp.zeros((*batches, *spec.shape), spec.dtype)


def _selected(pred: Tensor, functions: Sequence[Callable[[], Gradients]]) -> Gradients:
    branches = list(map(MaskedBranch, functions, (pred, ~pred)))
    if any(branch.body.assigned for branch in branches):
        raise UnimplementedError(
            "A branch of cond assigns a Variable or draws random numbers, while the predicate "
            "differs across a batch or across devices. Do that before the cond."
        )

    def run(branch: MaskedBranch) -> Gradients:
        taken = branch.taken
        if branch.mixes_devices:
            return branch.run_masked(branch.inputs)

        def gated() -> list[Tensor | None]:
            return branch.run_masked(
                [x if x is taken else _borrowed(x, taken) for x in branch.inputs]
            )

        effects = branch.body.call.effects
        is_checked = thread_observer() is not None or effects.has_checks or effects.checks_range
        if not is_checked or spec_of(pred).across is not None:
            return gated()
        # With no element to borrow from, a discarded value could be reported or fail a check.
        skipped = [None] * len(branch.results)
        return traced_cond(any_along(taken, spec_of(taken).axes), [gated, lambda: skipped])

    first, second = map(run, branches)
    return [
        None if a is b is None else where(pred, 0 if a is None else a, 0 if b is None else b)
        for a, b in zip(first, second, strict=True)
    ]


def _borrowed(x: Tensor, taken: Tensor) -> Tensor:
    """An input of a branch, in which elements that skip it have the value of one that takes it.

    Their own values might be reported as anomalies, or keep a loop in the branch from ending.
    """
    lacking = [axis for axis in spec_of(taken).axes if axis not in spec_of(x).axes]
    if spec_of(x).weak or spec_of(x).host_scalar or any(axis.across_devices for axis in lacking):
        return x
    taken = any_along(taken, lacking)
    for axis in reversed(spec_of(taken).axes):
        if isinstance(axis, BatchAxis) and axis.size:
            lender = argmax(axis.leave(taken))
            x = where(taken, x, axis.leave(stop_gradient(x))[lender])
            taken = any_along(taken, [axis])
    return x
