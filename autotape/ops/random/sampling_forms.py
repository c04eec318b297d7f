"""The shape rules and NumPy versions of `sampling.py`'s common draws."""

import math
from typing import Any

import jax
import numpy as np
import scipy.special

from autotape import core
from autotape.ir.forms import families, rules
from autotape.ir.forms.rules import FLOAT32, FLOAT64, Shape, require
from autotape.ir.spec import Spec
from autotape.ops.random import threefry

_PASSES = 40  # The generator's rounds, each of which XLA would fuse


def _drawn(key: Spec, shape: Shape, dtype: np.dtype) -> Spec:
    require(key.shape == (2,) and key.dtype == np.uint32 and math.prod(shape) < 2**32)
    require(jax.config.values["jax_threefry_partitionable"])
    return rules.created(shape, dtype)


def _laplace(u: Any) -> Any:
    return np.sign(u) * np.log1p(-np.abs(u))


# Each from the lowest value of a uniform draw, given its dtype's limits, and a function of it
_DISTRIBUTIONS: dict[str, tuple[Any, Any]] = {
    "uniform": (lambda limits: 0, lambda u: u),
    "normal": (lambda limits: limits.epsneg - 1, lambda u: math.sqrt(2) * scipy.special.erfinv(u)),
    "exponential": (lambda limits: 0, lambda u: -np.log1p(-u)),
    "gumbel": (lambda limits: limits.tiny, lambda u: -np.log(-np.log(u))),
    "laplace": (lambda limits: limits.epsneg - 1, _laplace),
    "logistic": (lambda limits: limits.tiny, lambda u: np.log(u) - np.log1p(-u)),
    "cauchy": (lambda limits: limits.eps, lambda u: np.tan(math.pi * (u - 0.5))),
}


def _standard_spec(key: Spec, *, distribution: str, shape: Shape, dtype: np.dtype) -> Spec:
    require(distribution in _DISTRIBUTIONS and (distribution != "uniform" or dtype.itemsize >= 4))
    require(distribution != "gumbel" or not jax.config.values["jax_high_dynamic_range_gumbel"])
    return _drawn(key, shape, dtype)


def _standard(key: Any, *, distribution: str, shape: Shape, dtype: np.dtype) -> Any:
    lowest, function = _DISTRIBUTIONS[distribution]
    dtype = FLOAT64 if dtype == FLOAT64 else FLOAT32
    return function(threefry.uniform(key, shape, dtype, lowest(np.finfo(dtype))))


def _integers_spec(key: Spec, low: Spec, high: Spec, *, shape: Shape, dtype: np.dtype) -> Spec:
    require(not (low.inexact or high.inexact))
    require(rules.broadcast_shape(shape, low.shape, high.shape) == shape)
    return _drawn(key, shape, dtype)


def _integers(key: Any, low: Any, high: Any, *, shape: Shape, dtype: np.dtype) -> Any:
    unsigned = np.dtype(f"u{max(dtype.itemsize, 4)}")
    low, high = (bound.astype(dtype).astype(unsigned) for bound in (low, high))
    return (low + threefry.below(key, high - low + 1, shape, unsigned)).astype(dtype)


def _permutation(key: Any, *, shape: Shape, axis: int) -> Any:
    return threefry.shuffled(key, np.arange(math.prod(shape)).reshape(shape), axis)


def _choice_spec(key: Spec, p: Spec, *, shape: Shape, replace: bool) -> Spec:
    require(replace and rules.real(p).ndim == 1)
    return _drawn(key, shape, rules.default_int())


def _choice(key: Any, p: Any, *, shape: Shape, replace: bool) -> Any:
    totals = p.cumsum()
    require(p.min() >= 0 and totals[-1] < math.inf)  # Or the result depends on how one searches.
    return totals.searchsorted(totals[-1] * (1 - threefry.uniform(key, shape, p.dtype)))


SPLIT = families.custom(lambda key: (_drawn(key, (2,), key.dtype),) * 2, threefry.split, passes=15)
STANDARD = families.custom(_standard_spec, _standard, passes=2 if core.vectors else _PASSES)
INTEGERS = families.custom(_integers_spec, _integers, passes=2 * _PASSES)
PERMUTATION = families.custom(
    lambda key, *, shape, axis: _drawn(key, shape, rules.default_int()), _permutation
)
CHOICE = families.custom(_choice_spec, _choice, passes=15)
