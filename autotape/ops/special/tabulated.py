"""Special functions whose values are SciPy's, and whose slopes are in a table of formulas."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special

from autotape.errors import UnimplementedError
from autotape.ops.elementwise.complex_parts import imag
from autotape.ops.elementwise.exponential import exp, log, log1p
from autotape.ops.elementwise.selection import where
from autotape.ops.elementwise.trigonometric import cos, sin
from autotape.ops.on_host import host_op
from autotape.ops.special.polygamma import digamma
from autotape.ops.special.removable import sinc
from autotape.ops.special.slope_kernels import elliptic_moment, faddeeva_derivative
from autotape.runtime.tensor import Tensor
from autotape.runtime.tensor_spec import TensorSpec

Slope = Callable[..., Any]  # Of the result, and then the operands
_DEGREE, _ROOT_PI = math.pi / 180, math.sqrt(math.pi)
_KERNELS: dict[str, Callable[..., Any]] = {
    "elliptic_moment": elliptic_moment,
    "faddeeva_derivative": faddeeva_derivative,
}


def value(name: str, *operands: Any) -> Tensor:
    """SciPy's function of that name. `"airy.1"` is the second result of `airy`."""
    return _tabulated(*operands, name=name)


def _moment_slopes(n: int | None = None, p: float | None = None) -> tuple[Slope, ...]:
    """Those of `elliptic_moment`, or of the function that is it for this `n` and `p`."""

    def by_angle(out: Any, phi: Any, m: Any, n: Any = n, p: Any = p) -> Any:
        square = sin(phi) * sin(phi)
        rest = (1 - m * square) ** (p - n)
        return rest if type(n) is int else rest * square**n

    def by_parameter(out: Any, phi: Any, m: Any, n: Any = n, p: Any = p) -> Any:
        return (n - p) * value("elliptic_moment", phi, m, n + 1, p)

    return by_angle, by_parameter


def _lowered(name: str, factor: Any, n: Any, *rest: Any) -> Any:
    """`factor` times a polynomial of degree `n - 1`, which is 0 if there is none."""
    return where(n == 0, 0.0, factor * value(name, where(n == 0, 1, n) - 1, *rest))


def _second_kind_slope(out: Any, n: Any, x: Any) -> Any:
    is_reflected = n < -1
    n, factor = where(is_reflected, -n - 2, where(n == -1, 0, n)), where(is_reflected, -2.0, 2.0)
    return _lowered("eval_gegenbauer", factor, n, 2.0, x)


def _box_cox_slope(logarithm: Any, power: Any) -> Any:
    """By the power. It has no special case at 0, where the function is a limit."""
    at_zero = logarithm == -math.inf
    logarithm = where(at_zero, 0.0, logarithm)
    slope = logarithm * logarithm * value("hyp1f1", 2.0, 3.0, power * logarithm) / 2
    return where(at_zero, where(at_zero, power, 1.0) ** -2, slope)


def _dawson_slope(out: Any, x: Any) -> Any:
    if x.dtype.kind == "c":
        return 1 - 2 * x * out
    return _ROOT_PI / 2 * imag(value("faddeeva_derivative", x + 0j, 1))


def _hankel_slope(name: str) -> Slope:
    return lambda out, v, z: (value(name, v - 1, z) - value(name, v + 1, z)) / 2


def _exponential_integral_slope(out: Any, n: Any, x: Any) -> Any:
    of_first = out * (1 + 1 / where(n < 1, x, 1.0))
    return -where(n < 1, of_first, value("expn", where(n < 1, 1, n) - 1, x))


# One formula for each operand. None, or none at the end, is for one with no derivative.
SLOPES: dict[str, Sequence[Slope | None]] = {
    "airy.0": [lambda out, x: value("airy.1", x)],
    "airy.1": [lambda out, x: x * value("airy.0", x)],
    "airy.2": [lambda out, x: value("airy.3", x)],
    "airy.3": [lambda out, x: x * value("airy.2", x)],
    "binom": [
        lambda out, n, k: out * (digamma(n + 1.0) - digamma(n - k + 1.0)),
        lambda out, n, k: out * (digamma(n - k + 1.0) - digamma(k + 1.0)),
    ],
    "boxcox": [lambda out, x, p: x ** (p - 1), lambda out, x, p: _box_cox_slope(log(x), p)],
    "boxcox1p": [
        lambda out, x, p: (1 + x) ** (p - 1),
        lambda out, x, p: _box_cox_slope(log1p(x), p),
    ],
    "cosdg": [lambda out, x: -_DEGREE * value("sindg", x)],
    "cosm1": [lambda out, x: -sin(x)],
    "cotdg": [lambda out, x: -_DEGREE * (1 + out * out)],
    "dawsn": [_dawson_slope],
    "ellipe": [lambda out, m: value("elliptic_moment", math.pi / 2, m, 1, 0.5) / -2],
    "ellipeinc": _moment_slopes(0, 0.5),
    "ellipj.0": [lambda out, u, m: value("ellipj.1", u, m) * value("ellipj.2", u, m)],
    "ellipj.1": [lambda out, u, m: -value("ellipj.0", u, m) * value("ellipj.2", u, m)],
    "ellipj.2": [lambda out, u, m: -m * value("ellipj.0", u, m) * value("ellipj.1", u, m)],
    "ellipj.3": [lambda out, u, m: value("ellipj.2", u, m)],
    "ellipk": [lambda out, m: value("elliptic_moment", math.pi / 2, m, 1, -0.5) / 2],
    "ellipkinc": _moment_slopes(0, -0.5),
    "elliptic_moment": _moment_slopes(),
    "erfi": [lambda out, x: 2 / _ROOT_PI * exp(x * x)],
    "eval_chebyt": [None, lambda out, n, x: _lowered("eval_chebyu", abs(n), abs(n), x)],
    "eval_chebyu": [None, _second_kind_slope],
    "eval_gegenbauer": [
        None,
        None,
        lambda out, n, a, x: _lowered("eval_gegenbauer", 2 * a, n, a + 1, x),
    ],
    "eval_genlaguerre": [
        None,
        None,
        lambda out, n, a, x: _lowered("eval_genlaguerre", -1, n, a + 1, x),
    ],
    "eval_hermite": [None, lambda out, n, x: _lowered("eval_hermite", 2 * n, n, x)],
    "eval_hermitenorm": [None, lambda out, n, x: _lowered("eval_hermitenorm", n, n, x)],
    "eval_jacobi": [
        None,
        None,
        None,
        lambda out, n, a, b, x: _lowered("eval_jacobi", (n + a + b + 1) / 2, n, a + 1, b + 1, x),
    ],
    "eval_laguerre": [None, lambda out, n, x: _lowered("eval_genlaguerre", -1, n, 1.0, x)],
    "eval_legendre": [
        None,
        lambda out, n, x: _lowered("eval_gegenbauer", 1, where(n <= -1, -n - 1, n), 1.5, x),
    ],
    "exp10": [lambda out, x: math.log(10) * out],
    "expn": [None, _exponential_integral_slope],
    "faddeeva_derivative": [lambda out, z, n: value("faddeeva_derivative", z, n + 1)],
    "fresnel.0": [lambda out, x: sin(math.pi / 2 * x * x)],
    "fresnel.1": [lambda out, x: cos(math.pi / 2 * x * x)],
    "hankel1": [None, _hankel_slope("hankel1")],
    "hankel2": [None, _hankel_slope("hankel2")],
    "hyp0f1": [None, lambda out, v, z: value("hyp0f1", v + 1, z) / v],
    "hyp1f1": [None, None, lambda out, a, b, z: a / b * value("hyp1f1", a + 1, b + 1, z)],
    "hyp2f1": [
        None,
        None,
        None,
        lambda out, a, b, c, z: a * b / c * value("hyp2f1", a + 1, b + 1, c + 1, z),
    ],
    "hyperu": [None, None, lambda out, a, b, x: -a * value("hyperu", a + 1, b + 1, x)],
    "inv_boxcox": [lambda out, y, p: out ** (1 - p)],
    "inv_boxcox1p": [lambda out, y, p: (1 + out) ** (1 - p)],
    "lambertw": [lambda out, z, k, tol: exp(-out) / (1 + out)],
    "sici.0": [lambda out, x: sinc(x / math.pi)],
    "sici.1": [lambda out, x: cos(x) / x],
    "sindg": [lambda out, x: _DEGREE * value("cosdg", x)],
    "spence": [lambda out, z: -value("hyp2f1", 1.0, 1.0, 2.0, 1 - z)],
    "tandg": [lambda out, x: _DEGREE * (1 + out * out)],
    "wofz": [lambda out, z: value("faddeeva_derivative", z, 1)],
    "wrightomega": [lambda out, z: out / (1 + out)],
}


def _gradient(
    g: Tensor, operands: Sequence[Tensor], out: Tensor, name: str, wanted: Sequence[bool]
) -> list[Any]:
    gradients: list[Any] = [None] * len(operands)
    for position in (position for position, is_wanted in enumerate(wanted) if is_wanted):
        if (slope := dict(enumerate(SLOPES[name])).get(position)) is None:
            raise UnimplementedError(
                f"{name.partition('.')[0]} has no derivative here by its argument {position + 1}. "
                "Pass a constant there, or apply at.stop_gradient to it."
            )
        gradients[position] = g * slope(out, *operands)
    return gradients


def _result(*operands: Any, name: str) -> TensorSpec:
    dtypes = [x.dtype for x in operands if x.dtype.kind in "fc"]
    dtype = np.result_type(np.complex64 if name.startswith("hankel") else np.float32, *dtypes)
    return TensorSpec(np.broadcast_shapes(*(x.shape for x in operands)), dtype)


@host_op("Tabulated", _result, joint=_gradient, elementwise=True)
def _tabulated(*operands: Any, name: str) -> Any:
    name, _, part = name.partition(".")
    result = (_KERNELS.get(name) or getattr(scipy.special, name))(*operands)
    return result[int(part)] if part else result
