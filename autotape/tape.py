"""The public gradient tape: short methods over `gradients/` and `debug/`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.debug.drawing import MAX_OPS
from autotape.debug.explanation import Explanation
from autotape.debug.hooks import Hook
from autotape.debug.inspector import Inspector
from autotape.debug.notes import Notes
from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.arguments import identities
from autotape.gradients.bare_tape import BareTape
from autotape.gradients.question import Question
from autotape.gradients.registry import GradientRegistry
from autotape.runtime.module import with_modules_opened
from autotape.runtime.mutable import last_read
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.variable import Variable
from autotape.support.contexts import Context


class Tape(BareTape):
    """Records the ops run in its context on the tensors that it watches, to differentiate them.

    Args:
        persistent: Allows more than one `gradient` call, by keeping the saved values.
        watch_accessed_variables: Watches each trainable Variable when it is read.
        registry: Where rules are looked up; `default_registry` if None.
        nan_safe: Keeps any gradient of exactly 0, masked or not, at 0 against inf or NaN.
        memory_limit: The bytes of saved values past which they are dropped, and computed again
            when they are needed. None is a quarter of the device's memory, and `math.inf` no limit.

    >>> w = at.Variable(3.0)
    >>> with at.Tape() as tape:
    ...     y = w * w
    >>> tape.gradient(y, w)
    Tensor(6., shape=(), dtype=float32)
    """

    def __init__(
        self,
        persistent: bool = False,
        watch_accessed_variables: bool = True,
        *,
        registry: GradientRegistry | None = None,
        nan_safe: bool = False,
        memory_limit: float | None = None,
    ) -> None:
        BareTape.__init__(
            self, persistent, watch_accessed_variables, registry, nan_safe, memory_limit
        )
        self._notes = Notes(self._recording)

    @functools.cached_property
    def _inspector(self) -> Inspector:
        return Inspector(self._notes)

    def watch(self, nest: Any) -> None:
        """Tracks each tensor or Variable in `nest`, from now on."""
        self._watch(nest)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = "none",
    ) -> Any:
        """The gradient of the sum of `target` with respect to each of `sources`, in their nest.

        Args:
            target: A tensor or a nest of them.
            sources: A tensor, a Variable or a nest of them.
            output_gradients: A seed for each target; None stands for ones.
            unconnected_gradients: For a source that the target does not depend on: "none",
                "zero" or "raise".
        """
        return self._gradient(target, sources, output_gradients, unconnected_gradients)

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: str = "none") -> Any:
        """The derivative of each element of `target` by each element of `sources`.

        The result is the target's nest, with the sources' nest in place of each leaf. A block has
        the target's dimensions, then the source's.
        """
        return self._jacobian(target, sources, unconnected_gradients)

    def batch_jacobian(self, target: Any, source: Any, unconnected_gradients: str = "none") -> Any:
        """The Jacobian of each `target[i]` by `source[i]`: `(batch, *target rest, *source rest)`.

        `target[i]` must not depend on any other row of the source. If it does, this raises.
        """
        return self._jacobian(target, source, unconnected_gradients, shared_axes=1)

    def per_example_gradient(
        self, losses: Any, sources: Any, unconnected_gradients: str = "none"
    ) -> Any:
        """The gradient of each entry of the vector `losses`, stacked along a new first axis."""
        if not isinstance(losses, Operand) or losses.ndim != 1:
            raise InvalidArgumentError(
                "per_example_gradient needs a tensor with one loss for each example, but got "
                f"{getattr(losses, '_spec', type(losses).__name__)}. Sum over the other axes."
            )
        return self.jacobian(losses, sources, unconnected_gradients)

    def record_operation(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Tensor],
        gradient_function: Callable[..., Any] | None,
        op_name: str = "",
    ) -> None:
        """Records that `outputs` came from `inputs`, replacing any earlier record of them.

        `gradient_function` takes one gradient per output and returns one per input.
        """
        self._record_by_hand(inputs, outputs, gradient_function, op_name)

    def should_record(self, tensors: Any) -> bool:
        """Whether this tape would record an op on `tensors`: whether it tracks any of them."""
        leaves = map(self._pins.target, jax.tree.leaves(with_modules_opened(tensors)))
        return any(isinstance(x, Operand) and self._recording.tracks(x) for x in leaves)

    def delete_trace(self, tensor: Tensor) -> None:
        """Stops tracking `tensor`, and frees the ops that only it needed."""
        for leaf in identities(tensor, "What delete_trace untracks")[0]:
            self._recording.untrack(self._pins.source(leaf))

    def stop_recording(self) -> Context:
        """A context in which this tape, and no other, records nothing."""
        return self._activation.paused(self._inspector.pausing)

    def reset(self) -> None:
        """Drops all recorded ops and watches, and goes on recording."""
        if self._passes:
            raise FailedPreconditionError(
                "A tape cannot be reset during its backward pass. Reset it after `gradient`."
            )
        self._recording.reset()
        self._pins.forget()
        self._notes = self._notes.restarted(self._recording)
        self._inspector = Inspector(self._notes)
        self._activation.restart()

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that this tape watches, in the order in which it met them."""
        return tuple(variable for variable, _ in self._recording.variables.values())

    def hook(self, tensor: Tensor | Variable, fn: Callable[[Tensor], Any]) -> Hook:
        """Calls `fn(gradient)` on each backward pass that computes the gradient of `tensor`.

        A result other than None replaces the gradient. The returned handle has `remove()`.
        """
        self._activation.refuse_inner_trace("hook")
        self._refuse_if_used_up()
        return self._inspector.hook(self._recording, self._pins.source(tensor), fn)

    def explain(self, target: Any, source: Any) -> Explanation:
        """Why the gradient of `target` by `source` is None, or else the path that it takes.

        Print the result. This also works after `gradient`, and does not use the tape up.
        """
        target, source = jax.tree.map(last_read, target), self._pins.source(source)
        return self._inspector.explain(self._recording, target, source)

    def summary(self, max_ops: int = MAX_OPS) -> str:
        """A table of the sources and ops on this tape, with cuts and the bytes that each holds.

        Past its memory limit, it also says what was dropped and will be computed again.
        """
        return self._inspector.drawing(self._recording, max_ops).as_text()

    def to_dot(self, max_ops: int = MAX_OPS) -> str:
        """`summary` as a graph in Graphviz's DOT language. A longer tape is folded."""
        return self._inspector.drawing(self._recording, max_ops).as_dot()

    def _repr_html_(self) -> str:
        return self._inspector.drawing(self._recording, MAX_OPS).as_html()

    def _last_pass_ended(self, rows: list[Any]) -> None:
        self._inspector.last_pass_ended(self._recording, rows)

    def _report_unconnected(
        self, question: Question, targets: list[Tensor], found: list[Any], is_gradient: bool
    ) -> None:
        if question.unconnected == "raise":
            self._inspector.refuse_none(self._recording, targets, question.sources, found)
        elif question.unconnected == "none" and is_gradient:
            self._inspector.note_none(self._recording, targets, question.sources, found)


GradientTape = Tape
