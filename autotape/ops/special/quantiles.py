"""The inverses of the distribution functions in `tails.py`."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autotape.gradients.core_ops import broadcast_to
from autotape.gradients.declare import op
from autotape.ops.elementwise.casts import identity, like, widened
from autotape.ops.elementwise.exponential import exp
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import real_kernel
from autotape.ops.special import tails
from autotape.ops.special.fractions import beta_fraction_kernel, gamma_fraction_kernel, peak_kernel
from autotape.runtime.tensor import Tensor
from autotape.tape import Tape

Function = Callable[..., Any]
_MAX_STEPS = 100


def _solved(logs: Function, start: Any, q: Any, upper: Any, size: Any, damped: Any) -> Any:
    """The point beyond which the mass is `q`, on an axis along which the density is log-concave.

    `logs(u)` gives the logarithms of the density and of one tail, and whether that is the upper.
    The logarithm of either tail is then concave, so Newton's method converges from anywhere.
    Its rounding error grows with `size`.
    """
    target, sign = jnp.log(jnp.where(q == 0, 0.5, q)), jnp.where(upper, -1, 1)
    eps = float(jnp.finfo(q.dtype).eps)
    tolerance = eps**0.6 + 64 * eps * size

    def step(state: tuple) -> tuple:
        count, u, _ = state
        density, tail, is_upper = logs(u)
        tail = jnp.where(is_upper == upper, tail, jnp.log(-jnp.expm1(tail)))
        change = sign * (target - tail) * jnp.exp(tail - density)
        change = jnp.where(damped & (change > 0), jnp.log1p(change), change)
        return count + 1, u + change, jnp.abs(target - tail) > tolerance

    state = 0, start, jnp.ones(start.shape, bool)
    _, u, unsolved = jax.lax.while_loop(lambda s: s[2].any() & (s[0] < _MAX_STEPS), step, state)
    u = jnp.where(unsolved, jnp.nan, u)
    return jnp.where((q == 0) & ~jnp.isnan(u), -sign * jnp.inf, u)


def _smaller_tail(q: Any, upper: bool) -> tuple[Any, Any]:
    return jnp.minimum(q, 1 - q), (q > 0.5) != upper


def _beta_log_odds(a: Any, b: Any, q: Any, upper: bool) -> Any:
    a, b, q = jnp.broadcast_arrays(a, b, q)
    peaks = peak_kernel(a) + peak_kernel(b) - peak_kernel(a + b)

    def logs(u: Any) -> tuple:
        density = peaks + a * (jnp.log1p(b / a) - jax.nn.softplus(-u))
        density += b * (jnp.log1p(a / b) - jax.nn.softplus(u))
        is_upper = u > jnp.log((a + 1) / (b + 1))
        near, far, u = (jnp.where(is_upper, y, x) for x, y in [(a, b), (b, a), (u, -u)])
        fraction = beta_fraction_kernel(near, far, jnp.exp(u))
        return density, density + fraction - jnp.log(near), is_upper

    return _solved(logs, jnp.log(a / b), *_smaller_tail(q, upper), jnp.minimum(a, b), damped=False)


def _implicit_rule(tail: Function, density: Function) -> Function:
    """Gives the gradients by `shapes` and by q, from `tail(*shapes, out) == q`."""

    def rule(g: Tensor, shapes: list, out: Tensor, upper: bool, wanted: Sequence[bool]) -> list:
        infinite = abs(out) == math.inf
        x = widened(where(infinite, 1, out))
        shapes = [identity(broadcast_to(like(shape, x), x.shape)) for shape in shapes]
        height = where(infinite, 0, density(*shapes, x))
        slopes = []
        if sources := list(itertools.compress(shapes, wanted)):
            with Tape() as tape:
                tape.watch(sources)
                mass = tail(*shapes, x, upper=upper, logged=False)
            slopes = tape.gradient(mass, sources)
        # At an end of the support, the quantile does not depend on the shapes.
        ends = [infinite | (height == math.inf) | ((height == 0) & (s == 0)) for s in slopes]
        g = -g if upper else g
        by_shape = (
            -g * where(end, 0, slope / where(end, 1, height))
            for slope, end in zip(slopes, ends, strict=True)
        )
        by_q = g / height if wanted[-1] else None
        return [*(next(by_shape) if want else None for want in wanted[:-1]), by_q]

    return rule


_beta_rule = _implicit_rule(tails.beta_tail, tails.beta_density)
_gamma_rule = _implicit_rule(tails.gamma_tail, tails.gamma_density)
_student_rule = _implicit_rule(tails.student_tail, lambda *xs: exp(tails.student_log_density(*xs)))


def _quantile(name: str, joint: Function) -> Callable[[Function], Callable[..., Tensor]]:
    return lambda kernel: op(name, joint=joint, elementwise=True)(real_kernel(kernel))


@_quantile(
    "BetaQuantile", lambda g, a, b, out, upper, wanted: _beta_rule(g, [a, b], out, upper, wanted)
)
def _beta_quantile(a: Any, b: Any, q: Any, *, upper: bool) -> Any:
    return jax.nn.sigmoid(_beta_log_odds(a, b, q, upper))


@_quantile(
    "GammaQuantile", lambda g, a, out, upper, wanted: _gamma_rule(g, [a], out, upper, wanted)
)
def _gamma_quantile(a: Any, q: Any, *, upper: bool) -> Any:
    a, q = jnp.broadcast_arrays(a, q)
    top = peak_kernel(a)

    def logs(u: Any) -> tuple:
        x = a * jnp.exp(u)
        density, is_upper = top + a * (u - jnp.expm1(u)), x > a + 1
        ratio = gamma_fraction_kernel(a, x, is_upper) - jnp.log(jnp.where(is_upper, x, a))
        return density, density + ratio, is_upper

    # The upper tail falls doubly exponentially in u, where a full step would go far too far.
    q, above = _smaller_tail(q, upper)
    return a * jnp.exp(_solved(logs, jnp.zeros_like(a), q, above, jnp.sqrt(a), damped=above))


@_quantile("StudentQuantile", lambda g, df, out, wanted: _student_rule(g, [df], out, False, wanted))
def student_quantile(df: Any, q: Any) -> Any:
    log_odds = _beta_log_odds(df / 2, jnp.full_like(df, 0.5), 2 * jnp.minimum(q, 1 - q), False)
    return jnp.sign(q - 0.5) * jnp.sqrt(df) * jnp.exp(-log_odds / 2)


def betaincinv(a: Any, b: Any, q: Any, /) -> Tensor:
    """The `x` at which `betainc(a, b, x)` is `q`."""
    return _beta_quantile(a, b, q, upper=False)


def betainccinv(a: Any, b: Any, q: Any, /) -> Tensor:
    """The `x` at which `betaincc(a, b, x)` is `q`."""
    return _beta_quantile(a, b, q, upper=True)


def gammaincinv(a: Any, q: Any, /) -> Tensor:
    """The `x` at which `gammainc(a, x)` is `q`."""
    return _gamma_quantile(a, q, upper=False)


def gammainccinv(a: Any, q: Any, /) -> Tensor:
    """The `x` at which `gammaincc(a, x)` is `q`."""
    return _gamma_quantile(a, q, upper=True)
