"""Calling an op, where the core cannot log and record it by itself: run or trace it, and tell the
recorders.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape import core
from autotape.backends.in_flight import confirmed, unconfirmed
from autotape.backends.policy import run_call
from autotape.errors import UnimplementedError
from autotape.ir.call import Call
from autotape.ir.forms.joining import STACKING
from autotape.ir.graph import Composite, can_run_again
from autotape.ir.op import Attrs, Op, Traits
from autotape.ir.weak_types import typed_as
from autotape.runtime.checks import emit_checked, listen_to
from autotape.runtime.convert import (
    from_data,
    from_jax,
    from_number,
    holds_tensors,
    require_bare_data,
)
from autotape.runtime.mutable import Mutable, on_mutables
from autotape.runtime.recorder import FollowUp, Recorder
from autotape.runtime.rows import mapped_over_rows, row_log
from autotape.runtime.segments import run_at_once
from autotape.runtime.state import local
from autotape.runtime.tensor import Operand, Tensor, given_tensor, new_tensor
from autotape.runtime.widths import Widens, at_own_width
from autotape.support.jax_trace import outside_traces

# Defined here because a list that holds tensors is an operand, and must stay differentiable.
STACK = Op(
    "Stack", lambda *parts, axis=0: jnp.stack(parts, axis), STACKING, Traits(stacks_inputs=True)
)


# `apply(op, operands, attrs=None)` calls an op, giving a tensor or a tuple of tensors.
apply: Callable[..., Any] = core.apply


def as_function(op: Op) -> Callable[..., Any]:
    """`function(*operands, **attrs)`, with the kernel's name, signature and docstring."""
    function: Any = functools.wraps(op.kernel, updated=())(core.as_function(op))
    function.op = op
    return function


def remembered(picker: Callable[..., Any]) -> Callable[..., Any]:
    """`picker`, which the core may skip once it has seen the op that it picks."""
    return functools.wraps(picker)(core.remembering(picker))


def _on_mutables(op: Op, operands: tuple, attrs: Attrs) -> Any:
    return on_mutables(lambda *tensors: apply(op, tensors, attrs), operands, {}, Widens.ANYTHING)


def _on_wide(op: Op, operands: tuple, attrs: Attrs) -> Any:
    def on_tensors(*items: Any) -> Any:
        return apply(op, tuple(map(to_tensor, items)), attrs)

    return at_own_width(on_tensors, operands, {}, Widens.ANYTHING)


def to_tensor(value: Any) -> Tensor:
    """Anything that an op accepts, as a tensor. A Variable is read."""
    kind = type(value)
    if kind is Tensor:
        return value
    if kind is np.ndarray:
        return from_data(value)
    if isinstance(value, Operand):
        return value._read_as_operand()
    if kind in (float, int, bool, complex):
        return from_number(value)
    if isinstance(value, jax.Array):
        return from_jax(value)
    if isinstance(value, list | tuple) and holds_tensors(value):
        return _stacked(value, 0)
    if local.state.recorders:
        require_bare_data(value)
    return from_data(value)


def _stacked(rows: Sequence[Any], depth: int) -> Tensor:
    parts = []
    for row in rows:
        is_nested = isinstance(row, (list, tuple)) and holds_tensors(row, depth + 1)
        parts.append(_stacked(row, depth + 1) if is_nested else row)
    return apply(STACK, parts)


def apply_call(call: Call, inputs: Sequence[Tensor]) -> Any:
    state = local.state
    outputs = execute(call, inputs)
    if state.observer is not None:
        state.observer.op_ran(call, inputs, outputs)
    # A trace notes every op, since any of its inputs may be tracked later.
    if state.recorders and (state.trace is not None or any([x._has_nodes for x in inputs])):
        _notify(state.recorders, call, inputs, outputs)
    return tuple(outputs) if call.multiple else outputs[0]


class Now(enum.Enum):
    """How a composite call runs if it is not to join the log."""

    AS_A_LOG = "by itself, in the way that the thread's mode would run a log"
    COMPILED = "as a program"
    INTERPRETED = "by itself, and as a program only in a mode that compiles everything"


def execute(call: Call, inputs: Sequence[Tensor], now: Now | None = None) -> list[Tensor]:
    """Traces the call, logs it, emits it into a JAX trace or runs it now."""
    state = local.state
    state.general_calls += 1
    if core.take_review():
        for recorder in state.recorders:
            recorder.review_memory()
    if state.trace is not None:
        return state.trace.append(call, inputs)
    outputs = _computed(state, call, inputs, now)
    note_elsewhere(call, inputs, outputs)
    return outputs


def note_elsewhere(call: Call | None, inputs: Sequence[Operand], outputs: Sequence[Tensor]) -> None:
    """Tells other threads' recorders, which cannot follow a gradient through this thread's ops."""
    state = local.state
    for recorder in state.recorders_elsewhere() if state.trace is None else ():
        recorder.note_elsewhere(None if type(call) is Composite else call, inputs, outputs)


def _computed(state: Any, call: Call, inputs: Sequence[Tensor], now: Now | None) -> list[Tensor]:
    effects, mode = call.effects, state.mode
    if effects.has_checks or state.observer is not None or (now and mode == "eager"):
        now = Now.COMPILED
    elif mode != "eager" and (effects.collectives or call.op.traits.runs_alone):
        now = Now.COMPILED
    if mode != "eager" and not now and call.is_loggable:
        while not any([x._is_tracer for x in inputs]):
            if (outputs := state.log_for(call).append(call, inputs)) is not None:
                return outputs
            if (rows := mapped_over_rows(call, inputs)) is not None:
                return [rows]
            for x in inputs:  # One has failed, or is pending in a trace or in another thread's log.
                if x._log is not state.log and x._value is None:
                    inputs = [_with_value(each) if each is x else each for each in inputs]
    values = [x._as_argument() for x in inputs]
    history = state.log.history
    if now is Now.COMPILED:
        mode = "compiled"
    elif now is Now.INTERPRETED and mode == "deferred":
        mode = "interpreted"
    if any(map(isinstance, values, itertools.repeat(jax.core.Tracer))):
        results = _emit(call, inputs, values)
    elif history is not None and history.is_recording() and can_run_again(call):
        results = run_at_once(history, call, [x._held_value() for x in inputs], mode)
    else:
        run = functools.partial(run_call, call, values, mode)
        with outside_traces(), call.settings.applied():
            results = listen_to(run) if effects.has_checks else run()
        if unconfirmed and state.mode == "eager":
            results = list(map(confirmed, results))
    make = given_tensor if call.op.run_on_host else new_tensor
    return list(map(make, call.outputs, results))


def _with_value(x: Tensor) -> Tensor:
    if (log := row_log(x)) is not None:
        return log.dense()
    value = x._started()
    return x if x._log is None else new_tensor(x._spec, value)


def _emit(call: Call, inputs: Sequence[Tensor], values: Sequence[Any]) -> Sequence[Any]:
    """Adds the call to the JAX transformation that is tracing one of its inputs."""
    if call.across is not None:
        raise UnimplementedError(
            f"{call.op.name} cannot mix a parallel device with values that a JAX "
            "transformation is tracing. Use at.function, at.vmap or at.grad in its place."
        )
    for recorder in local.state.recorders:
        recorder.check_jax_trace(inputs)
    return emit_checked(call, *map(typed_as, call.inputs, values))


def _notify(
    recorders: Sequence[Recorder], call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    _follow_up([(recorder, recorder.record(call, inputs, outputs)) for recorder in recorders])


def notify_function(
    plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
) -> None:
    """Tells the recorders of an op that brings its own gradient."""
    recorders = local.state.recorders
    note_elsewhere(None, inputs, outputs)
    _follow_up([(r, r.record_function(plan, inputs, outputs, saved)) for r in recorders])


def _follow_up(work: Sequence[tuple[Recorder, FollowUp | None]]) -> None:
    for early in (True, False):
        for recorder, follow_up in work:
            if follow_up is not None and recorder.follows_up_early is early:
                follow_up()


core.hooks.to_tensor, core.hooks.apply_call, core.hooks.notify = to_tensor, apply_call, _notify
core.hooks.note_elsewhere = note_elsewhere
core.hooks.mutable_type, core.hooks.on_mutables = Mutable, _on_mutables
core.hooks.on_wide = _on_wide
