"""`nan_safe`: an incoming gradient of exactly 0 stays 0 against inf or NaN.

An op's traits say which elements of its gradient can reach which elements of a term. Only elements
that are not finite are changed, so derivatives of higher order keep their values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from autotape.gradients.core_ops import add, cast, ones, sum_over, with_shape, zeros
from autotape.gradients.declare import op
from autotape.gradients.plan import BuiltinPlan, Plan
from autotape.gradients.rule import Patch
from autotape.ir.call import Call
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.forms.rules import BOOL, Shape
from autotape.ir.spec import Spec
from autotape.runtime.tensor import Tensor, spec_of

Terms = list[tuple[int, Any]]  # As in `differentiate.py`
RunRule = Callable[[Any, Sequence[Any]], Terms]  # Takes saved values and the outputs' gradients


def _masked_spec(value: Spec, product: Spec, incoming: Spec) -> Spec:
    shape = rules.broadcast_shape(value.shape, product.shape, incoming.shape)
    return rules.strong(value, shape, "fc")


@op(
    "MaskUnreached",
    lambda g, product, incoming: _mask(g, product, incoming),
    form=families.custom(_masked_spec, batched=families.same_attrs, is_formula=True),
)
def _mask(value: Any, product: Any, incoming: Any) -> Any:
    """`value`, but 0 where an incoming gradient of 0 gave a product that is not finite."""
    xp = namespace(value)
    return xp.where((incoming == 0) & ~xp.isfinite(product), 0, value)


def _replaced_spec(value: Spec, other: Spec, product: Spec, incoming: Spec) -> Spec:
    rules.require(other.dtype == value.dtype)
    shape = rules.broadcast_shape(value.shape, other.shape, product.shape, incoming.shape)
    return rules.strong(value, shape, "fc")


@op(
    "ReplaceUnreached",
    lambda g, product, incoming: _mask(g, product, incoming),
    lambda g, product, incoming: _replace(zeros(shape=(), dtype=g.dtype), g, product, incoming),
    form=families.custom(_replaced_spec, batched=families.same_attrs, is_formula=True),
)
def _replace(value: Any, other: Any, product: Any, incoming: Any) -> Any:
    """`_mask`, with `other` in place of 0."""
    xp = namespace(value)
    return xp.where((incoming == 0) & ~xp.isfinite(product), other, value)


def nan_safe_terms(plan: Plan, run: RunRule, saved: Any, gradients: Sequence[Any]) -> Terms:
    """What `run` gives, without the inf and NaN that no gradient but 0 has reached.

    The terms are not yet summed over broadcast or hidden axes, so a shared input is spared too.
    """
    call = plan.call
    if call is None:
        return run(saved, gradients)
    traits, g = call.op.traits, gradients[0]
    if traits.elementwise:
        return [(i, t if t is g else _mask(t, t, g)) for i, t in run(saved, gradients)]
    if isinstance(plan, BuiltinPlan):  # A user's rule may use its saved values in any way.
        if traits.bilinear:
            return _product_terms(run, saved, g)
        if traits.mixes == "columns":
            reached = _count_nonzero(g, (g.ndim - 2,))
            pairs = zip(plan.saves, saved, strict=True)
            saved = [_mask(x, x, reached) if i == len(call.inputs) else x for i, x in pairs]
    terms = run(saved, gradients)
    if traits.mixes is None:
        return terms
    given = [g for g in gradients if g is not None and spec_of(g).inexact]
    return [(i, _masked_by_slice(call, term, given)) for i, term in terms]


def _product_terms(run: RunRule, saved: Sequence[Tensor], g: Tensor) -> Terms:
    """The rule has summed its products, so it runs again without the factors that are not finite.

    A third run, on zeros and ones, counts where such a factor met a gradient other than 0.
    """
    never = zeros(shape=(), dtype=BOOL)
    finite = [_mask(x, x, never) if spec_of(x).inexact else x for x in saved]
    zero, one = zeros(shape=(), dtype=g.dtype), ones(shape=(), dtype=g.dtype)
    not_finite = [_replace(zero, one, x, never) for x in saved]
    runs = run(saved, [g]), run(finite, [g]), run(not_finite, [cast(cast(g, BOOL), g.dtype)])
    return [
        (position, _replace(term, clean, term, hits))
        for (position, term), (_, clean), (_, hits) in zip(*runs, strict=True)
    ]


def _count_nonzero(g: Tensor, axes: Shape) -> Tensor:
    return sum_over(cast(g, BOOL), axes, keepdims=True)


def _masked_by_slice(call: Call, term: Tensor | Patch, gradients: Sequence[Tensor]) -> Tensor:
    term = term.dense() if isinstance(term, Patch) else term
    rank, axes = _mixed_axes(call)
    if term.ndim != rank or not gradients:
        return term
    counts = []
    for g in gradients:
        shape = list(g.shape)
        for axis in axes[: rank - g.ndim]:  # The op may have dropped some of them.
            shape.insert(axis, 1)
        counts.append(_count_nonzero(with_shape(g, tuple(shape)), axes))
    reached = functools.reduce(add, counts)
    # A rule that has summed over slices itself has left nothing to tell them apart by.
    if any(n not in (1, size) for n, size in zip(reached.shape, term.shape, strict=True)):
        return term
    return _mask(term, term, reached)


def _mixed_axes(call: Call) -> tuple[int, Shape]:
    """The rank of the op's broadcast operands, and the axes of one slice, in ascending order."""
    rank, mixes = max(spec.ndim for spec in call.inputs + call.outputs), call.op.traits.mixes
    axes: Any = (-1,) if mixes == "last axis" else (-2, -1)
    if mixes == "axis":
        axes = (call.op.default_attrs | call.attrs)["axis"]
        axes = range(rank) if axes is None else (axes,) if isinstance(axes, int) else axes
    return rank, tuple(sorted(axis % rank for axis in axes)) if rank else ()
