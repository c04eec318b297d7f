"""The general path of an op call: resolve it, log or run it, tell the recorders."""

import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.backends.in_flight import confirmed, unconfirmed
from autotape.backends.policy import run_call
from autotape.errors import UnimplementedError
from autotape.ir.call import Call
from autotape.ir.forms.joining import STACKING
from autotape.ir.op import NO_ATTRS, Attrs, Op, Traits
from autotape.ir.resolve import new_call, resolve
from autotape.ir.settings import current_settings
from autotape.ir.spec import Spec
from autotape.ir.weak_types import typed_as
from autotape.runtime.checks import listen_to
from autotape.runtime.convert import from_data, from_jax, from_number, holds_tensors
from autotape.runtime.hot_path import GeneralPath, NodeList, hot_function
from autotape.runtime.log import Log, open_log
from autotape.runtime.recorder import FollowUp, Recorder
from autotape.runtime.state import NO_LOG, ThreadState, local
from autotape.runtime.tensor import Operand, Tensor, given_tensor, new_tensor
from autotape.support.jax_trace import outside_traces

# Defined here because a list that holds tensors is an operand, and must stay differentiable.
STACK = Op(
    "Stack", lambda *parts, axis=0: jnp.stack(parts, axis), STACKING, Traits(stacks_inputs=True)
)


def as_function(op: Op) -> Callable[..., Any]:
    @functools.wraps(op.kernel, updated=())
    def function(*inputs: Any, **attrs: Any) -> Any:
        return apply(op, inputs, attrs)

    return function


def fast_function(op: Op, keyed: bool = False) -> Callable[..., Tensor]:
    """The op on the hot path; see `hot_function`."""
    return hot_function(op, GeneralPath(apply_keyed, to_tensor, notify, open_log), keyed)


def to_tensor(value: Any) -> Tensor:
    """Anything that an op accepts, as a tensor. A Variable is read."""
    kind = type(value)
    if kind is Tensor:
        return value
    if isinstance(value, Operand):
        return value._read_as_operand()
    if kind in (float, int, bool, complex):
        return from_number(value)
    if kind is not np.ndarray:
        if isinstance(value, jax.Array):
            return from_jax(value)
        if isinstance(value, list | tuple) and holds_tensors(value):
            return _stacked(value, 0)
    return from_data(value)


def _stacked(rows: Sequence[Any], depth: int) -> Tensor:
    parts = []
    for row in rows:
        is_nested = isinstance(row, (list, tuple)) and holds_tensors(row, depth + 1)
        parts.append(_stacked(row, depth + 1) if is_nested else row)
    return apply(STACK, parts)


def apply(op: Op, operands: Sequence[Any], attrs: Attrs = NO_ATTRS) -> Any:
    """Calls an op, giving a tensor or a tuple of tensors."""
    inputs = _tensors(operands)
    return apply_call(resolve(op, _specs(inputs), attrs, current_settings()), inputs)


def _tensors(operands: Sequence[Any]) -> list[Tensor]:
    return [to_tensor(x) for x in operands]


def _specs(inputs: list[Tensor]) -> list[Spec]:
    specs = []
    for x in inputs:
        specs.append(x._spec)
    return specs


def apply_keyed(op: Op, operands: Sequence[Any], attrs: Attrs, key: Hashable) -> Any:
    """`apply`, with a key that determines `attrs` and is quicker to hash."""
    inputs = _tensors(operands)
    specs, settings = _specs(inputs), current_settings()
    calls, whole_key = settings.calls, (op, *specs, key)
    call = calls.get(whole_key) or calls.put(whole_key, new_call(op, tuple(specs), attrs, settings))
    return apply_call(call, inputs)


def apply_call(call: Call, inputs: Sequence[Tensor]) -> Any:
    state = local.state
    outputs = execute(call, inputs)
    if state.observer is not None:
        state.observer.op_ran(call, inputs, outputs)
    if state.recorders:
        notify(state, call, inputs, outputs)
    return tuple(outputs) if call.multiple else outputs[0]


class Now(enum.Enum):
    """How a composite call runs if it is not to join the log."""

    AS_A_LOG = "by itself, in the way that the thread's mode would run a log"
    COMPILED = "as a program"


def execute(call: Call, inputs: Sequence[Tensor], now: Now | None = None) -> list[Tensor]:
    """Traces the call, logs it, emits it into a JAX trace or runs it now."""
    state = local.state
    state.general_calls += 1
    if state.trace is not None:
        return state.trace.append(call, inputs)
    effects, mode = call.effects, state.mode
    if effects.has_checks or state.observer is not None or (now and mode == "eager"):
        now = Now.COMPILED
    elif mode != "eager" and (effects.collectives or call.op.traits.runs_alone):
        now = Now.COMPILED
    if mode != "eager" and not now and not call.op.run_on_host:
        log = None if state.log is NO_LOG else state.log
        if (
            log is None
            or log.flag_values is not call.settings.values
            or (len(log.steps) >= log.limit and log.wants_cut(call, bool(state.recorders)))
        ):
            state.log.flush()
            log = state.log = Log(call.settings)
        if (outputs := log.append(call, inputs)) is not None:
            return outputs
    values = [x._as_argument() for x in inputs]
    if any(map(isinstance, values, itertools.repeat(jax.core.Tracer))):
        results = _emit(call, inputs, values)
    else:
        run = functools.partial(run_call, call, values, "compiled" if now is Now.COMPILED else mode)
        with outside_traces(), call.settings.applied():
            results = listen_to(run) if effects.has_checks else run()
        if unconfirmed and mode == "eager":
            results = list(map(confirmed, results))
    make = given_tensor if call.op.run_on_host else new_tensor
    return list(map(make, call.outputs, results))


def _emit(call: Call, inputs: Sequence[Tensor], values: Sequence[Any]) -> Sequence[Any]:
    """Adds the call to the JAX transformation that is tracing one of its inputs."""
    if call.across is not None:
        raise UnimplementedError(
            f"{call.op.name} cannot mix a parallel device with values that a JAX "
            "transformation is tracing. Use at.function, at.vmap or at.grad in its place."
        )
    for recorder in local.state.recorders:
        recorder.check_jax_trace(inputs)
    return call.emit(*map(typed_as, call.inputs, values))


def notify(
    state: ThreadState, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    if state.trace is None:  # A trace notes every op: any of its inputs may be tracked later.
        for x in inputs:
            if x._link is not None:
                break
        else:
            return
    recorders = state.recorders
    # One tape alone, or beside the journal of a trace
    if len(recorders) == 1 or (len(recorders) == 2 and not isinstance(recorders[0], NodeList)):
        if isinstance(recorders[-1], NodeList) and inputs and not (call.multiple or state.observer):
            recording = recorders[-1]
            if recording.record_known(call, inputs, outputs[0]):
                if len(recorders) == 2:
                    recorders[0].record(call, inputs, outputs)
                return
    if (recorder := state.lone_recorder) is None:
        _follow_up([(r, r.record(call, inputs, outputs)) for r in state.recorders])
    elif (follow_up := recorder.record(call, inputs, outputs)) is not None:
        follow_up()


def notify_function(
    plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
) -> None:
    """Tells the recorders of an op that brings its own gradient."""
    recorders = local.state.recorders
    _follow_up([(r, r.record_function(plan, inputs, outputs, saved)) for r in recorders])


def _follow_up(work: Sequence[tuple[Recorder, FollowUp | None]]) -> None:
    for early in (True, False):
        for recorder, follow_up in work:
            if follow_up is not None and recorder.follows_up_early is early:
                follow_up()
