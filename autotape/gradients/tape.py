"""The gradient tape."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax

from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.arguments import check_unconnected_option, identities, seeds_for
from autotape.gradients.conform import on_device_of
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.drawing import MAX_OPS, Drawing
from autotape.gradients.explanation import Explanation, explain
from autotape.gradients.jacobian import check_jacobian_arguments, reverse_jacobian
from autotape.gradients.notes import Notes
from autotape.gradients.observer import Hook
from autotape.gradients.outline import Outline, feeds_other_results, outline_of, release_to_outline
from autotape.gradients.plan import FunctionPlan, Policy
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry, default_registry
from autotape.gradients.replay import gradients_of
from autotape.gradients.trace_boundary import check_visible, note_identities
from autotape.runtime.anomalies import Origin
from autotape.runtime.contexts import Guarded, context
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.jax_trace import current_jax_trace
from autotape.runtime.location import user_location, user_site
from autotape.runtime.state import ThreadState, local
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.variable import Variable


class Tape(Guarded):
    """Records the ops run in its context on the tensors that it watches, to differentiate them.

    Args:
        persistent: Allows more than one `gradient` call, by keeping the saved values.
        watch_accessed_variables: Watches each trainable Variable when it is read.
        registry: Where rules are looked up; `default_registry` if None.
        nan_safe: Through elementwise ops, keeps a gradient of exactly 0 at 0 against inf or NaN.
    """

    _explains = True  # Whether it keeps what `explain` needs

    def __init__(
        self,
        persistent: bool = False,
        watch_accessed_variables: bool = True,
        *,
        registry: GradientRegistry | None = None,
        nan_safe: bool = False,
    ) -> None:
        if registry is not None and not isinstance(registry, GradientRegistry):
            raise InvalidArgumentError(f"registry must be a GradientRegistry, not {registry!r}.")
        self._recording = Recording(registry or default_registry, watch_accessed_variables)
        self._recording.reusable_levels = not persistent
        if self._explains:
            self._notes = self._recording.notes = Notes()
        self._last_outline: Outline | None = None  # What is left once the tape is consumed
        # The last `gradient` call that gave None: its targets, and the sources that got None
        self._gave_none: tuple[list[Any], list[Any]] = ([], [])
        self._policy = Policy(self._recording.registry, nan_safe)
        self._persistent = persistent
        self._consumed = False
        self._paused = False
        self._entered_in: ThreadState | None = None
        self._entered_trace = local.state.trace
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        state = local.state
        if self._entered_in is not None:
            raise FailedPreconditionError(
                "This tape is already recording. Leave its `with` block first, or use another tape."
            )
        # A new outermost tape after a backward pass starts the next step: a structural cut.
        if state.log.holds_backward_pass and not state.recorders:
            state.log.flush()
        if self._explains:
            self._notes.enter(state)
        self._arm()
        self._entered_in = state
        self._entered_trace = state.trace
        self._recording.jax_trace = current_jax_trace()
        if self._persistent:
            self._recording.make_collections_rare()
        if not self._consumed:
            state.add_recorder(self._recording)
        return self

    def _leave(self) -> None:
        if self._entered_in is not None:
            self._entered_in.remove_recorder(self._recording)
            self._entered_in = None
        if self._persistent:  # It may be kept for ever.
            self._recording.collections = None

    def __del__(self) -> None:
        if getattr(self, "_entered_in", True) is None:  # `__init__` may have failed.
            self._recording.release()

    def watch(self, nest: Any) -> None:
        """Tracks each tensor or Variable in `nest`, from now on."""
        self._refuse_across_traces("watch")
        leaves, _ = identities(nest, "What a tape watches")
        for leaf in leaves:
            if not leaf._spec.inexact:
                raise InvalidArgumentError(
                    f"Only float and complex tensors can be watched, not {leaf.dtype}. Cast it "
                    "first: x = at.astype(x, at.float32)."
                )
        note_identities(leaves)
        if self._explains:
            self._notes.watch(local.state, [x for x in leaves if not self._recording.tracks(x)])
        for leaf in leaves:
            if isinstance(leaf, Variable):
                self._recording.watch_variable(leaf)
                leaf._last_read = None
            else:
                self._recording.watch(leaf)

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
        check_unconnected_option(unconnected_gradients)
        self._refuse_if_consumed()
        leaves, structure = identities(sources, "A source")
        targets, target_structure = self._targets(target)
        check_visible("tape", self._recording, self._entered_trace, [*targets, *leaves])
        seeds = seeds_for(targets, target_structure, output_gradients)
        gradients = self._one_use(
            [*targets, *leaves],
            lambda: gradients_of(
                self._recording, targets, seeds, leaves, self._policy, consume=not self._persistent
            ),
        )
        unreached = []
        for number, (leaf, gradient) in enumerate(zip(leaves, gradients, strict=True)):
            if gradient is None:
                gradients[number] = self._unconnected(
                    unconnected_gradients, targets, number, leaf, ()
                )
                unreached.append(leaf)
        if unreached and unconnected_gradients == "none":
            self._note_unreached(targets, unreached)
        return structure.unflatten(gradients)

    def _note_unreached(self, targets: list[Tensor], sources: list[Any]) -> None:
        self._gave_none = [*map(weakref.ref, targets)], [*map(weakref.ref, sources)]
        if variables := [x for x in sources if isinstance(x, Variable)]:
            outline = self._outline(keep_bodies=True)
            ends = [*map(outline.end, targets)]
            for variable in variables:  # For an optimizer, which never sees the tape
                source = outline.end(variable)
                variable._why_unconnected = functools.partial(explain, outline, ends, source, True)

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: str = "none") -> Any:
        """The derivative of each element of `target` by each element of `sources`.

        The result is the target's nest, with the sources' nest in place of each leaf. A block has
        the target's dimensions, then the source's.
        """
        return self._jacobian(target, sources, unconnected_gradients, shared_axes=0)

    def batch_jacobian(self, target: Any, source: Any, unconnected_gradients: str = "none") -> Any:
        """The Jacobian of each `target[i]` by `source[i]`: `(batch, *target rest, *source rest)`.

        `target[i]` must not depend on any other row of the source. That is not checked.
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

    def _jacobian(self, target: Any, sources: Any, unconnected: str, shared_axes: int) -> Any:
        check_unconnected_option(unconnected)
        self._refuse_if_consumed()
        leaves, structure = identities(sources, "A source")
        targets, target_structure = self._targets(target)
        check_visible("tape", self._recording, self._entered_trace, [*targets, *leaves])
        check_jacobian_arguments(targets, leaves, shared_axes)
        rows: list[list[Any]] = []

        def all_blocks() -> list[Any]:
            for y in targets:
                rows.append(reverse_jacobian(self._recording, y, leaves, self._policy, shared_axes))
            return [block for row in rows for block in row]

        self._one_use([*targets, *leaves], all_blocks)
        for y, row in zip(targets, rows, strict=True):
            for number, leaf in enumerate(leaves):
                if row[number] is None:
                    row[number] = self._unconnected(
                        unconnected, [y], number, leaf, y.shape, shared_axes
                    )
        return target_structure.unflatten(map(structure.unflatten, rows))

    def _unconnected(
        self,
        option: str,
        targets: list[Tensor],
        number: int,
        source: Any,
        rows: tuple,
        shared_axes: int = 0,
    ) -> Tensor | None:
        if option == "raise":
            outline = self._outline()
            report = explain(outline, [*map(outline.end, targets)], outline.end(source), True)
            raise InvalidArgumentError(
                f"The target is not connected to source {number} ({source._spec}) on this tape.\n"
                + report
            )
        spec = source._spec.replace(shape=rows + source.shape[shared_axes:])
        return on_device_of(spec, zeros_for(spec)) if option == "zero" else None

    def _targets(self, target: Any) -> tuple[list[Tensor], Any]:
        leaves, structure = jax.tree.flatten(target, is_leaf=lambda leaf: leaf is None)
        if any(leaf is None for leaf in leaves):
            raise InvalidArgumentError(
                "A target is None. If it came from an inner gradient call, that source was not "
                'connected: watch it, or pass unconnected_gradients="zero".'
            )
        return [self._tracked_tensor(leaf) for leaf in leaves], structure

    def _tracked_tensor(self, value: Any) -> Tensor:
        """`value` as a tensor; a Variable is read on this tape even if it is not recording."""
        if not isinstance(value, Variable):
            return to_tensor(value)
        tensor = value.read()
        if self._recording.node_of(tensor) is None:
            self._recording.read_variable(value, tensor)
        return tensor

    def _refuse_across_traces(self, method: str) -> None:
        if self._entered_in is local.state and self._entered_trace is not local.state.trace:
            raise FailedPreconditionError(
                f"{method} was called inside a traced or checkpointed function, on a tape from "
                "outside, which sees the whole call as one op. Call it outside the function."
            )

    def _refuse_if_consumed(self) -> None:
        if self._consumed:
            raise FailedPreconditionError(
                "This tape has already computed a gradient, and freed what it saved. Create it "
                "with persistent=True to use it more than once."
            )

    def _one_use(self, operands: list[Any], backward: Callable[[], list[Any]]) -> list[Any]:
        """The gradients from a backward pass between `operands`, which may use the tape up."""
        if self._persistent:
            return backward()
        found: list[Any] = []
        with self._lock:
            self._refuse_if_consumed()
            self._consumed = True
        if self._entered_in is not None:
            self._entered_in.remove_recorder(self._recording)
        try:
            found = backward()
        finally:
            recording = self._recording
            if self._explains:
                any_none = recording.has_functions and any(g is None for g in found)
                self._last_outline = release_to_outline(recording, operands, any_none)
            else:
                recording.release_nodes()
        return found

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
        if gradient_function is not None and not callable(gradient_function):
            raise InvalidArgumentError(
                f"gradient_function must be a function or None, not {gradient_function!r}."
            )
        self._refuse_across_traces("record_operation")
        results, _ = identities(outputs, "An output")
        operands = list(inputs) if isinstance(inputs, list | tuple) else jax.tree.leaves(inputs)
        if not all(isinstance(result, Tensor) for result in results):
            raise InvalidArgumentError("An output cannot be a Variable. Pass a read of it.")
        if len({*map(id, results)} - {*map(id, operands)}) != len(results):
            raise InvalidArgumentError(
                f"An output of {op_name or 'this operation'} is also an input, or is repeated. "
                "Give it an identity of its own with at.stop_gradient(x)."
            )
        tensors = [self._tracked_tensor(operand) for operand in operands]
        specs = [x._spec for x in tensors], [y._spec for y in results]
        plan = FunctionPlan(op_name, *specs, user_location())
        self._recording.record_function(plan, tensors, results, gradient_function)

    def should_record(self, tensors: Any) -> bool:
        """Whether this tape would record an op on `tensors`: whether it tracks any of them."""
        leaves = jax.tree.leaves(tensors)
        return any(isinstance(x, Operand) and self._recording.tracks(x) for x in leaves)  # type: ignore[arg-type]

    def delete_trace(self, tensor: Tensor) -> None:
        """Stops tracking `tensor`, and frees the ops that only it needed."""
        for leaf in identities(tensor, "What delete_trace untracks")[0]:
            self._recording.untrack(leaf)

    @context
    def stop_recording(self) -> Iterator[Any]:
        """A context in which this tape, and no other, records nothing."""
        state = local.state
        self._refuse_across_traces("stop_recording")
        if self._entered_in is not state:
            raise FailedPreconditionError(
                "This tape is not recording. Call stop_recording inside its `with` block."
            )
        recorders, was_paused = state.recorders, self._paused
        was_recording = self._recording in recorders
        position = recorders.index(self._recording) if was_recording else len(recorders)
        # A consumed tape starts recording again if it is reset in the meantime.
        resumes = was_recording or (self._consumed and not was_paused)
        site, clock = user_site(), state.clock()

        def resume() -> None:
            self._paused = was_paused
            if state.clock() != clock:
                self._notes.pause(site)
            others = tuple(r for r in state.recorders if r is not self._recording)
            if resumes and not self._consumed and self._entered_in is state:
                state.set_recorders((*others[:position], self._recording, *others[position:]))

        yield resume
        self._paused = True
        state.remove_recorder(self._recording)

    def reset(self) -> None:
        """Drops all recorded ops and watches, and goes on recording."""
        self._recording.release()
        self._notes = self._recording.notes = self._notes.restarted(local.state)
        self._last_outline, self._gave_none = None, ([], [])
        state = self._entered_in
        if state is not None:
            resumed = (self._recording,) if self._consumed and not self._paused else ()
            state.set_recorders(state.recorders + resumed)
        self._consumed = False

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that this tape watches, in the order in which it met them."""
        return tuple(variable for variable, _ in self._recording.variables.values())

    def hook(self, tensor: Tensor | Variable, fn: Callable[[Tensor], Any]) -> Hook:
        """Calls `fn(gradient)` on each backward pass that computes the gradient of `tensor`.

        A result other than None replaces the gradient. The returned handle has `remove()`.
        """
        self._refuse_across_traces("hook")
        self._refuse_if_consumed()
        if not callable(fn):
            raise InvalidArgumentError(f"A hook must be a function of the gradient, not {fn!r}.")
        if not isinstance(tensor, Operand) or not self._recording.tracks(tensor):
            raise InvalidArgumentError(
                "hook needs a tensor or Variable that this tape tracks, or it would never run. "
                "Watch it first, or compute it from a watched one inside the tape."
            )
        if isinstance(tensor, Tensor) and feeds_other_results(self._recording, tensor):
            raise InvalidArgumentError(
                "This tensor is a result of a traced or checkpointed function that computes "
                "another result from it, so a hook would miss part of its gradient. Split the "
                "function at this tensor, or record and hook inside it."
            )
        hook = Hook(fn, tensor._spec, Origin(user_site()))
        self._recording.add_hook(tensor, hook)
        return hook

    def explain(self, target: Any, source: Any) -> Explanation:
        """Why the gradient of `target` by `source` is None, or else the path that it takes.

        Print the result. This also works after `gradient`, and does not use the tape up.
        """
        if not jax.tree.leaves(target):
            raise InvalidArgumentError(
                "explain needs the target that was differentiated, such as the loss, but got "
                f"{target!r}."
            )
        targets, sources = jax.tree.leaves(target), jax.tree.leaves(source)
        if not sources:
            raise InvalidArgumentError(f"explain needs a source, but got {source!r}.")
        outline = self._outline()
        ends = [*map(outline.end, targets)]
        asked, unreached = ([id(known()) for known in part] for part in self._gave_none)
        unreached = unreached if asked == [*map(id, targets)] else []
        reports = [explain(outline, ends, outline.end(x), id(x) in unreached) for x in sources]
        return Explanation("\n\n".join(reports), all(report.connected for report in reports))

    def summary(self, max_ops: int = MAX_OPS) -> str:
        """A table of the sources and ops on this tape, with cuts and the bytes that each holds."""
        return self._drawing(max_ops).as_text()

    def to_dot(self, max_ops: int = MAX_OPS) -> str:
        """`summary` as a graph in Graphviz's DOT language. A longer tape is folded."""
        return self._drawing(max_ops).as_dot()

    def _repr_html_(self) -> str:
        return self._drawing(MAX_OPS).as_html()

    def _drawing(self, max_ops: int) -> Drawing:
        return Drawing(self._outline(), self._recording.live_nodes(), max_ops)

    def _outline(self, keep_bodies: bool = False) -> Outline:
        return self._last_outline or outline_of(self._recording, keep_bodies)


GradientTape = Tape
