"""The two linear maps of interpolation on a grid: to a spline's coefficients, and to its values."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.polynomial import polynomial

from autotape.ir.forms.rules import Shape
from autotape.ops.linalg.linear_maps import TwoWayMap, linear_map
from autotape.ops.shaping.joining import stack
from autotape.runtime.tensor import Tensor
from autotape.scipy._scientific.images.borders import folded

_BLOCK = 2**14  # Points at a time, so that their weights stay in the cache


@dataclasses.dataclass(frozen=True)
class Prefilter(TwoWayMap):
    """`spline_filter1d`."""

    order: int
    axis: int
    mode: str

    def __call__(self, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        def along(values: np.ndarray, axis: int) -> np.ndarray:
            return scipy.ndimage.spline_filter1d(values, self.order, axis, values.dtype, self.mode)

        if not self.is_transposed:
            return along(x, self.axis)
        lines, length = np.moveaxis(x, self.axis, -1), x.shape[self.axis]
        if length < 32:  # SciPy's start of a short line is not quite symmetric.
            return np.moveaxis(lines @ along(np.eye(length), 0), -1, self.axis)
        # It is symmetric once the ends count half, if they are the mirror's own axes.
        shares = np.ones(length)
        if self.mode not in ("reflect", "grid-mirror", "nearest", "grid-wrap"):
            shares[[0, -1]] = 0.5
        return np.moveaxis(along(lines / shares, -1) * shares, -1, self.axis)


def _pieces(order: int, derivative: int) -> np.ndarray:
    """The B-spline's polynomials, a column for each knot in reach, in the place within a cell."""
    columns = [
        sum(
            (-1) ** j * math.comb(order + 1, j) * polynomial.polypow([order - knot - j, 1], order)
            for j in range(order - knot + 1)
        )
        for knot in range(order + 1)
    ]
    return polynomial.polyder(np.transpose(columns) / math.factorial(order), derivative)


@dataclasses.dataclass(frozen=True)
class Sampling(TwoWayMap):
    """A derivative of a spline, at the points in the columns of the map's coefficients.

    The transpose spreads a value at each point over the `grid`. Of the modes, "constant" is 0
    outside the grid, and "grid-constant" is left to the caller.
    """

    order: int
    mode: str
    grid: Shape
    derivatives: tuple[int, ...]

    def shape(self, x: Shape, coefficients: Shape) -> Shape:
        return self.grid if self.is_transposed else coefficients[1:]

    def __call__(self, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        points = coefficients
        if not (self.is_transposed or any(self.derivatives)):
            return scipy.ndimage.map_coordinates(x, points, None, self.order, self.mode, 0.0, False)
        x, result = x.ravel(), np.zeros(math.prod(self.shape(x.shape, points.shape)), x.dtype)
        for start in range(0, points.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            for index, weight in self._terms(points[:, block]):
                if self.is_transposed:
                    np.add.at(result, index, weight * x[block])
                else:
                    result[block] += weight * x[index]
        return result.reshape(self.shape(x.shape, points.shape))

    def _terms(self, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each knot in reach of a point: its place in the flat grid, and its weight."""
        axes = [self._knots(axis, places) for axis, places in enumerate(points)]

        def from_axis(axis: int, index: Any, weight: Any) -> Iterator[Any]:
            for knots, weights in zip(*axes[axis], strict=True):
                term = index * self.grid[axis] + knots, weight * weights
                yield from from_axis(axis + 1, *term) if axis + 1 < len(axes) else [term]

        return from_axis(0, 0, 1.0)

    def _knots(self, axis: int, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their indices along one axis and their weights, with a row for each."""
        order, mode, length = self.order, self.mode, self.grid[axis]
        if not order:  # SciPy breaks the ties.
            indices = np.arange(length)
            found = scipy.ndimage.map_coordinates(indices, [places], None, 0, mode, -1)[None]
            return np.maximum(found, 0), (found >= 0) * float(not self.derivatives[axis])
        inside = (places >= 0) & (places <= length - 1)
        counts: Any = np.isfinite(places)
        if mode == "constant":
            counts = inside
        elif mode == "wrap":  # The first and the last knot coincide.
            period = max(length - 1, 1)
            wrapped = np.where(places < 0, period - (-places % period), places % period)
            places = np.where(inside, places, wrapped)
        places = np.where(counts, places, 0) - (order - 1) / 2
        first = np.floor(places)
        weights = polynomial.polyval(places - first, _pieces(order, self.derivatives[axis]))
        knots = first.astype(np.intp) + np.arange(order + 1)[:, None]
        if knots[0].min() < 0 or knots[-1].max() >= length:
            knots = folded(knots, length, "mirror" if mode in ("constant", "wrap") else mode)
        return knots, weights * counts

    def slope(self, g: Tensor, x: Tensor, coefficients: Tensor) -> Tensor:
        on_grid, at_points = (g, x) if self.is_transposed else (x, g)
        sampling = functools.partial(Sampling, self.order, self.mode, self.grid)
        orders = np.eye(len(self.grid), dtype=int) + self.derivatives
        slopes = [linear_map(on_grid, coefficients, by=sampling(tuple(k))) for k in orders.tolist()]
        return stack(slopes) * at_points
