"""Differences and integrals of sampled values."""

from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to
from autotape.ops.arguments import integer, one_axis, several_axes
from autotape.ops.axes import span, with_length
from autotape.ops.elementwise.casts import floating, like, widened
from autotape.ops.half_precision import narrowed
from autotape.ops.reductions.basic import sum
from autotape.ops.shaping.joining import concat
from autotape.ops.shaping.shapes import moveaxis, ravel, reshape
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The `n`-th difference along `axis`, after `prepend` and `append` are joined on.

    Args:
        x, axis: The values, and the axis along which neighbours are subtracted.
        n: How many times to do so.
        prepend, append: Tensors like `x` but for `axis`, or scalars.

    >>> at.diff([1.0, 4.0, 9.0], prepend=0)
    Tensor([1., 3., 5.], shape=(3,), dtype=float32)
    """
    x, n = to_tensor(x), integer("diff", n)
    if n < 0:
        raise InvalidArgumentError(f"diff got n={n}. Use an order of 0 or more.")
    if n == 0:
        return x
    axis = one_axis("diff", axis, x.ndim)
    if prepend is not None or append is not None:
        edge = with_length(x, axis, 1)
        parts = [to_tensor(part) for part in (prepend, x, append) if part is not None]
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = span(x, axis, 1, None), span(x, axis, None, -1)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


def ediff1d(x: Any, /, to_end: Any = None, to_begin: Any = None) -> Tensor:
    """The differences of the flattened tensor, between `to_begin` and `to_end`."""
    parts = [part for part in (to_begin, diff(ravel(x)), to_end) if part is not None]
    return concat(parts, axis=None)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral along `axis` of samples at `x`, or `dx` apart, by the trapezoidal rule."""
    y = floating(y)
    axis = one_axis("trapezoid", axis, y.ndim) - y.ndim
    spacing = to_tensor(dx if x is None else x)
    wide, dx = widened(y), widened(spacing)
    if x is not None:
        dx = reshape(diff(dx), (-1, *[1] * (-1 - axis))) if dx.ndim == 1 else diff(dx, axis=axis)
    heights = span(wide, y.ndim + axis, 1, None) / 2 + span(wide, y.ndim + axis, None, -1) / 2
    return narrowed(sum(heights * dx, axis), y, spacing)


def _derivative(f: Tensor, spacing: Tensor, edge_order: int) -> Tensor:
    """Along the last axis: the slope of the parabola through each point and its neighbours."""
    length = f.shape[-1]
    if length <= edge_order or spacing.shape not in ((), (length,)):
        raise InvalidArgumentError(
            f"gradient got {length} values and a spacing of shape {spacing.shape}. Give more than "
            f"{edge_order} values, and one distance or a coordinate for each value."
        )
    steps = diff(floating(spacing)) if spacing.ndim else broadcast_to(spacing, (length - 1,))
    slopes = diff(f) / steps
    # Half the second derivative, times the width of the two steps
    bends = diff(slopes)
    share = steps[:-1] / (steps[:-1] + steps[1:])
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * share[0], last + bends[..., -1:] * (1 - share[-1])
    if spacing.ndim:
        return concat([first, slopes[..., :-1] + bends * share, last], -1)
    # With equal steps a point has no weight in its own slope, so a NaN there must stay out of it.
    return concat([first, (f[..., 2:] - f[..., :-2]) / (2 * spacing), last], -1)


def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Finite differences of sampled values, as NumPy's: a tensor, or a tuple for several axes.

    Each spacing is a distance or the coordinates along an axis. To differentiate a function,
    use `grad` or a `Tape`.
    """
    f = floating(f)
    axes = several_axes("gradient", axis, f.ndim)
    given = [to_tensor(spacing) for spacing in spacings or (1.0,)]
    if len(given) == 1 and given[0].ndim == 0:
        given *= len(axes)
    if len(given) != len(axes) or edge_order not in (1, 2):
        raise InvalidArgumentError(
            f"gradient got {len(spacings)} spacings for {len(axes)} axes and edge_order="
            f"{edge_order}. Give one distance or a spacing for each axis, and an order of 1 or 2."
        )
    wide = widened(f)
    results = tuple(
        like(moveaxis(_derivative(moveaxis(wide, i, -1), widened(spacing), edge_order), -1, i), f)
        for i, spacing in zip(axes, given, strict=True)
    )
    return results[0] if len(results) == 1 else results
