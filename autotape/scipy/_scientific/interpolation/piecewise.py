"""`PPoly`: a polynomial for each interval, in powers of the distance from its start."""

import math
from typing import Any, Self

import numpy as np
import scipy.interpolate as real

from autotape.numpy._arrays.conversion import array
from autotape.numpy._arrays.functions import Function
from autotape.numpy._arrays.host import is_plain, require_unrecorded, values_of
from autotape.scipy._scientific.interpolation import basis
from autotape.scipy._scientific.interpolation.interpolant import (
    Interpolant,
    if_recorded,
    moving_roots,
    on_constant_splines,
)
from autotape.scipy._scientific.interpolation.points import (
    as_result,
    doubles,
    filled,
    may_hold,
    operand,
    picked,
    placed,
    sampled,
    sampled_knots,
    search,
    shared,
    widened,
    wrapped,
)


def power_series(c: Any, distance: Any, nu: int = 0) -> Any:
    """The `nu`th derivative, by Horner's rule. The highest power's coefficient comes first."""
    degree = len(c) - 1
    if nu > degree:
        return np.zeros(c.shape[1:], c.dtype)[()]
    distance = widened(distance, c.ndim - 1 - distance.ndim)
    terms = [c[j] * math.perm(degree - j, nu) if nu else c[j] for j in range(degree - nu + 1)]
    total = terms[0]
    for term in terms[1:]:
        total = total * distance + term
    return total


class PPoly(Interpolant, mirrors=real.PPoly):
    """SciPy's piecewise polynomial, differentiable by coefficients, breakpoints and points."""

    _autotape_data = ("c", "x", "extrapolate", "axis")

    def __init__(self, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
        checked = real.PPoly(sampled(c), sampled_knots(x, may_repeat=True), extrapolate, axis)
        self.c, self.x = shared(c, checked.c.dtype), shared(x, float)
        self.extrapolate, self.axis = checked.extrapolate, checked.axis
        if axis:
            self.c = np.moveaxis(self.c, (axis, axis + 1), (0, 1))

    @classmethod
    def construct_fast(cls, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Self:
        """Without checks. The first two axes of `c` are for the powers and the intervals."""
        self = cls.__new__(cls)
        self.c, self.x = shared(c, None), shared(x, None)
        self.extrapolate, self.axis = True if extrapolate is None else extrapolate, axis
        return self

    def _take(self, real: Any) -> None:
        self.c, self.x = array(real.c, order="C"), array(real.x)
        self.extrapolate, self.axis = real.extrapolate, real.axis

    def _in_scipy(self, values: Function) -> Any:
        # SciPy's compiled code takes only arrays that can be written to.
        c, x = (a if a.flags.writeable else a.copy() for a in (values(self.c), values(self.x)))
        return self._scipys.construct_fast(c, x, self.extrapolate, self.axis)

    @if_recorded
    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        """The values at `x`, or those of the `nu`th derivative."""
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        x = doubles(x)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return placed(self._at(x, nu, extrapolate), x.ndim, self.axis)

    def _at(self, x: Any, nu: int = 0, extrapolate: Any = True) -> Any:
        c, breaks = operand(self.c), operand(self.x)
        start, end = breaks[0], breaks[-1]
        if extrapolate == "periodic":
            x = wrapped(x, start, end)
        sign = np.sign(end - start) if may_hold(end < start) else None
        rising = (breaks, x) if sign is None else (sign * breaks, sign * x)
        i = search(*rising, 1, len(breaks) - 1) - 1
        values = power_series(picked(c, slice(None), i), x - picked(breaks, i), nu)
        if not extrapolate:
            values = filled(
                (rising[1] < rising[0][0]) | (rising[1] > rising[0][-1]), np.nan, values
            )
        return filled(x != x, np.nan, values) if nu >= len(c) - 1 else values

    def derivative(self, nu: int = 1) -> Self:
        """The piecewise polynomial of the `nu`th derivative."""
        if nu < 0:
            return self.antiderivative(-nu)
        c = operand(self.c)
        factors = np.array([math.perm(power, nu) for power in range(len(c) - 1, nu - 1, -1)], float)
        c = (
            c[: len(factors)] * widened(factors, c.ndim - 1)
            if len(factors)
            else np.zeros_like(c[:1])
        )
        return self.construct_fast(as_result(c), self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> Self:
        """The continuous piecewise polynomial that is 0 at the first breakpoint."""
        if nu <= 0:
            return self.derivative(-nu)
        c, widths = operand(self.c), np.diff(operand(self.x))
        for _ in range(nu):
            c = c / widened(np.arange(len(c), 0, -1.0), c.ndim - 1)
            areas = power_series(c, widths) * widened(widths, c.ndim - 2)
            starts = np.concatenate([np.zeros((1, *c.shape[2:])), np.cumsum(areas[:-1], axis=0)])
            c = np.concatenate([c, starts[None]])
        extrapolate = False if self.extrapolate == "periodic" else self.extrapolate
        return self.construct_fast(as_result(c), self.x, extrapolate, self.axis)

    @if_recorded
    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        """The integral from `a` to `b`."""
        a, b, primitive = doubles(a), doubles(b), self.antiderivative()._at
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            breaks = operand(self.x)
            return as_result(basis.periodic_integral(primitive, a, b, breaks[0], breaks[-1]))
        return as_result(primitive(b, 0, extrapolate) - primitive(a, 0, extrapolate))

    @if_recorded
    def solve(self, y: Any = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Any:
        """The points where it equals `y`."""
        if self.c.ndim > 2:
            return self._on_constants("solve", y, discontinuity, extrapolate)
        roots = self._in_scipy(values_of).solve(values_of(y), discontinuity, extrapolate)
        y, width = doubles(y), self.x[-1] - self.x[0]
        return moving_roots("solve", roots, lambda x, nu: self._at(x, nu) - (0 if nu else y), width)

    def roots(self, discontinuity: bool = True, extrapolate: Any = None) -> Any:
        """The points where it is 0."""
        return self.solve(0.0, discontinuity, extrapolate)

    def extend(self, c: Any, x: Any) -> None:
        """Adds intervals at one end."""
        require_unrecorded("SciPy's PPoly.extend", [self._arrays(), c, x])
        (extended := self.to_scipy()).extend(*values_of((c, x)))
        self._take(extended)

    @classmethod
    def from_spline(cls, tck: Any, extrapolate: Any = None) -> Self:
        """From a `BSpline`, or from a tuple of knots, coefficients and degree."""
        if hasattr(tck, "tck"):
            tck, extrapolate = tck.tck, tck.extrapolate if extrapolate is None else extrapolate
        if is_plain(tck):
            return cls._of(cls._scipys.from_spline(values_of(tck), extrapolate))
        t, c, k = doubles(tck[0]), doubles(tck[1]), tck[2]
        rows = [basis.evaluate((t, c, k), t[:-1], nu) / math.factorial(nu) for nu in range(k + 1)]
        return cls.construct_fast(np.stack(rows[::-1]), array(t), extrapolate)

    @classmethod
    def from_bernstein_basis(cls, bp: Any, extrapolate: Any = None) -> Self:
        """From SciPy's `BPoly`."""
        return cls._of(cls._scipys.from_bernstein_basis(bp, extrapolate))


class BPoly(real.BPoly):
    """SciPy's piecewise polynomial in the Bernstein basis. It has no derivative here."""

    @classmethod
    def from_power_basis(cls, pp: Any, extrapolate: Any = None) -> Any:
        """From a `PPoly`."""
        return on_constant_splines(super().from_power_basis)(pp, extrapolate)
