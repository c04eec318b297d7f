"""FITPACK's splines of two variables, which are tensor products of splines of one."""

import functools
from typing import Any

import numpy as np
import scipy.interpolate as real

from autotape.numpy._arrays.conversion import array, unwrapped
from autotape.numpy._arrays.functions import Function
from autotape.numpy._arrays.host import is_plain, require_unrecorded
from autotape.scipy._scientific.interpolation import basis, fitting
from autotape.scipy._scientific.interpolation.fitpack import SMOOTHING, box
from autotape.scipy._scientific.interpolation.interpolant import (
    Interpolant,
    if_recorded,
    require_constant,
    spline_version,
)
from autotape.scipy._scientific.interpolation.points import (
    as_result,
    clamped,
    doubles,
    refuse_if,
    sampled,
    sampled_knots,
)


def _as_matrix(tck: Any, degrees: Any) -> tuple[Any, Any, Any]:
    tx, ty, c = map(doubles, tck)
    return tx, ty, c.reshape(len(tx) - degrees[0] - 1, len(ty) - degrees[1] - 1)


def _evaluate(tck: Any, degrees: Any, x: Any, y: Any, orders: tuple[int, int], grid: bool) -> Any:
    *knots, c = _as_matrix(tck, degrees)
    points = [doubles(x), doubles(y)]
    if any(orders) and not all(0 <= nu < k for nu, k in zip(orders, degrees, strict=True)):
        raise ValueError(f"The orders of a derivative must be below the degrees {tuple(degrees)}.")
    if grid:
        if any(p.ndim > 1 and p.size != len(p) for p in points):
            raise ValueError("x and y must be vectors when `grid` is True")
        points = [p.ravel() if p.ndim else p for p in points]
        for p in points:
            if p.size > 1:
                refuse_if(~(p[1:] >= p[:-1]), "x and y must be increasing when `grid` is True")
    elif points[0].shape != points[1].shape:
        points = list(np.broadcast_arrays(*points))
    across, along = (
        basis.basis(t, k, clamped(p, t[k], t[-k - 1]), nu)  # FITPACK does not extrapolate.
        for t, k, p, nu in zip(knots, degrees, points, orders, strict=True)
    )
    if grid and any(p.ndim for p in points):
        values = basis.combined(basis.combined(c, [across]).T, [along]).T
    else:
        values = basis.combined(c, [across, along])
    return as_result(values.reshape(points[0].size, points[1].size) if grid else values)


@spline_version(real.bisplev)
def bisplev(x: Any, y: Any, tck: Any, dx: int = 0, dy: int = 0) -> Any:
    values = _evaluate(tck[:3], tck[3:], x, y, (dx, dy), grid=True)
    return values if len(values) > 1 else values[0] if values.size > 1 else values[0, 0]


class BivariateSpline(Interpolant, mirrors=real.BivariateSpline):
    """SciPy's spline surface, differentiable by the point."""

    _autotape_data = ("tck", "degrees")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_unrecorded(f"SciPy's {self._scipys.__name__}", (args, kwargs))
        self._real = self._scipys(*sampled(args), **sampled(kwargs))
        if self._scipys is not real.BivariateSpline:  # That one has no coefficients yet.
            self._take(self._real)

    def _take(self, real: Any) -> None:
        self._real, self.degrees = real, real.degrees
        self.tck = tuple(map(array, (*real.get_knots(), real.get_coeffs())))

    def _in_scipy(self, values: Function) -> Any:
        self._real.tck, self._real.degrees = values(self.tck), self.degrees
        return self._real

    @if_recorded
    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
        """The values or derivatives on the grid of `x` and `y`, or at their pairs."""
        return _evaluate(self.tck, self.degrees, x, y, (dx, dy), grid)

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
        """The values or derivatives at pairs of `xi` and `yi`."""
        return self(xi, yi, dx=dx, dy=dy, grid=False)

    def get_knots(self) -> Any:
        """Those along each axis."""
        return self.tck[:2]

    def get_coeffs(self) -> Any:
        """The coefficients of the products of B-splines, as a vector."""
        return self.tck[2]

    def get_residual(self) -> Any:
        """The weighted sum of squared errors, which stays 0 as interpolated data change."""
        return self._real.get_residual()

    @if_recorded
    def integral(self, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
        """The integral over a rectangle. The spline counts as 0 outside its domain."""
        (tx, ty, c), (kx, ky) = _as_matrix(self.tck, self.degrees), self.degrees
        c = basis.integral((tx, c, kx), doubles(xa), doubles(xb))
        return unwrapped(as_result(basis.integral((ty, c, ky), doubles(ya), doubles(yb))))

    def partial_derivative(self, dx: int, dy: int) -> "BivariateSpline":
        """The spline of a partial derivative."""
        if dx == dy == 0:
            return self
        surface = BivariateSpline._of(self._in_scipy(sampled).partial_derivative(dx, dy))
        if not is_plain(self.tck):
            (tx, ty, c), (kx, ky) = _as_matrix(self.tck, self.degrees), self.degrees
            steps = [
                lambda c: basis.derivative((tx, c, kx), dx),
                lambda c: basis.derivative((ty, c, ky), dy),
            ]
            surface._set(*fitting.along_each_axis(c, steps))
        return surface

    def _set(self, knots: list[Any], c: Any) -> None:
        self.tck = tuple(map(array, (*knots, c.ravel())))


class RectBivariateSpline(BivariateSpline, mirrors=real.RectBivariateSpline):
    """SciPy's spline on a grid, differentiable by the point, and with `s=0` by data and grid."""

    def __init__(
        self,
        x: Any,
        y: Any,
        z: Any,
        bbox: Any = (None,) * 4,
        kx: int = 3,
        ky: int = 3,
        s: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        interpolates = s is None or s == 0
        if not interpolates:
            require_constant("RectBivariateSpline", SMOOTHING, x, y, z, bbox, s)
        others = sampled((z, bbox, kx, ky, s, *args))
        self._take(real.RectBivariateSpline(sampled_knots(x), sampled_knots(y), *others, **kwargs))
        if interpolates and not is_plain((x, y, z, bbox)):
            fits = [
                functools.partial(_through, doubles(points).ravel(), k, bounds)
                for points, k, bounds in [(x, kx, bbox[:2]), (y, ky, bbox[2:])]
            ]
            self._set(*fitting.along_each_axis(doubles(z), fits))


def _through(x: Any, k: int, bounds: Any, y: Any) -> basis.Spline:
    return fitting.not_a_knot(x, y, k, *box(bounds, x))


class SmoothBivariateSpline(BivariateSpline, mirrors=real.SmoothBivariateSpline):
    """SciPy's smoothing spline for scattered data, differentiable by the point."""


class LSQBivariateSpline(BivariateSpline, mirrors=real.LSQBivariateSpline):
    """SciPy's least-squares spline for scattered data, differentiable by the point."""
