"""The regularised incomplete gamma functions."""

from typing import Any

import jax
import jax.numpy as jnp

from autotape.errors import UnimplementedError
from autotape.gradients.declare import elementwise
from autotape.ops.elementwise.exponential import log
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import real_kernel
from autotape.ops.special.gamma import gamma_sign, is_pole, log_gamma
from autotape.ops.special.polygamma import digamma
from autotape.runtime.tensor import Tensor


@elementwise("Gammainc", lambda g, a, x: g * _shape_slope(a, x), lambda g, a, x: g * _density(a, x))
@real_kernel
def gammainc(a: Any, x: Any, /) -> Any:
    """The regularised lower incomplete gamma function. In `a` it is differentiable once."""
    return jax.lax.igamma(*jnp.broadcast_arrays(a, x))


@elementwise(
    "Gammaincc", lambda g, a, x: -g * _shape_slope(a, x), lambda g, a, x: -g * _density(a, x)
)
@real_kernel
def gammaincc(a: Any, x: Any, /) -> Any:
    """`1 - gammainc(a, x)`, accurate for large `x`. In `a` it is differentiable once."""
    return jax.lax.igammac(*jnp.broadcast_arrays(a, x))


def _density_by_shape(g: Tensor, a: Tensor, x: Tensor) -> Tensor:
    density = _density(a, x)
    vanishes = density == 0
    return g * (density * (log(where(vanishes, 1, x)) - digamma(where(vanishes, 1, a))))


def _density_by_x(g: Tensor, a: Tensor, x: Tensor, out: Tensor) -> Tensor:
    origin = x == 0
    at_origin = _density(where(origin, a - 1, 1), where(origin, x, 1))
    return g * (where(origin, at_origin, out * ((a - 1) / where(origin, 1, x))) - out)


@elementwise("GammaDensity", _density_by_shape, _density_by_x)
@real_kernel
def _density(a: Any, x: Any, /) -> Any:
    """`x**(a - 1) * exp(-x) / gamma(a)`."""
    power = jnp.where((a == 1) & (x == 0), 0, (a - 1) * jnp.log(x))
    value = gamma_sign(a) * jnp.exp(power - x - log_gamma(a))
    return jnp.where(is_pole(a) | jnp.isposinf(x), 0, value)


def _refuse_second_order(g: Tensor) -> Tensor:
    raise UnimplementedError(
        "gammainc and gammaincc have no second derivative in a. Pass at.stop_gradient(a), or "
        "differentiate in a only once."
    )


@elementwise("GammaincShapeSlope", _refuse_second_order, _density_by_shape)
@real_kernel
def _shape_slope(a: Any, x: Any, /) -> Any:
    a, x = jnp.broadcast_arrays(a, x)
    return jnp.where(jnp.isposinf(x), 0, jax.lax.igamma_grad_a(a, jnp.where(jnp.isposinf(x), 1, x)))
