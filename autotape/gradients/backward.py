"""A backward pass. The core sweeps over the tape, and calls `BackwardPass` for whatever it has no
template for: a rule's first runs, a user's rule, and every rule while something is watching.
"""

import collections
import functools
from collections.abc import Hashable, Sequence
from typing import Any

from autotape import core
from autotape.core import Node, Skeleton
from autotape.gradients import sums
from autotape.gradients.batching import share_levels
from autotape.gradients.conform import fitted, on_device_of
from autotape.gradients.core_ops import cast, ones_for
from autotape.gradients.differentiate import Given, Terms, as_term, differentiate
from autotape.gradients.linearity import is_checking_a_rule
from autotape.gradients.masks import find_masks, may_hold_zero
from autotape.gradients.observed import differentiate_observed, differentiating
from autotape.gradients.plan import Guards, Mask, Output, PassOptions, Plan
from autotape.gradients.recording import Recording
from autotape.gradients.rule import Patch
from autotape.gradients.updates import refuse_reads_of_updates
from autotape.ir.caches import memoized
from autotape.ir.spec import Spec
from autotape.runtime.nan_check import may_hold_nan
from autotape.runtime.observer import Observer
from autotape.runtime.rows import can_keep_rows
from autotape.runtime.state import (
    active_recorders,
    current_trace,
    note_derivative,
    only_tapes_listen,
    recorders_elsewhere,
    recording_only,
    unobserved,
)
from autotape.runtime.tensor import Tensor, is_recorded, spec_of
from autotape.runtime.trace import ClosedTrace, NeedsValues
from autotape.runtime.trace_cache import context_key
from autotape.runtime.variable import wants_rows

Gradients = list[Tensor | None]

# Tracing a rule takes as long as running it this many times, and a shape may never come again.
core.hooks.runs_before_tracing = 6


def gradients_of(
    recording: Recording,
    targets: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    sources: Sequence[Any],
    options: PassOptions,
    consume: bool = False,
) -> Gradients:
    """Each source's gradient, or None, given one seed or None (ones) for each target.

    With `consume`, saved values are freed as the pass goes.
    """
    if recording.updates:
        refuse_reads_of_updates(recording, targets)
    # A pass that consumes the tape frees every node's values, needed or not.
    skeleton = recording.skeleton(None if consume else targets)
    if consume and recording.exits is not None:  # `explain` still works once the nodes are gone.
        skeleton.remember_tensors(recording)
        recording.last_skeleton = skeleton
    observers = watching_observers(recording)
    return answer(Pass(recording, skeleton, targets, seeds, sources, options, observers), consume)


def watching_observers(recording: Recording) -> Sequence[Observer]:
    observers = recording.all_observers()
    return observers if any([observer.watches_passes for observer in observers]) else ()


def answer(work: "Pass", consume: bool = False) -> Gradients:
    """Runs it, with guards if it needs them."""
    guards, reaches = work.options.guards, work.reaches_of_seeds()
    if guards is Guards.FIND_REACH:
        return work.run(guards, consume)
    if guards is Guards.OFF or work.options.nan_safe or not work.may_need_guards(reaches):
        return work.run(Guards.OFF, consume)
    if guards is Guards.AS_NEEDED and current_trace() is None and not work.observers:
        gradients = work.run(Guards.OFF)
        if not may_hold_nan(gradients, consume):
            return gradients
    return work.run_guarded(reaches, consume)[0]


class Pass:
    """One question to a tape, which may take several sweeps."""

    def __init__(
        self,
        recording: Recording,
        skeleton: Skeleton,
        targets: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        sources: Sequence[Any],
        options: PassOptions,
        observers: Sequence[Observer] = (),
    ) -> None:
        self._recording, self._skeleton, self.options = recording, skeleton, options
        self._targets, self._seeds, self._sources = targets, seeds, sources
        self.observers = observers
        self._nodes = list(map(recording.node_of, targets))
        self._asked = [index for source in sources for index in recording.indices_of(source)]

    def reaches_of_seeds(self) -> Gradients:
        """Here and below, a reach of None means that no element is masked."""
        has_masks = self.options.guards in (Guards.AS_NEEDED, Guards.ON_WITH_SEEDS)
        if not has_masks or is_checking_a_rule():  # There the zeros stand in for any gradient.
            return [None] * len(self._seeds)
        return [seed if seed is not None and may_hold_zero(seed) else None for seed in self._seeds]

    def may_need_guards(self, reaches: Gradients) -> bool:
        pairs = zip(self._nodes, reaches, strict=True)
        masked = [node.index for node, reach in pairs if node is not None and reach is not None]
        return self._skeleton.may_need_guards(self._asked, masked)

    def run(self, guards: Guards, consume: bool = False, reaches: Any = None) -> Gradients:
        kind = _ObservedPass if self.observers and guards is not Guards.FIND_REACH else BackwardPass
        rules = kind(self._recording, self.options._replace(guards=guards))
        rules.observers, rules.reaches = self.observers, reaches or {}
        return rules.run(self._skeleton, self._targets, self._seeds, self._sources, consume)

    def run_guarded(
        self, reaches: Gradients, consume: bool = False, of_sources: bool = False
    ) -> tuple[Gradients, Gradients]:
        """The gradients and, with `of_sources`, the reaches of sources that are tensors."""
        recording, skeleton = self._recording, self._skeleton
        options = self.options._replace(guards=Guards.FIND_REACH)
        seeded = zip(self._nodes, self._targets, reaches, strict=True)
        given = [(node.index, y, reach) for node, y, reach in seeded if node is not None]
        are_masked = [(index, reach is not None) for index, _, reach in given]
        masks = find_masks(recording, skeleton, are_masked, self._asked, options, of_sources)
        wanted = masks.guarded | (masks.masked & {*self._asked} if of_sources else set())
        found: dict[int, Tensor] = {}
        if wanted:
            if recording.batch_levels:
                share_levels(recording)
            with recording_only(()), unobserved():
                starts = [(i, on_device_of(s, ones_for(s))) for i, s in masks.starts.items()]
                starts += [
                    (index, on_device_of(spec_of(y), reach))
                    for index, y, reach in given
                    if reach is not None and index in masks.masked
                ]
                rules = _ReachPass(recording, options, masks.masked)
                found = core.sweep(recording, skeleton, starts, wanted, rules, False)
        of_guarded = {index: found[index] for index in masks.guarded & found.keys()}
        gradients = self.run(Guards.ON, consume, of_guarded)
        reads = map(recording.indices_of, self._sources if of_sources else ())
        return gradients, [found.get(indices[0]) if indices else None for indices in reads]


@memoized("contexts of rules' templates", 1024)
def _context(*parts: Hashable) -> object:
    """One object for equal parts, since the core compares contexts by identity."""
    return object()


class BackwardPass:
    """`core.sweep` documents what it asks of this class."""

    watches = False
    observers: Sequence[Observer] = ()
    add = staticmethod(sums.added)
    narrowed = staticmethod(sums.narrowed)

    def __init__(self, recording: Recording, options: PassOptions) -> None:
        self._recording, self._options = recording, options
        # By the index of a traced function's node, and then by position: results that are sources
        self._inner_sources: dict[int, dict[int, int]] = {}
        self._inner_gradients: dict[int, Tensor] = {}
        # By the index of a read of a large table: the patches of rows that the sweep is not given
        self._row_patches: dict[int, list[Patch]] = {}
        self.reaches: dict[int, Tensor] = {}
        self._reaches_of_outputs: dict[int, Given] = {}  # By the index of their op's node
        finds_reach = options.guards is Guards.FIND_REACH
        kind = options.nan_safe, options.must_be_linear, finds_reach
        self.context = None
        if only_tapes_listen() and not self.watches:
            self.context = _context(
                kind, options.sums_hidden_axes, options.is_transposed, context_key()
            )
        self.is_plain = self.context is not None and True not in kind

    def run(
        self,
        skeleton: Skeleton,
        targets: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        sources: Sequence[Any],
        consume: bool = False,
    ) -> Gradients:
        recording = self._recording
        if recording.batch_levels:
            share_levels(recording)
        reads = list(map(recording.indices_of, sources))  # A Variable has one node for each read.
        asked = [index for indices in reads for index in indices]
        if recording.has_functions:
            asked += self._find_inner_sources(sources)
        if self.reaches:
            for plan, index, *parents in skeleton.keys():
                if type(plan) is Output and index in self.reaches:
                    of_op = self._reaches_of_outputs.setdefault(parents[0], {})
                    of_op[plan.position] = self.reaches[index]
        tables = self._find_tables(sources, reads) if recording.tables else {}
        starts = []
        for target, seed in zip(targets, seeds, strict=True):
            if (node := recording.node_of(target)) is not None:
                spec = spec_of(target)
                starts.append(
                    (node.index, on_device_of(spec, ones_for(spec) if seed is None else seed))
                )
        note_derivative()
        found = core.sweep(recording, skeleton, starts, asked, self, consume)
        found |= self._inner_gradients
        gradients = [
            found.get(indices[0]) if len(indices) == 1 else _sum_of_reads(found, indices, source)
            for indices, source in zip(reads, sources, strict=True)
        ]
        gradients = _with_own_identities(self._finished(sources, gradients), seeds)
        for number, patches in tables.items():
            if patches:
                spec = spec_of(sources[number])
                gradients[number] = sums.with_rows(gradients[number], patches, spec)
        note_derivative()
        return gradients

    def _find_tables(self, sources: Sequence[Any], reads: Sequence[Any]) -> dict[int, list[Patch]]:
        """A list that will get the patches of rows, for each source that may be kept as rows."""
        tables: dict[int, list[Patch]] = {}
        if self.is_plain and self._options.guards is Guards.OFF and can_keep_rows():
            asks = collections.Counter([index for indices in reads for index in indices])
            for number, (source, indices) in enumerate(zip(sources, reads, strict=True)):
                if indices and wants_rows(source, self._recording.tables):
                    if all([asks[index] == 1 for index in indices]):  # A read may be a source too.
                        tables[number] = []
                        self._row_patches |= dict.fromkeys(indices, tables[number])
        if tables:  # Each patch of rows must come through `terms`, and not from a template.
            self.context, self.is_plain = _context(self.context, "keeps rows"), False
        return tables

    def _finished(self, sources: Sequence[Any], gradients: Gradients) -> Gradients:
        return gradients

    def terms(self, node: Node, plan: Plan, saved: Any, given: Given, wanted: Mask) -> Terms:
        if self._inner_sources:
            self._differentiate_inside(node, plan, saved, given)
        if True not in wanted:
            return []
        terms = differentiate(plan, saved, given, wanted, self._options, self._reaches_at(node))
        if self._row_patches and _is_of_rows(terms):
            patches, patch = self._row_patches.get(node.parents[0]), terms[0][1]
            is_placed = any([spec_of(x).axes or spec_of(x).device for x in patch.rows])
            if patches is not None and not is_placed:
                patches.append(patch)
                return terms[1:]
        return terms

    def _reaches_at(self, node: Node) -> Given | None:
        reach = self.reaches.get(node.index)
        return self._reaches_of_outputs.get(node.index) if reach is None else {0: reach}

    def fitted(self, plan: Plan, position: int, result: Any) -> Any:
        """A formula's result as a term, for a plan with no hidden axes."""
        term = as_term(plan, position, result)
        return term if type(term) is Patch else fitted(plan, position, term)

    def template(
        self, plan: Plan, gradient: Spec, total: Spec | None, reach: Spec | None, wanted: Mask
    ) -> Any:
        trace = ClosedTrace()
        specs = (*plan.inputs, *plan.outputs)
        saved = [trace.placeholder(specs[position]) for position in plan.saves]
        given = {0: trace.placeholder(gradient)}
        # The total is an input only if a patch is added to it, which is not known yet.
        so_far = None if total is None else trace.placeholder(total)
        reaches = None if reach is None else {0: trace.placeholder(reach)}
        try:
            with trace.active():
                terms = differentiate(plan, saved, given, wanted, self._options, reaches)
                if self._row_patches and _is_of_rows(terms):
                    return None
                in_place = any([at == 0 and type(term) is Patch for at, term in terms])
                results = [
                    sums.added(so_far if at == 0 and in_place else None, term) for at, term in terms
                ]
            graph = trace.graph(results).pruned()
        except NeedsValues:  # The rule read a value, so it must run every time.
            return None
        numbers = list(range(trace.input_count))
        if total is not None and not in_place:
            del numbers[len(saved) + 1]
        graph = graph.with_inputs(numbers)
        template = core.Template(graph.steps, graph.outputs, len(numbers))
        return template, tuple([at for at, _ in terms]), tuple(trace.integers), in_place

    # A tape sees a traced function as one op. If that computes one result from another which is a
    # source, part of the source's gradient flows inside it, and only the op's plan can find it.

    def _find_inner_sources(self, sources: Sequence[Any]) -> list[int]:
        for source in sources:
            node = self._recording.node_of(source) if isinstance(source, Tensor) else None
            if node is not None and type(node.plan) is Output:
                op: Any = node.parent(0)
                if op.plan.output_gradients is not None:
                    self._inner_sources.setdefault(op.index, {})[node.plan.position] = node.index
        return list(self._inner_sources)

    def _differentiate_inside(self, node: Node, plan: Plan, saved: Any, given: Given) -> None:
        asked = self._inner_sources.get(node.index)
        if asked and len(given.keys() | asked.keys()) > 1:
            outputs = list(map(given.get, range(len(plan.outputs))))
            tracked = [parent >= 0 for parent in node.parents]
            whole = plan.output_gradients(saved, outputs, tracked, [*asked], self._options)
            pairs = zip(asked.values(), whole, strict=True)
            self._inner_gradients.update({source: g for source, g in pairs if g is not None})


class _ReachPass(BackwardPass):
    """Its gradients are reaches. A node that is not `masked` needs none."""

    def __init__(self, recording: Recording, options: PassOptions, masked: set[int]) -> None:
        super().__init__(recording, options)
        self._masked = masked

    def terms(self, node: Node, plan: Plan, saved: Any, given: Given, wanted: Mask) -> Terms:
        pairs = zip(wanted, node.parents, strict=True)
        wanted = [want and parent in self._masked for want, parent in pairs]
        return super().terms(node, plan, saved, given, wanted)


class _ObservedPass(BackwardPass):
    """Tells observers of each step."""

    watches = True

    def reached(self, node: Node, gradient: Tensor) -> Tensor:
        for observer in self.observers:
            gradient = observer.node_reached(node, gradient)
        return gradient

    def terms(self, node: Node, plan: Plan, saved: Any, given: Given, wanted: Mask) -> Terms:
        with differentiating(plan, node):
            self._differentiate_inside(node, plan, saved, given)
            if True not in wanted:
                return []
            reaches = self._reaches_at(node)
            return differentiate_observed(plan, saved, given, wanted, self._options, reaches)

    def _finished(self, sources: Sequence[Any], gradients: Gradients) -> Gradients:
        for observer in self.observers:
            gradients = observer.sources_reached(sources, gradients)
        return gradients


def _is_of_rows(terms: Terms) -> bool:
    """Whether the first input's term is a patch of whole rows."""
    return any([at == 0 and type(term) is Patch and term.rows for at, term in terms[:1]])


def _sum_of_reads(found: dict[int, Tensor], indices: Sequence[int], source: Any) -> Tensor | None:
    terms = [found[index] for index in indices if index in found]
    return sums.narrowed(functools.reduce(sums.added, terms), spec_of(source)) if terms else None


def _with_own_identities(gradients: Gradients, seeds: Sequence[Tensor | None]) -> Gradients:
    """Rules pass gradients on unchanged, so watching one result could watch another, or a seed."""
    if not active_recorders() and not recorders_elsewhere():
        return [None if gradient is None else gradient._alias() for gradient in gradients]
    uses = collections.Counter(map(id, [*seeds, *gradients]))
    for number, gradient in enumerate(gradients):
        if gradient is None:
            continue
        if not is_recorded(gradient) and current_trace() is None:
            gradients[number] = gradient._alias()
        elif uses[id(gradient)] > 1:
            gradients[number] = cast(gradient, gradient.dtype)
    return gradients
