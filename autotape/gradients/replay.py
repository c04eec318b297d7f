"""Runs the backward pass of a repeated tape as one logged call, with no Python for each op."""

import collections
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotape.gradients.backward import Request, backpropagate
from autotape.gradients.batching import share_levels
from autotape.gradients.core_ops import cast
from autotape.gradients.links import Node, keys_of, new_node
from autotape.gradients.observer import Observer
from autotape.gradients.plan import Policy
from autotape.gradients.recording import Recording
from autotape.runtime.cache import BoundedCache
from autotape.runtime.collector import RareCollections
from autotape.runtime.dispatch import execute
from autotape.runtime.op import Call
from autotape.runtime.settings import current_settings
from autotape.runtime.state import NO_LOG, local
from autotape.runtime.tensor import Tensor
from autotape.runtime.trace import ClosedTrace, NeedsValues

MAX_NODES = 200_000
_saved_of = operator.attrgetter("saved")


class _Pass(NamedTuple):
    call: Call | None  # From all saved values and seeds to the connected sources' gradients
    connected: tuple[bool, ...]


_UNTRACEABLE = _Pass(None, ())
_passes: BoundedCache[_Pass] = BoundedCache(2 * MAX_NODES)


def gradients_of(
    recording: Recording,
    targets: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    sources: Sequence[Any],
    policy: Policy,
    consume: bool = False,
) -> list[Tensor | None]:
    """Each source's gradient, or None, given one seed or None (ones) for each target."""
    state = local.state
    if recording.batch_levels:
        share_levels(recording)
    roots = [recording.node_of(target) for target in targets]
    request = Request(
        tuple((r.index, t._spec) for r, t in zip(roots, targets, strict=True) if r is not None),
        tuple(map(recording.indices_of, sources)),
        policy,
    )
    seeds = [seed for root, seed in zip(roots, seeds, strict=True) if root is not None]
    nodes = recording.live_nodes()
    keys = keys_of(nodes)
    if consume:
        recording.last_keys = keys
    if observer := recording.observer(sources):
        gradients = _run_rules(nodes, request, seeds, consume, observer)
    else:
        gradients = _replay_or_run(nodes, keys, request, seeds, consume)
    if state.log is not NO_LOG:
        state.log.holds_backward_pass = True
        state.log.collections = recording.collections or state.log.collections
    return gradients


def _replay_or_run(
    nodes: Sequence[Node],
    keys: tuple,
    request: Request,
    seeds: Sequence[Tensor | None],
    consume: bool,
) -> list[Tensor | None]:
    """`backpropagate`, from a cache where that cannot be told from running the rules."""
    state = local.state
    if state.recorders or state.mode == "eager" or state.trace or len(nodes) > MAX_NODES:
        return _run_rules(nodes, request, seeds, consume)
    seed_specs = tuple(None if seed is None else seed._spec for seed in seeds)
    key = (keys, request, seed_specs, state.open_axes, current_settings())
    known = _passes.get(key)
    if known is None:
        if not all(node.key[0].pure for node in nodes):
            return _run_rules(nodes, request, seeds, consume)
        with RareCollections(2 * len(nodes)):
            known = _passes.put(key, _traced(nodes, request, seeds), len(nodes) + 100)
    if known is _UNTRACEABLE:
        return _run_rules(nodes, request, seeds, consume)
    if known.call is None:
        return [None] * len(request.sources)
    inputs = [*itertools.chain.from_iterable(map(_saved_of, nodes))]
    inputs += [seed for seed in seeds if seed is not None]
    gradients = iter(execute(state, known.call, inputs))
    return [next(gradients) if connected else None for connected in known.connected]


def _run_rules(
    nodes: Sequence[Node],
    request: Request,
    seeds: Sequence[Tensor | None],
    consume: bool,
    observer: Observer | None = None,
) -> list[Tensor | None]:
    """`backpropagate`, with an identity of its own for each gradient, as a replay gives.

    Rules pass gradients on unchanged, so watching one result would also watch another, or a seed.
    """
    gradients = backpropagate(nodes, request, seeds, consume, observer)
    state = local.state
    uses = collections.Counter(map(id, [*seeds, *gradients]))
    for number, gradient in enumerate(gradients):
        if gradient is None:
            continue
        if (gradient._link is None and state.trace is None) or not state.recorders:
            gradients[number] = gradient._alias()
        elif uses[id(gradient)] > 1:
            gradients[number] = cast(gradient, gradient.dtype)
    return gradients


def _traced(nodes: Sequence[Node], request: Request, seeds: Sequence[Tensor | None]) -> _Pass:
    trace = ClosedTrace()
    copies = [
        new_node(None, node.key, (), [trace.placeholder(x._spec) for x in node.saved])
        for node in nodes
    ]
    given = [None if seed is None else trace.placeholder(seed._spec) for seed in seeds]
    try:
        with trace.active():
            gradients = backpropagate(copies, request, given, consume=True)
    except NeedsValues:
        return _UNTRACEABLE
    connected = tuple(gradient is not None for gradient in gradients)
    if not any(connected):
        return _Pass(None, connected)
    graph = trace.graph([gradient for gradient in gradients if gradient is not None]).pruned()
    return _Pass(graph.as_call("Backward", trace.input_specs, trace.settings), connected)
