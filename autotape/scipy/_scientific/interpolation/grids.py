"""Interpolation on a rectilinear grid with any number of axes."""

import functools
import math
import operator
from typing import Any

import numpy as np
import scipy.interpolate as real

from autotape.numpy._arrays.conversion import array
from autotape.numpy._arrays.functions import Function
from autotape.scipy._scientific.interpolation import basis, cubics, fitting
from autotape.scipy._scientific.interpolation.interpolant import (
    Interpolant,
    if_recorded,
    spline_version,
)
from autotape.scipy._scientific.interpolation.piecewise import power_series
from autotape.scipy._scientific.interpolation.points import (
    as_result,
    doubles,
    filled,
    is_known,
    operand,
    picked,
    refuse_if,
    sampled,
    sampled_knots,
    search,
    shared,
)
from autotape.scipy._scientific.interpolation.surfaces import RectBivariateSpline

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


def _cell(grid: Any, x: Any) -> tuple[Any, Any, Any]:
    """The interval of each point, and its two ends."""
    i = search(grid, x, 1, len(grid) - 1) - 1
    return i, picked(grid, i), picked(grid, i + 1)


def _linear(grid: Any, x: Any) -> basis.Basis:
    if len(grid) == 1:
        return basis.Basis(np.zeros(x.shape, int)[()], [np.float64(1)])
    i, start, end = _cell(grid, x)
    share = (x - start) / (end - start)
    return basis.Basis(i, [1 - share, share])


def _nearest(grid: Any, x: Any) -> Any:
    i, weights = _linear(grid, x)
    return operand(i + (weights[1] > 0.5)) if len(weights) > 1 else i


def _monotone(grids: list[Any], values: Any, points: list[Any]) -> Any:
    """A monotone cubic along each axis in turn, from the last. `values` gains the points' axis."""
    shape, count = points[0].shape, points[0].size
    values, each = values[None], np.zeros(count, int)
    for axis in reversed(range(len(grids))):
        grid, x, y = grids[axis], points[axis].ravel(), np.moveaxis(values, axis + 1, 0)
        c = cubics.hermite_coefficients(grid, y, cubics.monotone_slopes(grid, y))
        i, start, _ = _cell(grid, x)
        values, each = power_series(picked(c, slice(None), i, each), x - start), np.arange(count)
    return values.reshape(shape + values.shape[1:])


def _coordinates(xi: Any, ndim: int) -> tuple[list[Any], tuple[int, ...]]:
    """One array for each axis, or a scalar if there is one point, and the shape of the points."""
    if isinstance(xi, tuple) and len(xi) == 1:
        xi = xi[0]
    if isinstance(xi, tuple):
        points = list(map(doubles, xi))
        if any(p.shape != points[0].shape for p in points):
            points = list(np.broadcast_arrays(*points))
        shape = points[0].shape
    elif isinstance(xi, list) and len(xi) == ndim and all(map(np.isscalar, xi)):
        points, shape = list(map(doubles, xi)), (1,)
    else:
        xi = doubles(xi)
        xi = xi.reshape(-1, ndim) if xi.ndim == 1 else xi
        shape = xi.shape[:-1]
        rows = (0,) * len(shape) if math.prod(shape) == 1 else (...,)
        points = [xi[(*rows, axis)] for axis in range(xi.shape[-1])]
    if len(points) != ndim:
        raise ValueError(
            f"The points have {len(points)} coordinates, but the grid has {ndim} axes."
        )
    return points, shape


class RegularGridInterpolator(Interpolant, mirrors=real.RegularGridInterpolator):
    """SciPy's interpolator, differentiable by the values, the grid and the points."""

    _autotape_data = ("grid", "values", "method", "bounds_error", "fill_value", "_spline")

    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        **options: Any,
    ) -> None:
        grids = list(map(doubles, points))
        self._real = real.RegularGridInterpolator(
            list(map(sampled_knots, grids)),
            *sampled((values, method, bounds_error, fill_value)),
            **options,
        )
        self.values = shared(values, self._real.values.dtype)
        for axis, grid in enumerate(grids):
            if is_known(grid) and grid[0] > grid[-1]:
                grids[axis], self.values = grid[::-1], np.flip(self.values, axis)
        self.grid = tuple(map(array, grids))
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        self._spline = self._fitted(method) if method in _DEGREES else None

    def _borrow(self, real: Any) -> None:
        super()._borrow(real)
        if (fitted := self._spline) is not None:
            self._spline = real.method, list(fitted.t), fitted.c  # type: ignore[attr-defined]

    def _fitted(self, method: str) -> tuple[str, list[Any], Any]:
        """The knots and coefficients of a tensor-product spline, with the method that made them."""
        grids, values = list(map(operand, self.grid)), doubles(self.values)
        if method in _DEGREES and is_known(values) and all(map(is_known, grids)):
            # SciPy finds the coefficients by iteration, so its spline misses the data by about
            # 1e-6. The exact spline through the values that it reaches is the same spline.
            nodes = np.stack(np.meshgrid(*sampled(grids), indexing="ij"), axis=-1)
            values = values + (self._real(nodes, method) - sampled(values))
        k = _DEGREES[method.removesuffix("_legacy")]
        fits = [functools.partial(fitting.not_a_knot, grid, k=k) for grid in grids]
        knots, c = fitting.along_each_axis(values, fits)
        return method, list(map(array, knots)), array(c, order="C")

    def _in_scipy(self, values: Function) -> Any:
        grid, data, fill_value = values((self.grid, self.values, self.fill_value))
        # Except for a spline, which was fitted once, SciPy sees writes into the values.
        if self._spline is None and self._real.values is not data:
            self._real = real.RegularGridInterpolator(list(map(sampled_knots, self.grid)), data)
        current = self._real
        current.bounds_error, current.fill_value = self.bounds_error, fill_value
        current.method = self.method
        return current

    @if_recorded
    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
        """The values at the points `xi`, or those of a spline's derivative of the orders `nu`."""
        points, shape = _coordinates(xi, len(self.grid))
        method = self.method if method is None else method
        if method != self.method or nu is not None:  # SciPy checks these.
            checked = self._in_scipy(sampled)
            checked(tuple(grid[:1] for grid in checked.grid), method, nu=nu)
        grids, values = list(map(operand, self.grid)), operand(self.values)
        if method == "linear":
            result = basis.combined(values, list(map(_linear, grids, points)))
        elif method == "nearest":
            result = picked(values, *map(_nearest, grids, points))
        elif method == "pchip":
            result = _monotone(grids, doubles(values), points).astype(values.dtype)
        else:
            spline = self._spline
            _, knots, c = spline if spline and spline[0] == method else self._fitted(method)
            degrees = [len(t) - n - 1 for t, n in zip(knots, c.shape, strict=False)]
            orders = [0] * len(grids) if nu is None else nu
            bases = map(basis.basis, map(operand, knots), degrees, points, orders)
            result = basis.combined(operand(c), list(bases))
            if method not in _DEGREES:
                result = result.astype(values.dtype)
        return self._bounded(result, points, shape)

    def _bounded(self, result: Any, points: list[Any], shape: tuple[int, ...]) -> Any:
        """The result, with what SciPy gives for points outside the grid and for NaN."""
        if self.bounds_error or self.fill_value is not None:
            for axis, (grid, x) in enumerate(zip(map(operand, self.grid), points, strict=True)):
                is_outside = (x < grid[0]) | (x > grid[-1])
                if self.bounds_error:
                    message = f"One of the requested xi is out of bounds in dimension {axis}"
                    refuse_if(is_outside | (x != x), message)
                else:
                    result = filled(is_outside, self.fill_value, result)
        if not self.bounds_error:
            result = filled(
                functools.reduce(operator.or_, [x != x for x in points]), np.nan, result
            )
        shape += self.values.shape[len(points) :]
        return as_result(result if result.shape == shape else result.reshape(shape))


@spline_version(real.interpn)
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    if method != "splinef2d":
        return RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)
    grid = RegularGridInterpolator(points, values, "linear", bounds_error, fill_value)
    if len(grid.grid) != 2 or grid.values.ndim != 2 or (fill_value is None and not bounds_error):
        raise ValueError("The method splinef2d needs scalars on two axes, and cannot extrapolate.")
    coordinates, shape = _coordinates(xi, 2)
    result = RectBivariateSpline(*points, values).ev(*coordinates)
    return grid._bounded(result, coordinates, shape)
