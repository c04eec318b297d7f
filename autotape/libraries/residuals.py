"""What a test of convergence measures, and how fast that moves with the inputs."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from autotape import core
from autotape.errors import AutotapeError
from autotape.gradients.backward import BackwardPass
from autotape.gradients.core_ops import ones_for
from autotape.gradients.plan import LEAF, Guards, PassOptions
from autotape.gradients.recording import Recording
from autotape.gradients.tracker import Tracker
from autotape.ir.settings import in_64_bits
from autotape.libraries.probes import size_of
from autotape.numpy._arrays.array import of_tensor
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Tensor, spec_of
from autotape.scipy._scientific.rules import as_tensor

_RECENT = 200  # Ops
# Ops whose slope is lost at zero, and which save their operands first
_SIZES = {"Abs": 1, "Hypot": 2, "IntegerPow": 1, "PNorm": 1, "Pow": 1, "Square": 1}
_PRODUCTS = frozenset({"MatMul", "Mul"})
# Ops that combine or scale sizes
_PASSING = frozenset(
    """Add AsNumber Cast Div Gather Identity Max Maximum Mean Mul NanMax Reshape Sqrt Stack
    Sum""".split()
)


def residuals(recording: Recording, gap: Any) -> list[Any]:
    """The `r` of `max(abs(r))` and its kin, which keeps its sign, its elements and its slope."""
    tensor = as_tensor(gap)  # A node lasts only as long as its tensor.
    if (node := recording.node_of(tensor)) is None:
        return []
    found = list(_measured(node, 0))
    if not found or any(x is None or not spec_of(x).inexact for x in found):
        return [gap]
    return [of_tensor(x, is_scalar=False) for x in found]


def _measured(node: core.Node, depth: int) -> Iterator[Any]:
    """It gives None for a part that is no size."""
    name, parents = node.plan.name, node.parents
    if name in _SIZES:
        yield from node.saved[: _SIZES[name]]
    elif name in _PRODUCTS and parents[0] == parents[1]:
        yield node.saved[0]
    elif name not in _PASSING or depth > 16 or (name == "Mul" and min(parents) >= 0):
        yield None
    else:
        for position in range(1 if name == "Div" else len(parents)):
            if (parent := node.parent(position)) is not None:
                yield from _measured(parent, depth + 1)


def largest_slope(x: Any, is_gap: bool = False) -> float:
    """By any input, of it or of the residuals behind a gap. It may take a pass over each tape."""
    tensor, found = as_tensor(x), [0.0]
    for tracker in active_recorders():
        if isinstance(tracker, Recording):
            parts = list(map(as_tensor, residuals(tracker, x))) if is_gap else [tensor]
            with recording_only(()):
                found += map(size_of, in_64_bits(_slopes, tracker, parts))
        elif isinstance(tracker, Tracker) and (node := tracker.node_of(tensor)) is not None:
            # Forward mode keeps only the size's tangent, which says nothing of a tiny square.
            is_lost = is_gap and size_of(x) < 1e-24
            found.append(np.inf if is_lost else size_of(getattr(node.saved, "value", None)))
    return float(np.max(found))


def _slopes(recording: Recording, parts: list[Tensor]) -> list[Any]:
    """By each leaf, of an uneven sum of their elements."""
    seeds: list[tuple[core.Node, Any]] = []
    for x in parts:
        if (node := recording.node_of(x)) is not None:
            weights = 2 + np.cos(len(seeds) + np.arange(x.size)).reshape(x.shape)
            seeds.append((node, ones_for(spec_of(x)) * weights.astype(x.dtype)))
    rules = BackwardPass(recording, PassOptions(recording.registry, guards=Guards.OFF))
    try:
        if _cancel(rules, seeds):
            return []
        skeleton = recording.skeleton(parts)
        leaves = [index for plan, index, *_ in skeleton.keys() if plan is LEAF]
        indexed = [(node.index, seed) for node, seed in seeds]
        return list(core.sweep(recording, skeleton, indexed, leaves, rules, False).values())
    except AutotapeError:  # The gradient that is asked for may not need the rule that raised.
        return [np.inf]


def _cancel(rules: BackwardPass, seeds: list[tuple[core.Node, Any]]) -> bool:
    """Whether their terms cancel within a few ops, as they do if a formula has made the guess.

    Time stepping may have such a guess in each step, and cannot afford a whole pass for each.
    """
    waiting: dict[int, tuple[core.Node, list[Any]]] = {}
    for _ in range(_RECENT):
        for node, term in seeds:
            waiting.setdefault(node.index, (node, []))[1].append(term)
        if not waiting:
            return True
        (node, terms), seeds = waiting.pop(max(waiting)), []
        if not all(isinstance(x, Tensor) for x in terms):
            return False
        total = functools.reduce(operator.add, terms)
        if not (size := size_of(total)) or size < 1e-14 * max(map(size_of, terms)):
            continue
        if node.plan.role != core.Role.BUILT_IN or len(node.plan.outputs) != 1:
            return False
        wanted = [parent >= 0 for parent in node.parents]
        found = rules.terms(node, node.plan, node.saved, {0: total}, wanted)
        seeds = [(parent, term) for at, term in found if (parent := node.parent(at)) is not None]
    return False
