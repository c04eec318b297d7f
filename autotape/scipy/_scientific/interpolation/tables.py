"""`interp1d`: looking values up in a table, by steps, lines or a spline."""

import copy
from typing import Any

import numpy as np
import scipy.interpolate as real

from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.functions import Function
from autotape.numpy._arrays.host import is_plain
from autotape.scipy._scientific.interpolation.bsplines import BSpline, make_interp_spline
from autotape.scipy._scientific.interpolation.interpolant import Interpolant
from autotape.scipy._scientific.interpolation.points import (
    filled,
    is_known,
    may_hold,
    operand,
    picked,
    placed,
    refuse_if,
    sampled,
    search,
    widened,
)

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_FOR_INTERP = (np.dtype(float), np.dtype(int))  # The dtypes that SciPy gives to `np.interp`


def _out_of_range(side: str, x: Any, is_outside: Any) -> str:
    value = f" ({np.extract(*sampled((is_outside, x)))[0]})" if is_known(is_outside) else ""
    return (
        f"A value{value} in x_new is {side} the interpolation range. To allow that, pass "
        "bounds_error=False and a fill_value."
    )


class interp1d(Interpolant, mirrors=real.interp1d):
    """SciPy's interpolator, differentiable by the data, the knots, the fill and the point.

    Constants take the same steps as recorded values, in NumPy, so both see writes into `y`.
    """

    _autotape_data = ("x", "y", "axis", "bounds_error", "_fill", "_edges", "_tck")

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        degree = kind if isinstance(kind, int) else _DEGREES.get(kind)
        # A spline is fitted only once, below, and that fit makes SciPy's other checks.
        options = "linear" if degree is not None else kind, axis, True, bounds_error
        self._real = real.interp1d(*sampled((x, y, *options, fill_value, assume_sorted)))
        self.axis, self.bounds_error, self._kind = self._real.axis, self._real.bounds_error, kind
        if is_plain((x, y)) and (copy or not assume_sorted):
            self.x, self.y = array(self._real.x), array(self._real.y)
        else:
            self.x, self.y = (array if copy else asarray)(x), (array if copy else asarray)(y)
            self.y = asarray(self.y, self._real.y.dtype)
            if not assume_sorted:
                order = np.argsort(self.x, kind="stable")
                self.x, self.y = self.x[order], np.take(self.y, order, self.axis)
        self._edges = self._tck = None
        if kind in ("nearest", "nearest-up"):
            self._edges = self.x[:-1] / 2 + self.x[1:] / 2
        elif degree is not None:
            self._tck = self._fitted(degree)
        if kind in ("previous", "next") and isinstance(fill_value, str):
            ends = np.take(self.y, 0, self.axis), np.take(self.y, -1, self.axis)
            fill_value = (np.nan, ends[1]) if kind == "previous" else (ends[0], np.nan)
        self._fill = fill_value

    def _borrow(self, real: Any) -> None:
        """SciPy has no public attribute for the kind, or for the spline that it fitted."""
        self._real, self.x, self.y, self.axis = real, real.x, real.y, real.axis
        self.bounds_error, self._fill, self._kind = real.bounds_error, real.fill_value, real._kind
        self._edges, self._tck = getattr(real, "x_bds", None), None
        if real._call is not type(real)._call_linear_np:  # The others read a table of their own.
            rows = real._y.reshape(np.moveaxis(real.y, real.axis, 0).shape)
            self.y = np.moveaxis(rows, 0, real.axis)
        if self._kind == "spline":
            t, c, self._kind = real._spline.tck
            c = c * np.nan if real._call is type(real)._call_nan_spline else c
            self._tck = t, c.reshape(len(c), *rows.shape[1:]), self._kind

    def _fitted(self, k: int) -> Any:
        x, y = operand(self.x), np.moveaxis(operand(self.y), self.axis, 0)
        if k > 1:  # SciPy gives NaN everywhere if the data have one.
            has_nan = np.isnan(x).any() | np.isnan(y).any()
            if may_hold(has_nan):
                x, y = np.where(has_nan, np.arange(len(x)), x), np.where(has_nan, np.nan, y)
        return make_interp_spline(x, y, k, check_finite=False).tck

    def _in_scipy(self, values: Function) -> Any:
        x, y, fill = values((self.x, self.y, self._fill))
        return real.interp1d(x, y, self._kind, self.axis, True, self.bounds_error, fill, True)

    @property
    def fill_value(self) -> Any:
        """What it gives outside the data: one value, a pair for the two sides, or "extrapolate"."""
        return self._fill

    @fill_value.setter
    def fill_value(self, value: Any) -> None:
        checked = copy.copy(self._real)
        checked.bounds_error = self.bounds_error
        checked.fill_value = sampled(value)
        self._fill, self.bounds_error = value, checked.bounds_error

    def __call__(self, x: Any) -> Any:
        """The values at `x`."""
        x, knots, y = operand(x), operand(self.x), operand(self.y)
        if x.dtype.kind not in "fc":
            x = x.astype(float)
        values = self._inside(knots, np.moveaxis(y, self.axis, 0) if self.axis else y, x)
        if not isinstance(fill := self._fill, str):
            fills = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
            sides = ("below", x < knots[0]), ("above", x > knots[-1])
            for (side, is_outside), fill in zip(sides, fills, strict=True):
                if not may_hold(is_outside):
                    continue
                if self.bounds_error:
                    refuse_if(is_outside, _out_of_range(side, x, is_outside))
                else:
                    fill = operand(fill).astype(values.dtype)
                    values = filled(
                        is_outside, fill.reshape(()) if fill.size == 1 else fill, values
                    )
        return placed(values, x.ndim, self.axis)

    def _inside(self, knots: Any, y: Any, x: Any) -> Any:
        if self._tck is not None:
            return operand(BSpline.construct_fast(*self._tck)(x))
        if self._kind == "linear":
            return self._linear(knots, y, x)
        last = len(knots) - 1
        if self._kind == "previous":
            i = search(knots, x, 1, last + 1) - 1
        elif self._kind == "next":
            i = search(knots, x, 0, last, "left")
        else:
            i = search(
                operand(self._edges), x, 0, last, "left" if self._kind == "nearest" else "right"
            )
        return picked(y, i)

    def _linear(self, knots: Any, y: Any, x: Any) -> Any:
        as_interp = y.ndim == 1 and knots.dtype in _FOR_INTERP and y.dtype in _FOR_INTERP
        as_interp = as_interp and not isinstance(self._fill, str)
        last = len(knots) - 1
        if as_interp and (not last or not is_known(x) or is_plain((knots, y, x))):
            return np.interp(x, knots, y)
        i = search(knots, x, min(1, last), last, "right" if as_interp else "left")
        start, first, extra = picked(knots, i - 1), picked(y, i - 1), y.ndim - 1
        slope = (picked(y, i) - first) / widened(picked(knots, i) - start, extra)
        values = slope * widened(x - start, extra) + first
        # `interp` takes many more ops, but keeps a NaN in the data from the knots beside it.
        return np.interp(x, knots, y) if as_interp and may_hold(values != values) else values
