"""Reads images between their pixels: at a new size, or at given points."""

import functools
import itertools
import math
import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ir.caches import memoized
from autotape.ir.forms import families, rules
from autotape.ir.spec import Spec
from autotape.ops.arguments import integers
from autotape.ops.axes import on_axis
from autotape.ops.elementwise.absorbing import weighted
from autotape.ops.elementwise.casts import astype, like, real_floats, stop_gradient, widened
from autotape.ops.elementwise.rounding import floor, round
from autotape.ops.elementwise.selection import clip, where
from autotape.ops.half_precision import narrowed
from autotape.ops.nn.window_forms import blended
from autotape.ops.shaping.ranges import along, iota
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor

_ALIASES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _one_of(name: str, argument: str, value: Any, choices: tuple[str, ...]) -> str:
    choice = _ALIASES.get(value, value) if isinstance(value, str) else ""
    if choice not in choices:
        raise InvalidArgumentError(f"{name} got {argument}={value!r}. Use one of {choices}.")
    return str(choice)


def _check_images(name: str, x: Tensor) -> None:
    if x.ndim < 3 or 0 in x.shape[1:-1]:
        raise InvalidArgumentError(
            f"{name} got x of shape {x.shape}. Pass (batch, *space, channels), with at least one "
            "pixel along each spatial axis."
        )


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys's kernel, whose slope at a distance of 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _centres(old: int, new: int, align_corners: bool) -> np.ndarray:
    """Where the new pixels lie, counted in old ones."""
    if align_corners:
        return np.arange(new) * (old - 1) / max(new - 1, 1)
    return (np.arange(new) + 0.5) * old / new - 0.5


def _taps(centres: np.ndarray, old: int, method: str, antialias: bool) -> tuple[Any, Any]:
    """A row for each new pixel: the old pixels that it reads, and their weights."""
    stretch = max(old / len(centres), 1) if antialias else 1
    reach = math.ceil(stretch * (1 if method == "linear" else 2))
    pixels = np.floor(centres).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distance = abs(pixels - centres[:, None]) / stretch
    if method == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        weights = _cubic(distance, -0.5 if antialias else -0.75)
    if antialias:  # Otherwise the edge's pixels are repeated beyond it.
        weights *= (pixels >= 0) & (pixels < old)
    return pixels.clip(0, old - 1), weights / weights.sum(1, keepdims=True)


class Filter(NamedTuple):
    """The weights of one sign, for one axis. With both, a gradient's reach could cancel."""

    old: int
    new: int
    method: str
    align_corners: bool
    antialias: bool
    sign: int = 1
    is_transposed: bool = False


@memoized("tables of resampling filters", 64)
def table_of(taps: Filter) -> tuple[np.ndarray, np.ndarray]:
    """A row for each pixel of the result: the pixels that it reads, or -1, and their weights."""
    centres = _centres(taps.old, taps.new, taps.align_corners)
    pixels, weights = _taps(centres, taps.old, taps.method, taps.antialias)
    kept = weights * taps.sign > 0
    rows, columns, weights = np.nonzero(kept)[0], pixels[kept], abs(weights[kept])
    if taps.is_transposed:
        order = np.argsort(columns, kind="stable")
        rows, columns, weights = columns[order], rows[order], weights[order]
    slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = (taps.old if taps.is_transposed else taps.new, slots.max(initial=0) + 1)
    places, factors = np.full(shape, -1, np.int32), np.zeros(shape)
    places[rows, slots], factors[rows, slots] = columns, weights
    return places, factors


def _resampled_spec(x: Spec, *, axis: int, taps: Filter) -> Spec:
    length = taps.old if taps.is_transposed else taps.new
    return rules.real(x, shape=(*x.shape[:axis], length, *x.shape[axis + 1 :]))


def _resample_gradient(g: Tensor, axis: int, taps: Filter) -> Tensor:
    return _resample(g, axis=axis, taps=taps._replace(is_transposed=not taps.is_transposed))


@op(
    "Resample",
    _resample_gradient,
    holomorphic=False,
    selects=True,
    form=families.custom(
        _resampled_spec,
        lambda x, *, axis, taps: blended(x, axis, *table_of(taps)),
        passes=1,
        batched=families.shifted_axis,
    ),
)
def _resample(x: Any, *, axis: int, taps: Filter) -> Any:
    places, weights = table_of(taps)
    shape = (1,) * axis + weights.shape + (1,) * (x.ndim - axis - 1)
    weights = weights.reshape(shape).astype(x.dtype)
    terms = weights * jnp.take(x, places.clip(0), axis, mode="clip")
    return jnp.where(weights == 0, 0, terms).sum(axis + 1)


def resize(
    x: Any,
    size: Any,
    method: str = "linear",
    *,
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Images at a new size, with the values of PyTorch's `interpolate`.

    Args:
        x: (batch, *space, channels), with any number of spatial axes.
        size: The new length of each spatial axis, or one for all.
        method: "linear", "cubic", or "nearest", which keeps any dtype and is PyTorch's
            "nearest-exact".
        align_corners: Lines up the centres of the outer pixels, and not their outer edges.
        antialias: Widens the linear or cubic filter when shrinking, so that every pixel counts.

    Example:
        >>> row = at.asarray([0.0, 4.0]).reshape(1, 2, 1)
        >>> at.nn.resize(row, 4).ravel().tolist()
        [0.0, 1.0, 3.0, 4.0]
    """
    method = _one_of("resize", "method", method, ("nearest", "linear", "cubic"))
    x = to_tensor(x) if method == "nearest" else real_floats("resize", x)
    _check_images("resize", x)
    sizes = integers("resize", size) * (1 if np.ndim(size) else x.ndim - 2)
    if len(sizes) != x.ndim - 2 or min(sizes) < 1:
        raise InvalidArgumentError(
            f"resize got size={size} for x of shape {x.shape}, which is (batch, *space, channels). "
            f"Give a positive length for each of its {x.ndim - 2} spatial axes."
        )
    if antialias and (align_corners or method == "nearest"):
        raise InvalidArgumentError(
            'resize cannot antialias with align_corners or with "nearest". Leave one of them out.'
        )
    y = x if method == "nearest" else widened(x)
    for axis, new in enumerate(sizes, 1):
        if method == "nearest":
            centres = _centres(x.shape[axis], new, align_corners)
            y = on_axis(y, axis, np.floor(centres + 0.5).astype(int))
        else:
            taps = Filter(x.shape[axis], new, method, bool(align_corners), bool(antialias))
            positive = _resample(y, axis=axis, taps=taps)
            negative = taps._replace(sign=-1)
            y = positive - _resample(y, axis=axis, taps=negative) if method == "cubic" else positive
    return like(y, x)


def _neighbours(
    coordinate: Tensor, length: int, method: str, padding: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """The pixels along one axis that the points read, each with its weights."""
    extent = length - 1 if align_corners else length
    position = coordinate * (extent / 2) + (length - 1) / 2
    period = max(2 * extent, 1)
    # Far points are brought near, where their pixels' numbers fit in an integer.
    position = position % period if padding == "reflection" else clip(position, -2, length + 1)
    known = where(position == position, stop_gradient(position), 0)
    if method == "nearest":
        pairs = [(round(known), where(position == position, 1.0, math.nan))]
    else:
        below = floor(known)
        pairs = [(below, below + 1 - position), (below + 1, position - below)]

    def inside(pixel: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        pixel = astype(pixel, int)
        if padding == "reflection":
            pixel = pixel % period
            return where(pixel < length, pixel, period - pixel - (not align_corners)), weight
        nearest = clip(pixel, 0, length - 1)
        return nearest, weight * (pixel == nearest) if padding == "zeros" else weight

    return [inside(*pair) for pair in pairs]


def grid_sample(
    x: Any,
    grid: Any,
    method: str = "linear",
    *,
    padding: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """The images' values at given points: (batch, *points, channels). Both get gradients.

    Args:
        x: (batch, *space, channels), with any number of spatial axes.
        grid: (batch, *points, spatial axes), from -1 to 1 across the image. As in PyTorch, the
            last spatial axis comes first: a point is (x, y), or (x, y, z). A NaN gives NaN.
        method: "linear", or "nearest", which gives the grid no gradient.
        padding: What lies outside the image: "zeros", its "border" or its "reflection".
        align_corners: Puts -1 and 1 at the centres of the outer pixels, and not at their edges.

    Example:
        >>> image = at.asarray([[0.0, 1.0], [2.0, 3.0]]).reshape(1, 2, 2, 1)
        >>> at.nn.grid_sample(image, [[[0.0, 0.0], [0.5, -0.5]]]).ravel().tolist()
        [1.5, 1.0]
    """
    method = _one_of("grid_sample", "method", method, ("nearest", "linear"))
    padding = _one_of("grid_sample", "padding", padding, ("zeros", "border", "reflection"))
    x, grid = real_floats("grid_sample", x), real_floats("grid_sample", grid)
    _check_images("grid_sample", x)
    if grid.ndim < 2 or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2):
        raise InvalidArgumentError(
            f"grid_sample got a grid of shape {grid.shape} for x of shape {x.shape}, which is "
            f"(batch, *space, channels). Pass a grid of ({x.shape[0]}, *points, {x.ndim - 2})."
        )
    images, points = widened(x), widened(grid)
    batch = iota(*along(0, grid.ndim - 1, len(x)))
    by_axis = [
        _neighbours(points[..., -axis], length, method, padding, align_corners)
        for axis, length in enumerate(x.shape[1:-1], 1)
    ]
    terms = []
    for corner in itertools.product(*by_axis):
        pixels, weights = zip(*corner, strict=True)
        weight = functools.reduce(operator.mul, weights)
        terms.append(weighted(weight[..., None], images[(batch, *pixels)]))
    return narrowed(functools.reduce(operator.add, terms), x, grid)
