"""Arithmetic and powers, with broadcasting."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import add as add, cast
from autotape.gradients.declare import conj, elementwise
from autotape.ir.call import Call
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ir.forms.recipes import Recipe, traced
from autotape.ir.ranges import extremes
from autotape.ops.either_library import inverse_root
from autotape.ops.elementwise.casts import floating, like, widened
from autotape.ops.elementwise.complex_limits import complex_limits, on_its_side
from autotape.ops.elementwise.exponential import log
from autotape.ops.elementwise.kinks import past_kink
from autotape.ops.elementwise.selection import masked, where
from autotape.ops.fence import fence
from autotape.ops.float_kernels import real_kernel
from autotape.runtime.convert import checked_dtype
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, host_value, spec_of


@elementwise("Neg", lambda g: -g, holomorphic=False, form=families.arithmetic(operator.neg))
def negative(x: Any, /) -> Any:
    """Elementwise `-x`."""
    return jnp.negative(x)


@elementwise("Pos", lambda g: g, holomorphic=False, form=families.arithmetic(operator.pos))
def positive(x: Any, /) -> Any:
    """Elementwise `+x`."""
    return jnp.positive(x)


@elementwise(
    "Sub", lambda g: g, lambda g: -g, holomorphic=False, form=families.arithmetic(operator.sub)
)
def subtract(x: Any, y: Any, /) -> Any:
    """Elementwise `x - y`.

    Args:
        x, y: Broadcast together.

    >>> at.subtract([1.0, 2.0], 10)
    Tensor([-9., -8.], shape=(2,), dtype=float32)
    """
    return jnp.subtract(x, y)


_PRODUCT = families.arithmetic(operator.mul, "biufc")


def _numpy_product(call: Call) -> Callable[..., Any]:
    """XLA makes a product with booleans into a selection, in which False times NaN is 0."""
    is_mask = [spec.dtype.kind == "b" for spec in call.inputs]
    if not (any(is_mask) and call.outputs[0].inexact):
        return _PRODUCT.numpy(call)  # type: ignore[misc]
    return (lambda keep, x: masked(x, keep)) if is_mask[0] else masked


def _native_product(call: Call) -> Recipe | None:
    return traced(call, _numpy_product(call))


@elementwise(
    "Mul",
    lambda g, y: g * y,
    lambda g, x: g * x,
    form=_PRODUCT._replace(numpy=_numpy_product, native=_native_product),
    smooth=True,
    multiplies=True,
)
def multiply(x: Any, y: Any, /) -> Any:
    """Elementwise `x * y`.

    Args:
        x, y: Broadcast together.

    >>> at.multiply([1.0, 2.0], 10)
    Tensor([10., 20.], shape=(2,), dtype=float32)
    """
    return jnp.multiply(x, y)


@elementwise(
    "Div",
    lambda g, y: g / y,
    lambda g, y, out: -g * (out / y),
    form=families.analytic(operator.truediv),
)
def divide(x: Any, y: Any, /) -> Any:
    """Elementwise `x / y`.

    Args:
        x, y: Broadcast together. Integers give floats.

    >>> at.divide([1, 2], 4)
    Tensor([0.25, 0.5 ], shape=(2,), dtype=float32)
    """
    # Without the fences XLA turns x / y / y into x / (y * y), which overflows.
    return fence(jnp.true_divide(fence(x), y))


@elementwise(
    "Reciprocal", lambda g, out: -(g * out) * out, form=families.floating(np.reciprocal, "f")
)
def reciprocal(x: Any, /) -> Any:
    """Elementwise `1 / x`."""
    return fence(jnp.reciprocal(x))


@elementwise("FloorDiv", form=families.arithmetic(kinds="iuf"))
def floor_divide(x: Any, y: Any, /) -> Any:
    """Elementwise `x // y`. Not differentiable."""
    xp = namespace(x)
    out = xp.floor_divide(x, y)
    if not jnp.issubdtype(out.dtype, jnp.floating):
        return xp.where(y == 0, 0, out)
    ratio = xp.true_divide(x, y)
    special = xp.isinf(x) | xp.isinf(y) | (y == 0)
    return xp.where(special, ratio, xp.copysign(out, ratio))


@elementwise(
    "Mod",
    lambda g: g,
    lambda g, x, y: -g * floor_divide(x, y),
    form=families.arithmetic(kinds="iuf"),
)
def remainder(x: Any, y: Any, /) -> Any:
    """Elementwise `x % y`, with the sign of `y`."""
    xp = namespace(x)
    out = xp.remainder(x, y)
    return xp.copysign(out, y) if jnp.issubdtype(out.dtype, jnp.floating) else out


def divmod(x: Any, y: Any, /) -> tuple[Tensor, Tensor]:
    """`x // y` and `x % y`."""
    return floor_divide(x, y), remainder(x, y)


@elementwise(
    "Fmod",
    lambda g: g,
    lambda g, x, y: -g * (floor_divide(abs(x), abs(y)) * sign(x / y)),
    form=families.arithmetic(np.fmod, "f"),
)
def fmod(x: Any, y: Any, /) -> Any:
    """The elementwise remainder of division, with the sign of `x`."""
    return jnp.fmod(x, y)


@elementwise("Gcd")
def gcd(x: Any, y: Any, /) -> Any:
    """The elementwise greatest common divisor of integers."""
    return jnp.gcd(x, y)


@elementwise("Lcm")
def lcm(x: Any, y: Any, /) -> Any:
    """The elementwise least common multiple of integers."""
    return jnp.lcm(x, y)


@elementwise("Square", lambda g, x: g * x * 2, form=families.arithmetic(np.square), smooth=True)
def square(x: Any, /) -> Any:
    """Elementwise `x * x`.

    Args:
        x: Real or complex values.

    >>> at.square([-2.0, 3.0])
    Tensor([4., 9.], shape=(2,), dtype=float32)
    """
    return jnp.square(x)


@elementwise("Sqrt", lambda g, out: g / (out * 2), form=families.analytic(np.sqrt))
@complex_limits(np.sqrt)
def sqrt(x: Any, /) -> Any:
    """The elementwise square root.

    Args:
        x: Real or complex values. A negative real gives NaN.

    >>> at.sqrt([4.0, 9.0])
    Tensor([2., 3.], shape=(2,), dtype=float32)
    """
    return on_its_side(jnp.sqrt, x)


@elementwise(
    "Rsqrt",
    lambda g, x, out: g * (out / x) * -0.5,
    form=families.floating(inverse_root, weak=False, passes=2),
)
def rsqrt(x: Any, /) -> Any:
    """Elementwise `1 / sqrt(x)`.

    Args:
        x: Real or complex values. A negative real gives NaN.

    >>> at.rsqrt([4.0, 16.0])
    Tensor([0.5 , 0.25], shape=(2,), dtype=float32)
    """
    return jax.lax.rsqrt(x.astype(jnp.result_type(x, float)))


@elementwise("Cbrt", lambda g, out: g / (out * out * 3), form=families.floating(np.cbrt))
@real_kernel
def cbrt(x: Any, /) -> Any:
    """The elementwise real cube root."""
    return jnp.cbrt(x)


def _base_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # In half precision y - 1 would round, which changes the sign for a large even y.
    g = widened(g)
    x, y = like(x, g), like(y, g)
    # x**0 is constant, also at 0, where y * x**(y - 1) would be 0 * inf.
    power = _pow(x, where((y == 0) & (x == 0), 0, y - 1))
    if spec_of(g).is_complex:
        return g * (y * power)
    # Beyond this limit y is even, and so is y - 1 once it is rounded: the power has lost its sign.
    limit = 2 / float(jnp.finfo(g.dtype).eps)
    return g * (where(((y > limit) | (y <= -limit)) & (x < 0), -y, y) * power)


def _exponent_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    # Where the power is 0 its limit has slope 0, and out * log(x) would be 0 * inf.
    return g * (out * log(where((x == 0) | (out == 0), 1, like(x, g))))


@elementwise("Pow", _base_gradient, _exponent_gradient, form=families.floating(np.power, "f"))
def _pow(x: Any, y: Any, /) -> Any:
    power = jnp.power(x, y)
    if jnp.issubdtype(power.dtype, jnp.signedinteger):  # XLA's negative powers are garbage.
        return jnp.where((y < 0) & (jnp.abs(x) != 1), 0, power)
    if jnp.issubdtype(power.dtype, jnp.floating) and jnp.ndim(x) > jnp.ndim(y) == 0:
        # NumPy takes a square root for this exponent, which differs from `pow` at -inf and -0.
        root = jnp.where(x == 0, x * power, jnp.where(x < 0, math.nan, power))
        return jnp.where(y == 0.5, root, power)
    return power


def _repeated_product(x: Any, *, n: int) -> Any:
    return math.prod([x] * (n - 1), start=x)


@elementwise(
    "IntegerPow",
    lambda g, x, n: g * (n * (x if n == 2 else pow(x, n - 1))),
    form=families.arithmetic(_repeated_product, passes=2),
    smooth=True,
)
def _integer_pow(x: Any, *, n: int) -> Any:
    return jnp.power(x, n)


def pow(x: Any, y: Any, /) -> Tensor:
    """Elementwise `x ** y`.

    Args:
        x, y: The base and the exponent, broadcast together. If both are integers, a negative
            exponent raises, as in NumPy. One that ops computed gives the power's integer part.

    >>> at.power([2.0, 3.0], 2)
    Tensor([4., 9.], shape=(2,), dtype=float32)
    """
    # Products are several times faster than a power with a run-time exponent.
    if type(y) is int and 2 <= y <= 4:
        return _integer_pow(x, n=y)
    power = _pow(x, y)
    if power.dtype.kind in "iu" and power.size:
        exponents = host_value(to_tensor(y))
        if isinstance(exponents, np.ndarray | int) and extremes(exponents)[0] < 0:
            raise InvalidArgumentError(
                "An integer cannot be raised to a negative integer power. Make one of them a float."
            )
    return power


def float_power(x: Any, y: Any, /) -> Tensor:
    """Elementwise `x ** y`, in the widest float or complex dtype that is enabled."""
    x, y = to_tensor(x), to_tensor(y)
    dtype = checked_dtype(complex if spec_of(x).is_complex or spec_of(y).is_complex else float)
    return _pow(cast(x, dtype), cast(y, dtype))


def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial at `x`; `p` has its coefficients along the first axis, highest power first."""
    p, x = to_tensor(p), to_tensor(x)
    if p.ndim == 0:
        raise InvalidArgumentError("polyval got a scalar for p. Pass a list of coefficients.")
    total = where(False, x, 0)
    for power in range(p.shape[0]):
        total = (total * x if power else total) + p[power]
    return total


@elementwise(
    "Abs",
    lambda g, x: past_kink(g * sign(x), g, x, x),
    holomorphic=False,
    form=families.magnitude(operator.abs),
    smooth=True,
)
def abs(x: Any, /) -> Any:
    """The elementwise magnitude. Its gradient at 0 is 0.

    Args:
        x: Real or complex values.

    >>> at.abs([-2.0, 3 + 4j])
    Tensor([2., 5.], shape=(2,), dtype=float32)
    """
    return jnp.abs(x)


def fabs(x: Any, /) -> Tensor:
    """The elementwise magnitude, as a float."""
    return abs(floating(x))


def _sign_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    if not spec_of(x).is_complex:
        return where(False, g, 0)
    return where(x == 0, 0, (g - conj(g) * out * out) / (2 * where(x == 0, 1, abs(x))))


@elementwise(
    "Sign",
    _sign_gradient,
    holomorphic=False,
    form=families.arithmetic(np.sign, "iufc"),
    selects=True,
)
def sign(x: Any, /) -> Any:
    """Elementwise `x / abs(x)`, and 0 at 0.

    Args:
        x: Real or complex values.

    >>> at.sign([-2.0, 0.0, 3.0])
    Tensor([-1.,  0.,  1.], shape=(3,), dtype=float32)
    """
    return jnp.where(x == 0, jnp.zeros_like(x), jnp.sign(x))
