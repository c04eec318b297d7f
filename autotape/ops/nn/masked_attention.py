"""The three steps of attention under a mask, in which a masked inf or NaN reaches nothing.

A masked pair of query and key is a factor of 0 in a matrix product, and 0 times inf or NaN is NaN.
So the products take only finite numbers, and what was left out is put back where it is seen. That
work is on the small operands, not on the matrix of all pairs.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.core_ops import sum_over
from autotape.gradients.declare import elementwise, op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.forms.recipes import Symbol, moving
from autotape.ir.forms.vectors import product, vectors_for
from autotape.ir.op import Form
from autotape.ir.spec import Spec
from autotape.ops.elementwise.absorbing import weighted
from autotape.ops.elementwise.comparison import isfinite
from autotape.ops.elementwise.selection import where
from autotape.ops.nn.softmax import balanced
from autotape.runtime.tensor import Tensor

_STAND_IN = 0.5  # Neither 0 nor dominant, either of which would drop a NaN gradient


def band_in(xp: Any, *, shape: tuple[int, int], before: int, after: int) -> Any:
    ahead = xp.arange(shape[1]) - xp.arange(shape[0])[:, None]
    return (ahead >= -before) & (ahead <= after)


@op(
    "AttentionBand",
    form=families.custom(lambda *, shape, **_: rules.flags(shape), functools.partial(band_in, np)),
)
def band(*, shape: tuple[int, int], before: int, after: int) -> Any:
    return band_in(jnp, shape=shape, before=before, after=after)


def _product_spec(x: Spec, y: Spec, *mask: Spec) -> Spec:
    rules.require(x.shape[-1] == y.shape[-2])
    batch = rules.broadcast_shape(x.shape[:-2], y.shape[:-2])
    return rules.real(x, y, shape=(*batch, x.shape[-2], y.shape[-1]))


def _product_form(function: Callable[..., Any]) -> Form:
    return families.custom(_product_spec, function, passes=1, batched=families.same_attrs)


def zeroing_extremes(x: Any) -> Any:
    if isinstance(x, Symbol):
        return np.where(np.isfinite(x), x, 0)  # type: ignore[call-overload]
    if namespace(x) is np:
        finite = np.isfinite(x)
        return x if finite.all() else np.where(finite, x, 0)
    # With `isfinite`, XLA takes 0.45 s and not 0.06 s to compile this for heads of size 32.
    largest = jnp.finfo(x.dtype).max
    return jnp.where(jnp.clip(x, -largest, largest) == x, x, 0)


@elementwise(
    "FinitePart",
    lambda g, x: where(isfinite(x), g, 0),
    form=families.arithmetic(zeroing_extremes, "f", passes=2),
    selects=True,
)
def finite_part(x: Any, /) -> Any:
    return zeroing_extremes(x)


@op(
    "AttentionScores",
    lambda g, keys: g @ finite_part(keys.mT),
    lambda g, queries: finite_part(queries.mT) @ g,
    form=_product_form(np.matmul)._replace(native=moving("product", np.matmul, np.multiply)),
    smooth=True,
    mixes="matrices",
)
def scores(queries: Any, keys: Any) -> Any:
    """`queries @ keys`, for `weights_of`.

    If an operand is not finite, neither is its score. That then gets a gradient of 0, which must
    stay 0, or of NaN, which does stay NaN.
    """
    return jnp.matmul(queries, keys)


def weights_gradient(g: Tensor, p: Tensor) -> Tensor:
    last = (p.ndim - 1,)
    return balanced(weighted(p, g - sum_over(weighted(p, g), last, True)), p, axis=last)


def _weights_specs(logits: Spec, seen: Spec) -> tuple[Spec, Spec]:
    rules.require(rules.broadcast_shape(logits.shape, seen.shape) == logits.shape)
    return rules.real(logits), rules.real(logits, shape=(*logits.shape[:-1], 1))


@op(
    "AttentionWeights",
    joint=lambda g, out: (weights_gradient(g[0], out[0]), None),
    none_indices=[1],
    form=families.custom(_weights_specs, passes=2, batched=families.same_attrs),
    smooth=True,
    mixes="last axis",
)
def weights_of(logits: Any, seen: Any) -> Any:
    """The softmax of what is `seen`, and a factor for each row of the result that it leads to.

    The factor is 1, except in a row whose softmax is NaN. There it is NaN, and the weights
    are stand-ins, which pass on a gradient of 0 or of NaN as it is.
    """
    xp = namespace(logits)
    if vectors := vectors_for(logits):
        # The kernel repeats a mask only along the first axes.
        own = len(list(itertools.dropwhile(lambda size: size == 1, seen.shape))) or 1
        kept = np.broadcast_to(seen.reshape(seen.shape[-own:]), logits.shape[-own:])
        weights, _, total = vectors.softmax(logits, kept)
        if not np.isnan(total.max()):
            return weights, np.ones((*logits.shape[:-1], 1), logits.dtype)
    logits = xp.where(seen, logits, -np.inf)
    largest = logits.max(-1, keepdims=True, initial=-np.inf)
    powers = xp.exp(logits - xp.where(largest == -np.inf, 0, largest))
    total = powers.sum(-1, keepdims=True)
    weights, bad = powers / xp.where(total == 0, 1, total), total != total
    if xp is not np or bad.any():
        weights = xp.where(bad & seen, _STAND_IN, xp.where(bad, 0, weights))
    return weights, total * 0 + 1


@jax.custom_batching.custom_vmap
def _all_in_batch(flags: Any) -> Any:
    """One answer for a whole `vmap`, under which a `cond` would otherwise run both branches."""
    return flags.all()


_all_in_batch.def_vmap(lambda size, batched, flags: (_all_in_batch(flags), False))


def _with_seen_extremes(mixed: Any, values: Any, seen: Any) -> Any:
    """Adds the infs and NaNs that each row sees. A NaN counts as an inf of both signs."""
    xp = namespace(values)
    seen = xp.broadcast_to(seen, (*seen.shape[:-1], values.shape[-2]))
    extremes = xp.concatenate([~(values < np.inf), ~(values > -np.inf)], -1)
    above, below = xp.split(seen.astype(np.float32) @ extremes.astype(np.float32) > 0, 2, -1)
    return xp.where(below, xp.where(above, np.nan, -np.inf), xp.where(above, np.inf, mixed))


def with_extremes_if_any(mixed: Any, values: Any, seen: Callable[[], Any]) -> Any:
    """`_with_seen_extremes`, which is skipped along with its mask if all values are finite."""

    def with_extremes() -> Any:
        return _with_seen_extremes(mixed, values, seen()).astype(mixed.dtype)

    if namespace(values) is np:
        return mixed if np.isfinite(values).all() else with_extremes()
    return jax.lax.cond(_all_in_batch(jnp.isfinite(values.sum())), lambda: mixed, with_extremes)


def _numpy_mix(weights: Any, values: Any, seen: Any) -> Any:
    finite = zeroing_extremes(values)
    mixed = product(weights, finite)
    return mixed if finite is values else _with_seen_extremes(mixed, values, seen)


def _gradient_of_weights(g: Tensor, values: Tensor, out: Tensor) -> Tensor:
    return weighted(g, where(isfinite(out), 1.0, math.nan)) @ finite_part(values.mT)


@op(
    "AttentionMix",
    _gradient_of_weights,
    lambda g, weights, seen: mix(weights.mT, g, seen.mT),
    form=_product_form(_numpy_mix),
    smooth=True,
    mixes="matrices",
)
def mix(weights: Any, values: Any, seen: Any) -> Any:
    """`weights @ values`, for weights that are finite, not negative, and 0 unless `seen`."""
    return with_extremes_if_any(weights @ zeroing_extremes(values), values, lambda: seen)
