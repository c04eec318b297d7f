"""A backward pass that tells observers of each step."""

from collections.abc import Sequence
from typing import Any

from autotape.gradients.backward import Request
from autotape.gradients.differentiate import (
    Given,
    Terms,
    differentiate,
    fit_terms,
    rule_arguments,
    run_rule,
)
from autotape.gradients.inner_results import InnerResultsPass
from autotape.gradients.plan import Mask, PassOptions, Plan
from autotape.runtime.hot_path import Node
from autotape.runtime.observer import NO_SCOPE, Observer, Scope
from autotape.runtime.state import thread_observer
from autotape.runtime.tensor import Tensor


def differentiating(plan: Plan, node: Node | None) -> Scope:
    observer = thread_observer()
    return NO_SCOPE if observer is None else observer.differentiating(plan, node)


def differentiate_observed(
    plan: Plan, saved: Any, given: Given, wanted: Mask, options: PassOptions
) -> Terms:
    """`differentiate`, with the rule shown to this thread's observer, if it has one."""
    observer = thread_observer()
    if observer is None:
        return differentiate(plan, saved, given, wanted, options)
    gradients = rule_arguments(plan, given)
    with observer.running_rule():
        terms = run_rule(plan, saved, gradients, wanted, options)
    for position, term in terms:
        if type(term) is Tensor:
            observer.rule_gave(plan, position, term, gradients, saved)
    return fit_terms(plan, terms, options)


class ObservedPass(InnerResultsPass):
    differentiate = staticmethod(differentiate_observed)

    def __init__(
        self,
        nodes: Sequence[Node],
        request: Request,
        sources: Sequence[Any],
        observers: Sequence[Observer],
    ) -> None:
        super().__init__(nodes, request)
        self._sources = sources
        self._observers = observers

    def run(self, seeds: Sequence[Tensor | None], consume: bool) -> list[Tensor | None]:
        gradients = super().run(seeds, consume)
        for observer in self._observers:
            gradients = observer.sources_reached(self._sources, gradients)
        return gradients

    def gradient_of(self, node: Node) -> Tensor | None:
        gradient = super().gradient_of(node)
        for observer in self._observers if gradient is not None else ():
            gradient = observer.node_reached(node, gradient)
        return gradient

    def pass_on(self, node: Node, given: Given, wanted: Mask) -> None:
        with differentiating(node.key[0], node):
            super().pass_on(node, given, wanted)
