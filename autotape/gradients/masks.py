"""Finds the rules that must be guarded, so that a masked element passes 0 through inf or NaN.

A selection, an index, a later write, a seed and a constant factor can each give an element a
gradient of 0 that holds whatever the element's value is. A 0 that comes from a slope, as in
`sqrt(x) ** 2` at 0, does not, and must still give NaN. So the two are told apart by the *reach* of
a gradient: a tensor of its shape that is 0 just where every path to the target is masked.

Guards change nothing unless a NaN would arise. So a pass first runs without them, and is repeated
only if its result has one. Traced code cannot look at its result, and has them from the start.
"""

import collections
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core import Masking, Node, Role, Skeleton
from autotape.gradients import sums
from autotape.gradients.core_ops import ones_for
from autotape.gradients.differentiate import differentiate
from autotape.gradients.plan import PassOptions
from autotape.gradients.recording import Recording
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, held_value, spec_of
from autotape.runtime.trace import outside_own_traces


class Masks(NamedTuple):
    """Sets of nodes, by index."""

    masked: set[int]  # Some elements of their gradients may be masked.
    guarded: set[int]  # Their rules need their reach. An op with several outputs stands for these.
    starts: dict[int, Any]  # The unmasked ones that reaches are computed from, with their specs


def may_hold_zero(seed: Tensor) -> bool:
    value = held_value(seed)
    return not (isinstance(value, np.ndarray | float | int | complex) and np.all(value))


def find_masks(
    recording: Recording,
    skeleton: Skeleton,
    seeds: Sequence[tuple[int, bool]],
    sources: Collection[int],
    options: PassOptions,
    needs_reach_of_sources: bool,
) -> Masks:
    """Each seed is a node's index, and whether its zeros are masks."""
    masking = skeleton.masking(sources)
    keys = [key for key in skeleton.keys() if key[1] in masking]
    nodes = {node.index: node for node in recording.nodes_from(keys[0][1] if keys else 0)}
    live = {index for index, _ in seeds}
    whole = {index for index, is_masked in seeds if not is_masked}
    with_masked_output: set[int] = set()
    past_a_singularity, guarded = set(), set()
    pieces: dict[int, list[Node]] = collections.defaultdict(list)
    for plan, index, *parents in reversed(keys):
        if index not in live:
            continue
        if index in with_masked_output:
            whole.discard(index)
        elif index not in whole and _cover_their_input(pieces.pop(index, ()), options):
            whole.add(index)
        own, behind = masking[index]
        if plan.role == Role.CUT or masking.keys().isdisjoint(parents):
            continue
        if own & Masking.SCALES and options.is_transposed:
            own = Masking.SPOILS
        if own & Masking.SPOILS and index not in whole:
            guarded.add(index)
        elif own & Masking.SCALES and index in past_a_singularity:
            guarded.add(index)
        live.update(parents)
        if own & Masking.SINGULAR or index in past_a_singularity:
            past_a_singularity.update(parents)
        if index not in whole:
            with_masked_output.update(parents if plan.role == Role.OUTPUT else ())
        elif own & (Masking.HIDES | Masking.NESTS):
            if own == Masking.HIDES and not any([p in masking for p in parents[1:]]):
                pieces[parents[0]].append(nodes[index])
        elif not (own & Masking.HIDES_FINITE and behind & Masking.SINGULAR):
            whole.update(parents)

    masked = (live & masking.keys()) - whole
    ops = {key[2] for key in keys if key[0].role == Role.OUTPUT}
    guarded |= {key[1] for key in keys if key[0].role == Role.OUTPUT and key[2] in guarded}
    needed = guarded | (masked & set(sources) if needs_reach_of_sources else set())
    starts = {}
    for plan, index, *parents in keys:
        if any([parent in needed and (parent in masked or parent in ops) for parent in parents]):
            needed.add(index)
        if index in needed and index in whole and index not in ops:
            op = nodes[parents[0]].plan if plan.role == Role.OUTPUT else plan
            starts[index] = op.outputs[plan.position]
    return Masks(masked, guarded - ops, starts)


def _cover_their_input(pieces: Sequence[Node], options: PassOptions) -> bool:
    """Whether these slices leave no element of one tensor out, as those of a `split` do.

    Only a trace asks, since there the needless guards would run on every call.
    """
    if len(pieces) < 2 or current_trace() is None:
        return False
    spec = pieces[0].plan.inputs[0]
    if spec.axes or sum([node.plan.outputs[0].size for node in pieces]) < spec.size:
        return False
    saved = [x for node in pieces for x in node.saved]
    if not all([spec_of(x).host_scalar and held_value(x) is not None for x in saved]):
        return False
    total = None
    with outside_own_traces():
        for node in pieces:
            plan = node.plan
            if plan.multiple or plan.axes:
                return False
            wanted = [position == 0 for position in range(len(plan.inputs))]
            given = {0: ones_for(plan.outputs[0])}
            for _, term in differentiate(plan, node.saved, given, wanted, options):
                total = sums.added(total, term)
        return total is not None and bool(np.all(total.numpy()))
