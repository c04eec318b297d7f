"""Picks how a backward pass runs. For a tape that repeats, it is one logged call from a cache."""

import collections
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from autotape.gradients.backward import BackwardPass, Request
from autotape.gradients.batching import share_levels
from autotape.gradients.core_ops import cast
from autotape.gradients.inner_results import InnerResultsPass
from autotape.gradients.observed import ObservedPass
from autotape.gradients.plan import PassOptions
from autotape.gradients.recording import Recording
from autotape.runtime.hot_path import Node, chain_of, keys_of, new_node
from autotape.runtime.log import note_derivative
from autotape.runtime.state import active_recorders, current_trace, ops_are_unseen
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.trace import NeedsValues
from autotape.runtime.trace_cache import Replay, TraceCache, Traced
from autotape.support.collector import RareCollections

MAX_NODES = 200_000
Gradients = list[Tensor | None]
_saved_of = operator.attrgetter("saved")
_passes: TraceCache[Traced] = TraceCache("backward passes", 2 * MAX_NODES)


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
    else:
        gradients = _replayed(nodes, keys, request, seeds) or _run(
            InnerResultsPass(nodes, request), seeds, consume
        )
    note_derivative(recording.collections)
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
    """The gradients from a cached trace, where that cannot be told from running the rules."""
    if not ops_are_unseen() or current_trace() or len(nodes) > MAX_NODES:
        return None
    seed_specs = tuple([None if seed is None else spec_of(seed) for seed in seeds])
    traced = _passes.get((keys, request, seed_specs), lambda: _trace(nodes, request, seed_specs))
    if not isinstance(traced, Replay):
        return None
    saved = itertools.chain.from_iterable(map(_saved_of, nodes))
    return traced([*saved, *(seed for seed in seeds if seed is not None)])


class _NotPure(Traced):
    """A tape with a user's rule. It is not cached, since its key may hold that rule's tensors."""

    def for_later_calls(self) -> None:
        return None


def _trace(nodes: Sequence[Node], request: Request, seed_specs: tuple) -> Traced:
    if not all(node.key[0].pure for node in nodes):
        return _NotPure()

    def backward(arguments: list[Any]) -> Gradients:
        supply = iter(arguments)
        copies = [new_node(None, n.key, (), [next(supply) for _ in n.saved]) for n in nodes]
        return BackwardPass(copies, request).run(list(supply), consume=True)

    traced: Traced
    try:
        with RareCollections(2 * len(nodes)):
            saved_specs = [spec_of(x) for node in nodes for x in node.saved]
            traced = Replay("Backward", backward, [*saved_specs, *seed_specs])
    except NeedsValues:  # A built-in rule read a value, so it must run every time.
        traced = Traced()
    traced.weight = len(nodes) + 100
    return traced
