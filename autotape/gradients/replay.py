"""Picks how a backward pass runs. If every rule is built in, it is one logged call."""

import collections
from collections.abc import Sequence
from typing import Any

from autotape.gradients.assembly import Assembly
from autotape.gradients.backward import BackwardPass, Request
from autotape.gradients.batching import share_levels
from autotape.gradients.core_ops import cast
from autotape.gradients.inner_results import InnerResultsPass
from autotape.gradients.observed import ObservedPass
from autotape.gradients.plan import PassOptions
from autotape.gradients.recording import Recording
from autotape.gradients.stretches import NotPure, Pass, StretchPass, passes
from autotape.runtime.hot_path import Node, chain_of, keys_of, saved_by
from autotape.runtime.log import note_derivative
from autotape.runtime.state import active_recorders, current_trace, ops_are_unseen
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.runtime.trace import NeedsValues
from autotape.runtime.trace_cache import Replay, Traced

Gradients = list[Tensor | None]


def gradients_of(
    recording: Recording,
    targets: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    sources: Sequence[Any],
    options: PassOptions,
    consume: bool = False,
) -> Gradients:
    """Each source's gradient, or None, given one seed or None (ones) for each target."""
    if recording.batch_levels:
        share_levels(recording)
    roots = [recording.node_of(target) for target in targets]
    request = Request(
        tuple((r.index, spec_of(y)) for r, y in zip(roots, targets, strict=True) if r is not None),
        tuple(map(recording.indices_of, sources)),
        options,
    )
    seeds = [seed for root, seed in zip(roots, seeds, strict=True) if root is not None]
    nodes = recording.live_nodes()
    keys = keys_of(nodes)
    observers = recording.all_observers()
    for observer in observers if consume else ():
        observer.last_pass_begins(recording, keys)
    if any([observer.watches_passes for observer in observers]):
        gradients = _run(ObservedPass(nodes, request, sources, observers), seeds, consume)
    elif not ops_are_unseen() or current_trace():
        gradients = _run(InnerResultsPass(nodes, request), seeds, consume)
    else:
        gradients = _replayed(nodes, keys, request, seeds) or _run(
            StretchPass(nodes, request), seeds, consume
        )
    note_derivative()
    return gradients


def _run(backward: BackwardPass, seeds: Sequence[Tensor | None], consume: bool) -> Gradients:
    """Runs each rule, and gives each gradient an identity of its own, as a replay does.

    Rules pass gradients on unchanged, so watching one result would also watch another, or a seed.
    """
    gradients = backward.run(seeds, consume)
    uses = collections.Counter(map(id, [*seeds, *gradients]))
    for number, gradient in enumerate(gradients):
        if gradient is None:
            continue
        if (chain_of(gradient) is None and current_trace() is None) or not active_recorders():
            gradients[number] = gradient._alias()
        elif uses[id(gradient)] > 1:
            gradients[number] = cast(gradient, gradient.dtype)
    return gradients


def _replayed(
    nodes: Sequence[Node], keys: tuple, request: Request, seeds: Sequence[Tensor | None]
) -> Gradients | None:
    """The gradients from a cached trace, if every rule is built in."""
    seed_specs = tuple([None if seed is None else spec_of(seed) for seed in seeds])
    traced = passes.get(
        (keys, request, seed_specs), lambda: _assemble(nodes, keys, request, seeds, seed_specs)
    )
    return traced(_inputs(nodes, seeds)) if isinstance(traced, Replay) else None


def _inputs(nodes: Sequence[Node], seeds: Sequence[Tensor | None]) -> list[Tensor]:
    return saved_by(nodes) + [seed for seed in seeds if seed is not None]


def _assemble(
    nodes: Sequence[Node], keys: tuple, request: Request, seeds: Sequence[Any], seed_specs: tuple
) -> Traced:
    if not all([key[0].pure for key in keys]):
        return NotPure()
    specs = specs_of(_inputs(nodes, seeds))
    assembly = Assembly(request, len(specs))
    try:
        graph, connected = assembly.graph(keys, seed_specs)
    except NeedsValues:  # A built-in rule read a value, so it must run every time.
        return NotPure()
    return Pass(graph, specs, assembly.integers, connected, len(keys))
