"""Ops that reduce a tensor along axes."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, spread, sum_over, with_kept_axes, with_shape
from autotape.gradients.declare import op
from autotape.ir.call import Call
from autotape.ir.forms import families, rules
from autotape.ir.forms.conversion import working_dtype
from autotape.ir.forms.families import namespace
from autotape.ir.forms.rules import HALF_PRECISION
from autotape.ir.spec import Spec
from autotape.ops.arguments import one_axis, several_axes
from autotape.ops.elementwise import selection
from autotape.ops.elementwise.casts import astype, check_real, floating, like, widened
from autotape.ops.reductions.extended_range import (
    Extended,
    is_normal,
    plain_if,
    running_product,
    unless_out_of_range,
)
from autotape.ops.reductions.running_products import ONE_GROUP, pulled_back
from autotape.ops.shaping.shapes import moveaxis
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

Axes = tuple[int, ...]


def reduced_axes(name: str, x: Tensor, axis: Any) -> Axes:
    ndim = spec_of(x).ndim
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(range(ndim) if axis is None else sorted(several_axes(name, axis, ndim)))


def reduce_with(kernel: Any, name: str, x: Any, axis: Any, keepdims: bool) -> Tensor:
    """Calls an op whose attributes are `axis` and `keepdims`."""
    x = to_tensor(x)
    return kernel(x, axis=reduced_axes(name, x, axis), keepdims=bool(keepdims))


def count(x: Tensor | Spec, axes: Axes) -> int:
    return math.prod(map(x.shape.__getitem__, axes))


def _masked(x: Any, mask: Any, neutral: Any) -> Any:
    """`x`, with `neutral` wherever there is a mask and it is false."""
    if mask is None:
        return x
    x = to_tensor(x)
    return selection.where(broadcast_to(mask, x.shape), x, neutral)


def _narrowed(result: Tensor, x: Tensor) -> Tensor:
    return like(result, x) if x.dtype in HALF_PRECISION else result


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
    """The sum over `axis`, or over all axes. The other reductions' arguments mean the same.

    Args:
        x: The values.
        axis: An axis, a tuple of axes, or None for all.
        dtype: The dtype to compute in.
        keepdims: Keeps each reduced axis, with size 1.
        initial: One more value that counts in each result.
        where: A mask that broadcasts to `x`. Only its true entries count.

    >>> at.sum([[1.0, 2.0], [3.0, 4.0]], axis=0)
    Tensor([4., 6.], shape=(2,), dtype=float32)
    """
    x = x if where is None else _masked(x, where, False)
    x = to_tensor(x) if dtype is None else astype(x, dtype)
    axes = reduced_axes("sum", x, axis)
    total = sum_over(x if initial is None else widened(x), axes, bool(keepdims))
    if initial is not None:
        total = _narrowed(total + astype(initial, total.dtype), x)
    return total if dtype is None else like(total, x)


def _mean_gradient(g: Tensor, x_spec: Spec, axis: Axes) -> Tensor:
    return spread(like(widened(g) / float(count(x_spec, axis)), g), x_spec.shape, axis)


@op("Mean", _mean_gradient, holomorphic=False, form=families.reduction(np.add, "fc", averages=True))
def _mean(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.mean(x, axis, keepdims=keepdims)


def mean(
    x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Tensor:
    """The mean over `axis`, or over all axes.

    Args:
        x, axis, dtype, keepdims, where: As for `sum`.

    >>> at.mean([[1.0, 2.0], [3.0, 4.0]], axis=0)
    Tensor([2., 3.], shape=(2,), dtype=float32)
    """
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
    # Copies of `initial` would tie with it, and take shares of the gradient.
    is_float = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize > 1
    neutral = (-math.inf if kernel is _max else math.inf) if is_float else initial
    extreme = reduce_with(kernel, name, _masked(x, mask, neutral), axes, keepdims)
    return (selection.maximum if kernel is _max else selection.minimum)(extreme, initial)


def _extreme_gradient(g: Tensor, x: Tensor, out: Tensor, axis: Axes) -> Tensor:
    chosen = (x == with_kept_axes(out, x.shape, axis)) | (x != x)
    shares = widened(with_kept_axes(g, x.shape, axis)) / sum_over(chosen, axis, True)
    return selection.where(chosen, shares, 0)


@op(
    "Max",
    _extreme_gradient,
    holomorphic=False,
    form=families.reduction(np.maximum, "biuf"),
    selects=True,
)
def _max(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.max(x, axis, keepdims=keepdims)


def max(
    x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """The largest value over `axis`, or over all axes. Ties split the gradient equally.

    Args:
        x, axis, keepdims, initial, where: As for `sum`.

    >>> at.grad(at.max)(at.asarray([1.0, 3.0, 3.0]))
    Tensor([0. , 0.5, 0.5], shape=(3,), dtype=float32)
    """
    if initial is None and where is None:
        return reduce_with(_max, "max", x, axis, keepdims)
    return _bounded(_max, "max", x, axis, keepdims, initial, where)


@op(
    "Min",
    _extreme_gradient,
    holomorphic=False,
    form=families.reduction(np.minimum, "biuf"),
    selects=True,
)
def _min(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.min(x, axis, keepdims=keepdims)


def min(
    x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """The smallest value over `axis`, or over all axes. Ties split the gradient equally.

    Args:
        x, axis, keepdims, initial, where: As for `sum`.

    >>> at.min([[1.0, 4.0], [3.0, 2.0]], axis=1)
    Tensor([1., 2.], shape=(2,), dtype=float32)
    """
    if initial is None and where is None:
        return reduce_with(_min, "min", x, axis, keepdims)
    return _bounded(_min, "min", x, axis, keepdims, initial, where)


def ptp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The largest value minus the smallest, over `axis` or over all axes."""
    x = to_tensor(x)
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def _as_rows(x: Any, axis: Axes) -> Any:
    """A tensor or an array, with the axes `axis` merged into a last one."""
    kept = [i for i in range(x.ndim) if i not in axis]
    return x.transpose((*kept, *axis)).reshape((*(x.shape[i] for i in kept), count(x, axis)))


def _prod_gradient(g: Tensor, x: Tensor, axis: Axes) -> Tensor:
    if x.size == 0 or count(x, axis) == 1:
        return spread(g, x.shape, axis)
    rows, last = _as_rows(widened(x), axis), range(x.ndim - len(axis), x.ndim)
    gradient = pulled_back(ONE_GROUP, rows, with_shape(g, (*rows.shape[:-1], 1)), last=True)
    shape = (*rows.shape[:-1], *(x.shape[i] for i in axis))
    return moveaxis(with_shape(gradient, shape), last, axis)


def _extended_prod(x: Any, axis: Axes, shape: tuple[int, ...]) -> Any:
    rows = _as_rows(x.astype(working_dtype(x.dtype)), axis)
    whole = Extended(*(part[..., -1:] for part in running_product(rows, rows.ndim - 1)))
    return whole.rounded().reshape(shape).astype(x.dtype)


_PLAIN_PROD = families.reduction(np.multiply, "biuf", families.summed_dtype)


def _numpy_prod(call: Call) -> Callable[[Any], Any]:
    plain = _PLAIN_PROD.numpy(call)  # type: ignore[misc]
    axis, shape = call.attrs["axis"], call.outputs[0].shape
    return lambda x: unless_out_of_range(lambda: plain(x), lambda: _extended_prod(x, axis, shape))


@op("Prod", _prod_gradient, form=_PLAIN_PROD._replace(numpy=_numpy_prod, native=None), mixes="axis")
def _prod(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    out = jnp.prod(x, axis, keepdims=keepdims)
    if x.size == 0 or count(x, axis) < 3 or rules.kind_of(x.dtype) not in "fc":
        return out
    return plain_if(is_normal(out).all(), out, lambda: _extended_prod(x, axis, out.shape))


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
    """The product over `axis`, or over all axes, computed in `dtype` if one is given.

    Args:
        x, axis, dtype, keepdims, initial, where: As for `sum`.

    >>> at.prod([2.0, 3.0, 4.0])
    Tensor(24., shape=(), dtype=float32)
    """
    x = _masked(x, where, True)
    x = to_tensor(x) if dtype is None else astype(x, dtype)
    product = reduce_with(_prod, "prod", x if initial is None else widened(x), axis, keepdims)
    if initial is not None:
        product = _narrowed(product * astype(initial, product.dtype), x)
    return product if dtype is None else like(product, x)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are non-zero, over `axis` or over all axes."""
    x = to_tensor(x)
    return sum_over(x != 0, reduced_axes("count_nonzero", x, axis), bool(keepdims))


@op("All", form=families.reduction(np.logical_and, "biuf", lambda _: rules.BOOL))
def _all(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.all(x != 0, axis, keepdims=keepdims)


def all(x: Any, /, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Tensor:
    """Whether every element is non-zero, over `axis` or over all axes.

    Args:
        x, axis, keepdims, where: As for `sum`.

    >>> at.all([[1, 0], [1, 1]], axis=1)
    Tensor([False,  True], shape=(2,), dtype=bool)
    """
    return reduce_with(_all, "all", _masked(x, where, True), axis, keepdims)


@op("Any", form=families.reduction(np.logical_or, "biuf", lambda _: rules.BOOL))
def _any(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    return jnp.any(x != 0, axis, keepdims=keepdims)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Tensor:
    """Whether some element is non-zero, over `axis` or over all axes.

    Args:
        x, axis, keepdims, where: As for `sum`.

    >>> at.any([[1, 0], [0, 0]], axis=1)
    Tensor([ True, False], shape=(2,), dtype=bool)
    """
    return reduce_with(_any, "any", _masked(x, where, False), axis, keepdims)


def _position_spec(x: Spec, *, axis: int | None, keepdims: bool) -> Spec:
    rules.require(x.size and rules.kind_of(x.dtype) in "biuf" and x.dtype not in HALF_PRECISION)
    axes = range(x.ndim) if axis is None else [axis]
    return rules.indices(rules.reduced_shape(x.shape, axes, keepdims))


_POSITION = families.custom(_position_spec, passes=1, batched=families.shifted_axis)


def _position(kernel: Any, name: str, x: Any, axis: int | None, keepdims: bool) -> Tensor:
    x = to_tensor(x)
    check_real(name, x)
    axis = None if axis is None else one_axis(name, axis, x.ndim)
    return kernel(x, axis=axis, keepdims=bool(keepdims))


@op("ArgMax", form=_POSITION)
def _argmax(x: Any, *, axis: int | None, keepdims: bool) -> Any:
    return namespace(x).argmax(x, axis, keepdims=keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest value along `axis`, or in the flattened tensor.

    Args:
        x, axis, keepdims: As for `sum`, but with at most one axis.

    >>> at.argmax([1.0, 3.0, 3.0])
    Tensor(1, shape=(), dtype=int32)
    """
    return _position(_argmax, "argmax", x, axis, keepdims)


@op("ArgMin", form=_POSITION)
def _argmin(x: Any, *, axis: int | None, keepdims: bool) -> Any:
    return namespace(x).argmin(x, axis, keepdims=keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest value along `axis`, or in the flattened tensor.

    Args:
        x, axis, keepdims: As for `sum`, but with at most one axis.

    >>> at.argmin([2.0, 1.0, 1.0])
    Tensor(1, shape=(), dtype=int32)
    """
    return _position(_argmin, "argmin", x, axis, keepdims)
