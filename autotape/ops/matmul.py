"""The batched matrix product."""

import math
from typing import Any

import jax.numpy as jnp

from autotape.gradients.core_ops import with_shape
from autotape.gradients.declare import binary
from autotape.ir.spec import Spec
from autotape.ops.shapes import matrix_transpose
from autotape.runtime.tensor import Tensor, spec_of


def _as_matrices(g: Tensor, x: Spec, y: Spec) -> Tensor:
    """The gradient with the axes that a vector operand dropped."""
    shape = g.shape if y.ndim > 1 else (*g.shape, 1)
    return with_shape(g, shape if x.ndim > 1 else (*shape[:-1], 1, shape[-1]))


def _rows(x: Tensor) -> Tensor:
    return with_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _left_gradient(g: Tensor, y: Tensor, x_spec: Spec) -> Tensor:
    g = _as_matrices(g, x_spec, spec_of(y))
    return matmul(g, matrix_transpose(y) if y.ndim > 1 else with_shape(y, (1, *y.shape)))


def _right_gradient(g: Tensor, x: Tensor, y_spec: Spec) -> Tensor:
    g = _as_matrices(g, spec_of(x), y_spec)
    if y_spec.ndim <= 2:  # One product over all rows, in place of one for each batch and a sum
        return with_shape(matmul(matrix_transpose(_rows(x)), _rows(g)), y_spec.shape)
    return matmul(matrix_transpose(x if x.ndim > 1 else _rows(x)), g)


@binary("MatMul", _left_gradient, _right_gradient, elementwise=False, multiplies_matrices=True)
def matmul(x: Any, y: Any, /) -> Any:
    """The matrix product, with NumPy's rules for vectors and for batches."""
    return jnp.matmul(x, y)
