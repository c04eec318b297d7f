"""Refuses a second derivative that would be lost at the kink of a magnitude.

The slope of `abs(x)` or of a norm is taken as 0 where it is 0. A smooth function of it, such as its
square, then gets the right gradient there, but the chain rule gives it no curvature. That case is
known by a gradient of 0 for the magnitude, which itself varies.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import UnimplementedError
from autotape.gradients.declare import elementwise
from autotape.ir.forms import families, rules
from autotape.ir.forms.recipes import Recipe
from autotape.ir.spec import Spec
from autotape.runtime.checks import Check, Value, run_check
from autotape.runtime.tensor import Tensor

_FIRST_OPERAND = families.PASS_THROUGH._replace(native=lambda call: Recipe("same"))


@dataclasses.dataclass(frozen=True)
class _StaysAtKink(Check):
    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        return xp.any(arrays[0])

    def error(self, values: Sequence[Value]) -> Exception:
        return UnimplementedError(
            "A second derivative passes through abs, hypot, std or a norm where that is 0, as in "
            "norm(x) ** 2 at the origin. The chain rule would lose the curvature there. Write the "
            "function of the squares themselves: sum(x ** 2), var(x), or z.real ** 2 + z.imag ** 2."
        )


def _checked(direction: Tensor, is_doubtful: Tensor) -> Tensor:
    run_check(_StaysAtKink(), [(abs(direction) > 0) & is_doubtful])
    return _no_curvature(direction, is_doubtful)


def _zeros_spec(x: Spec, y: Spec) -> Spec:
    return rules.strong(x, rules.broadcast_shape(x.shape, y.shape))


@elementwise(
    "NoCurvature",
    lambda g, y: _checked(g, y),
    holomorphic=False,
    checks_gradient=True,
    form=families.custom(_zeros_spec, batched=families.same_attrs),
)
def _no_curvature(x: Any, y: Any, /) -> Any:
    """Zeros. It is its own transpose, so that forward mode checks a tangent in the same way."""
    return families.namespace(x).zeros(np.broadcast_shapes(x.shape, y.shape), x.dtype)


def _kink_gradient(g: Tensor, of_size: Tensor, size: Tensor, wanted: Sequence[bool]) -> Any:
    if not (wanted[1] and wanted[3]):
        return g, None, None, None
    return g, None, None, _checked(g, (size == 0) & (of_size == 0))


@elementwise(
    "Kink",
    joint=_kink_gradient,
    holomorphic=False,
    checks_gradient=True,
    form=_FIRST_OPERAND,
    smooth=True,
)
def past_kink(term: Any, of_size: Any, size: Any, x: Any, /) -> Any:
    """`term`: the gradient of `x`, from the gradient `of_size` of its magnitude `size`."""
    return jnp.asarray(term)
