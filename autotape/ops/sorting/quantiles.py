"""Medians and quantiles. Equal values split their gradient equally, as in `max`."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import with_shape
from autotape.gradients.declare import op
from autotape.ops.arguments import on_host
from autotape.ops.elementwise.absorbing import weighted
from autotape.ops.elementwise.casts import astype, floating, like, stop_gradient, widened
from autotape.ops.elementwise.comparison import isfinite
from autotape.ops.elementwise.rounding import ceil, floor, rint
from autotape.ops.elementwise.selection import maximum, where
from autotape.ops.indexing.gather import gather, scatter_add
from autotape.ops.reductions.basic import count, mean, reduced_axes, sum
from autotape.ops.shaping.creation import zeros
from autotape.ops.shaping.shapes import moveaxis, ravel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, host_value, is_recorded, spec_of

Position = Callable[[Tensor, Tensor], Tensor]


# Where quantile q lies among n sorted values, counting from 0
_POSITIONS: dict[str, Position] = {
    "linear": lambda q, n: q * (n - 1),
    "lower": lambda q, n: floor(q * (n - 1)),
    "higher": lambda q, n: ceil(q * (n - 1)),
    "midpoint": lambda q, n: (floor(q * (n - 1)) + ceil(q * (n - 1))) / 2,
    "nearest": lambda q, n: rint(q * (n - 1)),
    "inverted_cdf": lambda q, n: ceil(q * n) - 1,
    "averaged_inverted_cdf": lambda q, n: (floor(q * n) + ceil(q * n) - 1) / 2,
    "closest_observation": lambda q, n: rint(q * n) - 1,
    "interpolated_inverted_cdf": lambda q, n: q * n - 1,
    "hazen": lambda q, n: q * n - 0.5,
    "weibull": lambda q, n: q * (n + 1) - 1,
    "median_unbiased": lambda q, n: q * (n + 1 / 3) - 2 / 3,
    "normal_unbiased": lambda q, n: q * (n + 1 / 4) - 5 / 8,
}


@op("TieGroups")
def _tie_groups(rows: Any, ranks: Any) -> Any:
    """Labels that equal values of a row share: for each of `ranks`, and for each element."""
    order = jnp.argsort(rows, axis=1)
    ordered = jnp.take_along_axis(rows, order, 1)
    starts = (ordered != jnp.roll(ordered, 1, 1)).at[:, 0].set(True)
    labels = lax.cummax(jnp.where(starts, jnp.arange(rows.size).reshape(rows.shape), 0), 1)
    unsorted = jnp.put_along_axis(labels, order, labels, 1, inplace=False)
    return jnp.take_along_axis(labels, ranks, 1), unsorted


def _ranked_gradient(g: Tensor, rows: Tensor, ranks: Tensor) -> Tensor:
    of_ranks, of_elements = _tie_groups(rows, ranks)
    nothing = zeros(rows.size, g.dtype)
    totals, sizes = scatter_add(nothing, g, of_ranks), scatter_add(nothing, 1, of_elements)
    return gather(totals, of_elements) / gather(sizes, of_elements)


@op("OrderStatistics", _ranked_gradient, holomorphic=False, selects=True)
def _ranked(rows: Any, ranks: Any) -> Any:
    return jnp.take_along_axis(jnp.sort(rows, axis=1), ranks, 1)


def _between(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    gap = high - low
    finite = isfinite(gap)
    blend = weighted(1 - share, low) + weighted(share, high)
    return where(finite, low + weighted(share, where(finite, gap, 0)), blend)


def _of_rows(rows: Tensor, q: Tensor, position_of: Position, skip_nan: bool) -> Tensor:
    length, present = rows.shape[1], rows == rows
    size = sum(present, 1, keepdims=True)
    if skip_nan:
        rows = where(present, rows, math.nan)  # Stops the gradient of a row that is all NaN.
    last = maximum(size - 1, 0)
    position = position_of(q, like(size, q))
    position = where(position < 0, 0, where(position > last, last, position))
    below = floor(position)
    ranks = astype(below, int)
    # NaN sorts last, so a row that holds one reads its last value.
    usable = True if skip_nan else size == length
    pair = [where(usable, where(r > last, last, r), length - 1) for r in (ranks, ranks + 1)]
    values = _ranked(rows, with_shape(moveaxis(pair, 0, 1), (len(rows), 2 * q.size)))
    low, high, share = values[:, : q.size], values[:, q.size :], position - below
    if not is_recorded(q):  # A neighbour with no weight is masked, unless the slope in q needs it.
        high = where(share == 0, stop_gradient(high), high)
    return _between(low, high, share)


def _quantile(
    name: str, x: Any, q: Any, axis: Any, method: str, keepdims: bool, whole: int = 1
) -> Tensor:
    x, q = floating(x), to_tensor(q)
    host = host_value(q)
    if on_host(q) and not np.all((host >= 0) & (host <= whole)):
        raise InvalidArgumentError(f"{name} got q={host}. Use values from 0 to {whole}.")
    if method not in _POSITIONS:
        raise InvalidArgumentError(f"{name} got method={method!r}. Use one of {[*_POSITIONS]}.")
    if spec_of(x).is_complex:
        raise InvalidArgumentError(f"{name} cannot order complex values. Pass real ones.")
    axes = reduced_axes(name, x, axis)
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)
    rows = moveaxis(widened(x), axes, range(x.ndim - len(axes), x.ndim))
    rows = with_shape(rows, (math.prod(shape), count(x, axes)))
    fractions = astype(ravel(q), float) / whole
    if rows.size and q.size:
        values = _of_rows(rows, fractions, _POSITIONS[method], name.startswith("nan"))
    else:
        values = mean(rows, 1, keepdims=True) * fractions
    return like(with_shape(values.T, q.shape + shape), x)


def quantile(
    x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The quantiles `q` over `axis`, by any of NumPy's methods. Gradients also flow to `q`."""
    return _quantile("quantile", x, q, axis, method, keepdims)


def percentile(
    x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile`, for `q` from 0 to 100."""
    return _quantile("percentile", x, q, axis, method, keepdims, 100)


def median(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The middle value over `axis`, or the mean of the two middle ones.

    Args:
        x, axis, keepdims: As for `sum`.

    >>> at.median([1.0, 2.0, 4.0, 100.0])
    Tensor(3., shape=(), dtype=float32)
    """
    return _quantile("median", x, 0.5, axis, "linear", keepdims)


def nanquantile(
    x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile` of the entries that are not NaN."""
    return _quantile("nanquantile", x, q, axis, method, keepdims)


def nanpercentile(
    x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`percentile` of the entries that are not NaN."""
    return _quantile("nanpercentile", x, q, axis, method, keepdims, 100)


def nanmedian(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`median` of the entries that are not NaN."""
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims)
