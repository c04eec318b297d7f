"""One op for every linear map that runs on the host, and whose transpose is such a map too."""

import dataclasses
from typing import Any

import numpy as np

from autotape.ir.forms.rules import Shape
from autotape.ops.on_host import host_op
from autotape.runtime.tensor import Tensor
from autotape.runtime.tensor_spec import TensorSpec


class LinearMap:
    """A map that is linear in `x`, and may depend in any smooth way on an array of coefficients.

    A subclass is a frozen dataclass, so that equal maps are one call. `transposed` and `slope` are
    written as for reals, with `linear_map` and other ops, which gives all orders and forward mode.
    """

    def __call__(self, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def shape(self, x: Shape, coefficients: Shape) -> Shape:
        """That of the result."""
        return x

    def transposed(self, g: Tensor, coefficients: Tensor, shape: Shape) -> Tensor:
        """The gradient by an `x` of this shape. By default the map is symmetric."""
        return linear_map(g, coefficients, by=self)

    def slope(self, g: Tensor, x: Tensor, coefficients: Tensor) -> Tensor:
        """The gradient by the coefficients, for a map that has any."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class TwoWayMap(LinearMap):
    """A map whose `__call__` and `shape` are those of its transpose if `is_transposed`."""

    is_transposed: bool = dataclasses.field(default=False, kw_only=True)

    def transposed(self, g: Tensor, coefficients: Tensor, shape: Shape) -> Tensor:
        other = dataclasses.replace(self, is_transposed=not self.is_transposed)
        return linear_map(g, coefficients, by=other)


def _result(x: Any, coefficients: Any, by: LinearMap) -> TensorSpec:
    dtype = np.result_type(x.dtype, coefficients.dtype)
    return TensorSpec(by.shape(x.shape, coefficients.shape), dtype)


@host_op(
    "LinearMap",
    _result,
    lambda g, x_spec, coefficients, by: by.transposed(g, coefficients, x_spec.shape),
    lambda g, x, coefficients, by: by.slope(g, x, coefficients),
)
def linear_map(x: Any, coefficients: Any, *, by: LinearMap) -> Any:
    """The map `by`, with these coefficients, of `x`."""
    return by(x, coefficients)
