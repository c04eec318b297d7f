"""Circular and hyperbolic functions."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import elementwise
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops.either_library import barrier, vectorized
from autotape.ops.elementwise.casts import floating
from autotape.ops.elementwise.complex_limits import complex_limits, on_its_side
from autotape.ops.elementwise.kinks import past_kink
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import inexact_kernel, real_kernel
from autotape.runtime.tensor import Tensor, spec_of


@elementwise("Sin", lambda g, x: g * cos(x), form=families.analytic(np.sin), smooth=True)
def sin(x: Any, /) -> Any:
    """The elementwise sine.

    Args:
        x: Angles in radians.

    >>> at.sin([0.0, 1.0]).tolist()
    [0.0, 0.841...]
    """
    return jnp.sin(x)


@elementwise("Cos", lambda g, x: -g * sin(x), form=families.analytic(np.cos), smooth=True)
def cos(x: Any, /) -> Any:
    """The elementwise cosine.

    Args:
        x: Angles in radians.

    >>> at.cos([0.0, 1.0]).tolist()
    [1.0, 0.540...]
    """
    return jnp.cos(x)


def _tan_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    # Far from the real axis, 1 + tan(x)**2 rounds to 0.
    return g * (_tanh_slope(_times_i(x)) if spec_of(x).is_complex else 1 + out * out)


@elementwise("Tan", _tan_gradient, form=families.analytic(np.tan))
def tan(x: Any, /) -> Any:
    """The elementwise tangent."""
    return jnp.tan(x)


@elementwise("Tanh", lambda g, x: g * _tanh_slope(x), form=families.analytic(np.tanh), smooth=True)
@complex_limits(np.tanh)
def tanh(x: Any, /) -> Any:
    """The elementwise hyperbolic tangent.

    Args:
        x: Real or complex values.

    >>> at.tanh([0.0, 1.0]).tolist()
    [0.0, 0.761...]
    """
    return jnp.tanh(x)


def _numpy_tanh_slope(x: Any) -> Any:
    rising = np.exp(x)
    root = np.reciprocal(rising + np.reciprocal(rising))
    root = root + root
    return root * root


@elementwise(
    "TanhSlope",
    lambda g, x: g * _tanh_curvature(x),
    form=families.floating(vectorized("tanh_slope", _numpy_tanh_slope), "f", passes=5),
    smooth=True,
)
def _tanh_slope(x: Any, /) -> Any:
    # 1 - tanh(x)**2 rounds to 0 in the tails.
    decay = jnp.exp(-2 * jnp.where(x.real < 0, -x, x))
    return 4 * decay / jnp.square(1 + decay)


def _third_derivative_of_tanh(x: Tensor) -> Tensor:
    slope = _tanh_slope(x)
    return slope * (4 - 6 * slope)


@elementwise(
    "TanhCurvature",
    lambda g, x: g * _third_derivative_of_tanh(x),
    form=families.floating(
        vectorized("tanh_curvature", lambda x: _numpy_tanh_slope(x) * np.tanh(x) * -2), "f"
    ),
    smooth=True,
)
def _tanh_curvature(x: Any, /) -> Any:
    return _tanh_slope.op.kernel(x) * tanh.op.kernel(x) * -2  # type: ignore[attr-defined]


@elementwise("Sinh", lambda g, x: g * cosh(x), form=families.analytic(np.sinh))
@complex_limits(np.sinh)
def sinh(x: Any, /) -> Any:
    """The elementwise hyperbolic sine."""
    return jnp.sinh(x)


@elementwise("Cosh", lambda g, x: g * sinh(x), form=families.analytic(np.cosh))
@complex_limits(np.cosh)
def cosh(x: Any, /) -> Any:
    """The elementwise hyperbolic cosine."""
    return jnp.cosh(x)


@elementwise("Asin", lambda g, x: g * _asin_slope(x), form=families.analytic(np.asin))
def asin(x: Any, /) -> Any:
    """The elementwise inverse sine."""
    return on_its_side(jnp.asin, x)


@elementwise("Acos", lambda g, x: -g * _asin_slope(x), form=families.analytic(np.acos))
@complex_limits(np.arccos)
def acos(x: Any, /) -> Any:
    """The elementwise inverse cosine."""
    return on_its_side(jnp.acos, x)


@elementwise("AsinSlope", lambda g, x, out: g * (x * out * out * out), form=families.floating())
@inexact_kernel
def _asin_slope(x: Any, /) -> Any:
    xp = namespace(x)
    if x.dtype.kind != "c":
        return 1 / xp.sqrt((1 - x) * (1 + x))
    # Built by parts, since the sign of a zero imaginary part picks the side of the branch cut.
    below, above = jax.lax.complex(1 - x.real, -x.imag), jax.lax.complex(1 + x.real, x.imag)
    return 1 / (on_its_side(jnp.sqrt, below) * on_its_side(jnp.sqrt, above))


@elementwise("Atan", lambda g, x: g * _atan_slope(x), form=families.analytic(np.atan))
def atan(x: Any, /) -> Any:
    """The elementwise inverse tangent."""
    return jnp.atan(x)


@elementwise(
    "AtanSlope",
    lambda g, x, out: g * (where(out == 0, 0, x) * out * out * -2),
    form=families.floating(),
)
@inexact_kernel
def _atan_slope(x: Any, /) -> Any:
    return 1 / ((x - 1j) * (x + 1j) if x.dtype.kind == "c" else 1 + x * x)


def _asinh_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (_asin_slope(_times_i(x)) if spec_of(x).is_complex else _direction(1.0, x))


@elementwise("TimesI", lambda g: _times_i(g))
def _times_i(x: Any, /) -> Any:
    # Unlike x * 1j, it keeps the signs of zeros.
    return jax.lax.complex(-x.imag, x.real)


@elementwise("Asinh", _asinh_gradient, form=families.analytic(np.asinh))
@complex_limits(np.arcsinh)
def asinh(x: Any, /) -> Any:
    """The elementwise inverse hyperbolic sine."""
    if not jnp.iscomplexobj(x):
        return jnp.asinh(x)
    is_left = jnp.signbit(x.real)  # Its cuts are on the imaginary axis.
    out = jnp.asinh(jnp.where(is_left, -x, x))
    return jnp.where(is_left, -out, out)


@elementwise("Acosh", lambda g, x: g * _acosh_slope(x), form=families.analytic(np.acosh))
@complex_limits(np.arccosh)
def acosh(x: Any, /) -> Any:
    """The elementwise inverse hyperbolic cosine."""
    return on_its_side(jnp.acosh, x)


@elementwise(
    "AcoshSlope",
    lambda g, x, out: -g * (where(out == 0, 0, x) * out * out * out),
    form=families.floating(),
)
@inexact_kernel
def _acosh_slope(x: Any, /) -> Any:
    xp = namespace(x)
    if x.dtype.kind != "c":
        return 1 / (xp.sqrt(x - 1) * xp.sqrt(x + 1))
    below, above = jax.lax.complex(x.real - 1, x.imag), jax.lax.complex(x.real + 1, x.imag)
    return 1 / (on_its_side(jnp.sqrt, below) * on_its_side(jnp.sqrt, above))


@elementwise("Atanh", lambda g, x: g * _atanh_slope(x), form=families.analytic(np.atanh))
@complex_limits(np.arctanh)
def atanh(x: Any, /) -> Any:
    """The elementwise inverse hyperbolic tangent."""
    return jnp.atanh(x)


@elementwise("AtanhSlope", lambda g, x, out: g * (x * out * out * 2), form=families.floating())
@inexact_kernel
def _atanh_slope(x: Any, /) -> Any:
    return 1 / ((1 - x) * (1 + x))


def _over_radius(value: Tensor, x: Tensor, y: Tensor) -> Tensor:
    radius = hypot(x, y)
    return value / where(radius == 0, math.inf, radius)


@elementwise(
    "Hypot",
    lambda g, x, y, out: past_kink(g * _direction(x, y), g, out, x),
    lambda g, x, y, out: past_kink(g * _direction(y, x), g, out, y),
    form=families.floating(np.hypot, weak=False),
)
@real_kernel
def hypot(x: Any, y: Any, /) -> Any:
    """Elementwise `sqrt(x**2 + y**2)` without overflow. Its gradient at the origin is 0."""
    return jnp.hypot(x, y)


@elementwise(
    "Direction",
    lambda g, x, y: g * (_over_radius(_direction(y, x), x, y) * _direction(y, x)),
    lambda g, x, y, out: -g * (_over_radius(_direction(y, x), x, y) * out),
    form=families.floating(weak=False),
)
@real_kernel
def _direction(x: Any, y: Any, /) -> Any:
    """`x / hypot(x, y)`, and 0 at the origin."""
    xp = namespace(x)
    x, y = (xp.clip(v, jnp.finfo(v.dtype).min / 2, jnp.finfo(v.dtype).max / 2) for v in (x, y))
    radius = xp.hypot(x, y)
    return x / xp.where(radius == 0, 1, radius)


@elementwise(
    "Atan2Slope",
    lambda g, x, y, out: g * (_atan2_slope(y, x) - out) * (_atan2_slope(y, x) + out),
    lambda g, x, y, out: g * (out * _atan2_slope(y, x) * -2),
    form=families.floating(weak=False),
)
@real_kernel
def _atan2_slope(x: Any, y: Any, /) -> Any:
    """`x / (x**2 + y**2)`, and 0 at the origin."""
    xp = namespace(x)
    radius = xp.hypot(x, y)
    slope = barrier(x / radius) / radius
    return xp.where((radius == 0) | xp.isinf(radius), 0, slope)


@elementwise(
    "Atan2",
    lambda g, y, x: g * _atan2_slope(x, y),
    lambda g, y, x: -g * _atan2_slope(y, x),
    form=families.floating(np.atan2),
)
@real_kernel
def atan2(y: Any, x: Any, /) -> Any:
    """The angle of the point `(x, y)`, from -pi to pi. Its gradient at the origin is 0."""
    return jnp.atan2(y, x)


def deg2rad(x: Any, /) -> Tensor:
    """Degrees as radians."""
    return floating(x) * (math.pi / 180)


def rad2deg(x: Any, /) -> Tensor:
    """Radians as degrees."""
    return floating(x) * (180 / math.pi)
