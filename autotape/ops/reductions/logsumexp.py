"""The logarithm of a sum of exponentials."""

import math
from typing import Any

import numpy as np

from autotape.gradients.core_ops import broadcast_to, spread, sum_over, with_kept_axes, with_shape
from autotape.gradients.declare import elementwise, op
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops.elementwise.arithmetic import abs, sign
from autotape.ops.elementwise.casts import floating, like, stop_gradient, widened
from autotape.ops.elementwise.comparison import isfinite, isinf
from autotape.ops.elementwise.complex_parts import real
from autotape.ops.elementwise.exponential import exp, log
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import real_kernel
from autotape.ops.nn.softmax import softmax
from autotape.ops.reductions import basic as reductions
from autotape.ops.reductions.basic import Axes, reduce_with, reduced_axes
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

_LARGE = 2.0**64  # Terms beyond this are scaled down, lest their sum overflow.


def _gradient(g: Tensor, x: Tensor, out: Tensor, axis: Axes) -> Tensor:
    if x.size == 0:
        return spread(g, x.shape, axis)
    g, out = with_kept_axes(g, x.shape, axis), with_kept_axes(out, x.shape, axis)
    # Infinite terms share the gradient equally, and a sum of nothing but -inf has none.
    logits = where(isinf(out), where(x == out, 0.0, -math.inf), widened(x))
    return where(out == -math.inf, 0, g) * softmax(logits, axis)


@op(
    "LogSumExp",
    _gradient,
    form=families.custom(families.reduced, batched=families.shifted_axis),
    mixes="axis",
    smooth=True,
)
@real_kernel
def _logsumexp(x: Any, *, axis: Axes, keepdims: bool) -> Any:
    xp = namespace(x)
    top = xp.max(x, axis, keepdims=True, initial=-np.inf)
    # One largest term is left out of the sum, so that log1p keeps the small ones.
    ties = xp.sum(x == top, axis, keepdims=True, dtype=x.dtype)
    rest = xp.sum(xp.where(x == top, 0, xp.exp(x - top)), axis, keepdims=True)
    out = top + xp.log1p(rest + (ties - 1))
    return out if keepdims else xp.squeeze(out, axis)


@elementwise("BelowTop", lambda g: g, holomorphic=False, form=families.arithmetic(kinds="f"))
def below_top(x: Any, y: Any, /) -> Any:
    """`x - y` for a constant `y`, but 0 where both are inf, so that such terms share the sum."""
    return namespace(x).where(x == y, 0, x - y)


def _weighted(a: Tensor, b: Tensor, axis: Any, keepdims: bool, signed: bool) -> Any:
    model = a * b
    working = widened(model)
    a, b = (broadcast_to(like(x, working), model.shape) for x in (a, b))
    axes = reduced_axes("logsumexp", a, axis)
    top = to_tensor(0.0)
    if a.size:
        counted = where(b == 0, -math.inf, real(stop_gradient(a)))
        top = reductions.max(counted, axes, keepdims=True)
        top = where(top == -math.inf, 0, top)
    total, log_scale = _total(below_top(a, top), b, top, axes)
    nonzero = where(total == 0, 1, total)
    out = where(total == 0, -math.inf, log(abs(nonzero) if signed else nonzero) + log_scale + top)
    shape = out.shape if keepdims else tuple(n for i, n in enumerate(a.shape) if i not in axes)
    out = with_shape(like(out, real(model) if signed else model), shape)
    return (out, with_shape(like(sign(total), model), shape)) if signed else out


def _total(shifted: Tensor, b: Tensor, top: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The sum of `b * exp(shifted)`, and the logarithm of a factor that was taken out of it."""

    def somewhere(condition: Tensor) -> Tensor:
        return reductions.any(condition, axes, keepdims=True)

    is_top = (top == math.inf) & (shifted == 0)
    cancels = somewhere(is_top & (real(b) > 0)) & somewhere(is_top & (real(b) < 0))  # inf - inf
    # A term with no weight counts for nothing, even if it or the rest of its sum is not finite.
    ignored = (b == 0) & (~isfinite(exp(shifted)) | ~isfinite(top) | somewhere(~isfinite(b)))
    b, powers = where(ignored, 0, b), exp(where(ignored, -math.inf, shifted))
    is_large = somewhere(abs(b * powers) > _LARGE)
    scale = like(where(cancels, math.nan, where(is_large, 1 / _LARGE, 1.0)), b)
    return sum_over(b * scale * powers, axes, True), where(is_large, math.log(_LARGE), 0.0)


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` over `axis` without overflow. Where it is -inf, the gradient is 0.

    Where it is inf, the infinite terms share the gradient by their weights. With `return_sign`, it
    gives the logarithm of the sum's magnitude, and the sum's sign.
    """
    a = floating(a)
    if b is None and not return_sign and not spec_of(a).is_complex:
        return reduce_with(_logsumexp, "logsumexp", a, axis, keepdims)
    return _weighted(a, to_tensor(1.0 if b is None else b), axis, keepdims, return_sign)
