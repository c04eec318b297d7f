"""Causal or windowed attention over long sequences as one op, with one more for its gradient.

They give what the steps in `masked_attention.py` give, but never hold the matrix of all pairs.
Only the second derivative does, which is written in those steps.
"""

import math
from collections.abc import Sequence
from typing import Any

from autotape.gradients.core_ops import sum_over
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.spec import Spec
from autotape.ops.elementwise.absorbing import absorbing_product, weighted
from autotape.ops.elementwise.casts import stop_gradient
from autotape.ops.elementwise.comparison import isfinite
from autotape.ops.elementwise.selection import where
from autotape.ops.nn import banded_attention_kernels as kernels
from autotape.ops.nn.banded_attention_kernels import Reach
from autotape.ops.nn.masked_attention import (
    band,
    finite_part,
    mix,
    scores,
    weights_gradient,
    weights_of,
)
from autotape.ops.nn.softmax import _balanced_gradient
from autotape.ops.shaping.shapes import swapaxes
from autotape.runtime.tensor import Tensor

# A pass over the matrix of all pairs is worth many over the operands.
_PASSES = 50


def _attention_spec(q: Spec, k: Spec, v: Spec, *, reach: Reach) -> Spec:
    return rules.real(q, k, v, shape=(*q.shape[:-1], v.shape[-1]))


@op(
    "BandedAttention",
    joint=lambda g, q, k, v, out, reach: _gradients(g, q, k, v, out, reach=reach),
    form=families.custom(_attention_spec, passes=_PASSES),
    smooth=True,
)
def banded_attention(q: Any, k: Any, v: Any, *, reach: Reach) -> Any:
    """For operands of (batch, tokens, heads, width) and of one dtype, with `q` scaled already."""
    return kernels.forward(q, k, v, reach)


def _swapped(x: Tensor) -> Tensor:
    return swapaxes(x, 1, 2)


def _second_gradients(
    cotangents: Sequence[Tensor],
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    reach: Reach,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The backward pass in steps, and then those steps' rules, from the last to the first.

    `out` only spares the kernel work, so what would pass through it goes straight to q, k and v.
    """
    for_q, for_k, for_v, g, q, k, v, out = map(_swapped, (*cotangents, g, q, k, v, out))
    last = (3,)
    seen = band(shape=(q.shape[2], k.shape[2]), before=reach[0], after=reach[1])
    p, factors = weights_of(scores(q, k.mT), seen)
    factors, spoilers = stop_gradient(factors), where(isfinite(out), 1.0, math.nan)
    finite_q, finite_k, finite_v = map(finite_part, (q, k, v))

    for_terms = _balanced_gradient(for_q @ finite_k.mT + finite_q @ for_k.mT, p, last)
    for_centred = absorbing_product(for_terms, p)
    for_mean = -sum_over(for_centred, last, True)
    for_slopes = for_centred + absorbing_product(for_mean, p)
    of_g = weighted(for_slopes @ finite_v, spoilers) + weighted(mix(p, for_v, seen), factors)
    if not any(wanted[1:4]):
        return [_swapped(of_g), None, None, None, None]

    spoiled, reaching = weighted(g, spoilers), weighted(g, factors)
    slopes = spoiled @ finite_v.mT
    centred = slopes - sum_over(weighted(p, slopes), last, True)
    of_logits = weights_gradient(slopes, p)
    for_v = weighted(for_v, where(isfinite(mix(p.mT, reaching, seen.mT)), 1.0, math.nan))
    for_p = weighted(for_terms, centred) + weighted(for_mean, slopes)
    for_logits = weights_gradient(for_p + finite_part(reaching) @ for_v.mT, p)
    of_q = for_logits @ finite_k + where(isfinite(q), of_logits @ for_k, 0)
    of_k = for_logits.mT @ finite_q + where(isfinite(k), of_logits.mT @ for_q, 0)
    of_v = where(isfinite(v), for_slopes.mT @ spoiled, 0)
    return [*map(_swapped, (of_g, of_q, of_k, of_v)), None]


def _gradient_specs(g: Spec, q: Spec, k: Spec, v: Spec, out: Spec, *, reach: Reach) -> Any:
    return tuple(rules.real(g, q, k, v, out, shape=x.shape) for x in (q, k, v))


@op(
    "BandedAttentionGradient",
    joint=_second_gradients,
    form=families.custom(_gradient_specs, passes=_PASSES),
)
def _gradients(g: Any, q: Any, k: Any, v: Any, out: Any, *, reach: Reach) -> Any:
    return kernels.backward(g, q, k, v, out, reach)
