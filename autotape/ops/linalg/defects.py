"""Finds the eigenvalues of a general matrix that rounding cannot tell apart, or that are defective.

Rounding splits a defective eigenvalue by a root of epsilon, so neither the values nor the vectors
need look tied. What shows is that the values are no further apart than their errors.
"""

from typing import Any

import jax.numpy as jnp

from autotape.gradients.declare import op
from autotape.ops.linalg.degeneracy import ties_kernel
from autotape.ops.linalg.matrices import as_column, as_row, epsilon
from autotape.ops.linalg.precise import precise_kernel

# Hidden Jordan blocks of 2 and 3 rows, in matrices of 3 to 100, were split by up to 110 errors.
_RESOLUTION_IN_ERRORS = 256


def _largest(x: Any, axis: Any) -> Any:
    return jnp.abs(x).max(axis, keepdims=True, initial=jnp.finfo(x.dtype).tiny)


@op("Defects")
@precise_kernel
def defects(x: Any, values: Any, vectors: Any) -> Any:
    """Which pairs are tied; and as rows, which values and which vectors have no derivative."""
    ulp, others = epsilon(values), ~jnp.eye(x.shape[-1], dtype=bool)
    left = jnp.linalg.inv(vectors)  # Its rows are the left eigenvectors.
    condition, size = _largest(left, -1), _largest(x, (-2, -1))
    left, x = left / condition, x / size
    # Summed over elements, so that a badly scaled matrix whose values are exact is not suspected
    squares = (jnp.abs(left) ** 2 @ jnp.abs(x) ** 2) * jnp.abs(vectors.mT) ** 2
    error = ulp * size * condition * jnp.sqrt(squares.sum(-1, keepdims=True))
    gaps = jnp.abs(as_row(values) - as_column(values))
    unresolved = gaps <= _RESOLUTION_IN_ERRORS * jnp.minimum(error, error.mT)
    tied = ties_kernel(values) | (unresolved & others)

    parallel = others & (jnp.abs(vectors.mT.conj() @ vectors) >= 1 - 8 * ulp)
    dependent = tied & (jnp.minimum(condition, condition.mT) > ulp ** (-1 / 3))
    defective = (parallel | dependent).any(-1, keepdims=True)
    # Vectors that coincide span too little, which can spoil what their inverse says of the others.
    collapsed = (defective & (condition > ulp ** (-2 / 3))).any(-2, keepdims=True)
    residual = _largest(left @ x - as_column(values) / size * left, -1)
    spoiled = collapsed & (residual > ulp**0.5)
    return tied, (defective | spoiled).mT, (defective | collapsed).mT


@op("Apart")
def apart(x: Any, values: Any, defective: Any) -> Any:
    """A step of two roundings for each defective value, so that no gradient is 0 by coincidence."""
    at_zero = jnp.minimum(_largest(x, (-2, -1))[..., 0], 1)
    sizes = jnp.where(values == 0, at_zero, jnp.abs(values))
    return jnp.where(defective[..., 0, :], 2 * epsilon(values) * sizes, 0)
