"""`BSpline`, and the one that passes through data."""

from typing import Any, Self

import numpy as np
import scipy.interpolate as real

from autotape.numpy._arrays.conversion import array
from autotape.numpy._arrays.functions import Function
from autotape.numpy._arrays.host import require_unrecorded
from autotape.scipy._scientific.interpolation import basis, fitting
from autotape.scipy._scientific.interpolation.interpolant import (
    Interpolant,
    if_recorded,
    spline_version,
)
from autotape.scipy._scientific.interpolation.points import (
    as_result,
    doubles,
    filled,
    operand,
    placed,
    sampled,
    sampled_knots,
    shared,
    wrapped,
)
from autotape.scipy._scientific.sparse.array import from_scipy


class BSpline(Interpolant, mirrors=real.BSpline):
    """SciPy's spline in the B-spline basis, differentiable by knots, coefficients and points."""

    _autotape_data = ("t", "c", "k", "extrapolate", "axis")

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        checked = real.BSpline(sampled_knots(t, may_repeat=True), sampled(c), k, extrapolate, axis)
        self.t, self.c = shared(t, float), shared(c, checked.c.dtype)
        self.k, self.extrapolate, self.axis = checked.k, checked.extrapolate, checked.axis
        if self.axis:
            self.c = np.moveaxis(self.c, self.axis, 0)

    @classmethod
    def construct_fast(cls, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Self:
        """Without checks. The first axis of `c` is for the basis functions."""
        self = cls.__new__(cls)
        self.t, self.c = shared(t, None), shared(c, None)
        self.k, self.extrapolate, self.axis = k, extrapolate, axis
        return self

    def _take(self, real: Any) -> None:
        self.t, self.c = array(real.t), array(real.c, order="C")
        self.k, self.extrapolate, self.axis = real.k, real.extrapolate, real.axis

    def _in_scipy(self, values: Function) -> Any:
        return real.BSpline.construct_fast(*values(self.tck), self.extrapolate, self.axis)

    @property
    def tck(self) -> basis.Spline:
        """The knots, the coefficients and the degree."""
        return self.t, self.c, self.k

    def _spline(self) -> basis.Spline:
        return operand(self.t), operand(self.c), self.k

    @if_recorded
    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        """The values at `x`, or those of the `nu`th derivative."""
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        x, spline = doubles(x), self._spline()
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            x = wrapped(x, *basis.domain(spline))
        values = basis.evaluate(spline, x, nu)
        if not extrapolate:
            start, end = basis.domain(spline)
            values = filled((x < start) | (x > end), np.nan, values)
        return placed(values, x.ndim, self.axis)

    def _derived(self, nu: int, extrapolate: Any) -> Self:
        t, c, k = basis.derivative(self._spline(), nu)
        return self.construct_fast(array(t), as_result(c), k, extrapolate, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """The spline of the `nu`th derivative."""
        return self._derived(nu, self.extrapolate)

    def antiderivative(self, nu: int = 1) -> Self:
        """The spline of the `nu`th antiderivative."""
        return self._derived(-nu, False if self.extrapolate == "periodic" else self.extrapolate)

    @if_recorded
    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        """The integral from `a` to `b`."""
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return as_result(basis.integral(self._spline(), doubles(a), doubles(b), extrapolate))

    @classmethod
    def basis_element(cls, t: Any, extrapolate: Any = True) -> Self:
        """The one B-spline with these knots."""
        self, t = (
            cls._of(real.BSpline.basis_element(sampled_knots(t, True), extrapolate)),
            doubles(t),
        )
        ones = np.ones(self.k)
        self.t = as_result(np.concatenate([(t[0] - 1) * ones, t, (t[-1] + 1) * ones]))
        return self

    @classmethod
    def design_matrix(cls, x: Any, t: Any, k: int, extrapolate: Any = False) -> Any:
        """The value of each B-spline at each point, as a sparse array. It has no derivative."""
        require_unrecorded("SciPy's BSpline.design_matrix", (x, t))
        return from_scipy(real.BSpline.design_matrix(*sampled((x, t)), k, extrapolate))

    @classmethod
    def from_power_basis(cls, pp: Any, bc_type: str = "not-a-knot") -> Self:
        """From a `CubicSpline`. It has no derivative by that."""
        if isinstance(pp, Interpolant):
            require_unrecorded("SciPy's BSpline.from_power_basis", pp._arrays(), "to_scipy()")
            pp = pp._exported()
        return cls._of(real.BSpline.from_power_basis(pp, bc_type))


@spline_version(real.make_interp_spline)
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> BSpline:
    x, t = doubles(x), t if t is None else doubles(t)
    if t is not None:
        fitting.require_known("make_interp_spline", x, t)
    checked = real.make_interp_spline(
        sampled_knots(x), sampled(y), k, *sampled((t, bc_type)), axis, check_finite
    )
    t, c, k = _through(x, np.moveaxis(doubles(y), axis, 0), checked.k, t, bc_type)
    return BSpline.construct_fast(array(t), array(c), k, checked.extrapolate, checked.axis)


def _through(x: Any, y: Any, k: int, t: Any, bc_type: Any) -> basis.Spline:
    if k == 0:
        return np.concatenate([x, x[-1:]]), y, k
    if bc_type == "periodic":
        fitting.require_periodic(y)
        return fitting.periodic(x, y, k) if k > 1 else fitting.not_a_knot(x, y, k)
    ends = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
    left, right = (
        fitting.NAMED_CONDITIONS.get(end, []) if isinstance(end, str) else end or [] for end in ends
    )
    if t is not None:
        return fitting.on_knots(x, y, t, k, left, right)
    if left or right:
        return fitting.with_conditions(x, y, k, left, right)
    return fitting.not_a_knot(x, y, k)


@spline_version(real.make_lsq_spline)
def make_lsq_spline(
    x: Any, y: Any, t: Any, k: int = 3, w: Any = None, axis: int = 0, *args: Any, **kwargs: Any
) -> BSpline:
    fitting.require_known("make_lsq_spline", x := doubles(x), t := doubles(t))
    spline = BSpline._of(real.make_lsq_spline(*sampled((x, y, t, k, w)), axis, *args, **kwargs))
    _, c, _ = fitting.least_squares(x, np.moveaxis(doubles(y), axis, 0), t, k, w)
    spline.t, spline.c = array(t), array(c)
    return spline
