"""`scipy.integrate`'s rules on samples. Each formula works along the last axis."""

from typing import Any

import numpy as np
import scipy.integrate

from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.formulas import floating, formula_of, ratio


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples, and the steps between them. Equal steps may be one element."""
    y = floating(y)
    if x is None:
        steps = dx if isinstance(dx, int | float) else floating(dx)
    else:
        x = floating(x)
        if x.ndim == 1:
            return np.moveaxis(y, axis, -1), np.diff(x)
        steps = np.diff(x[(None,) * (y.ndim - x.ndim)], axis=axis)
    steps = asarray(steps, np.result_type(y.dtype, steps) if np.isscalar(steps) else None)
    return np.moveaxis(y, axis, -1), np.moveaxis(steps[(None,) * (y.ndim - steps.ndim)], axis, -1)


def _each_step(y: Any, steps: Any) -> Any:
    return np.broadcast_to(steps, (*steps.shape[:-1], y.shape[-1] - 1))


def _trapezoids(y: Any, steps: Any) -> Any:
    return steps / 2 * (y[..., 1:] + y[..., :-1])


def _under_parabola(near: Any, middle: Any, far: Any, step: Any, further: Any) -> Any:
    """The integral from `near` to `middle` of the parabola through all three samples."""
    both = step + further
    bend = ratio(step * step, further * both)
    share = ratio(step, both)
    return (
        step / 6 * ((3 - share) * near + ratio(step + 3 * further, further) * middle - bend * far)
    )


def _last_interval(y: Any, h: Any) -> Any:
    return _under_parabola(y[..., -1], y[..., -2], y[..., -3], h[..., -1], h[..., -2])


def _panels(y: Any, h: Any) -> tuple[Any, ...]:
    """The three samples and the two steps of each whole pair of intervals."""
    end = h.shape[-1] // 2 * 2
    samples = (y[..., k : end + k - 1 : 2] for k in range(3))
    return *samples, h[..., 0:end:2], h[..., 1:end:2]


def _accumulated(parts: Any, axis: int, initial: Any) -> Any:
    sums = np.moveaxis(np.cumsum(parts, -1), -1, axis)
    if initial is None:
        return sums
    shape = list(sums.shape)
    shape[axis] = 1
    return np.concatenate([np.zeros(shape, sums.dtype), sums], axis) + initial


@formula_of(scipy.integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(_trapezoids(*_samples(y, x, dx, axis)), -1)


@formula_of(scipy.integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    return _accumulated(_trapezoids(*_samples(y, x, dx, axis)), axis, initial)


@formula_of(scipy.integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    y, steps = _samples(y, x, dx, axis)
    if y.shape[-1] < 3:
        return np.sum(_trapezoids(y, steps), -1)
    first, middle, last, h0, h1 = _panels(y, h := _each_step(y, steps))
    if x is None:
        areas = h0 / 3 * (first + 4 * middle + last)
    else:
        ends = (2 - ratio(h1, h0)) * first + (2 - ratio(h0, h1)) * last
        areas = (h0 + h1) / 6 * (ends + ratio((h0 + h1) ** 2, h0 * h1) * middle)
    total = np.sum(areas, -1)
    return total if y.shape[-1] % 2 else total + _last_interval(y, h)


@formula_of(scipy.integrate.cumulative_simpson)
def cumulative_simpson(
    y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    y, steps = _samples(y, x, dx, axis)
    if y.shape[-1] < 3:
        return _accumulated(_trapezoids(y, steps), axis, initial)
    first, middle, last, h0, h1 = _panels(y, h := _each_step(y, steps))
    halves = [
        _under_parabola(first, middle, last, h0, h1),
        _under_parabola(last, middle, first, h1, h0),
    ]
    parts = np.stack(halves, -1).reshape(*y.shape[:-1], 2 * h0.shape[-1])
    if not y.shape[-1] % 2:
        parts = np.concatenate([parts, asarray(_last_interval(y, h))[..., None]], -1)
    return _accumulated(parts, axis, initial)


@formula_of(scipy.integrate.romb)
def romb(y: Any, dx: Any = 1.0, axis: int = -1, show: Any = False) -> Any:
    y = np.moveaxis(floating(y), axis, -1)
    intervals = y.shape[-1] - 1
    if intervals < 1 or intervals & (intervals - 1):
        raise ValueError("Number of samples must be one plus a non-negative power of 2.")
    # Richardson's extrapolation gives the share of the trapezoidal rule at each stride.
    shares, weights = np.eye(intervals.bit_length()), np.zeros(intervals + 1)
    for level in range(1, len(shares)):
        shares = shares[:-1] + (shares[:-1] - shares[1:]) / (4**level - 1)
    for level, share in enumerate(shares[0]):
        weights[:: 2**level] += share * 2**level
    weights[[0, -1]] /= 2
    return y @ weights * dx
