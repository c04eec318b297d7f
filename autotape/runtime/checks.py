"""Checks of values that raise the same error whether the values are at hand or being traced.

In a program, a check that fails calls back to the host and leaves its error, which is raised once
the program has ended. Raising at once would lose the error's type, and leave the other devices of a
parallel device waiting at the next collective.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autotape.backends.xla.callbacks import require_callbacks
from autotape.errors import OutOfRangeError
from autotape.ir.call import Call, Effects, interned_call
from autotape.ir.op import Op
from autotape.ir.ranges import error_inside, flagged
from autotape.ir.settings import current_settings
from autotape.ir.spec import Spec, make_spec
from autotape.ir.weak_types import typed_as
from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor
from autotape.support.contexts import overriding


class Value(NamedTuple):
    """One device's part of a tensor. The array's first dimensions are the tensor's batches."""

    array: np.ndarray
    spec: Spec


class Check:
    """A subclass compares by value, so that code which is traced again hits the same programs."""

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        """A boolean scalar, computed with NumPy or jax.numpy."""
        raise NotImplementedError

    def error(self, values: Sequence[Value]) -> Exception | None:
        """Asked only if it `may_fail`."""
        raise NotImplementedError


_SUBJECT = "A check of values in traced code"
_emitted = itertools.count()
_one_listener = threading.RLock()


class _Listener:
    failures: list[tuple[tuple[int, int], Exception]] | None = None  # Of the innermost `listen_to`


def run_check(check: Check, tensors: Sequence[Tensor]) -> None:
    """Raises the check's error now, or makes the program that is being traced raise it."""
    specs = tuple(x._spec for x in tensors)
    trace = local.state.trace
    if trace is not None:
        trace.append(_as_call(check, specs), tensors)
        return
    stored = [x._stored() for x in tensors]
    if any(isinstance(value, jax.core.Tracer) for value in stored):
        require_callbacks(_SUBJECT)
        _as_call(check, specs).emit(*map(typed_as, specs, stored))
        return
    arrays = [np.asarray(value, spec.dtype) for value, spec in zip(stored, specs, strict=True)]
    across = next((spec.across for spec in specs if spec.across), None)
    for row, component in enumerate(across.local_components() if across else [0]):
        parts = [x[row] if spec.across else x for x, spec in zip(arrays, specs, strict=True)]
        if check.may_fail(np, parts) and (error := _error(check, specs, component, parts)):
            raise error


def listen_to(run: Callable[[], list[Any]]) -> list[Any]:
    """Runs a program that has checks, and raises the error of the first that failed."""
    require_callbacks(_SUBJECT)
    failures: list[tuple[tuple[int, int], Exception]] = []
    with _one_listener, overriding(_Listener, failures=failures):
        try:
            results = run()
        except OutOfRangeError:
            jax.effects_barrier()
            # A check may have seen the same index, and knows its line.
            if not any(type(error) is OutOfRangeError for _, error in failures):
                raise
        finally:
            jax.effects_barrier()
    if failures:
        raise min(failures, key=lambda failure: failure[0])[1]
    return results


def emit_checked(call: Call, *arrays: Any) -> Sequence[Any]:
    """`call.emit` for a user's own JAX program, whose caller would read no flag."""
    results, failed = flagged(call, *arrays)
    if call.effects.checks_range:
        require_callbacks(_SUBJECT)
        jax.lax.cond(failed, lambda: jax.debug.callback(_refuse_indices, failed), lambda: None)
    return results


def _refuse_indices(failed: Any) -> None:
    if failed:  # Under `jax.vmap`, it is asked about good values too.
        raise error_inside("a JAX transformation")


def with_an_output(call: Call) -> Call:
    """A call that has checks and no output, as one that can be a step of a graph."""

    def kernel(*arrays: Any) -> Any:
        call.emit(*arrays)
        return jnp.asarray(False)

    def new_call() -> Call:
        flag = make_spec((), np.dtype(bool))
        op = Op(call.op.name, kernel)
        return Call(
            op, {}, call.inputs, (flag,), False, call.settings, weight=call.weight, inner=[call]
        )

    return interned_call((with_an_output, call), new_call)


def _as_call(check: Check, specs: tuple[Spec, ...]) -> Call:
    across = next((spec.across for spec in specs if spec.across), None)
    settings = current_settings()

    def kernel(*arrays: Any) -> Any:
        # Callbacks run in any order, but steps are emitted in the program's.
        report = functools.partial(_report, check, specs, next(_emitted))
        component = across.component_index() if across else 0
        failed = check.may_fail(jnp, arrays)
        jax.lax.cond(failed, lambda: jax.debug.callback(report, component, *arrays), lambda: None)
        return failed

    def new_call() -> Call:
        flag = make_spec((), np.dtype(bool), axes=(across,) if across else ())
        device = None if across else next((spec.device for spec in specs if spec.device), None)
        op, effects = Op("Check", kernel), Effects(has_checks=True)
        return Call(op, {}, specs, (flag,), False, settings, device, effects=effects)

    return interned_call((check, specs, settings), new_call)


def guard(check: Check, spec: Spec) -> Call:
    """`run_check` as a step that passes its operand on.

    That keeps a pure callback alive. The debug callback of `run_check` would add about 150 µs to
    every run of the program.
    """
    settings = current_settings()

    def kernel(x: Any) -> Any:
        x, order = jax.lax.stop_gradient(x), next(_emitted)
        component = spec.across.component_index() if spec.across else 0

        def report(component: Any, values: Any) -> Any:
            _report(check, [spec], order, component, values)
            return np.True_

        def call_back() -> Any:
            flag = jax.ShapeDtypeStruct((), bool)
            return jax.pure_callback(report, flag, component, x, vmap_method="sequential")

        failed = jax.lax.cond(check.may_fail(jnp, [x]), call_back, lambda: np.False_)
        return jnp.where(failed, jnp.ones_like(x), x)

    def new_call() -> Call:
        op, effects = Op("Check", kernel), Effects(has_checks=True)
        return Call(
            op, {}, (spec,), (spec.replace(),), False, settings, spec.device, effects=effects
        )

    return interned_call((guard, check, spec, settings), new_call)


def _report(check: Check, specs: Sequence[Spec], order: int, component: Any, *arrays: Any) -> None:
    error = _error(check, specs, int(component), arrays)
    if error is not None:
        if _Listener.failures is None:  # The program is the user's own, from `jax.jit`.
            raise error
        _Listener.failures.append(((order, int(component)), error))


def _error(
    check: Check, specs: Sequence[Spec], component: int, arrays: Sequence[Any]
) -> Exception | None:
    error = check.error([Value(np.asarray(x), s) for x, s in zip(arrays, specs, strict=True)])
    if error is not None and any(spec.across for spec in specs):
        error.args = (f"{error.args[0]} (in component {component} of a parallel device)",)
    return error
