"""Bessel functions of any order, computed by SciPy. A slope comes from the neighbouring orders.

Those recurrences do not divide by `x`, so they hold at 0.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from autotape.errors import UnimplementedError
from autotape.gradients.declare import conjugated
from autotape.ops.elementwise.arithmetic import sign
from autotape.ops.elementwise.complex_parts import real
from autotape.ops.elementwise.rounding import trunc
from autotape.ops.elementwise.selection import maximum
from autotape.ops.on_host import host_op
from autotape.runtime.tensor import Tensor
from autotape.runtime.tensor_spec import TensorSpec

# The signs of the order below and of the order above, in the slope
_SIGNS = {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}
FIXED_ORDERS = {
    "j0": 0, "j1": 1, "y0": 0, "y1": 1, "k0": 0, "k1": 1, "k0e": 0, "k1e": 1,
}  # fmt: skip


def slope(v: Tensor, x: Tensor, name: str) -> Tensor:
    """The derivative by `x`, but for that of the factor which scales `ive` and `kve`."""
    kind = name.removeprefix("spherical_")
    below, above = _SIGNS[kind[0]]
    v = trunc(v) if kind.endswith("n") else v  # As SciPy does
    if kind != name:
        lower, higher = bessel(maximum(v - 1, 0), x, name=name), bessel(v + 1, x, name=name)
        return (below * v * lower + above * (v + 1) * higher) / (2 * v + 1)
    name = f"{kind[0]}ve" if kind.endswith("e") else f"{kind[0]}v"
    return below / 2 * bessel(v - 1, x, name=name) + above / 2 * bessel(v + 1, x, name=name)


def _gradient(
    g: Tensor, v: Tensor, x: Tensor, out: Tensor, name: str, wanted: Sequence[bool]
) -> list[Any]:
    if wanted[0]:
        raise UnimplementedError(
            f"{name} has no derivative by its order here. Pass a constant order, or apply "
            "at.stop_gradient to it."
        )
    rate = slope(v, x, name)
    if name == "ive":  # Its factor, exp(-abs(x.real)), is not holomorphic.
        return [None, g * conjugated(rate) - real(g * conjugated(out)) * sign(real(x))]
    return [None, g * conjugated(rate + out if name.endswith("e") else rate)]


def _result(v: Any, x: Any) -> TensorSpec:
    return TensorSpec(np.broadcast_shapes(v.shape, x.shape), x.dtype)


@host_op("Bessel", _result, joint=_gradient, holomorphic=False, elementwise=True)
def bessel(v: Any, x: Any, *, name: str) -> Any:
    """SciPy's function of that name. The order `v` is a float, also where the name implies it."""
    function = getattr(scipy.special, name)
    if name in FIXED_ORDERS:
        return function(x)
    return function(v.astype(np.long) if name.endswith("n") else v, x)
