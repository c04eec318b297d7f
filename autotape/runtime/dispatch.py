"""The general path of an op call: resolve it, hand it to an executor, tell the recorders."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.runtime.alarms import listen_to
from autotape.runtime.closures import UserOp
from autotape.runtime.convert import from_host, from_jax, from_number, holds_tensors
from autotape.runtime.executor import run_call
from autotape.runtime.jax_trace import outside_traces
from autotape.runtime.log import Log
from autotape.runtime.op import Attrs, Call, Op
from autotape.runtime.settings import current_settings
from autotape.runtime.state import FollowUp, Recorder, ThreadState, local
from autotape.runtime.tensor import Operand, Tensor, new_tensor

_NO_ATTRS: Attrs = {}

# Defined here because a list that holds tensors is an operand, and must stay differentiable.
STACK = Op("Stack", lambda *parts, axis=0: jnp.stack(parts, axis))
STACK.stacks_inputs = True


def define_op(name: str, kernel: Callable[..., Any] | None = None) -> Any:
    """Makes an op of a JAX function. Without `kernel`, it is a decorator.

    The kernel's positional arguments are tensors and its keyword-only arguments are static
    attributes; a tuple is several outputs. It is traced and cached, so it must be pure. `name` is
    the name under which a `GradientRegistry` looks for the op's rule.
    """
    check_definition(name, define_op if kernel is None else kernel)
    if kernel is None:
        return functools.partial(define_op, name)
    return as_function(UserOp(name, kernel))


def check_definition(name: Any, kernel: Any) -> None:
    if not isinstance(name, str) or not name:
        raise InvalidArgumentError(
            f'An op\'s name must be a string, not {name!r}. Write @define_op("Name").'
        )
    if not callable(kernel):
        raise InvalidArgumentError(f"The kernel of {name} must be a function, not {kernel!r}.")


def as_function(op: Op) -> Callable[..., Any]:
    @functools.wraps(op.kernel, updated=())
    def function(*inputs: Any, **attrs: Any) -> Any:
        return apply(op, inputs, attrs)

    return function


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
            return apply(STACK, value)
    return from_host(value)


def apply(op: Op, operands: Sequence[Any], attrs: Attrs = _NO_ATTRS) -> Any:
    """Calls an op, giving a tensor or a tuple of tensors."""
    inputs = [x if type(x) is Tensor else to_tensor(x) for x in operands]
    state = local.state
    call = op.resolve([x._spec for x in inputs], attrs, current_settings())
    outputs = execute(state, call, inputs)
    if state.detector is not None:
        state.detector.check_op(call, inputs, outputs)
    if state.recorders:
        notify(state, call, inputs, outputs)
    return tuple(outputs) if call.multiple else outputs[0]


def execute(
    state: ThreadState, call: Call, inputs: Sequence[Tensor], now: bool = False
) -> list[Tensor]:
    """Traces the call, logs it, emits it into a JAX trace or runs it now.

    With `now`, a composite call is not logged: it runs as a program of its own.
    """
    state.general_calls += 1
    if state.trace is not None:
        return state.trace.append(call, inputs)
    if call.has_checks or state.detector is not None:
        now = True
    if call.collectives or call.op.runs_alone:
        now = now or state.mode == "deferred"
    if state.mode == "deferred" and not now and not call.op.on_host:
        log = state.log
        if log.flag_values is not call.settings.values or (
            len(log.steps) >= log.limit and log.wants_cut(call, bool(state.recorders))
        ):
            log.flush()
            log = state.log = Log(call.settings)
        slots = [x._slot if x._log is log else log.admit(x) for x in inputs]
        if None not in slots:
            return log.append(call, slots)
    values = [x._as_argument() for x in inputs]
    if any(map(isinstance, values, itertools.repeat(jax.core.Tracer))):
        if call.across is not None:
            raise UnimplementedError(
                f"{call.op.name} cannot mix a parallel device with values that a JAX "
                "transformation is tracing. Use at.function, at.vmap or at.grad in its place."
            )
        for recorder in state.recorders:
            recorder.check_jax_trace(inputs)
        results = call.emit(*map(jnp.asarray, values))
    else:
        with outside_traces():
            if call.has_checks:
                results = listen_to(functools.partial(run_call, call, values, now))
            else:
                results = run_call(call, values, now)
    return list(map(new_tensor, call.outputs, results))


def notify(
    state: ThreadState, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    if state.trace is None:  # A trace notes every op: any of its inputs may be tracked later.
        for x in inputs:
            if x._link is not None:
                break
        else:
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
