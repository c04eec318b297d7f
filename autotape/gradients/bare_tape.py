"""A tape without its debugging tools: what `Tape` and the function transforms are built on."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax

from autotape import core
from autotape.backends.xla.meshes import Meshes
from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.arguments import (
    UNCONNECTED_OPTIONS,
    check_unconnected_option,
    identities,
    seeds_for,
)
from autotape.gradients.backward import BackwardPass, Gradients, Pass, gradients_of
from autotape.gradients.budget import first_review
from autotape.gradients.jacobian import check_jacobian_arguments, reverse_jacobian
from autotape.gradients.pins import Pins
from autotape.gradients.plan import FunctionPlan, Guards, PassOptions
from autotape.gradients.precision import as_recorded
from autotape.gradients.question import Question
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry, checked_registry, default_registry
from autotape.runtime.activation import Activation, note_identities
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable
from autotape.runtime.nan_check import may_hold_nan
from autotape.runtime.state import expect_program, op_clock
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.runtime.variable import Variable, wants_rows
from autotape.support.contexts import Guarded
from autotape.support.jax_trace import current_jax_trace
from autotape.support.location import user_location, user_site


class _Entering(Guarded):
    """A tape's `with` block, and what the compiled core's `PlainTape` overrides."""

    _activation: Activation
    _recording: Recording

    def __enter__(self) -> Self:
        if self._activation.is_open:
            raise FailedPreconditionError(
                "This tape is already recording. Leave its `with` block first, or use another tape."
            )
        self._activation.begin_step()
        self._arm()
        self._recording.jax_trace = current_jax_trace()
        self._activation.enter()
        if (exits := self._recording.exits) is not None and exits.entry is None:
            exits.entry = user_site(), op_clock()
        return self

    def _leave(self) -> None:
        self._activation.leave()

    def _plain_gradients(self, target: Any, sources: list[Any]) -> tuple[Gradients, bool] | None:
        """The gradients and whether none of them is None, if the core can do without Python."""
        return None


class BareTape(core.PlainTape, _Entering):
    """`Tape` documents the arguments. It inherits this class, so every name here is private."""

    def __init__(
        self,
        persistent: bool = False,
        watch_accessed_variables: bool = True,
        registry: GradientRegistry | None = None,
        nan_safe: bool = False,
        memory_limit: float | None = None,
    ) -> None:
        registry = default_registry if registry is None else checked_registry(registry)
        recording = self._recording = Recording(registry, watch_accessed_variables, False)
        recording.reusable_levels = not persistent
        recording.memory_limit, recording.review_at = memory_limit, first_review(memory_limit)
        self._persistent, self._nan_safe = persistent, nan_safe
        self._activation = Activation("tape", recording)  # Stopped once the tape is used up
        self._lock = threading.Lock()
        self._passes: set[object] = set()  # The backward passes that are running

    @property
    def _options(self) -> PassOptions:
        return PassOptions(self._recording.registry, self._nan_safe)

    @functools.cached_property
    def _pins(self) -> Pins:
        return Pins(self._recording)

    def _rules(self) -> BackwardPass:
        return BackwardPass(self._recording, self._options._replace(guards=Guards.OFF))

    def _repaired(
        self, skeleton: core.Skeleton, target: Tensor, sources: list[Any], gradients: Gradients
    ) -> Gradients:
        """For the compiled core, whose `_plain_gradients` has run a pass without guards."""
        if not may_hold_nan(gradients, not self._persistent):
            return gradients
        work = Pass(self._recording, skeleton, [target], [None], sources, self._options)
        return work.run_guarded([None])[0]

    def __copy__(self) -> Self:
        """A second object would not know when the first was used up."""
        return self

    def __reduce__(self) -> Any:
        raise TypeError("A tape cannot be pickled or deep-copied. Keep its gradients instead.")

    def _watch(self, nest: Any) -> None:
        self._activation.refuse_inner_trace("watch")
        leaves, _ = identities(nest, "What a tape watches")
        for leaf in leaves:
            if not spec_of(leaf).inexact:
                raise InvalidArgumentError(
                    f"Only float and complex tensors can be watched, not {leaf.dtype}. Cast it "
                    "first: x = at.astype(x, at.float32)."
                )
        self._track([leaf for leaf in leaves if not isinstance(leaf, Mutable)])
        for leaf in leaves:
            self._pins.pin(leaf, lambda tensor: self._track([tensor]))

    def _track(self, leaves: list[Any]) -> None:
        note_identities(leaves)
        for observer in self._recording.observers:
            observer.watching([x for x in leaves if not self._recording.tracks(x)])
        for leaf in leaves:
            if isinstance(leaf, Variable):
                self._recording.watch_variable(leaf)
                leaf._forget_read()
            else:
                self._recording.watch(leaf)

    def _gradient(self, target: Any, sources: Any, given_seeds: Any, unconnected: str) -> Any:
        if self._recording.holds_model:  # The forward pass may have run, as for a printed loss.
            expect_program()
        is_plain = given_seeds is None and not Meshes.in_use and not self._recording.updates
        if (budget := self._recording.budget) is not None and budget.history is not None:
            is_plain = False
        if is_plain and (tables := self._recording.tables):  # Only `BackwardPass` keeps rows.
            is_plain = not any([wants_rows(x, tables) for x in jax.tree.leaves(sources)])
        if is_plain and unconnected in UNCONNECTED_OPTIONS:
            leaves, structure = jax.tree_util.tree_flatten(sources)
            if (found := self._plain_gradients(target, leaves)) is not None:
                gradients, is_complete = found
                if is_complete:
                    return jax.tree_util.tree_unflatten(structure, gradients)
                question = Question([target], None, leaves, structure, unconnected, leaves)
                self._report_unconnected(question, [target], gradients, is_gradient=True)
                return question.gradient_nest(gradients)
        question = self._question(target, sources, unconnected)
        targets, consume = question.targets, not self._persistent
        with as_recorded(self._recording, [*question.targets, *question.sources]):
            seeds = seeds_for(targets, question.target_structure, given_seeds)
            (gradients,) = self._one_use(
                lambda: [
                    gradients_of(
                        self._recording, targets, seeds, question.sources, self._options, consume
                    )
                ],
            )
            self._report_unconnected(question, targets, gradients, is_gradient=True)
            return question.gradient_nest(gradients)

    def _jacobian(self, target: Any, sources: Any, unconnected: str, shared_axes: int = 0) -> Any:
        question = self._question(target, sources, unconnected)
        check_jacobian_arguments(question.targets, question.sources, shared_axes)
        with as_recorded(self._recording, [*question.targets, *question.sources]):
            rows = self._one_use(
                lambda: [
                    reverse_jacobian(
                        self._recording, y, question.sources, self._options, shared_axes
                    )
                    for y in question.targets
                ],
            )
            for y, row in zip(question.targets, rows, strict=True):
                self._report_unconnected(question, [y], row, is_gradient=False)
            return question.jacobian_nest(rows, shared_axes)

    def _report_unconnected(
        self, question: Question, targets: list[Tensor], found: Gradients, is_gradient: bool
    ) -> None:
        """Where `Tape` explains a None, and raises for `unconnected_gradients="raise"`."""

    def _question(self, target: Any, sources: Any, unconnected: str) -> Question:
        check_unconnected_option(unconnected)
        self._refuse_if_used_up()
        if self._recording.budget is not None:
            self._recording.budget.before_pass(self._recording)
        models, source_structure = identities(sources, "A source")
        leaves = list(map(self._pins.source, models))
        given, structure = jax.tree.flatten(target, is_leaf=lambda leaf: leaf is None)
        if any(leaf is None for leaf in given):
            raise InvalidArgumentError(
                "A target is None. If it came from an inner gradient call, that source was not "
                'connected: watch it, or pass unconnected_gradients="zero".'
            )
        targets = [self._tracked_tensor(leaf) for leaf in given]
        self._activation.check_visible([*targets, *leaves])
        return Question(targets, structure, leaves, source_structure, unconnected, models)

    def _tracked_tensor(self, value: Any) -> Tensor:
        """`value` as a tensor; a Variable is read on this tape even if it is not recording."""
        if not isinstance(value, Variable):
            return to_tensor(self._pins.target(value))
        tensor = value.read()
        if self._recording.node_of(tensor) is None:
            self._recording.read_variable(value, tensor)
        return tensor

    def _refuse_if_used_up(self) -> None:
        if self._activation.is_stopped:
            raise FailedPreconditionError(
                "This tape has already computed a gradient, and freed what it saved. Create it "
                "with persistent=True to use it more than once."
            )

    def _one_use(self, backward: Callable[[], list[Gradients]]) -> list[Gradients]:
        """Runs backward passes. Unless the tape is persistent, it is then used up."""
        try:
            self._passes.add(backward)
            return backward() if self._persistent else self._last_use(backward)
        finally:
            self._passes.discard(backward)

    def _last_use(self, backward: Callable[[], list[Gradients]]) -> list[Gradients]:
        with self._lock:
            self._refuse_if_used_up()
            self._activation.stop()
        rows: list[Gradients] = []
        try:
            rows = backward()
        finally:
            self._last_pass_ended(rows)
            self._recording.release()
        return rows

    def _last_pass_ended(self, rows: list[Gradients]) -> None:
        """Where `Tape` keeps what `explain` needs, before the nodes are freed."""

    def _record_by_hand(
        self, inputs: Any, outputs: Sequence[Tensor], function: Any, op_name: str
    ) -> None:
        if function is not None and not callable(function):
            raise InvalidArgumentError(
                f"gradient_function must be a function or None, not {function!r}."
            )
        self._activation.refuse_inner_trace("record_operation")
        results, _ = identities(outputs, "An output")
        results = [self._pins.pin(result, lambda _: None) for result in results]
        operands = list(inputs) if isinstance(inputs, list | tuple) else jax.tree.leaves(inputs)
        if not all(isinstance(result, Tensor) for result in results):
            raise InvalidArgumentError("An output cannot be a Variable. Pass a read of it.")
        if len({*map(id, results)} - {*map(id, operands)}) != len(results):
            raise InvalidArgumentError(
                f"An output of {op_name or 'this operation'} is also an input, or is repeated. "
                "Give it an identity of its own with at.stop_gradient(x)."
            )
        tensors = [self._tracked_tensor(operand) for operand in operands]
        plan = FunctionPlan(op_name, specs_of(tensors), specs_of(results), user_location())
        self._recording.record_function(plan, tensors, results, function)
