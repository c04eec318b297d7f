"""Traced code as a function of explicit inputs, differentiated by a tape's own registry."""

from collections.abc import Callable, Sequence
from typing import Self

from autotape.debug.notes import Notes
from autotape.debug.outline import Outline
from autotape.gradients.backward import gradients_of
from autotape.gradients.batching import hold_levels
from autotape.gradients.plan import Mask, PassOptions
from autotape.gradients.precision import as_recorded
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry
from autotape.ir.call import Call, interned_call
from autotape.ir.graph import Composite, Graph
from autotape.ir.settings import Settings
from autotape.ir.spec import Spec
from autotape.runtime.dispatch import Now, execute
from autotape.runtime.state import active_recorders, current_trace, recorders_elsewhere
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.runtime.trace_cache import TraceCache, Traced
from autotape.runtime.variable import Variable
from autotape.transforms.tracing.composite import Gradients, run_composite
from autotape.transforms.tracing.host_results import (
    NOTHING_KEPT,
    Kept,
    acting_slots,
    apply_keeping,
    with_slots_given,
)
from autotape.transforms.tracing.journal import Journal, VariableUse
from autotape.transforms.tracing.late_rules import refuse_if_changed
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.updates import Updates


class _Pullback(Traced):
    def __init__(
        self, body: "Subgraph", connected: list[bool], trace: OpenTrace, reads: int
    ) -> None:
        super().__init__(trace.dependencies)
        self.body, self.connected = body, connected
        self.early_reads = trace.early_reads
        self._read_values = trace.reads != reads  # If a rule did, this holds for those values only.

    def for_later_calls(self) -> Self | None:
        return None if self._read_values else self


class _Outlined(Traced):
    def __init__(self, outline: Outline) -> None:
        super().__init__([outline.registry])
        self.outline = outline


def _composite(name: str, graph: Graph, specs: tuple[Spec, ...], settings: Settings) -> Call:
    key = name, graph, specs, settings
    return interned_call(key, lambda: Composite(*key))


def _target(use: VariableUse) -> Tensor:
    """No gradient gets past `current`, which is untracked."""
    return use.link.source if use.link and use.variable._is_state else use.current


class Subgraph:
    """Its inputs are the parameters, the captured tensors, the Variables' handles and then their
    values. Its outputs are the results, and then the new values of the assigned Variables.
    Gradients pass through the values of a model's state, and not those of other Variables.

    With `now`, a call runs at once, instead of joining the pending log; see `execute`.
    """

    def __init__(
        self,
        name: str,
        trace: OpenTrace,
        parameters: Sequence[Tensor],
        body: Callable[[Journal], Sequence[Tensor]],
        now: Now | None = None,
    ) -> None:
        self._name, self._trace, self.now = name, trace, now
        with trace.lock, trace.opened() as journal:
            start = trace.length  # Earlier steps belong to other passes of a reopened trace.
            self.results = list(body(journal))
            self.uses = list(journal.uses.values())
            self.assigned = [use for use in self.uses if use.current is not use.initial]
            # For each output, the tensor that its gradient goes to
            self.targets = [*self.results, *map(_target, self.assigned)]
            whole = trace.graph([*self.results, *(use.current for use in self.assigned)])
            self._outputs, self._span = whole.outputs, (start, len(whole.steps))
            graph = whole.pruned(start)
            given = {~trace.slot_of(parameter) for parameter in parameters}
            self.captures = [x for number, x in journal.captures.items() if number not in given]
            self.inputs = [*parameters, *self.captures]
            self.inputs += [use.handle for use in self.uses] + [use.initial for use in self.uses]
            self._numbers = [~trace.slot_of(x) for x in self.inputs]
            self.graph = graph.with_inputs(self._numbers)
        self.events, self._levels = journal.events, journal.batch_levels
        self._frozen = list(journal.frozen.values())
        self._cut = list(journal.cut.values())
        self.updates = Updates(journal, parameters) if journal.updates else None
        self.call = _composite(name, self.graph, specs_of(self.inputs), trace.settings)
        self._pullbacks: TraceCache[_Pullback] = TraceCache("gradients of traced code", 32)
        self._outlines: TraceCache[_Outlined] = TraceCache("outlines of traced code", 4)

    def __call__(self, arguments: Sequence[Tensor], kept: Kept = NOTHING_KEPT) -> list[Tensor]:
        """The results. Variables are read before, and assigned after."""
        return self.commit(self.apply([*arguments, *self.implicit_inputs(arguments)], kept=kept))

    @property
    def is_plain(self) -> bool:
        """Whether `apply` does no more than run its call."""
        return bool(self.call.outputs) and not self._levels

    def computed_slots(self, tensors: Sequence[Tensor]) -> tuple[int, ...]:
        """The places in the trace of those that its steps compute."""
        slots = {self._trace.slot_of(x) for x in tensors if self._trace.owns(x)}
        return tuple(sorted(slot for slot in slots if slot >= 0))

    def acting_slots(self) -> list[int]:
        with self._trace.lock:
            return acting_slots(self._trace.steps(self._span[1]), self._span[0])

    def variant(self, taking: Sequence[int] = (), giving: Sequence[int] = ()) -> Call:
        """Its call, with the values at these slots of the trace as further inputs and outputs."""
        trace, (start, stop) = self._trace, self._span
        with trace.lock:
            whole = Graph(trace.steps(stop), (*self._outputs, *giving))
            numbers = range(trace.input_count, trace.input_count + len(taking))
        graph = with_slots_given(whole, dict(zip(taking, numbers, strict=True)), start)
        graph = graph.with_inputs([*self._numbers, *numbers])
        specs = (*self.call.inputs, *map(whole.result_spec, taking))
        return _composite(self._name, graph, specs, trace.settings)

    def implicit_inputs(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The inputs that follow these."""
        values = [use.variable._current() for use in self.uses]
        if not active_recorders() and not recorders_elsewhere():
            return [*self.captures, *values, *values]
        for operand, message in self._frozen:
            operand = operand._as_recorded() if isinstance(operand, Variable) else operand
            for recorder in active_recorders():
                recorder.refuse_if_tracked(operand, message)
        for operand, message in self._cut:
            operand._refuse_plain_use(message)
        handles = [use.variable._read_as_operand() for use in self.uses]
        if self.updates is not None:
            self.updates.tell_recorders(arguments)
        values = [
            read if use.variable._is_state else value._alias()
            for use, read, value in zip(self.uses, handles, values, strict=True)
        ]
        return [*self.captures, *handles, *values]

    def commit(self, outputs: list[Tensor]) -> list[Tensor]:
        for use, value in zip(self.assigned, outputs[len(self.results) :], strict=True):
            use.variable._commit(value)
        return outputs[: len(self.results)]

    def apply(
        self, inputs: Sequence[Tensor], pullback: Callable | None = None, kept: Kept = NOTHING_KEPT
    ) -> list[Tensor]:
        if self._levels:
            hold_levels(self._levels)
        if self.call.effects.acts or kept:
            kept = {**kept, **self._trace.host_results(self._span)}
            return apply_keeping(self, inputs, pullback or self.pull, kept)
        return run_composite(
            self.call, inputs, pullback or self.pull, self.now, self.pull_results, self
        )

    def pull(
        self,
        inputs: Sequence[Tensor],
        gradients: Gradients,
        wanted: Mask,
        options: PassOptions,
        of_results: tuple[int, ...] = (),
        kept: Kept = NOTHING_KEPT,
    ) -> Gradients:
        """The inputs' gradients, from a program that computes the forward values again."""
        specs = [None if gradient is None else spec_of(gradient) for gradient in gradients]
        values = [*inputs, *(g for g in gradients if g is not None)]
        backward, connected = self.pullback(specs, wanted, options, values, of_results)
        results = iter(backward(values, kept))
        return [next(results) if is_connected else None for is_connected in connected]

    def pull_results(
        self,
        inputs: Sequence[Tensor],
        gradients: Gradients,
        tracked: Mask,
        positions: Sequence[int],
        options: PassOptions,
        kept: Kept = NOTHING_KEPT,
    ) -> Gradients:
        """The whole gradients of some results, since others may be computed from them."""
        return self.pull(inputs, gradients, tracked, options, tuple(positions), kept)

    def pullback(
        self,
        seed_specs: Sequence[Spec | None],
        wanted: Mask,
        options: PassOptions,
        values: Sequence[Tensor] = (),
        of_results: tuple[int, ...] = (),
    ) -> tuple["Subgraph", list[bool]]:
        """The backward pass as a subgraph, and which inputs it gives a gradient for.

        With `of_results`, it gives the gradients of those results instead.
        """
        # Forward mode leaves one op's batches unsummed, but those inside this code are its own.
        options = options._replace(sums_hidden_axes=True)
        known = self._pullbacks.get(
            (tuple(seed_specs), tuple(wanted), of_results, options),
            lambda: self._traced_pullback(seed_specs, wanted, options, values, of_results),
        )
        refuse_if_changed(self._trace.subject, known.early_reads)
        if isinstance(outer := current_trace(), OpenTrace):
            outer.early_reads = [*outer.early_reads, *known.early_reads]
        return known.body, known.connected

    def _traced_pullback(
        self,
        seed_specs: Sequence[Spec | None],
        wanted: Mask,
        options: PassOptions,
        values: Sequence[Tensor],
        of_results: tuple[int, ...],
    ) -> _Pullback:
        connected: list[bool] = []
        reads = self._trace.reads

        def body(journal: Journal) -> list[Tensor]:
            for event in self.events:
                journal.events.add(*event)
            recording = Recording(options.registry, watch_accessed_variables=False)
            recording.batch_levels = self._levels
            try:
                self._tell(recording, sources)
                names = {plan.name for plan in recording.skeleton().distinct_plans()}
                entries = ((name, options.registry._entry(name)) for name in sorted(names))
                self._trace.early_reads = [
                    *((name, entry) for name, entry in entries if entry and entry.replaced_at),
                    *(use.variable for use in journal.uses.values()),
                ]
                asked = [self.targets[position] for position in of_results] or sources
                with as_recorded(recording, [*targets, *asked]):
                    gradients = gradients_of(recording, targets, seeds, asked, options)
            finally:
                recording.release()
            if not of_results:
                found = iter(gradients)
                gradients = [next(found) if want else None for want in wanted]
            connected.extend(gradient is not None for gradient in gradients)
            return [gradient for gradient in gradients if gradient is not None]

        with self._trace.lock:
            targets = [y for y, s in zip(self.targets, seed_specs, strict=False) if s is not None]
            seeds = [self._trace.placeholder(s) for s in seed_specs if s is not None]
            sources = [x for x, want in zip(self.inputs, wanted, strict=True) if want]
            parameters = [*self.inputs, *seeds]
            if values and self._trace.may_be_read:
                self._trace.supply(
                    [*self._numbers, *(~self._trace.slot_of(x) for x in seeds)], values
                )
            name = f"{self._name}Gradient"
            backward = Subgraph(name, self._trace, parameters, body, self.now)
            return _Pullback(backward, connected, self._trace, reads)

    def _tell(
        self, recording: Recording, sources: Sequence[Tensor], run_factories: bool = True
    ) -> Notes:
        """Tells a recording that watches `sources` all that the journal noted."""
        notes = Notes(recording)
        for source in sources:
            recording.watch(source)
        for subject, inputs, outputs, saved, origin in self.events:
            notes.replayed = origin
            if not isinstance(subject, Call):
                recording.record_function(subject, inputs, outputs, saved)
            elif (follow_up := recording.record(subject, inputs, outputs)) and run_factories:
                follow_up()
        return notes

    def retell(self, recording: Recording, sources: Sequence[Tensor]) -> None:
        """Makes it a tape of this code that watches some of `inputs`, with no factory run."""
        with self._trace.lock, self._trace.active():
            self._tell(recording, sources, False)

    def values_of(self, tensors: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """What tensors of this code are in a call on `inputs`, which may compute them again."""
        trace, found = self._trace, dict(zip(map(id, self.inputs), inputs, strict=True))
        if missing := [x for x in tensors if id(x) not in found and trace.owns(x)]:
            call = self.variant(giving=list(map(trace.slot_of, missing)))
            found.update(zip(map(id, missing), execute(call, inputs)[-len(missing) :], strict=True))
        return [found.get(id(x), x) for x in tensors]

    def outline(self, registry: GradientRegistry) -> Outline:
        """What a tape that watched every input would record, with no factory run."""
        return self._outlines.get(registry, lambda: _Outlined(self._new_outline(registry))).outline

    def _new_outline(self, registry: GradientRegistry) -> Outline:
        recording = Recording(registry, watch_accessed_variables=False)
        with self._trace.lock, self._trace.active():
            try:
                notes = self._tell(recording, [x for x in self.inputs if spec_of(x).inexact], False)
                outline = Outline(recording, notes).without_values(keep_bodies=True)
                outline.parameters, outline.results = (
                    [(*recording.indices_of(x), -1)[0] for x in tensors]
                    for tensors in (self.inputs, self.targets)
                )
            finally:
                recording.release()
        return outline

    def dependent_results(self, inputs: Mask) -> list[bool]:
        """Which outputs a tape would track, if it tracked the given inputs."""
        tracked = {id(x) for x, given in zip(self.inputs, inputs, strict=True) if given}
        for event in self.events:
            if not tracked.isdisjoint(map(id, event.inputs)):
                tracked.update(id(y) for y in event.outputs if spec_of(y).inexact)
        return [id(result) in tracked for result in self.targets]
