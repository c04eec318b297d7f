"""Users' functions that see, and may replace, a gradient during the backward pass."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from autotape.core import Node
from autotape.debug.anomalies import in_gradient_of
from autotape.debug.origins import Origin
from autotape.debug.outline import feeds_other_results
from autotape.errors import InvalidArgumentError
from autotape.gradients.conform import on_device_of, with_dtype_of
from autotape.gradients.recording import Recording
from autotape.ir.spec import Spec
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.observer import Observer
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable
from autotape.support.location import user_site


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
        with in_gradient_of("a hook", self._origin):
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


class Hooks(Observer):
    """One tape's hooks."""

    def __init__(self) -> None:
        self._of_nodes: dict[int, list[Hook]] = {}  # By index
        self._of_variables: dict[int, list[Hook]] = {}  # By identity

    def add(self, recording: Recording, operand: Any, function: Callable[[Tensor], Any]) -> Hook:
        if not callable(function):
            raise InvalidArgumentError(
                f"A hook must be a function of the gradient, not {function!r}."
            )
        if not isinstance(operand, Operand) or not recording.tracks(operand):
            raise InvalidArgumentError(
                "hook needs a tensor or Variable that this tape tracks, or it would never run. "
                "Watch it first, or compute it from a watched one inside the tape."
            )
        if isinstance(operand, Variable):
            hooks = self._of_variables.setdefault(operand._identity, [])
        else:
            node: Any = recording.node_of(operand._current())
            if feeds_other_results(node, recording.registry):
                raise InvalidArgumentError(
                    "This tensor is a result of a traced or checkpointed function that computes "
                    "another result from it, so a hook would miss part of its gradient. Split the "
                    "function at this tensor, or record and hook inside it."
                )
            hooks = self._of_nodes.setdefault(node.index, [])
        self.watches_passes = True
        hooks.append(Hook(function, spec_of(operand), Origin(user_site())))
        return hooks[-1]

    def node_reached(self, node: Node, gradient: Tensor) -> Tensor:
        return _through(self._of_nodes.get(node.index, ()), gradient)

    def nodes_renumbered(self, new_indices: dict[int, int]) -> None:
        for old in new_indices.keys() & self._of_nodes.keys():
            self._of_nodes[new_indices[old]] = self._of_nodes.pop(old)

    def sources_reached(self, sources: Sequence[Any], gradients: list[Any]) -> list[Any]:
        """A Variable's hooks run once, even if it is listed twice."""
        identities = [x._identity if isinstance(x, Variable) else None for x in sources]
        totals = {
            identity: gradient
            for identity, gradient in zip(identities, gradients, strict=True)
            if gradient is not None and identity in self._of_variables
        }
        hooked: dict[Any, Tensor] = {
            identity: _through(self._of_variables[identity], total)
            for identity, total in totals.items()
        }
        return list(map(hooked.get, identities, gradients))


def _through(hooks: Sequence[Hook], gradient: Tensor) -> Tensor:
    for hook in hooks:
        gradient = hook._apply(gradient)
    return gradient
