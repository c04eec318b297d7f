"""Gives a result that SciPy has computed its derivative, or a reason why it has none."""

import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.errors import AutotapeError, FailedPreconditionError, UnimplementedError
from autotape.gradients.forward import forward_errors_postponed
from autotape.gradients.plan import FunctionPlan, Mask, PassOptions
from autotape.gradients.registry import GradientRegistry, default_registry
from autotape.gradients.tracker import Tracker
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import of_tensor
from autotape.numpy._arrays.conversion import tensor_of
from autotape.numpy._arrays.host import values_of
from autotape.runtime.dispatch import notify_function
from autotape.runtime.mutable import nothing_records
from autotape.runtime.state import active_recorders, recorders_elsewhere, recording_only
from autotape.runtime.tensor import Tensor, specs_of
from autotape.support.contexts import overriding
from autotape.support.location import user_location

# From the outputs' gradients, the inputs, the outputs and which inputs are wanted, to the inputs'
# gradients or None. All are `autotape.numpy`'s arrays.
Rule = Callable[[list[Any], list[Any], list[Any], Mask], Sequence[Any]]


def as_tensor(value: Any) -> Tensor:
    return in_64_bits(tensor_of, value)


def numbers(value: Any) -> Any:
    """The values of a nest, read with no recorder told, since a rule stands in for the cut."""
    with recording_only(()):
        return values_of(value)


def is_recorded(*values: Any) -> bool:
    """Whether a derivative may be asked for that passes through one of these arrays or lists."""
    recorders = (*active_recorders(), *recorders_elsewhere())
    return any(r.tracks(x) for x in map(as_tensor, values if recorders else ()) for r in recorders)


def is_unwatched() -> bool:
    """Whether nothing records in any thread. Another's tape must hear of what this one computes."""
    return nothing_records() and not recorders_elsewhere()


def open_registries() -> list[GradientRegistry]:
    """Those of the open tapes and accumulators, once each."""
    found = {id(r.registry): r.registry for r in active_recorders() if isinstance(r, Tracker)}
    return list(found.values()) or [default_registry]


class _Running(threading.local):
    options = PassOptions(default_registry)


_running = _Running()


def pass_options() -> dict[str, Any]:
    """Those of the pass that is running a rule, for the tapes that the rule opens."""
    return {"registry": _running.options.registry, "nan_safe": _running.options.nan_safe}


class _Plan(FunctionPlan):
    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        rule, inputs, outputs = saved
        with overriding(_running, options=options), np.errstate(all="ignore"):
            results = rule(*map(_arrays, (gradients, inputs, outputs)), wanted)
        return [result if result is None else as_tensor(result) for result in results]


def _arrays(tensors: Sequence[Tensor]) -> list[Any]:
    return [of_tensor(tensor, is_scalar=False) for tensor in tensors]


def with_rule(name: str, inputs: Sequence[Any], values: Sequence[Any], rule: Rule) -> list[Any]:
    """`values` as new arrays, recorded as the outputs of one op of `inputs`."""
    operands, outputs = list(map(as_tensor, inputs)), [as_tensor(y)._alias() for y in values]
    plan = _Plan(name, specs_of(operands), specs_of(outputs), user_location())
    notify_function(plan, operands, outputs, (rule, operands, outputs))
    return _arrays(outputs)


def refusing(name: str, inputs: Sequence[Any], value: Any, reason: str | Exception) -> Any:
    """`value` as an array that raises if a derivative by `inputs` passes through it."""

    if isinstance(reason, Exception):
        traceback.clear_frames(reason.__traceback__)  # They would keep the solver's work alive.

    def refuse(*_: Any) -> Any:
        if isinstance(reason, AutotapeError):
            raise type(reason)(*reason.args)
        if isinstance(reason, Exception):
            raise FailedPreconditionError(
                f"The derivative of {name} calls its function at further points, and that raised "
                f"{reason!r}. Define the function along the whole solution."
            ) from reason
        raise FailedPreconditionError(f"This result of {name} cannot be differentiated: {reason}")

    with forward_errors_postponed():
        return with_rule(name, inputs, [value], refuse)[0]


def remainder(name: str, x: Any, order: int) -> Any:
    """Zero, for the terms past `order` of a series in `x`. A derivative that needs them raises."""

    def rule(_: list[Any], inputs: list[Any], *__: Any) -> list[Any]:
        if not order:
            raise UnimplementedError(
                f"{name} was not prepared for a derivative of this order. Open one tape for each "
                "order before calling it, in place of using one tape for several."
            )
        if not active_recorders():
            return [None]
        return [np.broadcast_to(remainder(name, inputs[0], order - 1), inputs[0].shape)]

    return with_rule(name, [x], [np.zeros(())], rule)[0]
