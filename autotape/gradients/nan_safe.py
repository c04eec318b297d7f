"""Guards, by which a gradient of 0 stays 0 against inf or NaN.

A *witness* says which elements of a gradient count as such zeros. Under `nan_safe` it is the
gradient itself, and otherwise it comes from the gradient's reach. An op's traits say which of them
go into which elements of a term. Only elements that are not finite are changed, so derivatives of
higher order keep their values.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from autotape.core import Masking
from autotape.gradients.core_ops import add, cast, ones, sum_over, with_shape, zeros
from autotape.gradients.declare import op
from autotape.gradients.plan import BuiltinPlan, PassOptions, Plan
from autotape.gradients.rule import Patch
from autotape.ir.call import Call
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.forms.rules import BOOL, FLOAT32, Shape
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
    selects=True,
    form=families.custom(_masked_spec, batched=families.same_attrs, is_formula=True),
)
def _mask(value: Any, product: Any, incoming: Any) -> Any:
    """`value`, but 0 where an incoming gradient of 0 gave a product that is not finite."""
    xp = namespace(value)
    return xp.where((incoming == 0) & ~xp.isfinite(product), 0, value)


def selected(value: Tensor, keep: Tensor) -> Tensor:
    """`value`, but 0 wherever `keep` is."""
    return _mask(value, math.nan, keep._alias())  # To recorders, nothing depends on `keep`.


def _replaced_spec(value: Spec, other: Spec, product: Spec, incoming: Spec) -> Spec:
    rules.require(other.dtype == value.dtype)
    shape = rules.broadcast_shape(value.shape, other.shape, product.shape, incoming.shape)
    return rules.strong(value, shape, "fc")


@op(
    "ReplaceUnreached",
    lambda g, product, incoming: _mask(g, product, incoming),
    lambda g, product, incoming: _replace(zeros(shape=(), dtype=g.dtype), g, product, incoming),
    selects=True,
    form=families.custom(_replaced_spec, batched=families.same_attrs, is_formula=True),
)
def _replace(value: Any, other: Any, product: Any, incoming: Any) -> Any:
    """`_mask`, with `other` in place of 0."""
    xp = namespace(value)
    return xp.where((incoming == 0) & ~xp.isfinite(product), other, value)


def is_guard(call: Call) -> bool:
    return call.op.name in ("MaskUnreached", "ReplaceUnreached")


def guarded_terms(
    plan: Plan,
    run: RunRule,
    saved: Any,
    gradients: Sequence[Any],
    witnesses: Sequence[Any],
    options: PassOptions,
) -> Terms:
    """What `run` gives, without the inf and NaN that lie only where a witness is 0.

    The terms are not yet summed over broadcast or hidden axes, so a shared input is spared too.
    """
    if not plan.masking & Masking.SPOILS or plan.masking & Masking.NESTS:
        return run(saved, gradients)
    call, g, witness = plan.call, gradients[0], witnesses[0]
    if plan.elementwise:
        # A term of a wrong shape, from a user's rule, is left for `conform.py` to explain.
        terms = [
            (i, _mask(t, t, witness) if t is not g and can_broadcast(t.shape, g.shape) else t)
            for i, t in run(saved, gradients)
        ]
        if plan.masking & Masking.SCALES and not options.is_transposed:
            return [(i, _mask(t, t, saved[0]._alias())) for i, t in terms]
        return terms
    if isinstance(plan, BuiltinPlan):  # A user's rule may use its saved values in any way.
        if call.op.traits.bilinear:
            if options.nan_safe or not _can_clean_factors(plan, witness):
                return _product_terms(run, saved, g, witness)
            uses = [count_of_uses(call, witness, position) for position in plan.saves]
            return run(list(map(_mask, saved, saved, uses)), gradients)
        if call.op.traits.mixes == "columns":
            reached = _count_nonzero(witness, (witness.ndim - 2,))
            pairs = zip(plan.saves, saved, strict=True)
            saved = [_mask(x, x, reached) if i == len(call.inputs) else x for i, x in pairs]
    given = [w for w, spec in zip(witnesses, plan.outputs, strict=True) if spec.inexact]
    given = [w for w in given if w is not None]
    return [(i, _masked_by_slice(call, term, given)) for i, term in run(saved, gradients)]


def can_broadcast(first: Shape, second: Shape) -> bool:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return all([1 in pair or pair[0] == pair[1] for pair in pairs])


def _can_clean_factors(plan: BuiltinPlan, witness: Tensor) -> bool:
    """Not if each element of a batch would need its own copy of a factor that they share."""
    specs, axes = [plan.inputs[position] for position in plan.saves], {*spec_of(witness).axes}
    return plan.call.op.traits.uses is not None and all(
        [spec.inexact and axes <= {*spec.axes} for spec in specs]
    )


def _product_terms(run: RunRule, saved: Sequence[Tensor], g: Tensor, witness: Tensor) -> Terms:
    """The rule has summed its products, so it runs again without the factors that are not finite.

    A third run, on zeros and ones, counts where such a factor met a witness other than 0.
    """
    never = zeros(shape=(), dtype=BOOL)
    finite = [_mask(x, x, never) if spec_of(x).inexact else x for x in saved]
    zero, one = zeros(shape=(), dtype=g.dtype), ones(shape=(), dtype=g.dtype)
    not_finite = [_replace(zero, one, x, never) for x in saved]
    runs = run(saved, [g]), run(finite, [g]), run(not_finite, [cast(cast(witness, BOOL), g.dtype)])
    return [
        (position, _replace(term, clean, term, hits))
        for (position, term), (_, clean), (_, hits) in zip(*runs, strict=True)
    ]


def _count_nonzero(witness: Tensor, axes: Shape) -> Tensor:
    return sum_over(cast(witness, BOOL), axes, keepdims=True)


def count_of_uses(call: Any, witness: Tensor, position: int) -> Tensor:
    """For a factor of a product, to which it broadcasts: 0 where that goes only into zeros."""
    counts = call.op.traits.uses(cast(cast(witness, BOOL), FLOAT32), call, position)
    shape = call.inputs[position].shape
    extra = counts.ndim - len(shape)
    axes = tuple([i for i in range(counts.ndim) if i < extra or shape[i - extra] == 1])
    counts = sum_over(counts, axes, keepdims=True) if axes else counts
    return with_shape(counts, counts.shape[max(extra, 0) :])


def count_in_all(witnesses: Sequence[Tensor]) -> Tensor:
    counts = [sum_over(cast(w, BOOL), tuple(range(w.ndim))) for w in witnesses]
    return functools.reduce(add, counts)


def count_by_slice(call: Call, witnesses: Sequence[Tensor]) -> Tensor:
    """For an op that `mixes`: 0 for a slice whose witnesses are all 0."""
    rank, axes = _mixed_axes(call)
    counts = []
    for witness in witnesses:
        shape = list(witness.shape)
        for axis in axes[: rank - witness.ndim]:  # The op may have dropped some of them.
            shape.insert(axis, 1)
        counts.append(_count_nonzero(with_shape(witness, tuple(shape)), axes))
    return functools.reduce(add, counts)


def _masked_by_slice(call: Call | None, term: Tensor | Patch, witnesses: Sequence[Tensor]) -> Any:
    term = term.dense() if isinstance(term, Patch) else term
    if not witnesses or not spec_of(term).inexact:
        return term
    if call is not None and call.op.traits.mixes and term.ndim == _mixed_axes(call)[0]:
        reached = count_by_slice(call, witnesses)
        # A rule that has summed over slices itself has left nothing to tell them apart by.
        if all([n in (1, size) for n, size in zip(reached.shape, term.shape, strict=True)]):
            return _mask(term, term, reached)
    return _mask(term, term, count_in_all(witnesses))


def _mixed_axes(call: Call) -> tuple[int, Shape]:
    """The rank of the op's broadcast operands, and the axes of one slice, in ascending order."""
    rank, mixes = max(spec.ndim for spec in call.inputs + call.outputs), call.op.traits.mixes
    axes: Any = (-1,) if mixes == "last axis" else (-2, -1)
    if mixes == "axis":
        axes = (call.op.default_attrs | call.attrs)["axis"]
        axes = range(rank) if axes is None else (axes,) if isinstance(axes, int) else axes
    return rank, tuple(sorted(axis % rank for axis in axes)) if rank else ()
