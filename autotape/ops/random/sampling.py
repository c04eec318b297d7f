"""Ops that draw random values from a key, which is raw threefry data: two uint32 words."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma

from autotape.gradients.declare import op
from autotape.ir.forms.rules import Shape
from autotape.ops.float_kernels import at_least_float32, partial_derivative
from autotape.ops.random import sampling_forms


def _key(data: Any) -> Any:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


@op("SplitKey", form=sampling_forms.SPLIT)
def split_key(key: Any) -> Any:
    return tuple(jax.random.key_data(jax.random.split(_key(key))))


@op("RandomStandard", form=sampling_forms.STANDARD)
def standard(key: Any, *, distribution: str, shape: Shape, dtype: np.dtype) -> Any:
    """Draws from one of `jax.random`'s distributions that need no parameter."""
    # Half-precision bits would cut the tails short, but a rounded uniform draw could reach 1.
    drawn = dtype if distribution == "uniform" else jnp.promote_types(dtype, jnp.float32)
    return getattr(jax.random, distribution)(_key(key), shape, drawn).astype(dtype)


@op("RandomIntegers", form=sampling_forms.INTEGERS)
def integers(key: Any, low: Any, high: Any, *, shape: Shape, dtype: np.dtype) -> Any:
    """Draws from `low` to `high`, both included, so that a dtype's whole range can be asked for."""
    unsigned = np.dtype(f"u{max(dtype.itemsize, 4)}")
    low, high = (bound.astype(dtype).astype(unsigned) for bound in (low, high))
    offsets = jax.random.randint(_key(key), shape, 0, high - low + 1, unsigned)
    whole_range = high - low + 1 == 0
    offsets = jnp.where(whole_range, jax.random.bits(_key(key), shape, unsigned), offsets)
    return (low + offsets).astype(dtype)


@op("RandomPermutation", form=sampling_forms.PERMUTATION)
def permutation(key: Any, *, shape: Shape, axis: int) -> Any:
    """The flat positions of a tensor of `shape`, with each lane along `axis` shuffled alone."""
    positions = jnp.arange(np.prod(shape, dtype=int)).reshape(shape)
    return jax.random.permutation(_key(key), positions, axis, independent=True)


@op("RandomChoice", form=sampling_forms.CHOICE)
def choice(key: Any, p: Any, *, shape: Shape, replace: bool) -> Any:
    return jax.random.choice(_key(key), len(p), shape, replace, at_least_float32(p)).astype(int)


@op("RandomPoisson")
def poisson(key: Any, lam: Any, *, shape: Shape) -> Any:
    # A traced check raises only once the program has ended, and no draw of inf is ever accepted.
    return jax.random.poisson(_key(key), jnp.where(jnp.isfinite(lam), lam, 0), shape, int)


@op("RandomBinomial")
def binomial(key: Any, n: Any, p: Any, *, shape: Shape) -> Any:
    return jax.random.binomial(_key(key), n.astype(float), p.astype(float), shape).astype(int)


@op("RandomMultinomial")
def multinomial(key: Any, n: Any, p: Any, *, shape: Shape) -> Any:
    p = p.astype(float)
    p = p.at[..., -1].set(jnp.maximum(1 - p[..., :-1].sum(-1), 0))
    # Broadcast by hand, since versions of JAX disagree on whether `shape` has the outcomes' axis.
    n, p = jnp.broadcast_to(n.astype(float), shape), jnp.broadcast_to(p, (*shape, p.shape[-1]))
    return jax.random.multinomial(_key(key), n, p).astype(int)


@op("RandomLogGamma", None, lambda g, a, out: g * _log_gamma_slope(a, out))
def log_gamma(key: Any, a: Any, *, shape: Shape) -> Any:
    """Logarithms of gamma draws, which do not underflow when the shape `a` is small."""
    a = at_least_float32(a)
    return jax.random.loggamma(_key(key), a, shape, a.dtype)


def _quantile_slope(a: Any, y: Any) -> Any:
    """dy/da at a fixed quantile, where `exp(y)` has the gamma distribution of shape `a`.

    It is the integral of the score `t - digamma(a)` over a tail, divided by the density at `y`.
    The tail that leads away from the mode is integrated, by the double-exponential rule.
    """
    step = 0.125
    grid = np.arange(-3.5, 4.5, step)
    nodes = np.exp(grid - np.exp(-grid))
    weights = (step * nodes * (1 + np.exp(-grid))).astype(y.dtype)
    a, y = a[..., None], y[..., None]
    x = jnp.exp(y)
    upper = x > a + 1
    decay = jnp.where(upper, x - a, jnp.maximum(a - x, 0)) + jnp.minimum(a, jnp.sqrt(a))
    width = jax.lax.stop_gradient(1 / decay)
    distance = width * nodes.astype(y.dtype)
    offset = jnp.where(upper, jnp.log1p(distance), -distance)
    density = jnp.exp(a * offset - x * jnp.expm1(offset))
    jacobian = width * jnp.where(upper, 1 / (1 + distance), -1)
    return jnp.sum(weights * jacobian * density * (y - digamma(a) + offset), -1)


@op(
    "LogGammaSlope",
    lambda g, a, y, partials: g * _log_gamma_slope(a, y, partials=(0, *partials)),
    lambda g, a, y, partials: g * _log_gamma_slope(a, y, partials=(*partials, 1)),
)
def _log_gamma_slope(a: Any, y: Any, *, partials: tuple[int, ...] = ()) -> Any:
    return functools.reduce(partial_derivative, partials, _quantile_slope)(a.astype(y.dtype), y)
