"""`scipy.ndimage`'s linear filters. Each extends its input, and slides a window over it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function
from autotape.scipy._scientific.formulas import is_constant, is_known
from autotape.scipy._scientific.images.borders import extended
from autotape.scipy._scientific.images.calling import chosen_axes, for_each, image_formula
from autotape.scipy._scientific.rules import numbers
from autotape.scipy._scientific.sliding import slide
from autotape.scipy._scientific.versions import in_double, unsupported


def _filtered(
    x: Any, weights: Any, axes: Sequence[int], mode: str, cval: Any, origin: Any, flip: bool
) -> Any:
    weights, origins = in_double(weights), for_each(numbers(origin), len(axes))
    if weights.ndim != len(axes):
        raise RuntimeError(f"The weights have {weights.ndim} axes, and need {len(axes)}.")
    if not x.size:
        return x
    # SciPy pairs the weights' axes with the input's in ascending order, whatever that of `axes`.
    if len(axes) < x.ndim:
        origins = [origins[k] for k in np.argsort(axes)]
    for axis, length, shift in zip(sorted(axes), weights.shape, origins, strict=True):
        margins = length // 2 + shift, (length - 1) // 2 - shift
        if min(margins) < 0:
            raise ValueError(f"An origin of {shift} lies outside a window of length {length}.")
        before, after = margins[::-1] if flip else margins
        x = extended(x, axis, before, after, mode, cval)
    window = np.flip(weights) if flip else np.conj(weights)
    return slide(x, np.expand_dims(window, [k for k in range(x.ndim) if k not in axes]))


def _with_weights(in_all: Function, in_one: Function, flip: bool) -> Function:
    @image_formula(in_all)
    def along_axes(
        x: Any,
        weights: Any,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        axes: Any = None,
    ) -> Any:
        return _filtered(x, weights, chosen_axes(axes, x), mode, cval, origin, flip)

    @image_formula(in_one)
    def along_axis(
        x: Any,
        weights: Any,
        axis: int = -1,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Any:
        return along_axes(x, weights, mode, cval, origin, axis)

    return along_axis


correlate1d = _with_weights(ndimage.correlate, ndimage.correlate1d, flip=False)
convolve1d = _with_weights(ndimage.convolve, ndimage.convolve1d, flip=True)


@image_formula(ndimage.uniform_filter1d)
def uniform_filter1d(
    x: Any, size: int, axis: int = -1, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Any:
    size = int(numbers(size))
    return correlate1d(x, np.full(size, 1 / size), axis, mode, cval, origin)


@image_formula(ndimage.uniform_filter)
def uniform_filter(
    x: Any, size: Any = 3, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, axes: Any = None
) -> Any:
    axes = chosen_axes(axes, x)
    options = (for_each(option, len(axes)) for option in (numbers(size), mode, origin))
    for axis, length, border, shift in zip(axes, *options, strict=True):
        x = uniform_filter1d(x, length, axis, border, cval, shift) if length > 1 else x
    return x


def _width(sigma: Any, radius: Any) -> float:
    """The value of `sigma`, on which the window's length depends unless that is given."""
    if is_constant(sigma) or is_known(sigma):
        return float(numbers(sigma))
    if radius is None:
        raise unsupported("A Gaussian filter", "a traced or batched sigma and no radius")
    return math.inf


@image_formula(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    x: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: int | None = None,
) -> Any:
    if radius is None:
        radius = int(_width(truncate, None) * _width(sigma, None) + 0.5)
    sigma = in_double(sigma)
    z = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * z * z)
    # A Gaussian's derivatives are Hermite polynomials times itself.
    below, hermite = 0.0, 1.0
    for k in range(order):
        below, hermite = hermite, z * hermite - k * below
    return correlate1d(x, hermite * bell / (np.sum(bell) * sigma**order), axis, mode, cval)


@image_formula(ndimage.gaussian_filter)
def gaussian_filter(
    x: Any,
    sigma: Any,
    order: Any = 0,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    axes = chosen_axes(axes, x)
    options = (for_each(option, len(axes)) for option in (sigma, order, mode, radius))
    for axis, width, derivative, border, reach in zip(axes, *options, strict=True):
        if _width(width, reach) > 1e-15:
            x = gaussian_filter1d(x, width, axis, derivative, border, cval, truncate, reach)
    return x


def _gaussian_derivatives(
    order: int, x: Any, sigma: Any, mode: Any = "reflect", axes: Any = None, **options: Any
) -> list[Any]:
    """One along each axis."""
    axes = chosen_axes(axes, x)
    if order == 2 and len(axes) < x.ndim:  # Unlike the gradient, it smooths no other axis.
        widths = dict(zip(axes, for_each(sigma, len(axes)), strict=True))
        sigma = [widths.get(axis, 0) for axis in range(x.ndim)]
    return [
        gaussian_filter(x, sigma, [order * (k == axis) for k in range(x.ndim)], border, **options)
        for axis, border in zip(axes, for_each(mode, len(axes)), strict=True)
    ]


@image_formula(ndimage.gaussian_laplace)
def gaussian_laplace(x: Any, **options: Any) -> Any:
    terms = _gaussian_derivatives(2, x, **options)
    return sum(terms[1:], terms[0]) if terms else x


@image_formula(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(x: Any, **options: Any) -> Any:
    if x.dtype.kind == "c":
        raise unsupported("gaussian_gradient_magnitude", "complex values")
    terms = _gaussian_derivatives(1, x, **options)
    return np.linalg.norm(np.stack(terms), axis=0) if terms else x


@image_formula(ndimage.laplace)
def laplace(x: Any, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None) -> Any:
    axes = chosen_axes(axes, x)
    pairs = zip(axes, for_each(mode, len(axes)), strict=True)
    terms = [correlate1d(x, [1, -2, 1], axis, border, cval) for axis, border in pairs]
    return sum(terms[1:], terms[0]) if terms else x


def _edge_filter(real: Function, smoothing: list[int]) -> None:
    @image_formula(real)
    def edges(x: Any, axis: int = -1, mode: Any = "reflect", cval: Any = 0.0) -> Any:
        (axis,), modes = chosen_axes(axis, x), for_each(mode, x.ndim)
        x = correlate1d(x, [-1, 0, 1], axis, modes[axis], cval)
        for other in (k for k in range(x.ndim) if k != axis):
            x = correlate1d(x, smoothing, other, modes[other], cval)
        return asarray(x)


_edge_filter(ndimage.prewitt, [1, 1, 1])
_edge_filter(ndimage.sobel, [1, 2, 1])
