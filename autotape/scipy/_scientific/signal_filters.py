"""`scipy.signal`'s filters."""

import dataclasses
from typing import Any

import numpy as np
import scipy.signal
from numpy.polynomial import legendre

from autotape.ir.forms.rules import Shape
from autotape.numpy._arrays.conversion import asarray
from autotape.ops.linalg.linear_maps import LinearMap, linear_map
from autotape.ops.shaping.joining import stack
from autotape.ops.shaping.padding import pad
from autotape.runtime.tensor import Tensor
from autotape.scipy._scientific.formulas import floating, formula_of, mapped, require_known
from autotape.scipy._scientific.images.filters import convolve1d
from autotape.scipy._scientific.rules import numbers
from autotape.scipy._scientific.sliding import Sliding, slide
from autotape.scipy._scientific.versions import in_double, unsupported


@dataclasses.dataclass(frozen=True)
class _Recursion(LinearMap):
    """`lfilter` from rest, along the last axis. Its coefficients are the rows `b` and `a`."""

    def __call__(self, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return scipy.signal.lfilter(*coefficients, x)

    def transposed(self, g: Tensor, coefficients: Tensor, shape: Shape) -> Tensor:
        return linear_map(g[..., ::-1], coefficients, by=self)[..., ::-1]

    def slope(self, g: Tensor, x: Tensor, coefficients: Tensor) -> Tensor:
        # The result y solves a * y = b * x, and `adjoint` is the gradient by the right side.
        a, y = coefficients[1], linear_map(x, coefficients, by=self)
        unit = pad(a[:1] * 0 + 1, [(0, len(a) - 1)])
        adjoint = self.transposed(g, stack([unit, a]), x.shape)
        later = pad(adjoint, [(0, 0)] * (g.ndim - 1) + [(0, len(a) - 1)])
        by_b, by_a = (linear_map(later, signal, by=Sliding()).reshape(-1) for signal in (x, y))
        return stack([by_b, -by_a])


def _padded(x: Any, before: int, after: int) -> Any:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])


def _pending(weights: Any, signal: Any) -> Any:
    """What the signal's last samples would add to the convolution's next values."""
    delays = len(weights) - 1
    last = signal[..., -delays:]
    return slide(_padded(last, delays - last.shape[-1], delays), weights[::-1])


@formula_of(scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    given = [asarray(each) for each in (b, a, x, zi) if each is not None]
    dtype = np.result_type(*(each.dtype for each in given))
    b, a, x, *state = (asarray(each, np.result_type(dtype, float)) for each in given)
    if a.ndim > 1 or b.ndim > 1:
        raise ValueError("lfilter needs vectors b and a.")
    b, a, x = b.reshape(-1), a.reshape(-1), np.moveaxis(x, axis, -1)
    is_recursive, delays, length = len(a) > 1, max(len(a), len(b)) - 1, x.shape[-1]
    b, a = (_padded(each / a[0], 0, delays + 1 - len(each)) for each in (b, a))
    if is_recursive:
        y = mapped(_Recursion(), x, np.stack([b, a]))
    else:
        y = slide(_padded(x, delays, 0), b[::-1])
    if not state:
        return asarray(np.moveaxis(y, -1, axis), dtype)
    final = np.broadcast_to(np.moveaxis(state[0], axis, -1), (*x.shape[:-1], delays))
    if delays:
        # The initial state is a further input, past the numerator.
        extra = _padded(final, 0, length)
        start, unit = extra[..., :length], np.eye(1, delays + 1)[0]
        y = y + (mapped(_Recursion(), start, np.stack([unit, a])) if is_recursive else start)
        final = extra[..., length:] + _pending(b, x) - _pending(a, y)
    return tuple(asarray(np.moveaxis(each, -1, axis), dtype) for each in (y, final))


@formula_of(scipy.signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Any:
    x = asarray(x)
    dtype = x.dtype if x.dtype == np.float32 else np.dtype(float)
    x = np.moveaxis(in_double(floating(x).real), axis, -1)
    weights = scipy.signal.savgol_coeffs(window_length, polyorder, deriv)
    y = convolve1d(x, weights, -1, "constant" if mode == "interp" else mode, cval)
    if mode == "interp" and (half := window_length // 2):
        if window_length > x.shape[-1]:
            raise ValueError("If mode is 'interp', window_length must be at most the size of x.")
        # The ends are those of the polynomials that fit the first and the last window.
        places, step = np.linspace(-1, 1, window_length, retstep=True)
        fit = np.linalg.pinv(legendre.legvander(places, polyorder)).T
        basis = legendre.legval(places, legendre.legder(np.eye(polyorder + 1), deriv, step))
        first = x[..., :window_length] @ fit @ basis[:, :half]
        last = x[..., -window_length:] @ fit @ basis[:, -half:]
        y = np.concatenate([first, y[..., half:-half], last], -1)
    return asarray(np.moveaxis(y, -1, axis) / delta**deriv, dtype)


@formula_of(scipy.signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    b, a = floating(b).reshape(-1), floating(a).reshape(-1)
    b, a = (_padded(each / a[0], 0, max(len(a), len(b)) - len(each)) for each in (b, a))
    # Under a constant input of 1, the output is the gain, and each delay holds what is to come.
    return np.cumsum((b - a * b.sum() / a.sum())[:0:-1])[::-1]


@formula_of(scipy.signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sections, states = asarray(sos).reshape(-1, 6), []
    for at, section in enumerate(sections):
        # SciPy requires a leading 1, and does not read it.
        b, a = section[:3], np.concatenate([np.ones(1, sections.dtype), section[4:]])
        if zi is None:
            x = lfilter(b, a, x, axis)
        else:
            x, state = lfilter(b, a, x, axis, asarray(zi)[at])
            states.append(state)
    return x if zi is None else (x, np.stack(states))


def _both_ways(stages: list[Any], x: Any, axis: int, padtype: str | None, edge: int) -> Any:
    """Through these pairs `b, a`, forward and then backward, each time from a steady state."""
    x = np.moveaxis(floating(x), axis, -1)
    if edge := edge if padtype else 0:
        first, last = x[..., :1], x[..., -1:]
        before, after = x[..., edge:0:-1], x[..., -2 : -edge - 2 : -1]
        if padtype != "even":
            weight = 1 if padtype == "odd" else 0
            before, after = first + weight * (first - before), last + weight * (last - after)
        x = np.concatenate([before, x, after], -1)
    for _ in range(2):
        level = x[..., :1]
        for b, a in stages:
            x = lfilter(b, a, x, -1, lfilter_zi(b, a) * level)[0]
            level = level * b.sum() / a.sum()
        x = x[..., ::-1]
    return np.moveaxis(x[..., edge : x.shape[-1] - edge], -1, axis)


@formula_of(scipy.signal.filtfilt)
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Any:
    if method != "pad":
        raise unsupported("filtfilt", f"method={method!r}")
    b, a = asarray(b).reshape(-1), asarray(a).reshape(-1)
    edge = 3 * max(len(a), len(b)) if padlen is None else padlen
    return _both_ways([(b, a)], x, axis, padtype, edge)


@formula_of(scipy.signal.sosfiltfilt)
def sosfiltfilt(
    sos: Any, x: Any, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Any:
    sections = asarray(sos).reshape(-1, 6)
    if padlen is None:
        require_known("sosfiltfilt", sections)
        unused = (numbers(sections)[:, [2, 5]] == 0).sum(0).min()
        padlen = 3 * (2 * len(sections) + 1 - unused)
    return _both_ways([(row[:3], row[3:]) for row in sections], x, axis, padtype, padlen)
