"""One step of a backward pass: runs an op's rule, and fits its results to the op's inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from autotape.core import Masking
from autotape.gradients.conform import as_gradient, fitted, one_per_input
from autotape.gradients.core_ops import cast, zeros_for
from autotape.gradients.linearity import run_if_linear
from autotape.gradients.nan_safe import guarded_terms, selected
from autotape.gradients.plan import Guards, Mask, PassOptions, Plan
from autotape.gradients.reach import reach_terms
from autotape.gradients.rule import Patch
from autotape.gradients.value_reads import refusing_to_differentiate_reads
from autotape.ir.forms.rules import BOOL
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Tensor

Given = dict[int, Tensor]  # The gradients of an op's outputs, by position
Terms = list[tuple[int, Any]]  # An input's position, and a Tensor or a Patch for its gradient


def differentiate(
    plan: Plan,
    saved: Any,
    given: Given,
    wanted: Mask,
    options: PassOptions,
    reaches: Given | None = None,
) -> Terms:
    """With the `reaches` of its outputs, the rule is guarded."""
    terms = run_rule(plan, saved, rule_arguments(plan, given), wanted, options, reaches)
    return fit_terms(plan, terms, options)


def rule_arguments(plan: Plan, given: Given) -> list[Any]:
    return [
        given[i] if i in given else None if i in plan.none_indices else zeros_for(spec)
        for i, spec in enumerate(plan.outputs)
    ]


def run_rule(
    plan: Plan,
    saved: Any,
    gradients: Sequence[Any],
    wanted: Mask,
    options: PassOptions,
    reaches: Given | None = None,
) -> Terms:
    if reaches and plan.masking & Masking.NESTS:
        gradients = [zero_only_if_masked(g, reaches.get(at)) for at, g in enumerate(gradients)]
        options = options._replace(guards=Guards.ON_WITH_SEEDS)
    run = functools.partial(_terms, plan, wanted=wanted, options=options)
    if options.guards is Guards.FIND_REACH:
        return reach_terms(plan, run, saved, gradients, wanted, options)
    if options.nan_safe:
        return guarded_terms(plan, run, saved, gradients, gradients, options)
    if reaches:
        witnesses = [_witness(g, reaches.get(at)) for at, g in enumerate(gradients)]
        return guarded_terms(plan, run, saved, gradients, witnesses, options)
    if options.must_be_linear and plan.masking & Masking.SCALES:
        # To the transpose every factor is a constant, so this one's zeros must show as a selection.
        return [(at, selected(term, saved[0])) for at, term in run(saved, gradients)]
    return run(saved, gradients)


def _witness(gradient: Tensor | None, reach: Tensor | None) -> Tensor | None:
    """A reach can cancel or underflow, so an element that has a gradient always counts."""
    if gradient is None or reach is None:
        return gradient
    with recording_only(()):
        return cast(gradient, BOOL) | cast(reach, BOOL)


def zero_only_if_masked(gradient: Tensor | None, reach: Tensor | None) -> Tensor | None:
    """A seed for traced code, which gets no reach. Other zeros become the least normal number."""
    if gradient is None or reach is None:
        return gradient
    is_reached_zero = cast(reach, BOOL) & ~cast(gradient, BOOL)
    return gradient + cast(is_reached_zero, gradient.dtype) * float(jnp.finfo(gradient.dtype).tiny)


def _terms(
    plan: Plan, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions
) -> Terms:
    if plan.is_users_rule and active_recorders():
        run = functools.partial(_rule_terms, plan, saved, gradients, wanted, options)
        return refusing_to_differentiate_reads(plan, options, run)
    return _rule_terms(plan, saved, gradients, wanted, options)


def _rule_terms(
    plan: Plan, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions
) -> Terms:
    if options.must_be_linear and plan.runs_user_code:
        results = run_if_linear(plan, saved, gradients, wanted, options)
    else:
        results = one_per_input(plan, plan.run(saved, gradients, wanted, options))
    terms: Terms = []
    for position, term in enumerate(results):
        if term is None or not wanted[position]:
            continue
        terms.append((position, as_term(plan, position, term)))
    return terms


def as_term(plan: Plan, position: int, result: Any) -> Any:
    """What a rule returned for one input, as a tensor or a patch."""
    if type(result) is not Patch:
        return result if type(result) is Tensor else as_gradient(plan, position, result)
    is_elsewhere = plan.axes or plan.inputs[position].device != plan.outputs[0].device
    return result.dense() if is_elsewhere else result


def fit_terms(plan: Plan, terms: Terms, options: PassOptions) -> Terms:
    """Gives each term its input's hidden axes, shape, dtype and device. A Patch has them."""
    return [
        (position, term if type(term) is Patch else _fit(plan, position, term, options))
        for position, term in terms
    ]


def _fit(plan: Plan, position: int, term: Tensor, options: PassOptions) -> Tensor:
    if options.sums_hidden_axes:
        for axis in reversed(plan.axes):
            if axis not in plan.inputs[position].axes and axis.is_summed():
                term = axis.sum(term)
    return fitted(plan, position, term)
