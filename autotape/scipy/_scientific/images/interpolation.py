"""`scipy.ndimage`'s interpolation. Each function says where to sample one spline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.formulas import is_constant, mapped, require_known
from autotape.scipy._scientific.images.borders import extended
from autotape.scipy._scientific.images.calling import chosen_axes, for_each, image_formula
from autotape.scipy._scientific.images.splines import Prefilter, Sampling
from autotape.scipy._scientific.rules import numbers

_MARGIN = 12  # By which SciPy pads for the modes that its prefilter has no exact start for


@image_formula(ndimage.spline_filter1d)
def spline_filter1d(x: Any, order: int = 3, axis: int = -1, mode: str = "mirror") -> Any:
    return x if order in (0, 1) else mapped(Prefilter(order, chosen_axes(axis, x)[0], mode), x)


@image_formula(ndimage.spline_filter)
def spline_filter(x: Any, order: int = 3, mode: str = "mirror") -> Any:
    for axis in range(x.ndim):
        x = spline_filter1d(x, order, axis, mode)
    return x


def _padded(x: Any, points: Any, margin: int, mode: str, cval: Any) -> tuple[Any, Any]:
    for axis in range(x.ndim):
        x = extended(x, axis, margin, margin, mode, cval)
    return x, points + margin


@image_formula(ndimage.map_coordinates)
def map_coordinates(
    x: Any,
    coordinates: Any,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    coordinates = asarray(coordinates, float)
    if coordinates.ndim < 2 or len(coordinates) != x.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    points = coordinates.reshape(x.ndim, coordinates.size // x.ndim)
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            x, points = _padded(x, points, _MARGIN, mode, cval)
        x = spline_filter(x, order, mode)
    if mode == "grid-constant":
        (x, points), mode = _padded(x, points, order + 1, mode, cval), "nearest"
    values = mapped(Sampling(order, mode, x.shape, (0,) * x.ndim), x, points)
    if mode == "constant" and not (is_constant(cval) and numbers(cval) == 0):
        inside = (points >= 0) & (points <= np.array(x.shape)[:, None] - 1)
        values = np.where(np.all(inside, 0), values, asarray(cval, x.dtype))
    return values.reshape(coordinates.shape[1:])


def _places(count: int) -> Any:
    return asarray(np.arange(count))


def _on_lines(x: Any, lines: Sequence[Any], **options: Any) -> Any:
    """At each combination of one place along each axis."""
    return map_coordinates(x, np.stack(np.meshgrid(*lines, indexing="ij")), **options)


@image_formula(ndimage.shift)
def shift(x: Any, shift: Any, **options: Any) -> Any:
    pairs = zip(x.shape, for_each(shift, x.ndim), strict=True)
    return _on_lines(x, [_places(n) - asarray(by, float) for n, by in pairs], **options)


@image_formula(ndimage.zoom)
def zoom(x: Any, zoom: Any, grid_mode: bool = False, **options: Any) -> Any:
    require_known("zoom", zoom)  # It decides only the result's shape.
    lines = []
    for n, factor in zip(x.shape, for_each(numbers(zoom), x.ndim), strict=True):
        m = int(round(n * factor))
        if grid_mode:
            lines.append((np.arange(m) + 0.5) * (n / max(m, 1)) - 0.5)
        else:
            lines.append(np.arange(m) * ((n - 1) / max(m - 1, 1)))
    return _on_lines(x, lines, **options)


@image_formula(ndimage.affine_transform)
def affine_transform(
    x: Any, matrix: Any, offset: Any = 0.0, output_shape: Any = None, **options: Any
) -> Any:
    matrix, rank = asarray(matrix, float), x.ndim
    shape = x.shape if output_shape is None else tuple(numbers(output_shape))
    if matrix.ndim == 2 and matrix.shape[1] == rank + 1:
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    offset = asarray(for_each(offset, rank), float)
    # The operations are in SciPy's order, so that rounding puts the same points outside the grid.
    if matrix.ndim == 1:
        lines = [(_places(n) + offset[k] / matrix[k]) * matrix[k] for k, n in enumerate(shape)]
        return _on_lines(x, lines, **options)
    column = (rank, *[1] * len(shape))
    points = offset.reshape(column)
    for k, index in enumerate(np.indices(shape, sparse=True)):
        points = points + matrix[:, k].reshape(column) * index
    return map_coordinates(x, points, **options)
