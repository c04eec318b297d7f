"""An op's rule for reach: which elements of its inputs go into the reached ones of its outputs.

A reach is a float tensor, so that it can go through the sweep as a gradient does. Only whether an
element is 0 matters. Unless an op's traits say more, all of its inputs go into all of its outputs.
"""

from collections.abc import Sequence
from typing import Any

from autotape.core import Masking
from autotape.gradients.core_ops import broadcast_to, cast, gradient_dtype, ones_for
from autotape.gradients.nan_safe import (
    RunRule,
    Terms,
    can_broadcast,
    count_by_slice,
    count_in_all,
    count_of_uses,
)
from autotape.gradients.plan import BuiltinPlan, Mask, PassOptions, Plan
from autotape.ir.forms.rules import BOOL, broadcast_shape
from autotape.ir.spec import Spec
from autotape.runtime.tensor import Tensor, spec_of


def reach_terms(
    plan: Plan,
    run: RunRule,
    saved: Any,
    reaches: Sequence[Any],
    wanted: Mask,
    options: PassOptions,
) -> Terms:
    """`run` is the rule for gradients, which serves where that only moves them."""
    positions = [at for at, want in enumerate(wanted) if want and not plan.ignores(at)]
    if plan.masking & Masking.NESTS:
        return run(saved, [r if r is None else _pattern(r, spec_of(r)) for r in reaches])
    if plan.masking & Masking.SCALES and not options.is_transposed:
        return run([cast(saved[0], BOOL)], reaches)
    if plan.elementwise and (plan.masking & Masking.SPOILS or not plan.masking):
        return [(at, reaches[0]) for at in positions]
    if not plan.masking & Masking.SPOILS:
        if plan.masking and any([spec_of(x).inexact for x in saved]):  # Ties would shrink it.
            reaches = [_pattern(r, spec_of(r)) for r in reaches]
        return run(saved, reaches)
    if isinstance(plan, BuiltinPlan) and plan.call.op.traits.bilinear:
        return _of_factors(plan, run, saved, reaches[0], positions, options)
    given = [r for r in reaches if r is not None and spec_of(r).inexact]
    has_slices = plan.call is not None and plan.call.op.traits.mixes
    by_slice = count_by_slice(plan.call, given) if has_slices else None
    terms = []
    for at in positions:
        spec = plan.inputs[at]
        if by_slice is not None and can_broadcast(by_slice.shape, spec.shape):
            terms.append((at, _spread(by_slice, spec)))
        else:
            terms.append((at, _spread(count_in_all(given), spec)))
    return terms


def _of_factors(
    plan: BuiltinPlan,
    run: RunRule,
    saved: Sequence[Tensor],
    reach: Tensor,
    positions: Sequence[int],
    options: PassOptions,
) -> Terms:
    """An element that meets only a constant's zeros is masked."""
    has_constant = not all(plan.tracked) and not options.is_transposed
    if plan.call.op.traits.uses is not None and not has_constant:
        counts = [count_of_uses(plan.call, reach, at) for at in positions]
        return [(at, _spread(c, plan.inputs[at])) for at, c in zip(positions, counts, strict=True)]
    spec = spec_of(reach)
    factors = [
        _pattern(x, spec) if has_constant else ones_for(spec.replace(shape=x.shape)) for x in saved
    ]
    return run(factors, [_pattern(reach, spec)])


def _pattern(x: Tensor, like: Spec) -> Tensor:
    return cast(cast(x, BOOL), gradient_dtype(like))


def _spread(counts: Tensor, spec: Spec) -> Tensor:
    return broadcast_to(_pattern(counts, spec), broadcast_shape(counts.shape, spec.shape))
