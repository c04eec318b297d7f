"""Array functions that NumPy lacks or spells otherwise, for kernels that serve NumPy and JAX."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special

from autotape import core
from autotape.ir.forms.families import namespace
from autotape.ops.fence import fence


def vectorized(name: str, general: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A NumPy function of one array, with the core's loop of that name in its place for float32."""
    if core.vectors is None:
        return general
    loop = core.vectors.ufunc(name)
    return lambda x: loop(x) if x.dtype == np.float32 else general(x)


def barrier(x: Any) -> Any:
    """Keeps XLA from rewriting arithmetic across this value."""
    return x if namespace(x) is np else fence(x)


_numpy_logistic = vectorized("logistic", lambda x: 1 / (1 + np.exp(-x)))


def logistic(x: Any) -> Any:
    return _numpy_logistic(x) if namespace(x) is np else jax.nn.sigmoid(x)


# `np.logaddexp` is not vectorised.
_numpy_log1p_exp = vectorized("softplus", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def log1p_exp(x: Any) -> Any:
    return _numpy_log1p_exp(x) if namespace(x) is np else jax.nn.softplus(x)


def inverse_root(x: Any) -> Any:
    return 1 / np.sqrt(x) if namespace(x) is np else jax.lax.rsqrt(x)


def complementary_erf(x: Any) -> Any:
    return scipy.special.erfc(x) if namespace(x) is np else jax.lax.erfc(x)


def normalized_exp(x: Any, axis: Any) -> Any:
    """The softmax."""
    if namespace(x) is not np:
        return jax.nn.softmax(x, axis)
    weights = np.exp(x - np.maximum.reduce(x, axis, keepdims=True))
    return weights / np.add.reduce(weights, axis, keepdims=True)


def log_normalized_exp(x: Any, axis: Any) -> Any:
    if namespace(x) is not np:
        return jax.nn.log_softmax(x, axis)
    shifted = x - np.maximum.reduce(x, axis, keepdims=True)
    return shifted - np.log(np.add.reduce(np.exp(shifted), axis, keepdims=True))
