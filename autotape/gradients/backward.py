"""The backward pass: a loop over a tape's nodes, from the last to the first."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotape.gradients.conform import as_gradient, fitted, on_device_of, one_per_input
from autotape.gradients.core_ops import (
    FLOAT32,
    HALF_PRECISION,
    add,
    cast,
    mask_unreached,
    ones_for,
    zeros_for,
)
from autotape.gradients.linearity import run_if_linear
from autotape.gradients.links import Node
from autotape.gradients.observer import Observer, check_rule, inside_rule
from autotape.gradients.plan import LEAF, NotDifferentiablePlan, Output, Plan, Policy
from autotape.gradients.rule import Patch
from autotape.runtime.spec import Spec
from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor

_NO_CONTEXT = contextlib.nullcontext()


class Request(NamedTuple):
    """Which gradients to compute, in terms of node indices."""

    targets: tuple[tuple[int, Spec], ...]
    sources: tuple[tuple[int, ...], ...]  # A Variable has one node for each read.
    policy: Policy


class _Sums:
    """Running sums of gradients by key. Sums of half-precision terms are kept in float32."""

    def __init__(self) -> None:
        self._sums: dict[Any, Tensor] = {}
        self._narrow: dict[Any, Any] = {}

    def add(self, key: Any, term: Tensor | Patch) -> None:
        total = self._sums.get(key)
        if total is None:
            self._sums[key] = term.dense() if isinstance(term, Patch) else term
            return
        if total._spec.dtype in HALF_PRECISION:
            self._narrow[key] = total._spec.dtype
            total = cast(total, FLOAT32)
        if isinstance(term, Patch):
            self._sums[key] = term.add_to(total)
        else:
            self._sums[key] = add(total, cast(term, FLOAT32) if key in self._narrow else term)

    def take(self, key: Any) -> Tensor | None:
        total = self._sums.pop(key, None)
        if total is not None and key in self._narrow:
            return cast(total, self._narrow.pop(key))
        return total


def backpropagate(
    nodes: Sequence[Node],
    request: Request,
    seeds: Sequence[Tensor | None],
    consume: bool,
    observer: Observer | None = None,
) -> list[Tensor | None]:
    """The gradient of each source. With `consume`, saved values are freed as it goes."""
    source_indices = {index for indices in request.sources for index in indices}
    asked_outputs = _asked_outputs(nodes, source_indices)
    needed = source_indices | asked_outputs.keys()
    for node in nodes:
        if not needed.isdisjoint(node.key[2:]) and type(node.key[0]) is not NotDifferentiablePlan:
            needed.add(node.index)

    sums = _Sums()
    for (index, spec), seed in zip(request.targets, seeds, strict=True):
        if index in needed:
            sums.add(index, on_device_of(spec, ones_for(spec) if seed is None else seed))
    found: dict[int, Tensor] = {}
    by_output: dict[int, dict[int, Tensor]] = {}
    for node in reversed(nodes):
        plan, index, *parents = node.key
        saved = node.saved
        if consume:
            node.saved = ()
        gradient = sums.take(index)
        if observer is not None and gradient is not None:
            gradient = observer.hooked(index, gradient)
        if gradient is not None and index in source_indices:
            found[index] = gradient
        if type(plan) is Output:
            if gradient is not None:
                by_output.setdefault(parents[0], {})[plan.position] = gradient
        elif plan is not LEAF and (gradient is not None or index in by_output):
            given = {0: gradient} if gradient is not None else by_output.pop(index)
            wanted = [parent in needed for parent in parents]
            asked = asked_outputs.get(index)
            if asked and len(given.keys() | asked.keys()) > 1:
                outputs = list(map(given.get, range(len(plan.outputs))))
                tracked = [parent >= 0 for parent in parents]
                whole = plan.output_gradients(saved, outputs, tracked, [*asked], request.policy)
                pairs = zip(asked.values(), whole, strict=True)
                found.update({source: g for source, g in pairs if g is not None})
            if any(wanted):
                with _NO_CONTEXT if observer is None else observer.at_node(plan, index):
                    for position, term in differentiate(plan, saved, given, wanted, request.policy):
                        sums.add(parents[position], term)

    for number, indices in enumerate(request.sources):
        for index in indices:
            if index in found:
                sums.add(("source", number), found[index])
    totals = [sums.take(("source", number)) for number in range(len(request.sources))]
    return totals if observer is None else observer.hooked_sources(totals)


def _asked_outputs(nodes: Sequence[Node], sources: set[int]) -> dict[int, dict[int, int]]:
    """The sources among the outputs of ops that may compute one output from another.

    By the op's index, and then the output's position.
    """
    composite: set[int] = set()
    asked: dict[int, dict[int, int]] = {}
    for node in nodes:
        plan = node.key[0]
        if type(plan) is Output:
            if node.index in sources and node.key[2] in composite:
                asked.setdefault(node.key[2], {})[plan.position] = node.index
        elif plan.output_gradients is not None:
            composite.add(node.index)
    return asked


def differentiate(
    plan: Plan, saved: Any, given: dict[int, Tensor], wanted: Sequence[bool], policy: Policy
) -> list[tuple[int, Any]]:
    """Runs one rule on the outputs' gradients; gives (input position, gradient) pairs."""
    gradients = [
        given[i] if i in given else None if i in plan.none_indices else zeros_for(spec)
        for i, spec in enumerate(plan.outputs)
    ]
    detects = local.state.detector is not None
    with inside_rule() if detects else _NO_CONTEXT:
        if policy.must_be_linear and plan.runs_user_code:
            results = run_if_linear(plan, saved, gradients, wanted, policy)
        else:
            results = one_per_input(plan, plan.run(saved, gradients, wanted, policy))
    terms: list[tuple[int, Any]] = []
    for position, term in enumerate(results):
        if term is None or not wanted[position]:
            continue
        if type(term) is Patch:
            if not plan.axes and plan.inputs[position].device == plan.outputs[0].device:
                terms.append((position, term))
                continue
            term = term.dense()
        if type(term) is not Tensor:
            term = as_gradient(plan, position, term)
        if policy.nan_safe and plan.elementwise and term is not gradients[0]:
            term = mask_unreached(term, term, gradients[0])
        if detects:
            check_rule(plan, position, term, gradients, saved)
        if policy.sums_hidden_axes:
            for axis in reversed(plan.axes):
                if axis not in plan.inputs[position].axes and axis.is_summed():
                    term = axis.sum(term)
        terms.append((position, fitted(plan, position, term)))
    return terms
