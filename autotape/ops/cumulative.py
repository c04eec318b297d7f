"""Running sums and products."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.forms.rules import FLOAT32, HALF_PRECISION
from autotape.ir.op import Form
from autotape.ir.spec import Spec
from autotape.ops.arguments import one_axis, shape_of
from autotape.ops.axes import span, with_length
from autotape.ops.casts import astype, like, stop_gradient, widened
from autotape.ops.creation import full
from autotape.ops.joining import concat
from autotape.ops.ranges import iota
from autotape.ops.reductions import is_normal
from autotape.ops.selection import where
from autotape.ops.shapes import ravel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _with_initial(x: Tensor, axis: int, value: int) -> Tensor:
    return concat([full(with_length(x, axis, 1), value, x.dtype), x], axis)


def _numpy_running(ufunc: np.ufunc, x: Any, *, axis: int, reverse: bool = False) -> Any:
    order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
    # NumPy adds one by one, and XLA in a tree, whose error grows more slowly.
    dtype = np.float64 if ufunc is np.add and x.dtype.kind == "f" else None
    return ufunc.accumulate(x[order], axis, dtype)[order]


def _running_form(ufunc: np.ufunc) -> Form:
    def shape_rule(x: Spec, *, axis: int, reverse: bool = False) -> Spec:
        rules.require(x.dtype.kind in "biuf" and x.dtype not in HALF_PRECISION)
        return rules.created(x.shape, families.summed_dtype(x.dtype))

    function = functools.partial(_numpy_running, ufunc)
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
    form=_running_form(np.add),
)
def _cumsum(x: Any, *, axis: int, reverse: bool = False) -> Any:
    return _accumulated(lax.cumsum, x, axis, reverse)


def _recurrence_gradient(
    g: Tensor, factors: Tensor, out: Tensor, axis: int, reverse: bool
) -> tuple[Tensor, Tensor]:
    adjoint = _recurrence(factors, g, axis=axis, reverse=not reverse)
    earlier, later = (adjoint, out) if reverse else (out, adjoint)
    return span(earlier, axis, None, -1) * span(later, axis, 1, None), adjoint


@op("LinearRecurrence", joint=_recurrence_gradient)
def _recurrence(factors: Any, terms: Any, *, axis: int, reverse: bool) -> Any:
    """Each term plus the previous result times the factor that lies between the two."""
    unused = jnp.ones_like(lax.slice_in_dim(terms, 0, 1, axis=axis))
    factors = jnp.concatenate([factors, unused] if reverse else [unused, factors], axis)

    def chain(first: Any, second: Any) -> Any:
        # A product of factors may have overflowed, and must not turn a term of 0 into NaN.
        return first[0] * second[0], jnp.where(first[1] == 0, 0, first[1] * second[0]) + second[1]

    return lax.associative_scan(chain, (factors, terms.astype(factors.dtype)), reverse, axis)[1]


@op(
    "CumProdQuotient",
    lambda g: g,
    holomorphic=False,
    form=families.custom(lambda *specs, axis: rules.real(*specs)),
)
def _as_quotient(gradient: Any, terms: Any, x: Any, out: Any, *, axis: int) -> Any:
    """`gradient`, recomputed by division where the products are in range: its parts may not be."""
    if namespace(x) is np:
        total = _numpy_running(np.add, terms, axis=axis, reverse=True).astype(terms.dtype)
    else:
        total = lax.cumsum(terms, axis, reverse=True)
    usable = is_normal(out).all(axis, keepdims=True) & is_normal(total)
    return namespace(x).where(usable, total / x, gradient).astype(gradient.dtype)


def _cumprod_gradient(g: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    if x.shape[axis] <= 1:
        return g
    # It only multiplies, so that zeros are right at every order.
    before = _with_initial(span(out, axis, None, -1), axis, 1)
    gradient = before * _recurrence(span(widened(x), axis, 1, None), g, axis=axis, reverse=True)
    return _as_quotient(gradient, *stop_gradient([g * widened(out), x, out]), axis=axis)


@op("CumProd", _cumprod_gradient, form=_running_form(np.multiply))
def _cumprod(x: Any, *, axis: int) -> Any:
    return _accumulated(lax.cumprod, x, axis, False)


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
    """The running sum along `axis`, or of the flattened tensor."""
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
