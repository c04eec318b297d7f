"""One step of a derivative, shown to this thread's observer."""

from typing import Any

from autotape.core import Node
from autotape.gradients.differentiate import (
    Given,
    Terms,
    differentiate,
    fit_terms,
    rule_arguments,
    run_rule,
)
from autotape.gradients.plan import Mask, PassOptions, Plan
from autotape.runtime.observer import NO_SCOPE, Scope
from autotape.runtime.state import thread_observer
from autotape.runtime.tensor import Tensor


def differentiating(plan: Plan, node: Node | None) -> Scope:
    observer = thread_observer()
    return NO_SCOPE if observer is None else observer.differentiating(plan, node)


def differentiate_observed(
    plan: Plan,
    saved: Any,
    given: Given,
    wanted: Mask,
    options: PassOptions,
    reaches: Given | None = None,
) -> Terms:
    """`differentiate`, with the rule shown to this thread's observer, if it has one."""
    observer = thread_observer()
    if observer is None:
        return differentiate(plan, saved, given, wanted, options, reaches)
    gradients = rule_arguments(plan, given)
    with observer.running_rule():
        terms = run_rule(plan, saved, gradients, wanted, options, reaches)
    for position, term in terms:
        if type(term) is Tensor:
            observer.rule_gave(plan, position, term, gradients, saved)
    return fit_terms(plan, terms, options)
