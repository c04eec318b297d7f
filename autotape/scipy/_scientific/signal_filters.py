"""`scipy.signal`'s `lfilter` and `savgol_filter`."""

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
from autotape.scipy._scientific.formulas import floating, formula_of, mapped
from autotape.scipy._scientific.images.filters import convolve1d
from autotape.scipy._scientific.sliding import Sliding, slide
from autotape.scipy._scientific.versions import in_double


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
