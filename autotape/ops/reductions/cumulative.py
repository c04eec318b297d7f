"""Running sums and products."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.forms.rules import FLOAT32, HALF_PRECISION
from autotape.ir.op import Form
from autotape.ir.spec import Spec
from autotape.ops.arguments import one_axis, shape_of
from autotape.ops.axes import with_length
from autotape.ops.elementwise.casts import astype, like, widened
from autotape.ops.elementwise.selection import where
from autotape.ops.reductions.extended_range import (
    is_normal,
    plain_if,
    running_product,
    unless_out_of_range,
)
from autotape.ops.reductions.running_products import ONE_GROUP, pulled_back
from autotape.ops.shaping.creation import full
from autotape.ops.shaping.joining import concat
from autotape.ops.shaping.ranges import iota
from autotape.ops.shaping.shapes import moveaxis, ravel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _with_initial(x: Tensor, axis: int, value: int) -> Tensor:
    return concat([full(with_length(x, axis, 1), value, x.dtype), x], axis)


def _numpy_cumsum(x: Any, *, axis: int, reverse: bool = False) -> Any:
    order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
    # NumPy adds one by one, and XLA in a tree, whose error grows more slowly.
    dtype = np.float64 if x.dtype.kind == "f" else None
    return np.add.accumulate(x[order], axis, dtype)[order]


def _running_form(function: Callable[..., Any]) -> Form:
    def shape_rule(x: Spec, *, axis: int, reverse: bool = False) -> Spec:
        rules.require(x.dtype.kind in "biuf" and x.dtype not in HALF_PRECISION)
        return rules.created(x.shape, families.summed_dtype(x.dtype))

    return families.custom(shape_rule, function, passes=1, batched=families.shifted_axis)


def _accumulated(scan: Any, x: Any, axis: int, reverse: bool) -> Any:
    dtype = jnp.sum(x).dtype
    return scan(x.astype(FLOAT32 if dtype in HALF_PRECISION else dtype), axis, reverse).astype(
        dtype
    )


@op(
    "CumSum",
    lambda g, axis, reverse: _cumsum(g, axis=axis, reverse=not reverse),
    holomorphic=False,
    form=_running_form(_numpy_cumsum),
)
def _cumsum(x: Any, *, axis: int, reverse: bool = False) -> Any:
    return _accumulated(lax.cumsum, x, axis, reverse)


def _cumprod_gradient(g: Tensor, x: Tensor, axis: int) -> Tensor:
    if x.size == 0 or x.shape[axis] == 1:
        return g
    rows, seed = moveaxis(widened(x), axis, -1), moveaxis(g, axis, -1)
    return moveaxis(pulled_back(ONE_GROUP, rows, seed, last=False), -1, axis)


def _numpy_cumprod(x: Any, *, axis: int) -> Any:
    return unless_out_of_range(
        lambda: np.cumprod(x, axis), lambda: running_product(x, axis).rounded()
    )


@op("CumProd", _cumprod_gradient, form=_running_form(_numpy_cumprod), mixes="axis")
def _cumprod(x: Any, *, axis: int) -> Any:
    def scan(x: Any, axis: int, _: bool) -> Any:
        out = lax.cumprod(x, axis)
        if x.size == 0 or x.shape[axis] < 3 or rules.kind_of(x.dtype) not in "fc":
            return out
        return plain_if(is_normal(out).all(), out, lambda: running_product(x, axis).rounded())

    return _accumulated(scan, x, axis, False)


def _running(
    kernel: Any, name: str, x: Any, axis: int | None, dtype: Any, initial: int | None
) -> Tensor:
    x = to_tensor(x) if dtype is None else astype(x, dtype)
    if axis is None and x.ndim > 1:
        raise InvalidArgumentError(f"{name} got shape {x.shape}. Name the axis to run along.")
    x = x if x.ndim else ravel(x)
    axis = one_axis(name, 0 if axis is None else axis, x.ndim)
    result = kernel(x, axis=axis) if dtype is None else like(kernel(x, axis=axis), x)
    return result if initial is None else _with_initial(result, axis, initial)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along `axis`, after a leading 0 if `include_initial`."""
    return _running(_cumsum, "cumulative_sum", x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along `axis`, after a leading 1 if `include_initial`."""
    return _running(_cumprod, "cumulative_prod", x, axis, dtype, 1 if include_initial else None)


def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor.

    Args:
        x, axis, dtype: As for `sum`, but with at most one axis.

    >>> at.cumsum([1.0, 2.0, 3.0])
    Tensor([1., 3., 6.], shape=(3,), dtype=float32)
    """
    return _running(_cumsum, "cumsum", ravel(x) if axis is None else x, axis, dtype, None)


def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running product along `axis`, or of the flattened tensor."""
    return _running(_cumprod, "cumprod", ravel(x) if axis is None else x, axis, dtype, None)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose columns are the first `N` powers of the vector `x`, highest first."""
    x = to_tensor(x)
    if x.ndim != 1:
        raise InvalidArgumentError(f"vander got the shape {x.shape}. Pass a vector.")
    (columns,) = shape_of("vander", x.size if N is None else N)
    # Products, unlike `pow`, have every derivative at 0.
    powers = cumprod(where(iota(columns) == 0, 1, x[:, None]), 1)
    return powers if increasing else powers[:, ::-1]
