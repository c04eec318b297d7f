"""Weighted means, covariance and correlation."""

import math
from typing import Any

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, with_kept_axes
from autotape.gradients.declare import conj, elementwise
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops.arguments import several_axes
from autotape.ops.elementwise.casts import astype, floating, like, widened
from autotape.ops.linalg.matmul import precise_matmul
from autotape.ops.promotion import result_type
from autotape.ops.reductions.basic import count, mean, sum
from autotape.ops.reductions.moments import deviations, std
from autotape.ops.shaping.creation import full_like, ones
from autotape.ops.shaping.joining import concat
from autotape.ops.shaping.shapes import permute_dims, reshape, squeeze
from autotape.runtime.tensor import Tensor


def average(
    x: Any,
    /,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean over `axis`; with `returned`, also the sum of the weights."""
    x = floating(x)
    axes = several_axes("average", axis, x.ndim)
    if weights is None:
        result = mean(x, axes, keepdims=keepdims)
        return (result, full_like(result, count(x, axes))) if returned else result
    weights = floating(weights)
    if weights.shape != x.shape:
        if weights.shape != tuple(x.shape[i] for i in axes):
            raise InvalidArgumentError(
                f"average got weights of shape {weights.shape} for shape {x.shape} and axis="
                f"{axis}. Give them the shape of the values, or of the axes that are averaged."
            )
        weights = permute_dims(weights, sorted(range(len(axes)), key=axes.__getitem__))
        weights = with_kept_axes(weights, x.shape, tuple(set(range(x.ndim)) - set(axes)))
    shares = widened(weights) / sum(widened(weights), axes, keepdims=True)
    result = astype(sum(x * shares, axes, keepdims=keepdims), result_type(x, weights))
    if returned:
        return result, broadcast_to(sum(weights, axes, keepdims=keepdims), result.shape)
    return result


def _variables(name: str, x: Any, y: Any, rowvar: bool, dtype: Any) -> Tensor:
    """A row for each variable, and a column for each observation."""
    parts = [floating(part) for part in (x, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise InvalidArgumentError(f"{name} got more than 2 dimensions. Pass vectors or matrices.")
    rows = concat([reshape(p, (1, p.size)) if p.ndim < 2 else p if rowvar else p.T for p in parts])
    return rows if dtype is None else astype(rows, dtype)


def _weights(weights: Any, rows: Tensor) -> Tensor:
    weights = ones(rows.shape[1], rows.dtype) if weights is None else widened(floating(weights))
    if weights.shape != rows.shape[1:]:
        raise InvalidArgumentError(
            f"cov got weights of shape {weights.shape}. Give {rows.shape[1]}: one per observation."
        )
    return weights


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """The covariance matrix of the rows of `m` and `y`, or of their columns, as NumPy's."""
    rows = _variables("cov", m, y, rowvar, dtype)
    ddof = int(not bias) if ddof is None else ddof
    centred = deviations(rows, (1,))
    if fweights is None and aweights is None:
        freedom = rows.shape[1] - ddof
        weighted = centred / (freedom if freedom > 0 else math.nan)
    else:
        reliabilities = _weights(aweights, centred)
        weights = _weights(fweights, centred) * reliabilities
        shares = weights / sum(weights)
        centred = centred - sum(centred * shares, 1, keepdims=True)
        weighted = centred * (weights / (sum(weights) - ddof * sum(shares * reliabilities)))
    return like(squeeze(precise_matmul(centred, conj(weighted).T)), rows)


@elementwise("WithinUnit", lambda g: g, holomorphic=False, form=families.arithmetic(kinds="fc"))
def within_unit(x: Any, /) -> Any:
    """A cosine, held to a magnitude of 1. Only rounding exceeds that, so the slope stays 1."""
    xp = namespace(x)
    if x.dtype.kind != "c":
        return xp.clip(x, -1, 1)
    # The margin covers the rounding of the magnitude and of the quotient.
    size = xp.abs(x) * (1 + 2 * float(jnp.finfo(x.dtype).eps))
    return xp.where(x.imag == 0, xp.clip(x.real, -1, 1), x / xp.maximum(size, 1))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    """The matrix of Pearson's correlation coefficients; see `cov`."""
    rows = _variables("corrcoef", x, y, rowvar, dtype)
    scores = deviations(rows, (1,)) / std(widened(rows), 1, keepdims=True)
    return like(within_unit(squeeze(precise_matmul(scores, conj(scores).T) / rows.shape[1])), rows)
