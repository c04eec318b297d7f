"""Reductions that skip NaN entries, which get a gradient of 0."""

from typing import Any

import jax.numpy as jnp

from autotape.gradients.core_ops import sum_over, with_kept_axes
from autotape.gradients.declare import op
from autotape.ops.arguments import one_axis
from autotape.ops.elementwise import selection
from autotape.ops.elementwise.casts import widened
from autotape.ops.reductions.basic import Axes, max, mean, min, prod, reduce_with, sum
from autotape.ops.reductions.cumulative import cumprod, cumsum
from autotape.ops.reductions.moments import std, var
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _skipping(reduction: Any, x: Any, *args: Any, where: Any = None, **options: Any) -> Tensor:
    x = to_tensor(x)
    return reduction(x, *args, where=x == x if where is None else (x == x) & where, **options)


def _filled(x: Any, value: int) -> Tensor:
    x = to_tensor(x)
    return selection.where(x == x, x, value)


def nansum(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Tensor:
    """`sum` of the entries that are not NaN."""
    return _skipping(sum, x, axis, dtype, keepdims=keepdims, initial=initial, where=where)


def nanprod(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Tensor:
    """`prod` of the entries that are not NaN."""
    return _skipping(prod, x, axis, dtype, keepdims=keepdims, initial=initial, where=where)


def nanmean(
    x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Tensor:
    """`mean` of the entries that are not NaN."""
    return _skipping(mean, x, axis, dtype, keepdims=keepdims, where=where)


def nanvar(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = None,
) -> Tensor:
    """`var` of the entries that are not NaN."""
    return _skipping(
        var, x, axis, dtype, correction=correction, ddof=ddof, keepdims=keepdims, where=where
    )


def nanstd(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = None,
) -> Tensor:
    """`std` of the entries that are not NaN."""
    return _skipping(
        std, x, axis, dtype, correction=correction, ddof=ddof, keepdims=keepdims, where=where
    )


def nancumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumsum`, with NaN counted as 0."""
    return cumsum(_filled(x, 0), axis, dtype)


def nancumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumprod`, with NaN counted as 1."""
    return cumprod(_filled(x, 1), axis, dtype)


def _extreme_gradient(g: Tensor, x: Tensor, out: Tensor, axis: Axes) -> Tensor:
    chosen = x == with_kept_axes(out, x.shape, axis)
    ties = selection.maximum(sum_over(chosen, axis, True), 1)
    return selection.where(chosen, widened(with_kept_axes(g, x.shape, axis)) / ties, 0)


@op("NanMax", _extreme_gradient, holomorphic=False, selects=True)
def _nanmax(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.nanmax(x, axis, keepdims=keepdims)


@op("NanMin", _extreme_gradient, holomorphic=False, selects=True)
def _nanmin(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.nanmin(x, axis, keepdims=keepdims)


def nanmax(
    x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """`max` of the entries that are not NaN, and NaN if there is none."""
    if initial is None and where is None:
        return reduce_with(_nanmax, "nanmax", x, axis, keepdims)
    return _skipping(max, x, axis, keepdims=keepdims, initial=initial, where=where)


def nanmin(
    x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """`min` of the entries that are not NaN, and NaN if there is none."""
    if initial is None and where is None:
        return reduce_with(_nanmin, "nanmin", x, axis, keepdims)
    return _skipping(min, x, axis, keepdims=keepdims, initial=initial, where=where)


@op("NanArgExtreme")
def _position(x: Any, *, axis: int | None, keepdims: bool, largest: bool) -> Any:
    found = x == (jnp.nanmax if largest else jnp.nanmin)(x, axis, keepdims=True)
    first = jnp.argmax(found, axis, keepdims=keepdims)
    return jnp.where(jnp.any(found, axis, keepdims=keepdims), first, -1)


def nanargmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmax` of the entries that are not NaN, and -1 if there is none."""
    x = to_tensor(x)
    axis = None if axis is None else one_axis("nanargmax", axis, x.ndim)
    return _position(x, axis=axis, keepdims=bool(keepdims), largest=True)


def nanargmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmin` of the entries that are not NaN, and -1 if there is none."""
    x = to_tensor(x)
    axis = None if axis is None else one_axis("nanargmin", axis, x.ndim)
    return _position(x, axis=axis, keepdims=bool(keepdims), largest=False)
