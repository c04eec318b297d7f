"""What a backward pass does besides running rules: call hooks, and look for anomalies."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from autotape.errors import InvalidArgumentError
from autotape.gradients.conform import on_device_of, with_dtype_of
from autotape.gradients.plan import Plan
from autotape.runtime.alarms import run_check
from autotape.runtime.anomalies import UNKNOWN_ORIGIN, Origin, detecting
from autotape.runtime.contexts import Context
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.op import describe
from autotape.runtime.spec import Spec
from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor
from autotape.runtime.value_checks import FiniteGradient


@dataclasses.dataclass(eq=False)
class Hook:
    """What `Tape.hook` returns."""

    _function: Callable[[Tensor], Any] | None
    _spec: Spec
    _origin: Origin

    def remove(self) -> None:
        """Stops calling the function."""
        self._function = None

    def _apply(self, gradient: Tensor) -> Tensor:
        if self._function is None:
            return gradient
        with in_backward_pass("a hook", self._origin):
            result = self._function(gradient)
            if result is None:
                return gradient
            result = to_tensor(result)
            if result.shape != gradient.shape:
                raise InvalidArgumentError(
                    f"A hook (tape.hook, {self._origin}) returned shape {result.shape} for a "
                    f"gradient of shape {gradient.shape}. Return that shape, or None to keep it."
                )
            return on_device_of(self._spec, with_dtype_of(self._spec, result))


class Observer(NamedTuple):
    """For one pass. A pass that has one runs every rule, instead of being replayed."""

    origins: dict[int, Origin]  # By node index
    hooks: dict[int, list[Hook]]  # Likewise
    variables: Sequence[int | None]  # For each source, the Variable's identity
    variable_hooks: dict[int, list[Hook]]  # By that identity

    def at_node(self, plan: Plan, index: int) -> Any:
        """A context for the ops that differentiate a node."""
        return in_backward_pass(plan.name, self.origins.get(index, UNKNOWN_ORIGIN))

    def hooked(self, index: int, gradient: Tensor) -> Tensor:
        return _through(self.hooks.get(index, ()), gradient)

    def hooked_sources(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        """A Variable's hooks see the sum over its reads, once even if it is listed twice."""
        totals = {
            identity: gradient
            for identity, gradient in zip(self.variables, gradients, strict=True)
            if gradient is not None and identity in self.variable_hooks
        }
        hooked: dict[Any, Tensor] = {
            identity: _through(self.variable_hooks[identity], total)
            for identity, total in totals.items()
        }
        return list(map(hooked.get, self.variables, gradients))


def _through(hooks: Sequence[Hook], gradient: Tensor) -> Tensor:
    for hook in hooks:
        gradient = hook._apply(gradient)
    return gradient


def in_backward_pass(name: str, origin: Origin) -> Any:
    """A context whose ops belong to the gradient of the op `name`, which came from `origin`."""
    detector = local.state.detector
    if detector is None:
        return nullcontext()
    inner = Origin(origin.site, (name, *origin.gradient_of))
    return detecting(dataclasses.replace(detector, backward=inner))


def inside_rule() -> Context:
    """While anomalies are detected: a rule is judged by its results, not by each of its ops."""
    return detecting(dataclasses.replace(local.state.detector, checks_ops=False))


def check_rule(
    plan: Plan, position: int, result: Tensor, gradients: Sequence[Any], saved: Any
) -> None:
    """While anomalies are detected: raises if the rule made an input's gradient NaN or inf."""
    detector = local.state.detector
    incoming = [g for g in gradients if g is not None]
    if not detector.checks_rules or any(result is g for g in incoming):
        return
    site, names = detector.backward or UNKNOWN_ORIGIN
    op = describe(plan.name, plan.inputs)
    subject = f"The gradient of {op} for input {position}, {Origin(site, names[1:])},"
    values = saved if isinstance(saved, tuple | list) else ()
    check = FiniteGradient(subject, len(incoming), plan.elementwise)
    run_check(check, [result, *incoming, *(x for x in values if x._spec.inexact)])
