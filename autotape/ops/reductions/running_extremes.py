"""Running maxima and minima, and the running logsumexp, which is a smooth maximum."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.op import Form
from autotape.ir.spec import Spec
from autotape.ops.axes import span, with_axis
from autotape.ops.elementwise.absorbing import absorbing_product, weighted
from autotape.ops.elementwise.casts import check_real, like, real_floats, stop_gradient, widened
from autotape.ops.elementwise.exponential import exp
from autotape.ops.elementwise.selection import where
from autotape.ops.reductions.logsumexp import below_top
from autotape.ops.shaping.joining import concat
from autotape.ops.shaping.rearranging import flip
from autotape.runtime.tensor import Tensor


def _carried(terms: Tensor, links: Tensor, axis: int) -> Tensor:
    """`y[i] = terms[i] + links[i - 1] * y[i - 1]`, over distances that double.

    Differences of running sums would lose a small term that follows a large one.
    """
    distance = 1
    while distance < terms.shape[axis]:
        arriving = absorbing_product(links, span(terms, axis, None, -distance))
        later = span(terms, axis, distance, None) + arriving
        terms = concat([span(terms, axis, None, distance), later], axis)
        links = span(links, axis, distance, None) * span(links, axis, None, -distance)
        distance *= 2
    return terms


def _carried_back(terms: Tensor, links: Tensor, axis: int) -> Tensor:
    return flip(_carried(flip(terms, axis), flip(links, axis), axis), axis)


def _same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | ((a != a) & (b != b))


def _extreme_gradient(g: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    """Each result's gradient is split equally among the elements so far that equal it."""
    g, is_extreme = widened(g), _same(x, out)
    links = like(_same(span(out, axis, 1, None), span(out, axis, None, -1)), g)
    ties = _carried(like(is_extreme, g), links, axis)
    return where(is_extreme, _carried_back(g / ties, links, axis), 0)


def _form(function: Any, kinds: str, passes: int) -> Form:
    def shape_rule(x: Spec, *, axis: int) -> Spec:
        rules.require(x.dtype.kind in kinds and x.dtype not in rules.HALF_PRECISION and not x.weak)
        return rules.created(x.shape, x.dtype)

    return families.custom(shape_rule, function, passes=passes, batched=families.shifted_axis)


def _scanned(scan: Any, x: Any, axis: int) -> Any:
    working = x.astype(jnp.uint8) if x.dtype == bool else x
    return (scan(working, axis) if x.size else x).astype(x.dtype)


@op(
    "CumMax",
    _extreme_gradient,
    holomorphic=False,
    form=_form(lambda x, *, axis: np.maximum.accumulate(x, axis), "biuf", 4),
    selects=True,
)
def _cummax(x: Any, *, axis: int) -> Any:
    return _scanned(lax.cummax, x, axis)


@op(
    "CumMin",
    _extreme_gradient,
    holomorphic=False,
    form=_form(lambda x, *, axis: np.minimum.accumulate(x, axis), "biuf", 4),
    selects=True,
)
def _cummin(x: Any, *, axis: int) -> Any:
    return _scanned(lax.cummin, x, axis)


def _logcumsumexp_gradient(g: Tensor, x: Tensor, axis: int) -> Tensor:
    """Works from the running maximum, since `x - out` has no digits left where `x` is large."""
    top = _cummax(stop_gradient(x), axis=axis)
    terms = exp(below_top(x, top))
    links = exp(below_top(span(top, axis, None, -1), span(top, axis, 1, None)))
    shares = weighted(where(top == -math.inf, 0, g), 1 / _carried(terms, links, axis))
    return weighted(_carried_back(shares, links, axis), terms)


@op(
    "LogCumSumExp",
    _logcumsumexp_gradient,
    holomorphic=False,
    form=_form(lambda x, *, axis: np.logaddexp.accumulate(x, axis, np.float64), "f", 40),
    mixes="axis",
)
def _logcumsumexp(x: Any, *, axis: int) -> Any:
    return _scanned(lax.cumlogsumexp, x, axis)


def _ordered(name: str, x: Any, axis: int | None) -> tuple[Tensor, int]:
    x, axis = with_axis(name, x, axis)
    check_real(name, x)
    return x, axis


def cummax(x: Any, /, axis: int | None = None) -> Tensor:
    """The running maximum. Ties split the gradient equally, and from a NaN on it is NaN.

    Args:
        x: Real values.
        axis: The axis to run along; None for the flattened tensor.

    Example:
        >>> at.cummax([1, 3, 2, 5]).tolist()
        [1, 3, 3, 5]
    """
    x, axis = _ordered("cummax", x, axis)
    return _cummax(x, axis=axis)


def cummin(x: Any, /, axis: int | None = None) -> Tensor:
    """The running minimum. Ties split the gradient equally, and from a NaN on it is NaN.

    Args:
        x: Real values.
        axis: The axis to run along; None for the flattened tensor.

    Example:
        >>> at.cummin([4, 2, 3, 1]).tolist()
        [4, 2, 2, 1]
    """
    x, axis = _ordered("cummin", x, axis)
    return _cummin(x, axis=axis)


def logcumsumexp(x: Any, /, axis: int | None = None) -> Tensor:
    """`log(cumsum(exp(x)))` without overflow. A result of -inf passes on no gradient.

    Args:
        x: Real values. Terms of inf share the gradient equally.
        axis: The axis to run along; None for the flattened tensor.

    Example:
        >>> at.logcumsumexp([-np.inf, 0.0, 1000.0]).tolist()
        [-inf, 0.0, 1000.0]
    """
    x, axis = with_axis("logcumsumexp", real_floats("logcumsumexp", x), axis)
    return like(_logcumsumexp(widened(x), axis=axis), x)
