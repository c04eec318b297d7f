"""A loop over the first axis of some tensors, which carries values and stacks outputs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.gradients.core_ops import cast, zeros_for
from autotape.gradients.differentiate import zero_only_if_masked
from autotape.gradients.plan import Guards, Mask, PassOptions
from autotape.ir.call import Call
from autotape.ir.forms.rules import BOOL
from autotape.ir.settings import wide_enough
from autotape.ir.spec import Spec
from autotape.ops.arguments import shape_of
from autotape.ops.elementwise.casts import widened
from autotape.ops.shaping.joining import stack
from autotape.runtime.convert import from_data
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.runtime.widths import is_wide, values_at_hand
from autotape.support.machine import memory_bytes
from autotape.transforms.array_calls import Bridge
from autotape.transforms.control_flow.common import (
    check_alike,
    control_call,
    flatten,
    fresh,
    in_python,
    run_loop,
    strong,
)
from autotape.transforms.control_flow.loop_body import Carry, LoopBody, Step, gives_way
from autotape.transforms.tracing.composite import Gradients
from autotape.transforms.tracing.host_results import Kept, run_keeping

_MANY_STEPS = 2**16
_MAX_KEPT_STEPS = 10**8
_MANY_BYTES = 2**28


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along the first axis of `xs`, also when traced.

    Gives the last carry and the stacked `y`s.

    Args:
        f, init: The step, and the first carry: a nest that keeps its shapes and dtypes.
        xs, length: A nest of tensors, or None and the number of steps.
        reverse: Goes from the last `x` to the first. Each `y` stays at the position of its `x`.

    >>> total, before = at.scan(lambda total, x: (total + x, total), 0.0, at.arange(4.0))
    >>> total.item(), before.tolist()
    (6.0, [0.0, 0.0, 1.0, 3.0])
    """
    bridge = Bridge((init, xs))
    may_narrow = bridge.may_narrow
    arguments = bridge.body(f, writable=1), init, xs, length, reverse, may_narrow
    return run_loop("scan", (f,), lambda: bridge.run(_scan, *arguments))


def _scan(
    f: Callable[..., Any], init: Any, xs: Any, length: Any, reverse: bool, may_narrow: bool
) -> tuple[Any, Any]:
    carry = Carry("scan", init, may_narrow)
    sequences, of_xs = flatten(xs)
    lengths = {x.shape[0] if x.ndim else None for x in sequences}
    lengths |= set() if length is None else set(shape_of("scan", length))
    if len(lengths) != 1 or (steps := lengths.pop()) is None:
        raise InvalidArgumentError(
            f"scan got xs of shapes {[x.shape for x in sequences]} and length {length}. Give "
            "them one first size, or give a length if there are no xs."
        )
    first_outputs: list[tuple[list[Tensor], Any]] = []

    def step(old: list[Tensor], x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        returned = f(carry.structure.unflatten(old), of_xs.unflatten(x))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise InvalidArgumentError("The body of scan must return a pair: (carry, output).")
        outputs = flatten(returned[1])
        first_outputs[:] = first_outputs or [outputs]
        if outputs[1] != first_outputs[0][1]:
            check_alike("The outputs of scan's steps", first_outputs[0], outputs)
        return carry.checked(old, returned[0]), outputs[0]

    run = _python_scan if steps and in_python([*carry.initial, *sequences]) else traced_scan
    last, stacked = run(step, carry.initial, sequences, steps, bool(reverse))
    return carry.structure.unflatten(last), first_outputs[0][1].unflatten(stacked)


def _python_scan(
    step: Step, carry: Sequence[Tensor], xs: Sequence[Tensor], length: int, reverse: bool
) -> tuple[Sequence[Tensor], list[Tensor]]:
    outputs: list[Any] = [None] * length
    # A wide op on every step would cut the log of a float32 model.
    on_host = [
        values_at_hand(x) if is_wide(spec_of(x)) and spec_of(x).device is None else None for x in xs
    ]
    for t in reversed(range(length)) if reverse else range(length):
        rows = [
            x[t] if h is None else from_data(h[t], h.dtype)
            for x, h in zip(xs, on_host, strict=True)
        ]
        carry, outputs[t] = step(fresh(carry), rows)
    with wide_enough(specs_of(outputs[0])):
        stacked = [stack(_at_last_width(column)) for column in zip(*outputs, strict=True)]
    return fresh(carry), stacked


def _at_last_width(column: Sequence[Tensor]) -> list[Tensor]:
    """A carry may narrow in the first step. A traced loop has it narrow from the start."""
    return [cast(y, column[-1].dtype) if gives_way(y, column[-1]) else y for y in column]


def traced_scan(
    step: Step,
    carry: Sequence[Tensor],
    xs: Sequence[Tensor],
    length: int,
    reverse: bool,
    is_while: bool = False,
) -> tuple[Sequence[Tensor], list[Tensor]]:
    """With `is_while`, a step changes nothing once the first carried value is false."""
    xs = [strong(x) for x in xs]
    loop = LoopBody("scan", step, list(carry), [spec_of(x).replace(shape=x.shape[1:]) for x in xs])
    body, count = loop.subgraph, len(carry)
    op = _Scan(loop, range(count, count + len(xs)), length, reverse, is_while)
    arguments = [*loop.initial, *xs]
    results = body.commit(op.run([*arguments, *body.implicit_inputs(arguments)]))
    return results[:count], results[count:]


def _stored_first_axis(spec: Spec) -> int:
    return sum(not axis.across_devices for axis in spec.axes)


def _while_any(step: Callable[[Any], Any], carry: dict[int, Any], length: int) -> dict[int, Any]:
    return jax.lax.while_loop(
        lambda state: (state[0] > 0) & state[1][0].any(),
        lambda state: (state[0] - 1, step(state[1])),
        (jnp.uint32(min(length, 2**32 - 1)), carry),
    )[1]


class _Scan:
    """Its inputs and outputs are the body's, with a first axis on the `sliced` and stacked ones."""

    def __init__(
        self, loop: LoopBody, sliced: range, length: int, reverse: bool, is_while: bool
    ) -> None:
        self._body, self._carried, self._sliced = loop.subgraph, loop.carried, sliced
        self._length, self._reverse, self._is_while = length, reverse, is_while
        outputs = range(len(self._body.call.outputs))
        self._stacked = [i for i in outputs if i not in self._carried.values()]
        self._slots: list[int] = []  # Of the body's host ops, whose results are stacked in `_kept`
        self._kept: Sequence[Tensor] = ()

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        body, carried, sliced, stacked = self._body.call, self._carried, self._sliced, self._stacked
        length, reverse = self._length, self._reverse
        # JAX cannot differentiate a loop that stops early, so only a long one does.
        stops_early = (
            self._is_while and length > _MANY_STEPS and body.across is None and not stacked
        )

        count = len(body.outputs)
        if body.effects.acts and not stops_early:
            body = self._keeping_host_results()
            stacked = [*stacked, *range(count, len(body.outputs))]

        def kernel(*arrays: Any) -> list[Any]:
            def step(carry: dict[int, Any], x: dict[int, Any]) -> Any:
                outputs = body.emit(*(dict(enumerate(arrays)) | carry | x).values())
                return {i: outputs[o] for i, o in carried.items()}, [outputs[o] for o in stacked]

            xs = {i: jnp.moveaxis(arrays[i], _stored_first_axis(body.inputs[i]), 0) for i in sliced}
            first = {i: arrays[i] for i in carried}
            if stops_early:
                last = _while_any(lambda carry: step(carry, {})[0], first, length)
                return [last[i] for i in sorted(carried, key=carried.__getitem__)]
            last, ys = jax.lax.scan(step, first, xs, length, reverse)
            results = {o: last[i] for i, o in carried.items()}
            for o, y in zip(stacked, ys, strict=True):
                results[o] = jnp.moveaxis(y, 0, _stored_first_axis(body.outputs[o]))
            return [results[o] for o in range(len(results))]

        specs = [
            spec.replace(shape=(length, *spec.shape)) if o in stacked else spec
            for o, spec in enumerate(body.outputs)
        ]
        key = (tuple(carried.items()), sliced, length, reverse, stops_early, body)
        call = control_call("Scan", key, [self._body], kernel, inputs, specs)
        return run_keeping(call, count, inputs, self._keep, self._pullback)

    def _keeping_host_results(self) -> Call:
        """A tape may come around a trace later, but that chance is not worth much memory."""
        body, recorders = self._body, active_recorders()
        slots = body.acting_slots()
        call = body.variant(giving=slots)
        needed = self._length * sum(spec.nbytes for spec in call.outputs[len(body.call.outputs) :])
        if not any(recorder.differentiates or needed <= _MANY_BYTES for recorder in recorders):
            return body.call
        self._slots = slots
        return call

    def _keep(self, stacked: Sequence[Tensor]) -> None:
        self._kept = stacked

    def _kept_among(self, x: list[Tensor]) -> tuple[Kept, list[Tensor]]:
        """Splits a step's share of `_kept` from the rest of its inputs, which follow."""
        return dict(zip(self._slots, x, strict=False)), x[len(self._slots) :]

    def _history(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """What each step was given as carried values, from a second run of the loop."""

        def step(carry: list[Tensor], x: list[Tensor]) -> Any:
            kept, x = self._kept_among(x)
            outputs = self._body.apply(self._step_inputs(inputs, carry, x), kept=kept)
            return [outputs[o] for o in self._carried.values()], carry

        carry, xs = ([inputs[i] for i in part] for part in (self._carried, self._sliced))
        return traced_scan(step, carry, [*self._kept, *xs], self._length, self._reverse)[1]

    def _require_room_for_history(self) -> None:
        specs = [self._body.call.inputs[i] for i in self._carried]
        sizes = (s.size * math.prod(axis.size for axis in s.axes) * s.dtype.itemsize for s in specs)
        needed = self._length * sum(sizes)
        # A while_loop's bound is often a guess, so it is not given the benefit of the doubt.
        is_excessive = self._is_while and self._length > _MAX_KEPT_STEPS
        if is_excessive or (needed > _MANY_BYTES and needed > memory_bytes()):
            name, remedy = (
                ("while_loop", "Lower max_steps to what the loop needs")
                if self._is_while
                else ("scan", "Nest two shorter scans")
            )
            raise InvalidArgumentError(
                f"The derivative of a traced {name} keeps the carried values of all its "
                f"{self._length:,} steps, which would take {needed / 2**30:,.1f} GiB of memory. "
                f"{remedy}."
            )

    def _step_inputs(
        self, inputs: Sequence[Tensor], carry: Sequence[Tensor], x: Sequence[Tensor]
    ) -> list[Tensor]:
        given = dict(zip([*self._carried, *self._sliced], [*carry, *x], strict=True))
        return list((dict(enumerate(inputs)) | given).values())

    def _reach(
        self, gradients: Gradients, wanted: Mask, options: PassOptions
    ) -> tuple[list[bool], list[Spec | None], list[bool]]:
        """Over any number of steps: which inputs matter, which outputs and inputs get gradients."""
        body, carried = self._body, self._carried
        matters = list(wanted)
        while True:
            dependent = body.dependent_results(matters)
            if not (more := {i for i, o in carried.items() if dependent[o] and not matters[i]}):
                break
            matters = [each or i in more for i, each in enumerate(matters)]
        seeds = [
            spec if gradient is not None and dependent[o] else None
            for o, (gradient, spec) in enumerate(zip(gradients, body.call.outputs, strict=True))
        ]
        while True:
            connected = body.pullback(seeds, matters, options)[1]
            unseeded = [
                o for i, o in carried.items() if connected[i] and dependent[o] and seeds[o] is None
            ]
            if not unseeded:
                return matters, seeds, connected
            for o in unseeded:
                seeds[o] = body.call.outputs[o]

    def _pullback(
        self, inputs: Sequence[Tensor], gradients: Gradients, wanted: Mask, options: PassOptions
    ) -> Gradients:
        of_carried = {i: gradients[o] for i, o in self._carried.items()}
        if not self._length:
            return [of_carried.get(i) for i in range(len(inputs))]
        self._require_room_for_history()
        if self._body.call.effects.acts and not self._slots:
            raise UnimplementedError(
                f"A traced loop of {self._length:,} steps kept no results of its host ops, and "
                "its derivative would call them again. "
                + (
                    f"Lower max_steps to {_MANY_STEPS:,}."
                    if self._is_while and self._length > _MANY_STEPS
                    else "Take the derivative inside the traced function."
                )
            )
        matters, seed_specs, connected = self._reach(gradients, wanted, options)
        state = [i for i, o in self._carried.items() if connected[i] or seed_specs[o]]
        shared = [
            i for i in range(self._sliced.stop, len(inputs)) if connected[i] and i not in state
        ]
        sliced = [i for i in self._sliced if connected[i]]
        seeded = [o for o in self._stacked if seed_specs[o]]
        count, summed = len(self._carried), slice(len(state), len(state) + len(shared))
        # The body takes its seeds' zeros for masks, but a later step's slope can also give a zero.
        # So each carried gradient has its reach carried beside it.
        carries_reach = options.guards is Guards.ON_WITH_SEEDS and bool(state)

        def step(carry: list[Tensor], x: list[Tensor]) -> Any:
            kept, x = self._kept_among(x)
            stop = len(x) - len(seeded)
            values = self._step_inputs(inputs, x[:count], x[count:stop])

            def pull(carried: list[Any], options: PassOptions) -> tuple[list[Tensor], Any]:
                given = dict(
                    zip(
                        [*map(self._carried.__getitem__, state), *seeded],
                        [*carried, *x[stop:]],
                        strict=True,
                    )
                )
                if options.guards is Guards.FIND_REACH:  # Or over many steps it could underflow.
                    given = {o: cast(cast(g, BOOL), g.dtype) for o, g in given.items()}
                seeds = [given[o] if spec else None for o, spec in enumerate(seed_specs)]
                found = self._body.pull(values, seeds, matters, options, kept=kept)
                return of_state(found), found

            carried: list[Any] = carry[: len(state)]
            reaches = carry[summed.stop :]
            if carries_reach:
                carried = list(map(zero_only_if_masked, carried, reaches))
                earlier, _ = pull(carried, options._replace(guards=Guards.FIND_REACH))
                reaches = [cast(reach, BOOL) for reach in earlier]
            back, found = pull(carried, options)
            totals = [t + widened(found[i]) for t, i in zip(carry[summed], shared, strict=True)]
            return [*back, *totals, *reaches], [found[i] for i in sliced]

        def of_state(found: Any) -> list[Tensor]:
            return [zeros_for(spec_of(inputs[i])) if found[i] is None else found[i] for i in state]

        given: Any = gradients
        carry = of_state(of_carried)
        carry += [widened(zeros_for(spec_of(inputs[i]))) for i in shared]
        carry += [cast(g, BOOL) for g in carry[: len(state)] if carries_reach]
        xs = [
            *self._kept,
            *self._history(inputs),
            *(inputs[i] for i in self._sliced),
            *(given[o] for o in seeded),
        ]
        last, stacked = traced_scan(step, carry, xs, self._length, not self._reverse)
        found = dict(zip([*state, *shared, *sliced], [*last[: summed.stop], *stacked], strict=True))
        return [found[i] if connected[i] else None for i in range(len(inputs))]
