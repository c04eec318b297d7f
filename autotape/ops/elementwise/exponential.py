"""Exponentials and logarithms."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import elementwise
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops.elementwise.complex_limits import complex_limits
from autotape.ops.float_kernels import inexact_kernel, real_kernel

_LN2 = math.log(2)


@elementwise("Exp", lambda g, out: g * out, form=families.analytic(np.exp))
@complex_limits(np.exp)
def exp(x: Any, /) -> Any:
    """The elementwise exponential.

    Args:
        x: Real or complex exponents.

    >>> at.exp([0.0, 1.0]).tolist()
    [1.0, 2.718...]
    """
    return jnp.exp(x)


@elementwise("Expm1", lambda g, x: g * exp(x), form=families.floating(np.expm1))
@complex_limits(lambda x: np.exp(x) - 1)
def expm1(x: Any, /) -> Any:
    """Elementwise `exp(x) - 1`, accurate near 0.

    Args:
        x: Real or complex exponents.

    >>> at.expm1(1.2345e-10).item()
    1.234...e-10
    """
    if not jnp.iscomplexobj(x):
        return jnp.expm1(x)
    whole = jnp.exp(x)
    out = jnp.where(jnp.abs(x.real) < 1, jnp.expm1(x), jax.lax.complex(whole.real - 1, whole.imag))
    return jnp.where(x == 0, jax.lax.complex(jnp.abs(x.real), x.imag), out)


@elementwise("Log", lambda g, x: g / x, form=families.analytic(np.log))
@complex_limits(np.log)
def log(x: Any, /) -> Any:
    """The elementwise natural logarithm.

    Args:
        x: Real or complex values. A negative real gives NaN.

    >>> at.log([1.0, 2.0]).tolist()
    [0.0, 0.693...]
    """
    return jnp.log(x)


@elementwise("Log1p", lambda g, x: g / (1 + x), form=families.floating(np.log1p))
@complex_limits(np.log)
def log1p(x: Any, /) -> Any:
    """Elementwise `log(1 + x)`, accurate near 0.

    Args:
        x: Real or complex values. A real below -1 gives NaN.

    >>> at.log1p(1.2345e-10).item()
    1.234...e-10
    """
    if not jnp.iscomplexobj(x):
        return jnp.log1p(x)
    return jnp.where(jnp.abs(x) < 0.5, jnp.log1p(x), jnp.log(jax.lax.complex(1 + x.real, x.imag)))


@elementwise("Exp2", lambda g, out: g * (out * _LN2), form=families.floating(np.exp2))
@inexact_kernel
def exp2(x: Any, /) -> Any:
    """Elementwise `2 ** x`."""
    # jnp.exp2 is exp(x * log(2)), which is not exact at integers.
    return jnp.power(2.0, x)


def _exact_at_powers(logarithm: Any, x: Any, base: float) -> Any:
    if jnp.iscomplexobj(x):
        return jax.lax.complex(logarithm.real / math.log(base), logarithm.imag / math.log(base))
    estimate = logarithm / math.log(base)
    whole = jnp.round(estimate)
    return jnp.where(jnp.power(base, whole) == x, whole, estimate)


@elementwise("Log2", lambda g, x: g / _LN2 / x, form=families.floating(np.log2))
@inexact_kernel
def log2(x: Any, /) -> Any:
    """The elementwise logarithm to base 2."""
    return _exact_at_powers(jnp.log(x), x, 2.0)


@elementwise("Log10", lambda g, x: g / math.log(10) / x, form=families.floating(np.log10))
@inexact_kernel
def log10(x: Any, /) -> Any:
    """The elementwise logarithm to base 10."""
    return _exact_at_powers(jnp.log(x), x, 10.0)


@elementwise(
    "LogAddExp",
    lambda g, x, y: g * _share(x, y),
    lambda g, x, y: g * _share(y, x),
    form=families.floating(np.logaddexp),
)
@real_kernel
def logaddexp(x: Any, y: Any, /) -> Any:
    """Elementwise `log(exp(x) + exp(y))`. Where both are -inf, the gradients are 0.

    Args:
        x, y: Logarithms, broadcast together.

    >>> at.logaddexp(1000.0, 1000.0).item()
    1000.693...
    """
    return jnp.logaddexp(x, y)


@elementwise(
    "LogAddExpShare",
    lambda g, x, y, out: g * (out * _share(y, x)),
    lambda g, x, y, out: -g * (out * _share(y, x)),
    form=families.floating(),
)
@real_kernel
def _share(x: Any, y: Any, /) -> Any:
    """`exp(x) / (exp(x) + exp(y))`."""
    return _share_at_rate(x, y, 1.0)


def _share_at_rate(x: Any, y: Any, rate: float) -> Any:
    xp = namespace(x)
    decay = xp.exp(-rate * xp.abs(xp.where(x == y, 0, x - y)))
    return xp.where(xp.isneginf(x) & (x == y), 0, xp.where(x > y, 1, decay) / (1 + decay))


@elementwise(
    "LogAddExp2Share",
    lambda g, x, y, out: g * (out * _share2(y, x) * _LN2),
    lambda g, x, y, out: -g * (out * _share2(y, x) * _LN2),
    form=families.floating(),
)
@real_kernel
def _share2(x: Any, y: Any, /) -> Any:
    """`2**x / (2**x + 2**y)`. Scaling `x` and `y` first would round their difference."""
    return _share_at_rate(x, y, _LN2)


@elementwise(
    "LogAddExp2",
    lambda g, x, y: g * _share2(x, y),
    lambda g, x, y: g * _share2(y, x),
    form=families.floating(np.logaddexp2, weak=False),
)
@real_kernel
def logaddexp2(x: Any, y: Any, /) -> Any:
    """Elementwise `log2(2**x + 2**y)`. Where both are -inf, the gradients are 0."""
    return jnp.logaddexp2(x, y)
