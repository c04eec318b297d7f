"""The sums of products of a window with each box of an array, as a linear map that SciPy runs."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.ndimage

from autotape.ir.forms.rules import Shape
from autotape.ops.linalg.linear_maps import LinearMap, linear_map
from autotape.ops.shaping.padding import pad
from autotape.runtime.tensor import Tensor
from autotape.scipy._scientific.formulas import mapped


@dataclasses.dataclass(frozen=True)
class Sliding(LinearMap):
    """Its coefficients are the window, which has as many axes as the array and stays inside it."""

    def shape(self, x: Shape, coefficients: Shape) -> Shape:
        return tuple(n - m + 1 for n, m in zip(x, coefficients, strict=True))

    def __call__(self, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        window, shape = coefficients, self.shape(x.shape, coefficients.shape)
        if math.prod(shape) < window.size:  # As for the gradient by a window
            boxes = np.lib.stride_tricks.sliding_window_view(x, window.shape)
            axes = list(range(x.ndim))
            sums = [np.einsum(boxes[at], axes, window, axes, []) for at in np.ndindex(shape)]
            return np.reshape(sums, shape)
        # SciPy ignores weights that are NaN or below 1e-16, and here they may be a gradient.
        scale = abs(window).max()
        if not 0 < scale < np.inf:
            return np.full(shape, 0.0 if scale == 0 else np.nan)
        inside = tuple(slice(m // 2, m // 2 + n) for m, n in zip(window.shape, shape, strict=True))
        return scale * _correlated(x, np.conj(window) / scale)[inside]

    def transposed(self, g: Tensor, coefficients: Tensor, shape: Shape) -> Tensor:
        padded = pad(g, [(m - 1, m - 1) for m in coefficients.shape])
        return linear_map(padded, coefficients[(slice(None, None, -1),) * g.ndim], by=self)

    def slope(self, g: Tensor, x: Tensor, coefficients: Tensor) -> Tensor:
        return linear_map(x, g, by=self)


def _correlated(x: np.ndarray, window: np.ndarray) -> np.ndarray:
    if window.size not in window.shape:
        return scipy.ndimage.correlate(x, window, mode="constant")
    axis = window.shape.index(window.size)
    if window.size > 16 and np.all(window == 1):  # A running sum costs the same at any length.
        return window.size * scipy.ndimage.uniform_filter1d(x, window.size, axis, mode="constant")
    return scipy.ndimage.correlate1d(x, window.ravel(), axis, mode="constant")


def slide(x: Any, window: Any) -> Any:
    """On arrays. A window with fewer axes lies along the last ones."""
    return mapped(Sliding(), x, window[(None,) * (x.ndim - window.ndim)])
