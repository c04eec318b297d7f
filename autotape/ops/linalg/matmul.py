"""The batched matrix product."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.gradients.core_ops import sum_over, with_shape
from autotape.gradients.declare import op
from autotape.ir.call import Call
from autotape.ir.forms import families, rules
from autotape.ir.forms.conversion import giving, on_operands_as
from autotape.ir.forms.recipes import moving
from autotape.ir.forms.rules import HALF_PRECISION
from autotape.ir.op import Form
from autotape.ir.spec import Spec, make_spec
from autotape.ops.shaping.shapes import matrix_transpose
from autotape.runtime.tensor import Tensor, spec_of

_SMALL = 2**14  # In elements
_Product = Callable[[Tensor, Tensor], Tensor]


def _as_matrices(g: Tensor, x: Spec, y: Spec) -> Tensor:
    """The gradient with the axes that a vector operand dropped."""
    shape = g.shape if y.ndim > 1 else (*g.shape, 1)
    return with_shape(g, shape if x.ndim > 1 else (*shape[:-1], 1, shape[-1]))


def _rows(x: Tensor) -> Tensor:
    return with_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _left_gradient(g: Tensor, y: Tensor, x_spec: Spec, times: _Product) -> Tensor:
    if x_spec.ndim == 2 == y.ndim:
        return times(g, matrix_transpose(y))
    if x_spec.ndim == 1 and y.ndim <= 2:
        return times(y, g) if y.ndim == 2 else g * y
    g = _as_matrices(g, x_spec, spec_of(y))
    return times(g, matrix_transpose(y) if y.ndim > 1 else with_shape(y, (1, *y.shape)))


def _right_gradient(g: Tensor, x: Tensor, y_spec: Spec, times: _Product) -> Tensor:
    if x.ndim == 2 == y_spec.ndim:
        return times(matrix_transpose(x), g)
    if y_spec.ndim == 1 and x.ndim <= 2:
        return times(g, x) if x.ndim == 2 else g * x
    if x.ndim == 1 and y_spec.ndim == 2:
        return times(with_shape(x, (x.size, 1)), with_shape(g, (1, g.size)))
    g = _as_matrices(g, spec_of(x), y_spec)
    if y_spec.ndim <= 2:  # One product over all rows, in place of one for each batch and a sum
        return with_shape(times(matrix_transpose(_rows(x)), _rows(g)), y_spec.shape)
    return times(matrix_transpose(x if x.ndim > 1 else _rows(x)), g)


def _uses(weights: Tensor, call: Call, position: int) -> Tensor:
    """A row of the left factor goes into a row of the result, and a right column into a column."""
    weights = _as_matrices(weights, *call.inputs)
    return sum_over(weights, (weights.ndim - 1 - position,), keepdims=True)


def _product_spec(x: Spec, y: Spec) -> Spec:
    dtype, weak = rules.promoted([x, y])
    rules.require(x.shape[-1] == y.shape[-min(y.ndim, 2)] and dtype.kind != "b")
    # JAX refuses to narrow a weak operand here.
    rules.require(all([not spec.weak or spec.dtype.itemsize <= dtype.itemsize for spec in (x, y)]))
    batch = rules.broadcast_shape(x.shape[:-2], y.shape[:-2])
    return make_spec(batch + x.shape[-2:-1] + (y.shape[-1:] if y.ndim > 1 else ()), dtype, weak)


def _numpy_product(call: Call) -> Callable[..., Any]:
    (left, right), (out,) = call.inputs, call.outputs

    def of_all_rows(x: Any, y: Any) -> Any:
        return np.matmul(x.reshape(-1, len(y)), y).reshape(out.shape)

    function: Callable[..., Any] = np.matmul
    is_small = max(left.ndim, right.ndim) <= 2 and left.size + right.size + out.size <= _SMALL
    if is_small and min(left.size, right.size) > 1 and (out.ndim < 2 or left.shape[-1] == 1):
        function = np.ndarray.dot  # Half the overhead. With one element, 0 * inf would be 0.
    elif left.shape[-1] == 1 and min(left.ndim, right.ndim) > 1:
        function = np.multiply  # `matmul` is slow with nothing to sum.
    elif left.ndim > 2 >= right.ndim and left.size:
        function = of_all_rows
    function = on_operands_as(out.dtype, function, call.inputs)
    return giving([out], False, function) if out.dtype in HALF_PRECISION else function


_FORM = Form(
    _product_spec,
    _numpy_product,
    0,
    families.same_attrs,
    native=moving("product", np.matmul, np.multiply),
)


@op(
    "MatMul",
    lambda g, y, x_spec: _left_gradient(g, y, x_spec, matmul),
    lambda g, x, y_spec: _right_gradient(g, x, y_spec, matmul),
    bilinear=True,
    multiplies_matrices=True,
    form=_FORM,
    uses=_uses,
)
def matmul(x: Any, y: Any, /) -> Any:
    """The matrix product, with NumPy's rules for vectors and for batches.

    Args:
        x, y: Of shapes `(..., n, k)` and `(..., k, m)`. Either may be a vector of size `k`.

    >>> at.matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0])
    Tensor([3., 7.], shape=(2,), dtype=float32)
    """
    return jnp.matmul(x, y)


@op(
    "PreciseMatMul",
    lambda g, y, x_spec: _left_gradient(g, y, x_spec, precise_matmul),
    lambda g, x, y_spec: _right_gradient(g, x, y_spec, precise_matmul),
    bilinear=True,
    form=_FORM,
    uses=_uses,
)
def precise_matmul(x: Any, y: Any, /) -> Any:
    """`matmul`, and its derivatives, at full precision whatever JAX's default is."""
    return jnp.matmul(x, y, precision="highest")
