"""Elementwise activations."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import elementwise
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ops.arguments import one_axis
from autotape.ops.axes import span
from autotape.ops.either_library import complementary_erf, log1p_exp, logistic, vectorized
from autotape.ops.elementwise.arithmetic import abs, reciprocal
from autotape.ops.elementwise.casts import floating, real_floats, widened
from autotape.ops.elementwise.comparison import isinf
from autotape.ops.elementwise.exponential import exp, expm1
from autotape.ops.elementwise.selection import masked, where
from autotape.ops.elementwise.trigonometric import tanh
from autotape.ops.float_kernels import real_kernel
from autotape.runtime.tensor import Tensor

# Beyond these, exp(-x) and exp(-x**2 / 2) are 0 in float64.
_EXPONENTIAL_TAIL = 800.0
_GAUSSIAN_TAIL = 40.0

_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _bounded(x: Tensor, limit: float) -> Tensor:
    """`x`, held where a slope has reached its limit, so that no product in it is 0 * inf."""
    x = widened(x)
    return where(x < -limit, -limit, where(x > limit, limit, x))


def _between(g: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return where((x <= low) | (x >= high), 0, g)


@elementwise(
    "Relu",
    lambda g, out: _where_positive(g, out),
    form=families.arithmetic(lambda x: np.maximum(x, 0), "iuf", passes=1),
    rectifies=True,
)
def relu(x: Any, /) -> Any:
    """Elementwise `max(x, 0)`. Its gradient at 0 is 0.

    Args:
        x: Real values.

    >>> at.nn.relu([-1.0, 2.0])
    Tensor([0., 2.], shape=(2,), dtype=float32)
    """
    return jax.nn.relu(x)


_WHERE_POSITIVE = families.custom(
    lambda x, y: rules.strong(x, rules.broadcast_shape(x.shape, y.shape), "f"),
    lambda x, y: masked(x, ~(y <= 0)),
    passes=3,
    is_formula=True,
    batched=families.same_attrs,
)


@elementwise(
    "WherePositive", lambda g, y: _where_positive(g, y), form=_WHERE_POSITIVE, rectifies=True
)
def _where_positive(x: Any, y: Any, /) -> Any:
    return jnp.where(y <= 0, 0, x)


@elementwise(
    "Sigmoid",
    lambda g, x: g * sigmoid_slope(x),
    form=families.floating(logistic, "f", passes=4),
    smooth=True,
)
def sigmoid(x: Any, /) -> Any:
    """Elementwise `1 / (1 + exp(-x))`.

    Args:
        x: Logits.

    >>> at.nn.sigmoid([0.0, 1.0]).tolist()
    [0.5, 0.731...]
    """
    return jax.nn.sigmoid(x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float))


def _numpy_sigmoid_slope(x: Any) -> Any:
    rising = np.exp(x)
    return 1 / (rising + 2 + 1 / rising)


@elementwise(
    "SigmoidSlope",
    lambda g, x, out: -g * out * tanh(x * 0.5),
    form=families.floating(vectorized("logistic_slope", _numpy_sigmoid_slope), "f"),
    smooth=True,
)
def sigmoid_slope(x: Any, /) -> Any:
    # s * (1 - s) rounds to 0 in the upper tail.
    decay = jnp.exp(-jnp.where(x.real < 0, -x, x))
    return decay / jnp.square(1 + decay)


@elementwise("Relu6", lambda g, x: _between(g, x, 0, 6), form=families.floating(), rectifies=True)
@real_kernel
def relu6(x: Any, /) -> Any:
    """`x` limited to `[0, 6]`. Its gradient at both kinks is 0."""
    return namespace(x).clip(x, 0, 6)


@elementwise(
    "HardTanh", lambda g, x: _between(g, x, -1, 1), form=families.floating(), rectifies=True
)
@real_kernel
def hard_tanh(x: Any, /) -> Any:
    """`x` limited to `[-1, 1]`. Its gradient at both kinks is 0."""
    return namespace(x).clip(x, -1, 1)


@elementwise(
    "HardSigmoid", lambda g, x: _between(g / 6, x, -3, 3), form=families.floating(), rectifies=True
)
@real_kernel
def hard_sigmoid(x: Any, /) -> Any:
    """Elementwise `relu6(x + 3) / 6`. Its gradient at both kinks is 0."""
    return namespace(x).clip(x + 3, 0, 6) / 6


@elementwise(
    "SparseSigmoid",
    lambda g, x: _between(g * 0.5, x, -1, 1),
    form=families.floating(),
    rectifies=True,
)
@real_kernel
def sparse_sigmoid(x: Any, /) -> Any:
    """`(x + 1) / 2` limited to `[0, 1]`. Its gradient at both kinks is 0."""
    return namespace(x).clip(x + 1, 0, 2) / 2


@elementwise("SparsePlus", lambda g, x: g * sparse_sigmoid(x), form=families.floating())
@real_kernel
def sparse_plus(x: Any, /) -> Any:
    """0 below -1, `x` above 1, and `(x + 1)**2 / 4` between."""
    xp = namespace(x)
    return xp.where(x >= 1, x, xp.square(xp.maximum(x + 1, 0)) / 4)


@elementwise(
    "HardSilu",
    lambda g, x: g * where(x >= 3, 1, where(x <= -3, 0, x / 3 + 0.5)),
    form=families.floating(),
    smooth=True,
)
@real_kernel
def hard_silu(x: Any, /) -> Any:
    """Elementwise `x * hard_sigmoid(x)`. Its gradient is 0 at -3 and 1 at 3."""
    xp = namespace(x)
    return xp.where(x <= -3, 0, x * (xp.minimum(x + 3, 6) / 6))


@elementwise(
    "LeakyRelu",
    lambda g, x, y: where(x > 0, g, g * y),
    lambda g, x: g * where(x > 0, 0, x),
    form=families.floating(),
    smooth=True,
)
@real_kernel
def _leaky_relu(x: Any, y: Any, /) -> Any:
    xp = namespace(x)
    return xp.where(x > 0, x, xp.where((y == 0) & (x < 0), 0, x * y))


def leaky_relu(x: Any, /, negative_slope: Any = 0.01) -> Tensor:
    """`x` above 0, and `negative_slope * x` elsewhere. Its gradient at 0 is `negative_slope`.

    Args:
        x, negative_slope: Real values, and the slope below 0.

    >>> at.nn.leaky_relu([-1.0, 2.0], 0.5)
    Tensor([-0.5,  2. ], shape=(2,), dtype=float32)
    """
    return _leaky_relu(x, negative_slope)


_lower_expm1 = vectorized("lower_expm1", np.expm1)


@elementwise(
    "EluSlope",
    lambda g, x, out: where(x > 0, 0, g * out),
    lambda g, x: where(x > 0, 0, g * exp(where(x > 0, 0, x))),
    form=families.floating(),
    smooth=True,
)
@real_kernel
def _elu_slope(x: Any, y: Any, /) -> Any:
    xp = namespace(x)
    return xp.where(x > 0, 1, y * xp.exp(x))


@elementwise(
    "Elu",
    lambda g, x, y: g * _elu_slope(widened(x), y),
    lambda g, x: g * expm1(where(x > 0, 0, x)),
    form=families.floating(lambda x, y: np.where(x > 0, x, y * _lower_expm1(x))),
    smooth=True,
)
@real_kernel
def _elu(x: Any, y: Any, /) -> Any:
    return jnp.where(x > 0, x, y * jnp.expm1(x))


def elu(x: Any, /, alpha: Any = 1.0) -> Tensor:
    """`x` above 0, and `alpha * expm1(x)` elsewhere. Its gradient at 0 is `alpha`."""
    return _elu(x, alpha)


def selu(x: Any, /) -> Tensor:
    """`elu`, with the constants that keep the mean at 0 and the variance at 1."""
    return _elu(x, _SELU_ALPHA) * _SELU_SCALE


def celu(x: Any, /, alpha: Any = 1.0) -> Tensor:
    """`x` above 0, and `alpha * expm1(x / alpha)` elsewhere."""
    x = real_floats("celu", x)
    positive, saturated = x > 0, x / alpha == -math.inf
    curve = expm1(where(positive | saturated, 0, x) / alpha)
    return where(positive, x, where(saturated, -1, curve) * alpha)


@elementwise("Softplus", lambda g, x: g * sigmoid(x), form=families.floating(), smooth=True)
@real_kernel
def softplus(x: Any, /) -> Any:
    """Elementwise `log(1 + exp(x))`.

    Args:
        x: Real values. Large ones do not overflow.

    >>> at.nn.softplus([0.0, 1000.0]).tolist()
    [0.693..., 1000.0]
    """
    return log1p_exp(x)


@elementwise(
    "LogSigmoid",
    lambda g, x: g * sigmoid(-x),
    form=families.floating(lambda x: -log1p_exp(-x)),
    smooth=True,
)
@real_kernel
def log_sigmoid(x: Any, /) -> Any:
    """Elementwise `log(sigmoid(x))`."""
    return jax.nn.log_sigmoid(x)


def _silu_curvature(x: Tensor) -> Tensor:
    return sigmoid_slope(x) * (2 - x * tanh(x * 0.5))


def _slope_of_silu(x: Any) -> Any:
    x = namespace(x).clip(x, -_EXPONENTIAL_TAIL, _EXPONENTIAL_TAIL)
    return logistic(x) * (1 + x * logistic(-x))


@elementwise(
    "SiluSlope",
    lambda g, x: g * _silu_curvature(_bounded(x, _EXPONENTIAL_TAIL)),
    form=families.floating(vectorized("silu_slope", _slope_of_silu), "f"),
    smooth=True,
)
def _silu_slope(x: Any, /) -> Any:
    return _slope_of_silu(x)


def _value_of_silu(x: Any) -> Any:
    return namespace(x).maximum(x, -_EXPONENTIAL_TAIL) * logistic(x)


@elementwise(
    "Silu",
    lambda g, x: g * _silu_slope(widened(x)),
    form=families.floating(vectorized("silu", _value_of_silu)),
    smooth=True,
)
@real_kernel
def silu(x: Any, /) -> Any:
    """Elementwise `x * sigmoid(x)`.

    Args:
        x: Real values.

    >>> at.nn.silu([0.0, 1.0]).tolist()
    [0.0, 0.731...]
    """
    return _value_of_silu(x)


def _mish_slope(x: Tensor) -> Tensor:
    soft = softplus(x)
    return tanh(soft) + x * sigmoid(x) * sigmoid_slope(soft * 2) * 4


@elementwise(
    "Mish",
    lambda g, x: g * _mish_slope(_bounded(x, _EXPONENTIAL_TAIL)),
    form=families.floating(),
    smooth=True,
)
@real_kernel
def mish(x: Any, /) -> Any:
    """Elementwise `x * tanh(softplus(x))`."""
    xp = namespace(x)
    return xp.maximum(x, -_EXPONENTIAL_TAIL) * xp.tanh(log1p_exp(x))


def _normal_cdf(x: Any) -> Any:
    return complementary_erf(x * -math.sqrt(0.5)) / 2


def _gelu_curvature(x: Tensor) -> Tensor:
    return exp(x * x * -0.5) * (2 - x * x) * _NORMAL_PEAK


def _slope_of_gelu(x: Any) -> Any:
    x = namespace(x).clip(x, -_GAUSSIAN_TAIL, _GAUSSIAN_TAIL)
    return _normal_cdf(x) + x * namespace(x).exp(x * x * -0.5) * _NORMAL_PEAK


@elementwise(
    "GeluSlope",
    lambda g, x: g * _gelu_curvature(_bounded(x, _GAUSSIAN_TAIL)),
    form=families.floating(vectorized("gelu_slope", _slope_of_gelu), "f"),
    smooth=True,
)
def _gelu_slope(x: Any, /) -> Any:
    return _slope_of_gelu(x)


def _value_of_gelu(x: Any) -> Any:
    return namespace(x).maximum(x, -_GAUSSIAN_TAIL) * _normal_cdf(x)


@elementwise(
    "Gelu",
    lambda g, x: g * _gelu_slope(widened(x)),
    form=families.floating(vectorized("gelu", _value_of_gelu)),
    smooth=True,
)
@real_kernel
def _gelu(x: Any, /) -> Any:
    return _value_of_gelu(x)


def _gelu_logit(x: Any) -> Any:
    """The approximation's `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which keeps the lower tail."""
    return x * (_GELU_LINEAR + _GELU_CUBIC * (x * x))


def _gelu_logit_slope(x: Any) -> Any:
    return _GELU_LINEAR + 3 * _GELU_CUBIC * (x * x)


def _approximate_gelu_curvature(x: Tensor) -> Tensor:
    logit, slope = _gelu_logit(x), _gelu_logit_slope(x)
    bend = 2 * slope + 6 * _GELU_CUBIC * (x * x) - x * slope * slope * tanh(logit * 0.5)
    return sigmoid_slope(logit) * bend


def _slope_of_approximate_gelu(x: Any) -> Any:
    x = namespace(x).clip(x, -_GAUSSIAN_TAIL, _GAUSSIAN_TAIL)
    logit = _gelu_logit(x)
    return logistic(logit) * (1 + x * _gelu_logit_slope(x) * logistic(-logit))


@elementwise(
    "ApproximateGeluSlope",
    lambda g, x: g * _approximate_gelu_curvature(_bounded(x, _GAUSSIAN_TAIL)),
    form=families.floating(vectorized("approximate_gelu_slope", _slope_of_approximate_gelu), "f"),
    smooth=True,
)
@real_kernel
def _approximate_gelu_slope(x: Any, /) -> Any:
    return _slope_of_approximate_gelu(x)


def _value_of_approximate_gelu(x: Any) -> Any:
    return namespace(x).maximum(x, -_GAUSSIAN_TAIL) * logistic(_gelu_logit(x))


@elementwise(
    "ApproximateGelu",
    lambda g, x: g * _approximate_gelu_slope(widened(x)),
    form=families.floating(vectorized("approximate_gelu", _value_of_approximate_gelu)),
    smooth=True,
)
@real_kernel
def _approximate_gelu(x: Any, /) -> Any:
    return _value_of_approximate_gelu(x)


def gelu(x: Any, /, approximate: bool = True) -> Tensor:
    """`x` times the normal distribution function of `x`, or by default its tanh approximation.

    Args:
        x: Real values.
        approximate: False gives the exact function, which is PyTorch's default.

    >>> at.nn.gelu([0.0, 1.0]).tolist()
    [0.0, 0.841...]
    """
    if isinstance(approximate, str):
        raise InvalidArgumentError(f"gelu got approximate={approximate!r}. Pass True or False.")
    return _approximate_gelu(x) if approximate else _gelu(x)


@elementwise("SoftSign", lambda g, x: g * reciprocal(1 + abs(x)) ** 2, form=families.floating())
@real_kernel
def soft_sign(x: Any, /) -> Any:
    """Elementwise `x / (1 + abs(x))`."""
    xp = namespace(x)
    # Held where the result is already 1, so that infinity gives 1 too
    x = xp.clip(x, -1e30, 1e30)
    return x / (1 + xp.abs(x))


def _x_over_root_cubed(x: Tensor, inverse_root: Tensor) -> Tensor:
    return where(isinf(x), 0, x) * inverse_root * inverse_root * inverse_root


@elementwise(
    "SquareplusInverseRoot",
    lambda g, x, out: -g * _x_over_root_cubed(x, out),
    lambda g, out: g * out**3 * -0.5,
    form=families.floating(weak=False),
)
@real_kernel
def _inverse_root(x: Any, y: Any, /) -> Any:
    xp = namespace(x)
    return 1 / xp.hypot(x, xp.sqrt(y))


@elementwise(
    "SquareplusSlope",
    lambda g, x, y: g * (y * _inverse_root(x, y) ** 3 * 0.5),
    lambda g, x, y: g * _x_over_root_cubed(x, _inverse_root(x, y)) * -0.25,
    form=families.floating(weak=False),
)
@real_kernel
def _squareplus_slope(x: Any, y: Any, /) -> Any:
    xp = namespace(x)
    root = xp.hypot(x, xp.sqrt(y))
    lower = xp.where(y == 0, 0, y / (2 * root * (root + xp.abs(x))))
    return xp.where(x > 0, 1 - lower, lower)


@elementwise(
    "Squareplus",
    lambda g, x, y: g * _squareplus_slope(x, y),
    lambda g, x, y: g * _inverse_root(x, y) * 0.25,
    form=families.floating(weak=False),
)
@real_kernel
def _squareplus(x: Any, y: Any, /) -> Any:
    xp = namespace(x)
    # The sum in the definition cancels in the lower tail.
    excess = y / (xp.hypot(x, xp.sqrt(y)) + xp.abs(x)) / 2
    return xp.maximum(x, 0) + xp.where(y == 0, 0, excess)


def squareplus(x: Any, /, b: Any = 4) -> Tensor:
    """Elementwise `(x + sqrt(x**2 + b)) / 2`, for `b >= 0`."""
    return _squareplus(x, b)


@elementwise("Log1mexpSlope", lambda g, out: -(g * out) * (1 + out), form=families.floating())
@real_kernel
def _log1mexp_slope(x: Any, /) -> Any:
    return 1 / namespace(x).expm1(x)


@elementwise("Log1mexp", lambda g, x: g * _log1mexp_slope(x), form=families.floating())
@real_kernel
def log1mexp(x: Any, /) -> Any:
    """Elementwise `log(1 - exp(-x))`, for `x >= 0`."""
    xp = namespace(x)
    return xp.where(x < math.log(2), xp.log(-xp.expm1(-x)), xp.log1p(-xp.exp(-x)))


def glu(x: Any, /, axis: int = -1) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second half."""
    x = floating(x)
    axis = one_axis("glu", axis, x.ndim)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise InvalidArgumentError(
            f"glu cannot halve axis {axis} of {x.shape}. Make its size even."
        )
    return span(x, axis, None, half) * sigmoid(span(x, axis, half, None))
