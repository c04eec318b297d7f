"""Ops that reduce a tensor along axes."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, spread, sum_over, with_kept_axes, with_shape
from autotape.gradients.declare import keyed, op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.forms.rules import HALF_PRECISION
from autotape.ir.spec import Spec
from autotape.ops import selection
from autotape.ops.arguments import one_axis, several_axes
from autotape.ops.casts import astype, floating, like, stop_gradient, widened
from autotape.ops.creation import ones
from autotape.ops.joining import concat
from autotape.ops.shapes import moveaxis
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.hot_path import ABSENT
from autotape.runtime.tensor import Tensor, spec_of

Axes = tuple[int, ...]


def reduced_axes(name: str, x: Tensor, axis: Any) -> Axes:
    return tuple(sorted(several_axes(name, axis, spec_of(x).ndim)))


def reduce_with(kernel: Any, name: str, x: Any, axis: Any, keepdims: bool) -> Tensor:
    """Calls a `keyed` op whose attributes are `axis` and `keepdims`."""
    x = to_tensor(x)
    axes, keepdims = reduced_axes(name, x, axis), bool(keepdims)
    return kernel(x, ABSENT, {"axis": axes, "keepdims": keepdims}, (axes, keepdims))


def count(x: Tensor | Spec, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _masked(x: Any, mask: Any, neutral: Any) -> Any:
    """`x`, with `neutral` wherever there is a mask and it is false."""
    if mask is None:
        return x
    x = to_tensor(x)
    return selection.where(broadcast_to(mask, x.shape), x, neutral)


def sum(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Tensor:
    """The sum over `axis`, or over all axes, computed in `dtype` if one is given.

    As in the other reductions, only entries where `where` is true count, and so does `initial`.
    """
    x = x if where is None else _masked(x, where, False)
    x = to_tensor(x) if dtype is None else astype(x, dtype)
    total = sum_over(x, reduced_axes("sum", x, axis), bool(keepdims))
    total = total if initial is None else total + astype(initial, total.dtype)
    return total if dtype is None else like(total, x)


def _mean_gradient(g: Tensor, x_spec: Spec, axis: Axes) -> Tensor:
    return spread(like(widened(g) / float(count(x_spec, axis)), g), x_spec.shape, axis)


@keyed(
    "Mean", _mean_gradient, holomorphic=False, form=families.reduction(np.add, "fc", averages=True)
)
def _mean(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.mean(x, axis, keepdims=keepdims)


def mean(
    x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Tensor:
    """The mean over `axis`, or over all axes."""
    x = x if dtype is None else astype(x, dtype)
    if where is None:
        return reduce_with(_mean, "mean", x, axis, keepdims)
    x = floating(x)
    size = count_nonzero(broadcast_to(where, x.shape), axis, keepdims=keepdims)
    average = sum(widened(x), axis, keepdims=keepdims, where=where) / selection.maximum(size, 1)
    return like(selection.where(size == 0, math.nan, average), x)


def _bounded(
    kernel: Any, name: str, x: Any, axis: Any, keepdims: bool, initial: Any, mask: Any
) -> Tensor:
    """The extreme of `initial` and the entries under `mask`."""
    if initial is None:
        raise InvalidArgumentError(f"{name} may find nothing under `where`. Also give `initial`.")
    x = to_tensor(x)
    axes, initial = reduced_axes(name, x, axis), astype(initial, x.dtype)
    if count(x, axes) == 0:
        return like(sum_over(x, axes, bool(keepdims)) + initial, x)
    extreme = reduce_with(kernel, name, _masked(x, mask, initial), axes, keepdims)
    return (selection.maximum if kernel is _max else selection.minimum)(extreme, initial)


def _extreme_gradient(g: Tensor, x: Tensor, out: Tensor, axis: Axes) -> Tensor:
    chosen = (x == with_kept_axes(out, x.shape, axis)) | (x != x)
    shares = widened(with_kept_axes(g, x.shape, axis)) / sum_over(chosen, axis, True)
    return selection.where(chosen, shares, 0)


@keyed("Max", _extreme_gradient, holomorphic=False, form=families.reduction(np.maximum, "biuf"))
def _max(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.max(x, axis, keepdims=keepdims)


def max(
    x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """The largest value over `axis`, or over all axes. Ties split the gradient equally."""
    if initial is None and where is None:
        return reduce_with(_max, "max", x, axis, keepdims)
    return _bounded(_max, "max", x, axis, keepdims, initial, where)


@keyed("Min", _extreme_gradient, holomorphic=False, form=families.reduction(np.minimum, "biuf"))
def _min(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.min(x, axis, keepdims=keepdims)


def min(
    x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """The smallest value over `axis`, or over all axes. Ties split the gradient equally."""
    if initial is None and where is None:
        return reduce_with(_min, "min", x, axis, keepdims)
    return _bounded(_min, "min", x, axis, keepdims, initial, where)


def ptp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The largest value minus the smallest, over `axis` or over all axes."""
    x = to_tensor(x)
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def _product_of_others(x: Tensor) -> Tensor:
    """Along the last axis. It only multiplies, so that zeros are right at every order."""
    *batch, length = x.shape
    if length <= 1:
        return ones(x.shape, x.dtype)
    if length % 2:
        return _product_of_others(concat([x, ones((*batch, 1), x.dtype)], -1))[..., :length]
    left, right = x[..., : length // 2], x[..., length // 2 :]
    other_pairs = _product_of_others(left * right)
    return concat([other_pairs * right, other_pairs * left], -1)


def is_normal(x: Any) -> Any:
    """Where a JAX array has neither overflowed nor underflowed."""
    xp = namespace(x)
    return xp.isfinite(x) & (xp.abs(x) >= jnp.finfo(x.dtype).tiny)


@op(
    "ProdQuotient",
    lambda g: g,
    holomorphic=False,
    form=families.custom(lambda others, x, *, axis: rules.real(others, x)),
)
def _as_quotient(others: Any, x: Any, *, axis: Axes) -> Any:
    """`others`, recomputed by division where the product is in range: its parts may not be."""
    xp = namespace(others)
    zero = x == 0
    factors = xp.where(zero, 1, x)
    product = xp.prod(factors, axis, keepdims=True)
    vanishes = xp.sum(zero, axis, keepdims=True) > zero
    quotient = xp.where(is_normal(product), product / factors, others)
    return xp.where(vanishes & xp.isfinite(x).all(axis, keepdims=True), 0, quotient)


def _prod_gradient(g: Tensor, x: Tensor, axis: Axes) -> Tensor:
    last = range(x.ndim - len(axis), x.ndim)
    moved = moveaxis(widened(x), axis, last)
    rows = with_shape(moved, (*moved.shape[: last.start], count(x, axis)))
    others = moveaxis(with_shape(_product_of_others(rows), moved.shape), last, axis)
    others = _as_quotient(others, stop_gradient(widened(x)), axis=axis)
    return with_kept_axes(g, x.shape, axis) * others


@keyed("Prod", _prod_gradient, form=families.reduction(np.multiply, "biuf", families.summed_dtype))
def _prod(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.prod(x, axis, keepdims=keepdims)


def prod(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Tensor:
    """The product over `axis`, or over all axes, computed in `dtype` if one is given."""
    x = _masked(x, where, True)
    x = to_tensor(x) if dtype is None else astype(x, dtype)
    product = reduce_with(_prod, "prod", x, axis, keepdims)
    product = product if initial is None else product * astype(initial, product.dtype)
    return product if dtype is None else like(product, x)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are non-zero, over `axis` or over all axes."""
    x = to_tensor(x)
    return sum_over(x != 0, reduced_axes("count_nonzero", x, axis), bool(keepdims))


@keyed("All", form=families.reduction(np.logical_and, "biuf", lambda _: rules.BOOL))
def _all(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.all(x != 0, axis, keepdims=keepdims)


def all(x: Any, /, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Tensor:
    """Whether every element is non-zero, over `axis` or over all axes."""
    return reduce_with(_all, "all", _masked(x, where, True), axis, keepdims)


@keyed("Any", form=families.reduction(np.logical_or, "biuf", lambda _: rules.BOOL))
def _any(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.any(x != 0, axis, keepdims=keepdims)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Tensor:
    """Whether some element is non-zero, over `axis` or over all axes."""
    return reduce_with(_any, "any", _masked(x, where, False), axis, keepdims)


def _position_spec(x: Spec, *, axis: int | None, keepdims: bool) -> Spec:
    rules.require(x.size and rules.kind_of(x.dtype) in "biuf" and x.dtype not in HALF_PRECISION)
    axes = range(x.ndim) if axis is None else [axis]
    return rules.indices(rules.reduced_shape(x.shape, axes, keepdims))


_POSITION = families.custom(_position_spec, passes=1, batched=families.shifted_axis)


@op("ArgMax", form=_POSITION)
def _argmax(x: Any, *, axis: int | None, keepdims: bool) -> Any:
    return namespace(x).argmax(x, axis, keepdims=keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest value along `axis`, or in the flattened tensor."""
    x = to_tensor(x)
    axis = None if axis is None else one_axis("argmax", axis, x.ndim)
    return _argmax(x, axis=axis, keepdims=bool(keepdims))


@op("ArgMin", form=_POSITION)
def _argmin(x: Any, *, axis: int | None, keepdims: bool) -> Any:
    return namespace(x).argmin(x, axis, keepdims=keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest value along `axis`, or in the flattened tensor."""
    x = to_tensor(x)
    axis = None if axis is None else one_axis("argmin", axis, x.ndim)
    return _argmin(x, axis=axis, keepdims=bool(keepdims))
