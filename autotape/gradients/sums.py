"""Adds up the terms of gradients. Sums of half-precision terms are kept in float32."""

import functools
from collections.abc import Sequence

from autotape import core
from autotape.gradients.core_ops import add, cast, ones
from autotape.gradients.rule import Patch
from autotape.ir.forms.rules import FLOAT32, HALF_PRECISION
from autotape.ir.spec import Spec
from autotape.runtime.rows import Gathered, reads_few_rows
from autotape.runtime.tensor import Tensor

core.hooks.add, core.hooks.ones = add.op, ones.op  # type: ignore[attr-defined]


def added(total: Tensor | None, term: Tensor | Patch) -> Tensor:
    if total is None:
        return term.dense() if isinstance(term, Patch) else term
    if isinstance(term, Patch):
        return term.add_to(_widened(total))
    return add(_widened(total), _widened(term))


def with_rows(total: Tensor | None, patches: Sequence[Patch], spec: Spec) -> Tensor:
    """Adds patches of whole rows. If they are the only terms and few, the sum is kept as rows."""
    terms = [patch.rows for patch in patches if patch.rows]

    def whole() -> Tensor:
        return functools.reduce(added, patches[1:], added(total, patches[0]))

    if total is None and reads_few_rows(spec, sum([indices.size for indices, _ in terms])):
        return Gathered(spec, terms, whole).tensor()
    return whole()


def _widened(x: Tensor) -> Tensor:
    return cast(x, FLOAT32) if x.dtype in HALF_PRECISION else x


def narrowed(total: Tensor, spec: Spec) -> Tensor:
    """A finished sum, as the gradient of a tensor with this spec."""
    is_widened = spec.dtype in HALF_PRECISION and total.dtype == FLOAT32
    return cast(total, spec.dtype) if is_widened else total
