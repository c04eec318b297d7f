"""Replaces the gradient of a function's body with one written by hand."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.gradients.batching import BatchAxis
from autotape.gradients.forward import forward_errors_postponed
from autotape.gradients.plan import FunctionPlan, HostReads, Mask, PassOptions
from autotape.gradients.value_reads import may_be_tracked
from autotape.ops.elementwise.casts import asarray
from autotape.runtime.dispatch import note_elsewhere, notify_function
from autotape.runtime.state import active_recorders, current_trace, open_axes, recording_only
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.support.jax_trace import is_jax_tracing
from autotape.support.portable import transformation
from autotape.transforms.array_calls import Bridge
from autotape.transforms.custom.backward import Backward
from autotape.transforms.custom.body import (
    as_argument,
    body_record,
    captured_tensors,
    captured_variables,
)
from autotape.transforms.custom.closure import with_forward_values
from autotape.transforms.custom.constants import may_hold_constants
from autotape.transforms.custom.under_jax import closed_to_jax


@transformation
def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that returns `(value, backward)`.

    `backward` takes the value's gradient (one argument for each item, if the value is a tuple or a
    list) and returns one gradient for each positional argument. If the body reads trainable
    Variables, it takes `variables=` too, and returns `(input_gradients, variable_gradients)`.

    Args:
        f: The function. Only its positional arguments get gradients from `backward`.

    >>> rounded = at.custom_gradient(lambda x: (at.round(x), lambda g: g))
    >>> at.grad(rounded)(0.3)
    Tensor(1., shape=(), dtype=float32)
    """
    name = getattr(f, "__name__", "a custom gradient")
    code = getattr(f, "__code__", None)
    location = f"{code.co_filename}:{code.co_firstlineno}" if code else "custom_gradient"

    @functools.wraps(f, updated=())
    def decorated(*args: Any, **kwargs: Any) -> Any:
        bridge = Bridge([leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, Operand)])

        def body(*args: Any, **kwargs: Any) -> Any:
            value, backward = _pair(name, bridge.body(f)(*args, **kwargs))
            return value, bridge.body(backward)

        return bridge.run(lambda *tensors: on_tensors(body, tensors, kwargs), *args)

    def on_tensors(run: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        if current_trace() is not None or is_jax_tracing():
            args = jax.tree.map(closed_to_jax, args)
        recorders = active_recorders()
        if not recorders:
            value = _pair(name, run(*args, **kwargs))[0]
            return jax.tree.map(functools.partial(_unrecorded_result, args), value)
        leaves, structure = jax.tree.flatten(args)
        inputs = [asarray(leaf) for leaf in leaves if isinstance(leaf, Operand)]
        record, reads = body_record(recorders), HostReads()
        try:
            given = [as_argument(record, x) for x in inputs]
            supply = iter(given)
            leaves = [next(supply) if isinstance(leaf, Operand) else leaf for leaf in leaves]
            arguments = jax.tree.unflatten(structure, leaves)
            others = [r for r in recorders if not isinstance(r, HostReads)]
            with recording_only((*others, record, reads)), forward_errors_postponed():
                value, backward = _pair(name, run(*arguments, **kwargs))
                value = jax.tree.map(asarray, value)
            results, of_value = jax.tree.flatten(value)
            for result in results:
                record.note_use(result)
        finally:
            record.release()
        variables, closed_over = captured_variables(record), captured_tensors(record, recorders)
        _pass_on(reads, given, recorders)
        reads.values_read = may_be_tracked(reads.values_read, recorders)
        if reads.values_read and not may_hold_constants(backward, given):
            reads.values_read = []
        backward = with_forward_values(
            name, f, (arguments, kwargs), backward, record.variables_read
        )
        rule = Backward(name, backward, arguments, of_value, variables)
        if any(r.tracks(x) for x in closed_over for r in recorders):
            raise _lost_gradient(name)
        if variables and not rule.takes_variables:
            if any(r.tracks(v) for v in variables for r in recorders):
                raise rule.lost_variables()
        inputs += [variable.read() for variable in variables]
        outputs = _batched_alike(results, [*inputs, *closed_over])
        plan = _CustomPlan(name, inputs, closed_over, outputs, location, len(variables))
        notify_function(plan, [*inputs, *closed_over], outputs, reads.repeated_by(rule))
        return jax.tree.unflatten(of_value, outputs)

    return decorated


def _unrecorded_result(args: Any, result: Any) -> Tensor:
    computed = asarray(result)
    inputs, output = [x for x in jax.tree.leaves(args) if type(x) is Tensor], computed._alias()
    note_elsewhere(None, [*inputs, computed], [output])
    return output


def _pair(name: str, returned: Any) -> tuple[Any, Callable[..., Any]]:
    if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
        raise InvalidArgumentError(f"With custom_gradient, {name} must return (value, backward).")
    return returned


def _pass_on(reads: HostReads, arguments: Sequence[Tensor], recorders: Sequence[Any]) -> None:
    """To a rule that makes this call. A read of an argument is covered by `backward`."""
    for recorder in recorders if reads.values_read else ():
        if isinstance(recorder, HostReads):
            covered = set(map(id, arguments))
            recorder.values_read += [x for x in reads.values_read if id(x) not in covered]


def _batched_alike(results: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The results under new identities, in every batch that the call is in.

    The gradient of a result shared by a batch would be summed before `backward` saw it.
    """
    trace = current_trace()  # It must own even a constant, or no gradient would enter there.
    outputs = [y._alias() if trace is None else trace.alias(y) for y in results]
    for axis in open_axes():
        if isinstance(axis, BatchAxis) and any(
            axis in spec_of(x).axes for x in (*inputs, *results)
        ):
            outputs = [axis.spread(y)._alias() if spec_of(y).inexact else y for y in outputs]
    return outputs


def _lost_gradient(name: str) -> Exception:
    return InvalidArgumentError(
        f"{name} has a custom gradient, and uses a recorded tensor that is not among its "
        "positional arguments, which would silently get no gradient. Pass it as a positional "
        "argument, or apply at.stop_gradient to it inside the function."
    )


class _CustomPlan(FunctionPlan):
    is_users_rule = True

    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        closed_over: Sequence[Tensor],
        outputs: Sequence[Tensor],
        location: str,
        variables: int,
    ) -> None:
        specs = [spec_of(x) for x in (*inputs, *closed_over)]
        super().__init__(name, specs, [spec_of(y) for y in outputs], location)
        self.origin = f"defined at {location}"
        self._variables = slice(len(inputs) - variables, len(inputs))

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        closed_over = wanted[self._variables.stop :]
        if any(closed_over):
            raise _lost_gradient(self.name)
        results = saved(gradients, any(wanted[self._variables]))
        for result, want in zip(results, wanted, strict=False):
            if want and isinstance(result, Tensor):
                self._refuse_other_batches(result, gradients)
        return results + [None] * len(closed_over)

    def _refuse_other_batches(self, result: Tensor, gradients: Sequence[Tensor]) -> None:
        known = {*self.axes, *(axis for g in gradients for axis in spec_of(g).axes)}
        for axis in spec_of(result).axes:
            if isinstance(axis, BatchAxis) and axis.is_summed() and axis not in known:
                raise InvalidArgumentError(
                    f"The backward function of {self.name} ({self.origin}) closes over a tensor "
                    "that is batched by vmap, while the function's own arguments are not. Pass "
                    "that tensor as a positional argument."
                )
