"""Ops that choose between their inputs, element by element."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import elementwise, op
from autotape.ir.call import Call
from autotape.ir.forms import families, rules
from autotape.ir.forms.recipes import Symbol, traced
from autotape.ir.op import Form
from autotape.ir.spec import Spec, make_spec
from autotape.ops.elementwise.casts import floating, identity, like
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of


def masked(x: Any, keep: Any) -> Any:
    """`np.where(keep, x, 0)` for floats, without the branch that makes that 10x as slow."""
    if x.dtype.kind == "c" or isinstance(x, Symbol):
        return np.where(keep, x, 0)
    return (x.view(f"i{x.itemsize}") * keep).view(x.dtype)


def _chosen_spec(condition: Spec, x: Spec, y: Spec) -> Spec:
    shape = rules.broadcast_shape(condition.shape, x.shape, y.shape)
    rules.require(condition.dtype == bool and 0 not in shape)
    return make_spec(shape, *rules.promoted([x, y]))


def _numpy_where(call: Call) -> Callable[..., Any]:
    dtype = call.outputs[0].dtype
    if call.inputs[1].dtype == call.inputs[2].dtype:
        return np.where
    return lambda c, x, y: np.where(c, x.astype(dtype, copy=False), y.astype(dtype, copy=False))


@op(
    "Where",
    None,
    lambda g, condition: _where(condition, g, 0),
    lambda g, condition: _where(condition, 0, g),
    holomorphic=False,
    form=Form(
        _chosen_spec,
        _numpy_where,
        3,
        families.same_attrs,
        native=lambda call: traced(call, _numpy_where(call)),
    ),
    selects=True,
)
def _where(condition: Any, x: Any, y: Any) -> Any:
    return jnp.where(condition, x, y)


def where(condition: Any, x: Any, y: Any, /) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    return _where(condition, x, y)


def _share(g: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return where(wins, g, where(ties, g * 0.5, 0))


@elementwise(
    "Maximum",
    lambda g, x, y: _share(g, (x > y) | (x != x), x == y),
    lambda g, x, y: _share(g, (y > x) | (y != y), x == y),
    holomorphic=False,
    form=families.arithmetic(np.maximum, "biuf"),
    selects=True,
)
def maximum(x: Any, y: Any, /) -> Any:
    """The elementwise larger value. A tie splits the gradient equally.

    Args:
        x, y: Broadcast together.

    >>> at.maximum([-1.0, 2.0], 0)
    Tensor([0., 2.], shape=(2,), dtype=float32)
    """
    return jnp.maximum(x, y)


@elementwise(
    "Minimum",
    lambda g, x, y: _share(g, (x < y) | (x != x), x == y),
    lambda g, x, y: _share(g, (y < x) | (y != y), x == y),
    holomorphic=False,
    form=families.arithmetic(np.minimum, "biuf"),
    selects=True,
)
def minimum(x: Any, y: Any, /) -> Any:
    """The elementwise smaller value. A tie splits the gradient equally.

    Args:
        x, y: Broadcast together.

    >>> at.minimum([-1.0, 2.0], 0)
    Tensor([-1.,  0.], shape=(2,), dtype=float32)
    """
    return jnp.minimum(x, y)


@elementwise(
    "Fmax",
    lambda g, x, y: _share(g, (x > y) | (y != y), x == y),
    lambda g, x, y: _share(g, (y > x) | ((x != x) & (y == y)), x == y),
    holomorphic=False,
    form=families.arithmetic(np.fmax, "biuf"),
    selects=True,
)
def fmax(x: Any, y: Any, /) -> Any:
    """`maximum`, but a NaN loses to a number."""
    return jnp.fmax(x, y)


@elementwise(
    "Fmin",
    lambda g, x, y: _share(g, (x < y) | (y != y), x == y),
    lambda g, x, y: _share(g, (y < x) | ((x != x) & (y == y)), x == y),
    holomorphic=False,
    form=families.arithmetic(np.fmin, "biuf"),
    selects=True,
)
def fmin(x: Any, y: Any, /) -> Any:
    """`minimum`, but a NaN loses to a number."""
    return jnp.fmin(x, y)


def _within_dtype(bound: Any, x: Tensor) -> Any:
    if type(bound) is not int or x.dtype.kind not in "iu":
        return bound
    limits = np.iinfo(x.dtype)
    return np.asarray(min(max(bound, limits.min), limits.max), x.dtype)


def clip(
    x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Tensor:
    """`x` limited to `[min, max]`. At a bound, `x` and the bound each get half the gradient.

    The result has the dtype of `x`, unless `x` is an integer and a bound is a float.

    Args:
        x, min, max: Broadcast together. A bound of None is no bound.
        a_min, a_max: NumPy's older names for the bounds.

    >>> at.clip([-1.0, 0.5, 2.0], 0, 1)
    Tensor([0. , 0.5, 1. ], shape=(3,), dtype=float32)
    """
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise InvalidArgumentError("clip got a bound twice. Pass min and max only.")
    x = out = to_tensor(x)
    for limit, bound in [(maximum, min), (maximum, a_min), (minimum, max), (minimum, a_max)]:
        if bound is not None:
            out = limit(out, _within_dtype(bound, x))
    if out is x:
        return identity(x)
    same_kind = (
        spec_of(out).inexact == spec_of(x).inexact
        and spec_of(out).is_complex == spec_of(x).is_complex
    )
    return like(out, x) if same_kind and not spec_of(x).weak and x.dtype != bool else out


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    """For each element, the choice of the first condition that holds, or else `default`."""
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise InvalidArgumentError(
            f"select got {len(condlist)} conditions and {len(choicelist)} choices. Pass at least "
            "one condition, and one choice for each."
        )
    for position in reversed(range(len(condlist))):
        default = where(condlist[position], choicelist[position], default)
    return default


def heaviside(x: Any, at_zero: Any, /) -> Tensor:
    """0 where `x` is negative, 1 where it is positive, and `at_zero` where it is 0."""
    x = floating(x)
    return where(x == 0, at_zero, where(x != x, x, like(x > 0, x)))
