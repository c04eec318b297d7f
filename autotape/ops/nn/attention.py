"""Scaled dot-product attention."""

import functools
import math
import numbers
import operator
from typing import Any

import jax
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, with_shape
from autotape.ops.arguments import integers
from autotape.ops.elementwise.absorbing import ignorable_product
from autotape.ops.elementwise.casts import like, real_floats, stop_gradient, widened
from autotape.ops.linalg.matmul import matmul
from autotape.ops.nn.banded_attention import banded_attention
from autotape.ops.nn.dropout import dropout
from autotape.ops.nn.masked_attention import band, mix, scores, weights_of
from autotape.ops.nn.softmax import check_fits, mask_for, softmax_or_zero
from autotape.ops.random.batched_keys import per_device
from autotape.ops.shaping.shapes import moveaxis, swapaxes
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor

_NAME = "dot_product_attention"
# From this many queries on, working in blocks repays its longer compilation.
MIN_BLOCKED_QUERIES = 512


def _within(lengths: Any, batch: tuple[int, ...], positions: np.ndarray) -> Tensor:
    lengths = to_tensor(lengths)
    if lengths.dtype.kind not in "iu" or lengths.shape not in (batch, batch or (1,)):
        raise InvalidArgumentError(
            f"{_NAME} got {lengths.dtype} lengths of shape {lengths.shape}. Pass integers of "
            f"shape {batch}."
        )
    return with_shape(lengths, (*batch, 1, 1, 1)) > positions


def _reach(window: Any, longest: int) -> tuple[int, int]:
    sizes = integers(_NAME, longest if window is None else window)
    if len(sizes) not in (1, 2):
        raise InvalidArgumentError(
            f"{_NAME} got local_window_size={window}. Pass one size, or (before, after)."
        )
    return sizes[0], sizes[-1]


def _check_shapes(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not (
        query.ndim == key.ndim >= 3
        and query.shape[:-3] == key.shape[:-3]
        and key.shape[:-1] == value.shape[:-1]
        and query.shape[-1] == key.shape[-1]
        and key.shape[-2] > 0
        and query.shape[-2] % key.shape[-2] == 0
    ):
        raise InvalidArgumentError(
            f"{_NAME} got query {query.shape}, key {key.shape} and value {value.shape}. Pass "
            "(batch, T, N, H), (batch, S, K, H) and (batch, S, K, V), where K divides N."
        )


def _stacked_by_group(seen: Tensor, shape: tuple[int, ...], groups: int) -> Tensor:
    """A mask for `shape`, with the heads of each group as rows of one matrix."""
    seen = with_shape(seen, (1,) * (len(shape) - seen.ndim) + seen.shape)
    heads, queries = shape[-3:-1]
    if heads == groups or seen.shape[-3:-1] == (1, 1):
        return seen
    batch, keys, share = seen.shape[:-3], seen.shape[-1], heads // groups
    distinct = 1 if seen.shape[-3] == 1 else groups
    seen = broadcast_to(seen, (*batch, distinct * share, queries, keys))
    return with_shape(seen, (*batch, distinct, share * queries, keys))


def _suits_blocks(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return (
        query.shape[-3] >= MIN_BLOCKED_QUERIES
        and query.dtype == key.dtype == value.dtype
        and 0 not in (query.size, value.size)
        and jax.default_backend() == "cpu"
    )


def _in_blocks(query: Tensor, key: Tensor, value: Tensor, reach: tuple[int, int]) -> Tensor:
    examples, heads = math.prod(query.shape[:-3]), query.shape[-2]

    def with_all_heads(x: Tensor) -> Tensor:
        tokens, groups, width = x.shape[-3:]
        if groups != heads:
            x = with_shape(x, (examples, tokens, groups, 1, width))
            x = broadcast_to(x, (examples, tokens, groups, heads // groups, width))
        return with_shape(x, (examples, tokens, heads, width))

    mixed = banded_attention(*map(with_all_heads, (query, key, value)), reach=reach)
    return with_shape(mixed, (*query.shape[:-1], value.shape[-1]))


@per_device
def _with_dropout(weights: Tensor, values: Tensor, rate: Any, rng: Any) -> Tensor:
    """It takes `values` so that each device draws its own mask even if only they are parallel."""
    return dropout(weights, rate, rng)


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: Any = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: Any = None,
    dropout_rate: Any = 0.0,
    rng: Any = None,
) -> Tensor:
    """`softmax(scale * query @ key.T + bias) @ value` for each head, of shape (..., T, N, V).

    A query that sees no key gives zeros. What is masked, also by a bias of -inf, may be inf or NaN.

    Args:
        query: Of shape (..., T, N, H): positions, heads, features.
        key, value: Of shapes (..., S, K, H) and (..., S, K, V). Each of the K heads serves N / K
            adjacent query heads.
        bias, mask: They broadcast to (..., N, T, S). `mask` is True to attend.
        scale: By default `1 / sqrt(H)`.
        is_causal: Query i sees keys 0 to i.
        query_seq_lengths, key_value_seq_lengths: Each example's length; the rest is padding.
        local_window_size: With `(before, after)`, query i sees keys i - before to i + after.
        dropout_rate, rng: As for `dropout`, which is applied to the softmax, of shape
            (..., N, T, S). A rate that is the number 0 draws nothing, and needs no `rng`.

    >>> x = at.ones((2, 10, 4, 8))
    >>> at.nn.dot_product_attention(x, x, x, is_causal=True).shape
    (2, 10, 4, 8)
    """
    query, key, value = (real_floats(_NAME, x) for x in (query, key, value))
    _check_shapes(query, key, value)
    batch, (queries, heads, depth) = query.shape[:-3], query.shape[-3:]
    keys, groups = key.shape[-3:-1]
    shape = (*batch, heads, queries, keys)
    masks = [] if mask is None else [mask_for(_NAME, mask, shape)]
    if bias is not None:
        bias = to_tensor(bias)
        if bias.dtype == bool:
            raise InvalidArgumentError(f"The bias of {_NAME} is boolean. Pass it as mask=.")
        check_fits(f"The bias of {_NAME}", bias, shape)
        masks.append(bias != -math.inf)
    reach = None
    if is_causal or local_window_size is not None:
        before, after = _reach(local_window_size, max(queries, keys))
        reach = before, 0 if is_causal else after
    if query_seq_lengths is not None:
        masks.append(_within(query_seq_lengths, batch, np.arange(queries)[:, None]))
    if key_value_seq_lengths is not None:
        masks.append(_within(key_value_seq_lengths, batch, np.arange(keys)))
    if scale is None:
        scaled = widened(query) * (1 / math.sqrt(depth or 1))
    else:
        scaled = ignorable_product(widened(query), scale)
    drops = not (isinstance(dropout_rate, numbers.Real) and dropout_rate == 0)
    if reach is not None:
        if not (masks or drops) and _suits_blocks(scaled, widened(key), widened(value)):
            return like(_in_blocks(scaled, widened(key), widened(value), reach), value)
        masks.append(band(shape=(queries, keys), before=reach[0], after=reach[1]))
    # The query heads that share a key head are rows of one matrix product.
    rows = (*batch, groups, heads // groups * queries)
    scaled = with_shape(swapaxes(scaled, -3, -2), (*rows, depth))
    logits = (scores if masks else matmul)(scaled, moveaxis(widened(key), -3, -1))
    logits = with_shape(logits, shape) if bias is None else with_shape(logits, shape) + bias
    values = swapaxes(widened(value), -3, -2)
    if masks:
        seen = functools.reduce(operator.and_, masks)
        weights, factors = weights_of(logits, seen)
    else:
        weights = softmax_or_zero(logits)
    if drops:
        weights = _with_dropout(weights, values, dropout_rate, rng)
    weights = with_shape(like(weights, values), (*rows, keys))
    if masks:
        factors = with_shape(like(factors, values), (*rows, 1))
        mixed = mix(weights, values, _stacked_by_group(seen, shape, groups))
        mixed = ignorable_product(mixed, stop_gradient(factors))
    else:
        mixed = weights @ values
    return swapaxes(with_shape(like(mixed, value), (*shape[:-1], value.shape[-1])), -3, -2)
