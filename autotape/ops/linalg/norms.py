"""Norms of vectors and of matrices, and condition numbers. At a kink the gradient is 0."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import with_kept_axes
from autotape.gradients.declare import op
from autotape.ir.call import Call
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ir.forms.recipes import Recipe, traced
from autotape.ir.op import Form, ShapeRule
from autotape.ops.arguments import several_axes
from autotape.ops.elementwise.arithmetic import abs, sign
from autotape.ops.elementwise.casts import floating, like, widened
from autotape.ops.elementwise.comparison import isnan
from autotape.ops.elementwise.kinks import past_kink
from autotape.ops.elementwise.selection import where
from autotape.ops.linalg.degeneracy import negligible
from autotape.ops.linalg.matrices import as_row, matrices, narrowed
from autotape.ops.linalg.solvers import inv
from autotape.ops.linalg.svd import svdvals
from autotape.ops.reductions.basic import Axes, any, count, max, min, reduced_axes, sum
from autotape.ops.shaping.shapes import moveaxis
from autotape.runtime.state import unobserved
from autotape.runtime.tensor import Tensor


def _scale_kernel(x: Any, *, axis: Axes, p: float) -> Any:
    """The magnitude that dominates the norm, limited so that its reciprocal is a normal number."""
    xp = namespace(x)
    tiny = float(jnp.finfo(x.dtype).tiny)
    if p > 0:
        return xp.minimum(xp.max(xp.abs(x), axis, keepdims=True, initial=tiny), 1 / tiny)
    return xp.maximum(xp.min(xp.abs(x), axis, keepdims=True, initial=1 / tiny), tiny)


def _scale_formula(x: Any, axis: Axes) -> Any:
    tiny = float(np.finfo(x.dtype).tiny)
    return np.clip(np.abs(x).reduce(np.maximum, axis, keepdims=True), tiny, 1 / tiny)


def _euclidean_formula(x: Any, axis: Axes) -> Any:
    scale = _scale_formula(x, axis)
    return np.sqrt(np.square(x / scale).sum(axis, keepdims=True)) * scale


def _form(shape_rule: ShapeRule, euclidean: Callable[..., Any]) -> Form:
    def native(call: Call) -> Recipe | None:
        formula = functools.partial(euclidean, axis=call.attrs["axis"])
        return traced(call, formula, "reduction") if call.attrs["p"] == 2 else None

    return families.custom(shape_rule, batched=families.shifted_axis, native=native)


norm_scale = op("NormScale", form=_form(families.kept, _scale_formula))(_scale_kernel)


def _p_norm_gradient(g: Tensor, x: Tensor, axis: Axes, p: float) -> Tensor:
    # The gradient does not depend on the scale, and exists even where the norm overflows.
    scaled = x / norm_scale(x, axis=axis, p=p)
    size = with_kept_axes(_p_norm(scaled, axis=axis, p=p), x.shape, axis)
    flat = size == 0
    if p < 1:
        flat = flat | (x == 0)
    ratio = where(flat, 1, scaled) / where(flat, 1, size)
    slope = ratio if p == 2 else sign(x) * abs(ratio) ** (p - 1)
    g = with_kept_axes(g, x.shape, axis)
    return past_kink(g * where(flat, 0, slope), g, size, x)


@op(
    "PNorm",
    _p_norm_gradient,
    holomorphic=False,
    mixes="axis",
    form=_form(families.reduced, _euclidean_formula),
)
def _p_norm(x: Any, *, axis: Axes, p: float) -> Any:
    xp = namespace(x)
    scale = _scale_kernel(x, axis=axis, p=p)
    ratios = xp.abs(x) / scale
    size = xp.sqrt((ratios * ratios).sum(axis)) if p == 2 else (ratios**p).sum(axis) ** (1 / p)
    return size * scale.squeeze(axis)


def _vector_norm(x: Tensor, axes: Axes, ord: Any) -> Tensor:
    if not isinstance(ord, numbers.Real):
        raise InvalidArgumentError(f"A vector norm has no ord={ord!r}. Use a number, or inf.")
    if ord == 0:
        return like(sum(x != 0, axes), jnp.finfo(x.dtype))
    if ord == 1 or (ord == math.inf and not count(x, axes)):
        return sum(abs(x), axes)
    if math.isinf(ord):
        return (max if ord == math.inf else min)(abs(x), axes)
    return _p_norm(x, axis=axes, p=float(ord))


def _matrix_norm(x: Tensor, ord: Any) -> Tensor:
    last = x.ndim - 1
    if ord in (None, "fro", "f"):
        return _vector_norm(x, (last - 1, last), 2)
    if ord == "nuc":
        values = svdvals(x)
        return sum(where(negligible(as_row(values), values)[..., 0, :], 0, values), -1)
    if ord in (2, -2):
        sizes = svdvals(x)
        sizes = where(sizes == 0, 0, sizes)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = sum(abs(x), -2 if ord in (1, -1) else -1)
    else:
        raise InvalidArgumentError(
            f'A matrix norm has no ord={ord!r}. Use "fro", "nuc", or plus or minus 1, 2 or inf.'
        )
    return _vector_norm(sizes, (last - 1,), math.copysign(math.inf, ord))


def _finished(size: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return narrowed(with_kept_axes(size, x.shape, axes) if keepdims else size, x)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis` or all axes, without overflow on the way.

    `ord` 0 counts non-zero elements; inf and -inf give the largest and smallest magnitude.
    """
    x = floating(x)
    axes = reduced_axes("vector_norm", x, axis)
    return _finished(_vector_norm(widened(x), axes, ord), x, axes, keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of each matrix: `ord` is "fro", "nuc", or plus or minus 1, 2 or inf."""
    x = matrices("matrix_norm", x)
    return _finished(_matrix_norm(widened(x), ord), x, (x.ndim - 2, x.ndim - 1), keepdims)


def norm(x: Any, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one axis or `matrix_norm` over two; by default, the Euclidean norm.

    Args:
        x, keepdims: The values, and whether each reduced axis stays, with size 1.
        ord: The order: a number or ±inf; for matrices also "fro" or "nuc".
        axis: An axis, a pair of axes, or None for all.

    >>> at.linalg.norm([3.0, 4.0])
    Tensor(5., shape=(), dtype=float32)
    """
    x = floating(x)
    axes = several_axes("norm", axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise InvalidArgumentError(
            f"norm got ord={ord!r} for {len(axes)} axes. Name one or two axes, or use vector_norm."
        )
    return _finished(_matrix_norm(widened(moveaxis(x, axes, (-2, -1))), ord), x, axes, keepdims)


def cond(x: Any, /, p: Any = None) -> Tensor:
    """The condition number in the matrix norm `p`, by default 2; inf for a singular matrix."""
    spectral = p in (None, 2, -2)
    x = matrices("cond", x, square=not spectral)
    if 0 in x.shape[-2:]:
        raise InvalidArgumentError(f"cond got shape {x.shape}. Pass matrices that are not empty.")
    wide = widened(x)
    with unobserved():  # The NaN of a singular matrix is replaced below.
        if spectral:
            values = svdvals(wide)
            largest, smallest = values[..., 0], values[..., -1]
            ratio = smallest / largest if p == -2 else largest / smallest
        else:
            ratio = _matrix_norm(wide, p) * _matrix_norm(inv(wide), p)
    return narrowed(where(isnan(ratio) & ~any(isnan(x), (-2, -1)), math.inf, ratio), x)
