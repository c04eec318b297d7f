"""Piecewise cubics through data. They differ only in how they choose the slope at each point."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.interpolate as real

from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.host import is_plain
from autotape.scipy._scientific.interpolation import fitting
from autotape.scipy._scientific.interpolation.interpolant import spline_version
from autotape.scipy._scientific.interpolation.piecewise import PPoly
from autotape.scipy._scientific.interpolation.points import doubles, sampled, sampled_knots, widened


def _secants(x: Any, y: Any) -> tuple[Any, Any]:
    """The width of each interval, and the slope across it."""
    widths = widened(x[1:] - x[:-1], y.ndim - 1)
    return widths, (y[1:] - y[:-1]) / widths


def hermite_coefficients(x: Any, y: Any, slopes: Any) -> Any:
    widths, secants = _secants(x, y)
    left, right = (slopes[:-1] - secants) / widths, (slopes[1:] - secants) / widths
    return np.stack([(left + right) / widths, -2 * left - right, slopes[:-1], y[:-1]])


class CubicHermiteSpline(PPoly, mirrors=real.CubicHermiteSpline):
    """SciPy's cubic with given values and slopes, differentiable by those and by the points."""

    def __init__(self, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
        def slopes(x: Any, y: Any) -> Any:
            return np.moveaxis(doubles(dydx), axis, 0)

        self._fit(x, y, slopes, dydx=dydx, axis=axis, extrapolate=extrapolate)

    def _fit(self, x: Any, y: Any, slopes: Callable[[Any, Any], Any], **options: Any) -> None:
        self._take(self._scipys(sampled_knots(x), sampled(y), **sampled(options)))
        if not is_plain((x, y, options)):
            x, y = doubles(x), np.moveaxis(doubles(y), self.axis, 0)
            self.c, self.x = asarray(hermite_coefficients(x, y, slopes(x, y))), array(x)


class CubicSpline(CubicHermiteSpline, mirrors=real.CubicSpline):
    """SciPy's cubic spline, differentiable by the data, the knots and the values in `bc_type`."""

    def __init__(
        self, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
    ) -> None:
        def slopes(x: Any, y: Any) -> Any:
            ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
            return _smooth_slopes(x, y, *ends)

        self._fit(x, y, slopes, axis=axis, bc_type=bc_type, extrapolate=extrapolate)


def _smooth_slopes(x: Any, y: Any, left: Any, right: Any) -> Any:
    """Those that make the second derivative continuous, each tied to its two neighbours."""
    h, m = x[1:] - x[:-1], _secants(x, y)[1]
    names = [end if isinstance(end, str) else None for end in (left, right)]
    if is_periodic := "periodic" in names:
        fitting.require_periodic(y)
        h, m = np.concatenate([h[-1:], h]), np.concatenate([m[-1:], m])
    entries = np.stack([h[1:], 2 * (h[:-1] + h[1:]), h[:-1]], axis=-1)
    values = 3 * (widened(h[1:], y.ndim - 1) * m[:-1] + widened(h[:-1], y.ndim - 1) * m[1:])
    if is_periodic:
        slopes = fitting.solve_cyclic(np.arange(len(values)) - 1, entries, values)
        return np.concatenate([slopes, slopes[:1]])
    if len(x) == 3 and names == ["not-a-knot"] * 2:  # Both ends would say the same.
        left = right = (2, 2 * (m[1] - m[0]) / (h[0] + h[1]))
    (a, b, first), (c, d, last) = _end_row(left, h, m, 1), _end_row(right, h[::-1], m[::-1], -1)
    entries = np.concatenate([np.stack([0, a, b])[None], entries, np.stack([d, c, 0])[None]])
    values = np.concatenate([first[None], values, last[None]])
    return fitting.solve_banded_rows(np.arange(len(x)) - 1, entries, values)


def _end_row(condition: Any, h: Any, m: Any, sign: int) -> tuple[Any, Any, Any]:
    """The factors of the slopes at an end and beside it, and their sum. `h` and `m` start there."""
    if isinstance(condition, str):
        if condition == "not-a-knot" and len(h) > 1:
            both = h[0] + h[1]
            return h[1], both, ((h[0] + 2 * both) * h[1] * m[0] + h[0] ** 2 * m[1]) / both
        (condition,) = fitting.NAMED_CONDITIONS.get(condition, [(1, m[0])])
    order, value = condition[0], doubles(condition[1])
    if order == 1:
        return 1, 0, np.broadcast_to(value, m.shape[1:])
    return 2 * h[0], h[0], h[0] * (3 * m[0] - sign * value * h[0] / 2)


def monotone_slopes(x: Any, y: Any) -> Any:
    """Fritsch and Butland's: a weighted harmonic mean of the secants, and 0 at an extremum."""
    h, m = _secants(x, y)
    if len(x) == 2:
        return np.concatenate([m, m])
    is_monotone = np.sign(m[:-1]) * np.sign(m[1:]) > 0
    before, after = np.where(is_monotone, m[:-1], 1.0), np.where(is_monotone, m[1:], 1.0)
    w1, w2 = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    # In this form neither the mean nor its derivatives overflow at a tiny secant.
    inner = np.where(is_monotone, (w1 + w2) * before * (after / (w1 * after + w2 * before)), 0.0)
    first, last = (
        _end_slope(h[:1], h[1:2], m[:1], m[1:2]),
        _end_slope(h[-1:], h[-2:-1], m[-1:], m[-2:-1]),
    )
    return np.concatenate([first, inner, last])


def _end_slope(h0: Any, h1: Any, m0: Any, m1: Any) -> Any:
    """That of the parabola through three points, limited so that the cubic keeps their shape."""
    slope = ((2 * h0 + h1) * m0 - h0 * m1) / (h0 + h1)
    overshoots = (np.sign(m0) != np.sign(m1)) & (abs(slope) > 3 * abs(m0))
    return np.where(np.sign(slope) != np.sign(m0), 0.0, np.where(overshoots, 3 * m0, slope))


class PchipInterpolator(CubicHermiteSpline, mirrors=real.PchipInterpolator):
    """SciPy's monotone cubic, differentiable by the data and the knots."""

    def __init__(self, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
        self._fit(x, y, monotone_slopes, axis=axis, extrapolate=extrapolate)


@spline_version(real.pchip_interpolate)
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    cubic = PchipInterpolator(xi, yi, axis)
    return [cubic.derivative(nu)(x) for nu in der] if np.ndim(der) else cubic.derivative(der)(x)


def _akima_slopes(x: Any, y: Any, is_modified: bool) -> Any:
    """A mean of the two secants, each weighted by how much they change on the far side."""
    m = _secants(x, y)[1]
    if len(x) == 2 or not y.size:
        return np.concatenate([m, m[-1:]])
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    changes = abs(m[1:] - m[:-1])
    if is_modified:
        changes = changes + abs(m[1:] + m[:-1]) / 2
    total = changes[2:] + changes[:-2]
    is_defined = total > 1e-9 * total.max()  # SciPy's threshold
    share = np.where(is_defined, changes[:-2] / np.where(is_defined, total, 1.0), 0.0)
    return np.where(is_defined, m[1:-2] + share * (m[2:-1] - m[1:-2]), (m[3:] + m[:-3]) / 2)


class Akima1DInterpolator(CubicHermiteSpline, mirrors=real.Akima1DInterpolator):
    """SciPy's Akima cubic, differentiable by the data and the knots."""

    def __init__(
        self, x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
    ) -> None:
        def slopes(x: Any, y: Any) -> Any:
            return _akima_slopes(x, y, method == "makima")

        self._fit(x, y, slopes, axis=axis, method=method, extrapolate=extrapolate)
