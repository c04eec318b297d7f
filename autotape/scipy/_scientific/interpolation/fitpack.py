"""FITPACK's splines of one variable: the functions on `tck` tuples, and `UnivariateSpline`.

Any of them is differentiable by the point. A smoothing spline is not by its data, since it comes
from a search that stops at a tolerance.
"""

from typing import Any

import numpy as np
import scipy.interpolate as real

from autotape.numpy._arrays.conversion import array, unwrapped
from autotape.numpy._arrays.functions import Function, replaces
from autotape.numpy._arrays.host import adopted, is_plain, values_of
from autotape.scipy._scientific.interpolation import basis, fitting
from autotape.scipy._scientific.interpolation.bsplines import BSpline
from autotape.scipy._scientific.interpolation.interpolant import (
    Interpolant,
    if_recorded,
    imported,
    moving_roots,
    require_constant,
    spline_version,
)
from autotape.scipy._scientific.interpolation.points import (
    as_result,
    clamped,
    doubles,
    filled,
    refuse_if,
    sampled,
    sampled_knots,
)

SMOOTHING = "smoothing; to interpolate, pass s=0"
_EXTENSIONS = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}


def _spline(tck: Any) -> basis.Spline:
    t, c, k = tck
    return doubles(t), doubles(c), k


def _is_object(tck: Any) -> bool:
    return isinstance(tck, BSpline | real.BSpline)


def _components(tck: Any) -> list[Any]:
    """A `tck` for each coordinate of a curve, and none for a function."""
    t, c, k = tck
    is_curve = np.ndim(c[0]) > 0 if isinstance(c, list | tuple) else c.ndim > 1
    return [(t, row, k) for row in c] if is_curve else []


def _of_scalars(name: str, spline: Any) -> BSpline:
    if spline.c.ndim > 1:
        raise ValueError(f"{name} takes no BSpline with c.ndim > 1. Use the BSpline's methods.")
    return imported(spline)


def box(bounds: Any, x: Any) -> list[Any]:
    """The ends of a domain, each None or a scalar. Traced points cannot be checked against them."""
    ends = [end if end is None else doubles(end) for end in bounds]
    for end, is_outside in zip(ends, (np.less, np.greater), strict=True):
        if end is not None:
            refuse_if(is_outside(x, end), "The bounding box must contain all the points.")
    return ends


def _through(x: Any, y: Any, k: int, bounds: Any, is_periodic: Any = False) -> basis.Spline:
    if is_periodic:
        return fitting.periodic(x, y, k)
    return fitting.not_a_knot(x, y, k, *box(bounds, x))


def _best_fit(x: Any, y: Any, inner: Any, k: int, w: Any, bounds: Any) -> basis.Spline:
    start, end = (x[-i] if end is None else end for i, end in enumerate(box(bounds, x)))
    return fitting.least_squares(x, y, fitting.clamped_knots(start, inner, end, k), k, w)


@spline_version(real.splrep)
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: Any = 0,
    per: Any = 0,
    quiet: Any = 1,
) -> Any:
    x, interpolates = doubles(x), t is None and task == 0 and (w is None if s is None else s == 0)
    is_exact = interpolates or (t is not None and not (per or full_output))
    if not is_exact:
        what = SMOOTHING if t is None else "given knots and either `per` or `full_output`"
        require_constant("splrep", what, x, y, w, xb, xe, s, t)
    elif t is not None:
        fitting.require_known("splrep", x, t := doubles(t))
    others = sampled((y, w, xb, xe, k, task, s, t, full_output, per, quiet))
    result = adopted(real.splrep(sampled_knots(x), *others))
    if not is_exact:
        return result
    if interpolates:
        t, c, k = _through(x, doubles(y), k, (xb, xe), per)
    else:
        t, c, k = _best_fit(x, doubles(y), t, k, w, (xb, xe))
    tck = array(t), as_result(basis.padded(c, len(t))), k
    return (tck, *result[1:]) if full_output else tck


@replaces(real.splprep)  # Even constants are copied, since SciPy writes into them to close a curve.
def splprep(
    x: Any,
    w: Any = None,
    u: Any = None,
    ub: Any = None,
    ue: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: Any = 0,
    nest: Any = None,
    per: Any = 0,
    quiet: Any = 1,
) -> Any:
    interpolates = task == 0 and t is None and s is not None and s == 0
    if not interpolates:
        require_constant("splprep", SMOOTHING, x, w, u, ub, ue, s, t)
    if not interpolates or is_plain((x, u, ub, ue)):
        arguments = x, w, u, ub, ue, k, task, s, t, full_output, nest, per, quiet
        return adopted(real.splprep(*sampled(arguments)))
    points = doubles(x).T
    if per:
        points = np.concatenate([points[:-1], points[:1]])
    if u is None:  # The length along the chords, as a share of the whole
        lengths = np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))
        u, ub, ue = np.concatenate([np.zeros(1), lengths / lengths[-1]]), None, None
    others = sampled((ub, ue, k, task, s, t, full_output, nest, per, quiet))
    result = real.splprep(sampled(points.T), sampled(w), sampled_knots(u), *others)
    t, c, k = _through(doubles(u), points, k, (ub, ue), per)
    curve = [array(t), [array(row) for row in c.T], k], array(u, float)
    return (curve, *result[1:]) if full_output else curve


@spline_version(real.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if _is_object(tck):
        if ext != 0:
            raise ValueError(f"Extrapolation mode {ext} is not supported by BSpline.")
        return _of_scalars("splev", tck)(x, der, extrapolate=True)
    if parts := _components(tck):
        return [splev(x, part, der, ext) for part in parts]
    return _evaluate(tck, x, der, ext)


def _evaluate(tck: Any, x: Any, nu: int, ext: Any) -> Any:
    x, spline = doubles(x), _spline(tck)
    if not 0 <= nu <= spline[2]:
        raise ValueError(f"0<=der={nu}<=k={spline[2]} must hold")
    if ext not in _EXTENSIONS.values():
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    if ext == 0 or (ext == 3 and nu):  # FITPACK extrapolates the derivatives of "const".
        return as_result(basis.evaluate(spline, x, nu))
    start, end = basis.domain(spline)
    if ext == 3:
        return as_result(basis.evaluate(spline, clamped(x, start, end)))
    is_outside = (x < start) | (x > end)
    if ext == 2:
        refuse_if(is_outside, "Found x value not in the domain")
    return as_result(filled(is_outside, 0.0, basis.evaluate(spline, x, nu)))


def _integral(tck: Any, a: Any, b: Any) -> Any:
    return unwrapped(as_result(basis.integral(_spline(tck), doubles(a), doubles(b))))


@spline_version(real.splint)
def splint(a: Any, b: Any, tck: Any, full_output: Any = 0) -> Any:
    if _is_object(tck):
        return _of_scalars("splint", tck).integrate(a, b, extrapolate=False)
    if parts := _components(tck):
        return [splint(a, b, part) for part in parts]
    if full_output:
        require_constant("splint", "full_output", a, b, *tck[:2])
        return adopted(real.splint(*sampled((a, b, tck)), full_output))
    return _integral(tck, a, b)


def _derivative(tck: Any, n: int) -> Any:
    if _is_object(tck):
        return imported(tck).derivative(n) if n >= 0 else imported(tck).antiderivative(-n)
    t, c, k = basis.derivative(_spline(tck), n)
    return array(t), as_result(c), k


@spline_version(real.splder)
def splder(tck: Any, n: int = 1) -> Any:
    return _derivative(tck, n)


@spline_version(real.splantider)
def splantider(tck: Any, n: int = 1) -> Any:
    return _derivative(tck, -n)


def _moving(roots: Any, tck: Any) -> Any:
    start, end = basis.domain(spline := _spline(tck))
    return moving_roots("sproot", roots, lambda x, nu: basis.evaluate(spline, x, nu), end - start)


@spline_version(real.sproot)
def sproot(tck: Any, mest: int = 10) -> Any:
    tck = _of_scalars("sproot", tck).tck if _is_object(tck) else tck
    roots = real.sproot(values_of(tck), mest)
    return list(map(_moving, roots, parts)) if (parts := _components(tck)) else _moving(roots, tck)


class UnivariateSpline(Interpolant, mirrors=real.UnivariateSpline):
    """SciPy's smoothing spline, differentiable by the point, and with `s=0` by the data."""

    _autotape_data = ("_tck", "ext", "_residual")
    _tck: basis.Spline

    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        s: Any = None,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        if s is None or s != 0:
            require_constant("UnivariateSpline", SMOOTHING, x, y, w, bbox, s)
        others = sampled((y, w, bbox, k, s, ext, check_finite))
        self._take(real.UnivariateSpline(sampled_knots(x), *others))
        if s is not None and s == 0:
            self._interpolate(x, y, bbox)

    def _interpolate(self, x: Any, y: Any, bbox: Any) -> None:
        if not is_plain((x, y, bbox)):
            t, c, k = _through(doubles(x).ravel(), doubles(y).ravel(), self._tck[2], bbox)
            self._tck = array(t), array(c), k

    def _take(self, real: Any) -> None:
        knots, c = real.get_knots(), real.get_coeffs()
        k = len(c) - len(knots) + 1
        t = fitting.clamped_knots(knots[0], knots[1:-1], knots[-1], k)
        self._real, self._tck, self.ext = real, (array(t), array(c), k), real.ext
        self._residual = real.get_residual()

    def _borrow(self, real: Any) -> None:
        # `get_knots` leaves out the outer knots, which differ in a periodic spline.
        self._real, self._tck, self.ext = real, real._eval_args, real.ext
        self._residual = real.get_residual()

    def _in_scipy(self, values: Function) -> Any:
        self._real.ext = self.ext
        return self._real

    @if_recorded
    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Any:
        """The values at `x`, or those of the `nu`th derivative."""
        return _evaluate(self._tck, x, nu, self.ext if ext is None else _EXTENSIONS.get(ext, ext))

    def get_knots(self) -> Any:
        """The knots, with each end once."""
        t, _, k = self._tck
        return t[k : len(t) - k].copy()

    def get_coeffs(self) -> Any:
        """The coefficients of the B-splines."""
        t, c, k = self._tck
        return c[: len(t) - k - 1].copy()

    def get_residual(self) -> Any:
        """The weighted sum of squared errors."""
        return self._residual

    @if_recorded
    def integral(self, a: Any, b: Any) -> Any:
        """The integral from `a` to `b`. The spline counts as 0 outside its domain."""
        return _integral(self._tck, a, b)

    @if_recorded
    def derivatives(self, x: Any) -> Any:
        """The value and every derivative at `x`."""
        x = doubles(x)
        x = x.reshape(()) if x.size == 1 else x
        rows = np.stack([_evaluate(self._tck, x, nu, 2) for nu in range(self._tck[2] + 1)], axis=-1)
        return list(rows) if x.ndim else rows

    @if_recorded
    def roots(self) -> Any:
        """The points where a cubic spline is 0."""
        values_of(self._tck)  # This raises if they are traced.
        return _moving(self._real.roots(), self._tck)

    def _derived(self, derived: Any, n: int) -> "UnivariateSpline":
        spline = UnivariateSpline._of(derived)
        if not is_plain(self._tck):
            spline._tck = _derivative(self._tck, n)
        return spline

    def derivative(self, n: int = 1) -> "UnivariateSpline":
        """The spline of the `n`th derivative."""
        return self._derived(self._in_scipy(sampled).derivative(n), n)

    def antiderivative(self, n: int = 1) -> "UnivariateSpline":
        """The spline of the `n`th antiderivative."""
        return self._derived(self._in_scipy(sampled).antiderivative(n), -n)

    def set_smoothing_factor(self, s: Any) -> None:
        """Continues the fit with another `s`."""
        self._on_constants("set_smoothing_factor", s)
        self._take(self._real)


class InterpolatedUnivariateSpline(UnivariateSpline, mirrors=real.InterpolatedUnivariateSpline):
    """SciPy's spline through data, differentiable by those and by the point."""

    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        others = sampled((y, w, bbox, k, ext, check_finite))
        self._take(real.InterpolatedUnivariateSpline(sampled_knots(x), *others))
        self._interpolate(x, y, bbox)


class LSQUnivariateSpline(UnivariateSpline, mirrors=real.LSQUnivariateSpline):
    """SciPy's least-squares spline, differentiable by data, weights, knots and the point."""

    def __init__(
        self,
        x: Any,
        y: Any,
        t: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        fitting.require_known("LSQUnivariateSpline", x := doubles(x), t := doubles(t))
        self._take(real.LSQUnivariateSpline(*sampled((x, y, t, w, bbox, k, ext, check_finite))))
        if not is_plain((x, y, t, w, bbox)):
            t, c, k = spline = _best_fit(x, y := doubles(y), t, k, w, bbox)
            errors = (basis.evaluate(spline, x) - y) * (1 if w is None else doubles(w))
            self._tck, self._residual = (array(t), array(c), k), np.sum(errors**2)
