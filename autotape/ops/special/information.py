"""Log-odds, and the terms of entropies and divergences."""

from typing import Any

import jax.numpy as jnp

from autotape.gradients.declare import elementwise
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops.elementwise.casts import floating
from autotape.ops.elementwise.exponential import log, log1p, logaddexp
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import inexact_kernel, real_kernel
from autotape.ops.nn import softmax as normalized
from autotape.ops.nn.activations import sigmoid
from autotape.runtime.tensor import Tensor


def expit(x: Any, /) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return sigmoid(x)


def log_expit(x: Any, /) -> Tensor:
    """The logarithm of `expit`, accurate in both tails."""
    return -logaddexp(0.0, -floating(x))


@elementwise("Logit", lambda g, x: g / x + g / (1 - x), form=families.floating())
@real_kernel
def logit(x: Any, /) -> Any:
    """`log(x / (1 - x))`, the inverse of `expit`."""
    xp = namespace(x)
    return xp.where(xp.abs(x - 0.5) < 0.25, 2 * xp.atanh(2 * x - 1), xp.log(x / (1 - x)))


def softmax(x: Any, axis: Any = None) -> Tensor:
    """`exp(x)`, scaled to sum to 1 over `axis`, or over all axes."""
    return normalized.softmax(x, axis)


def log_softmax(x: Any, axis: Any = None) -> Tensor:
    """The logarithm of `softmax`, computed without overflow."""
    return normalized.log_softmax(x, axis)


def _ratio(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, with 0 / 0 as 0: a term with no weight does not depend on `y`."""
    return x / where((x == 0) & (y == 0), 1, y)


@elementwise(
    "Xlogy", lambda g, y: g * log(y), lambda g, x, y: g * _ratio(x, y), form=families.floating()
)
@inexact_kernel
def xlogy(x: Any, y: Any, /) -> Any:
    """`x * log(y)`, and 0 where `x` is 0."""
    xp = namespace(x)
    return xp.where((x == 0) & ~xp.isnan(y), 0, x * xp.log(y))


@elementwise(
    "Xlog1py",
    lambda g, y: g * log1p(y),
    lambda g, x, y: g * _ratio(x, 1 + y),
    form=families.floating(),
)
@inexact_kernel
def xlog1py(x: Any, y: Any, /) -> Any:
    """`x * log1p(y)`, and 0 where `x` is 0."""
    xp = namespace(x)
    return xp.where((x == 0) & ~xp.isnan(y), 0, x * xp.log1p(y))


@elementwise("Entr", lambda g, x: -g * (log(x) + 1))
@real_kernel
def entr(x: Any, /) -> Any:
    """`-x * log(x)`; 0 at 0, and -inf for negative `x`."""
    return jnp.where(x < 0, -jnp.inf, jnp.where(x == 0, 0, -x * jnp.log(x)))


def _log_of_ratio(x: Any, y: Any) -> Any:
    ratio = x / y
    far = jnp.where((ratio > 0) & (ratio < jnp.inf), jnp.log(ratio), jnp.log(x) - jnp.log(y))
    return jnp.where((ratio > 0.5) & (ratio < 2), jnp.log1p((x - y) / y), far)


@elementwise("LogRatio", lambda g, x: g / x, lambda g, y: -g / y)
@real_kernel
def _log_ratio(x: Any, y: Any, /) -> Any:
    out = jnp.where(x == 0, -jnp.inf, _log_of_ratio(x, y))
    return jnp.where((x < 0) | (y < 0), jnp.nan, out)


def _divergence(x: Any, y: Any, extra: Any) -> Any:
    out = jnp.where(x == 0, 0, x * _log_of_ratio(x, y)) + extra
    out = jnp.where((x < 0) | (y < 0), jnp.inf, out)
    return jnp.where(jnp.isnan(x) | jnp.isnan(y), jnp.nan, out)


@elementwise(
    "RelEntr", lambda g, x, y: g * (_log_ratio(x, y) + 1), lambda g, x, y: -g * _ratio(x, y)
)
@real_kernel
def rel_entr(x: Any, y: Any, /) -> Any:
    """`x * log(x / y)`; 0 where `x` is 0, and inf where either is negative."""
    return _divergence(x, y, 0)


@elementwise("KlDiv", lambda g, x, y: g * _log_ratio(x, y), lambda g, x, y: g * (1 - _ratio(x, y)))
@real_kernel
def kl_div(x: Any, y: Any, /) -> Any:
    """`rel_entr(x, y) - x + y`."""
    return _divergence(x, y, y - x)
