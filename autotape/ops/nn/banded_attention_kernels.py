"""Attention within a band, a block of queries at a time, for NumPy and for JAX.

A block meets only the keys that it can see, and its scores stay in the cache. The backward pass
computes them again, which takes less time than fetching them would. Infs and NaNs are treated as
in `masked_attention.py`. Every array is (batch, tokens, heads, width).
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ir.forms.families import namespace
from autotape.ops.nn.masked_attention import (
    band_in,
    with_extremes_if_any,
    zeroing_extremes,
)
from autotape.ops.nn.softmax import _DOMINANT

Reach = tuple[int, int]  # How far a query sees, before and after its own position

# Blocks differ in shape, so each is compiled on its own.
_BLOCK_ROWS, _MAX_BLOCKS = 256, 8


def _blocks(xp: Any, queries: int, keys: int, reach: Reach) -> Iterator[tuple[slice, slice, Any]]:
    """Each block's queries, its keys, and which pairs of them are seen."""
    (before, after), size = reach, max(_BLOCK_ROWS, -(-queries // _MAX_BLOCKS))
    for start in range(0, queries, size):
        stop = min(start + size, queries)
        first = min(max(start - before, 0), keys - 1)
        last = max(min(stop + after, keys), first + 1)
        shape, lead = (stop - start, last - first), start - first
        seen = band_in(xp, shape=shape, before=before - lead, after=after + lead)
        yield slice(start, stop), slice(first, last), seen


def _powers(q: Any, k: Any, seen: Any, scale: float = 1.0) -> tuple[Any, Any, Any]:
    """The softmax's numerators and denominators, and a factor that is NaN where it is, or else 1.

    Such a row has stand-ins, which are neither 0 nor dominant, and so pass on a gradient of NaN.
    """
    xp, logits = namespace(q), q @ k.T
    logits = xp.where(seen, xp.where(logits != logits, np.inf, logits), -np.inf)
    largest = logits.max(-1, keepdims=True)
    bad = largest == np.inf
    powers = xp.exp(logits - xp.where(largest == -np.inf, 0, largest))
    if xp is not np or bad.any():
        powers = xp.where(bad, seen.astype(powers.dtype), powers)
    powers *= scale
    total = powers.sum(-1, keepdims=True)
    return (
        powers,
        xp.where(bad | (total == 0), 2, total),
        xp.where(bad, np.nan, xp.ones_like(total)),
    )


def _weighted(x: Any, y: Any) -> Any:
    product = x * y
    if namespace(x) is np and not np.isnan(product.max()):
        return product
    return namespace(x).where(x == 0, 0, product)


def _forward(q: Any, k: Any, v: Any, *, reach: Reach) -> Any:
    xp, finite = namespace(q), zeroing_extremes(v)
    scale = 0.5 ** len(k).bit_length()  # So that the sums do not overflow before they are divided
    blocks = []
    for rows, columns, seen in _blocks(xp, len(q), len(k), reach):
        powers, total, factor = _powers(q[rows], k[columns], seen, scale)
        blocks.append((powers @ finite[columns], total, factor))
    sums, totals, factors = map(xp.concatenate, zip(*blocks, strict=True))
    seen = functools.partial(band_in, xp, shape=(len(q), len(k)), before=reach[0], after=reach[1])
    return (with_extremes_if_any(sums / totals, v, seen) * factors,)


def _added(parts: list[tuple[slice, Any]], length: int) -> Any:
    """The sum of arrays that each cover some of the columns, transposed."""
    pad = namespace(parts[0][1]).pad
    return functools.reduce(
        operator.add, (pad(part, ((0, 0), (at.start, length - at.stop))) for at, part in parts)
    ).T


def _backward(g: Any, q: Any, k: Any, v: Any, out: Any, *, reach: Reach) -> tuple[Any, Any, Any]:
    xp = namespace(q)
    finite_g, finite_q, finite_k, finite_v, finite_out = map(zeroing_extremes, (g, q, k, v, out))
    spoiled = _weighted(g, out * 0 + 1)
    means = (spoiled * finite_out).sum(-1, keepdims=True)
    # XLA's product is much slower if it has to transpose its left operand.
    q_columns, g_columns = finite_q.T, finite_g.T
    of_q, of_k, of_v, factors = [], [], [], []
    for rows, columns, seen in _blocks(xp, len(q), len(k), reach):
        powers, total, factor = _powers(q[rows], k[columns], seen)
        centred = (spoiled[rows] / total) @ finite_v[columns].T - means[rows] / total
        # As in the softmax's rule, a dominant term is minus the sum of the others.
        dominant = powers > _DOMINANT * total
        others = xp.where(dominant, 0, _weighted(powers, centred))
        of_logits = xp.where(dominant, -others.sum(-1, keepdims=True), others)
        of_q.append(of_logits @ finite_k[columns])
        of_k.append((columns, q_columns[:, rows] @ of_logits))
        of_v.append((columns, xp.where(factor.T == 1, g_columns[:, rows] / total.T, 0) @ powers))
        factors.append(factor)
    seen = functools.partial(band_in, xp, shape=(len(k), len(q)), before=reach[1], after=reach[0])
    reaching = _weighted(g, xp.concatenate(factors))
    of_values = with_extremes_if_any(_added(of_v, len(k)), reaching, seen)
    return xp.concatenate(of_q), _added(of_k, len(k)), of_values


def _of_each_head(
    function: Callable[..., Any], arrays: Sequence[Any], shapes: Sequence[Any]
) -> Any:
    """Reads and writes one head at a time, which spares a transposed copy of every array."""
    xp, (batch, _, heads, _) = namespace(arrays[0]), arrays[0].shape
    results = tuple(xp.zeros(shape, arrays[0].dtype) for shape in shapes)
    if xp is np:
        for example, head in np.ndindex(batch, heads):
            parts = function(*(x[example, :, head] for x in arrays))
            for result, part in zip(results, parts, strict=True):
                result[example, :, head] = part
        return results

    def with_head(results: tuple[Any, ...], position: Any) -> Any:
        example, head = position
        at = example, np.uint32(0), head, np.uint32(0)
        inputs = (jax.lax.dynamic_slice(x, at, (1, x.shape[1], 1, x.shape[3])) for x in arrays)
        pairs = zip(results, function(*(x.squeeze((0, 2)) for x in inputs)), strict=True)
        return tuple(jax.lax.dynamic_update_slice(y, x[None, :, None], at) for y, x in pairs), None

    positions = jnp.divmod(jnp.arange(batch * heads, dtype=np.uint32), np.uint32(heads))
    return jax.lax.scan(with_head, results, positions)[0]


def forward(q: Any, k: Any, v: Any, reach: Reach) -> Any:
    shape = (*q.shape[:-1], v.shape[-1])
    return _of_each_head(functools.partial(_forward, reach=reach), (q, k, v), [shape])[0]


def backward(g: Any, q: Any, k: Any, v: Any, out: Any, reach: Reach) -> Any:
    shapes = q.shape, k.shape, v.shape
    return _of_each_head(functools.partial(_backward, reach=reach), (g, q, k, v, out), shapes)
