"""Array functions that NumPy lacks or spells otherwise, for kernels that serve NumPy and JAX."""

from typing import Any

import jax
import numpy as np
import scipy.special

from autotape.ir.forms.families import namespace
from autotape.ops.fence import fence


def barrier(x: Any) -> Any:
    """Keeps XLA from rewriting arithmetic across this value."""
    return x if namespace(x) is np else fence(x)


def logistic(x: Any) -> Any:
    return 1 / (1 + np.exp(-x)) if namespace(x) is np else jax.nn.sigmoid(x)


def log1p_exp(x: Any) -> Any:
    if namespace(x) is np:  # `np.logaddexp` is not vectorised.
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    return jax.nn.softplus(x)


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
