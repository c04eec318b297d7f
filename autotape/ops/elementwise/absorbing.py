"""Elementwise products in which 0 times inf or NaN is 0, for ops that ignore some elements.

Only the kernels look for zeros. The rules are such products again, and never test a gradient's
value, so they hold at every order and in forward mode, which transposes them at a gradient of 0.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import elementwise
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ir.forms.recipes import Symbol


def _may_have_nan(x: Any) -> bool:
    """One pass that builds no array. A symbol stands for every value."""
    return isinstance(x, Symbol) or math.isnan(np.vdot(x, x))


def _numpy_weighted(x: Any, y: Any) -> Any:
    product = x * y
    return np.where(x == 0, 0, product) if _may_have_nan(product) else product


@elementwise(
    "Weighted",
    lambda g, y: weighted(g, y),
    lambda g, x: absorbing_product(g, x),
    form=families.floating(_numpy_weighted, "f", passes=2),
    smooth=True,
)
def weighted(x: Any, y: Any, /) -> Any:
    """`x * y`, but 0 wherever the weight `x` is 0."""
    return jnp.where(x == 0, 0, x * y)


def _numpy_absorbing_product(x: Any, y: Any) -> Any:
    product = x * y
    return np.where((x == 0) | (y == 0), 0, product) if _may_have_nan(product) else product


@elementwise(
    "AbsorbingProduct",
    lambda g, y: absorbing_product(g, y),
    lambda g, x: absorbing_product(g, x),
    form=families.floating(_numpy_absorbing_product, "f", passes=2),
)
def absorbing_product(x: Any, y: Any, /) -> Any:
    return jnp.where((x == 0) | (y == 0), 0, x * y)


@elementwise(
    "IgnorableProduct",
    lambda g, y: weighted(g, y),
    lambda g, x: weighted(g, x),
    form=families.floating(np.multiply, "f"),
    smooth=True,
)
def ignorable_product(x: Any, y: Any, /) -> Any:
    """`x * y`. An element that gets a gradient of 0 passes on 0, whatever its factors."""
    return jnp.multiply(x, y)


@elementwise(
    "Spoiler",
    lambda g, out: absorbing_product(g, out),
    form=families.arithmetic(kinds="f"),
)
def spoiler(x: Any, y: Any, /) -> Any:
    """`y`, which is 0 except where it is not finite. So is every derivative in `x`.

    A function that replaced the bad elements of `x` adds this, so that they show where it is used.
    """
    xp = namespace(x)
    return xp.zeros_like(x) + y
