"""A loop that runs while a condition holds."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.errors import FailedPreconditionError, UnimplementedError
from autotape.ir.ranges import flagged, mark
from autotape.ops.arguments import shape_of
from autotape.runtime.checks import Check, Value, run_check
from autotape.runtime.tensor import Tensor, spec_of
from autotape.transforms.array_calls import Bridge
from autotape.transforms.control_flow.common import (
    any_along,
    control_call,
    fresh,
    in_python,
    predicate,
    run_loop,
)
from autotape.transforms.control_flow.cond import traced_cond
from autotape.transforms.control_flow.loop_body import Carry, LoopBody
from autotape.transforms.control_flow.scan import traced_scan
from autotape.transforms.tracing.composite import run_composite


def while_loop(
    cond_fun: Callable[[Any], Any],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    *,
    max_steps: int | None = None,
    throw: bool = True,
) -> Any:
    """Repeats `value = body_fun(value)` while `cond_fun(value)` holds, also when traced.

    Args:
        cond_fun, body_fun: Functions of the value, which give a scalar and the next value.
        init_val: The first value: a nest that keeps its shapes and dtypes.
        max_steps: The most steps that it may take. A traced loop needs the bound to be
            differentiated, and then costs memory for that many carried values.
        throw: Whether it is an error if `cond_fun` still holds after `max_steps`. If False, the
            result is the value at that point.

    >>> at.while_loop(lambda x: x < 10, lambda x: 2 * x, 3.0).item()
    12.0
    """
    bridge = Bridge(init_val)
    bodies = bridge.body(cond_fun, gives_results=False), bridge.body(body_fun, writable=1)
    arguments = *bodies, init_val, max_steps, throw, bridge.may_narrow
    return run_loop("while_loop", (cond_fun, body_fun), lambda: bridge.run(_while_loop, *arguments))


@dataclasses.dataclass(frozen=True)
class _Finished(Check):
    max_steps: int

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        return xp.any(arrays[0])

    def error(self, values: Sequence[Value]) -> Exception:
        return FailedPreconditionError(
            f"while_loop reached max_steps={self.max_steps} while its condition still held. Raise "
            "max_steps, or pass throw=False to accept the unfinished value."
        )


def _while_loop(
    cond_fun: Callable,
    body_fun: Callable,
    init_val: Any,
    max_steps: Any,
    throw: bool,
    may_narrow: bool,
) -> Any:
    carry = Carry("while_loop", init_val, may_narrow)
    bound = None if max_steps is None else shape_of("while_loop", max_steps)[0]

    def test(values: list[Tensor]) -> Tensor:
        return predicate("while_loop", cond_fun(carry.structure.unflatten(values)))

    def advance(values: list[Tensor]) -> list[Tensor]:
        """The condition comes first among the carried values."""
        new = carry.checked(values, body_fun(carry.structure.unflatten(values)))
        return [test(new), *new]

    state, steps = [test(carry.initial), *carry.initial], 0
    while in_python(state[:1]) and _any(state[0])._is_readable():
        if steps == bound or not _any(state[0]):
            if throw and steps == bound:
                run_check(_Finished(steps), state[:1])
            return carry.structure.unflatten(fresh(state[1:]))
        state = _guarded(advance, state) if spec_of(state[0]).axes else advance(fresh(state[1:]))
        steps += 1
    if carry.has_weak_values:  # Their final dtypes are needed before a step can be skipped.
        loop = LoopBody("while_loop", lambda old, _: (advance(old[1:]), []), state, [])
        state = loop.initial
    if bound is None:
        state = _unbounded(advance, state)
    else:
        last, _ = traced_scan(
            lambda old, _: (_guarded(advance, old), []), state, [], bound - steps, False, True
        )
        state = list(last)
        if throw:
            run_check(_Finished(bound), state[:1])
    return carry.structure.unflatten(state[1:])


Advance = Callable[[list[Tensor]], list[Tensor]]


def _any(pred: Tensor) -> Tensor:
    return any_along(pred, spec_of(pred).axes)


def _guarded(advance: Advance, state: list[Tensor]) -> list[Tensor]:
    """One step where the condition holds, and none elsewhere."""
    results = traced_cond(state[0], [lambda: advance(fresh(state[1:])), lambda: state])
    return [result for result in results if result is not None]


def _unbounded(advance: Advance, state: list[Tensor]) -> list[Tensor]:
    def step(old: list[Tensor], _: Any) -> Any:
        new = _guarded(advance, old[1:]) if spec_of(old[1]).axes else advance(old[2:])
        return [_any(new[0]), *new], []

    loop = LoopBody("while_loop", step, [_any(state[0]), *state], [])
    body, carried = loop.subgraph.call, loop.carried

    def kernel(*arrays: Any) -> list[Any]:
        def repeat(carry: dict[int, Any]) -> dict[int, Any]:
            outputs, failed = flagged(body, *(dict(enumerate(arrays)) | carry).values())
            carry = {i: outputs[o] for i, o in carried.items()}
            if body.effects.checks_range:  # What a bad index reads might keep the loop going.
                mark(failed)
                carry[0] &= ~failed
            return carry

        last = jax.lax.while_loop(lambda carry: carry[0], repeat, {i: arrays[i] for i in carried})
        return [last[i] for i in sorted(carried, key=carried.__getitem__)]

    inputs = [*loop.initial, *loop.subgraph.implicit_inputs(loop.initial)]
    call = control_call(
        "While", tuple(carried.items()), [loop.subgraph], kernel, inputs, body.outputs
    )
    return loop.subgraph.commit(run_composite(call, inputs, _needs_a_bound))[1:]


def _needs_a_bound(inputs: Sequence[Tensor], *_: Any) -> Any:
    raise UnimplementedError(
        "A traced while_loop can be differentiated only with a bound on its steps, because each "
        "step's values must be kept. Pass max_steps=..., or apply at.stop_gradient to its result."
    )
