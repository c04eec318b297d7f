"""`pad`, in NumPy's modes. Axes are padded in order, so later axes decide the corners."""

from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to
from autotape.ops.arguments import one_axis
from autotape.ops.axes import on_axis, with_length
from autotape.ops.elementwise.casts import floating, identity, like, widened
from autotape.ops.elementwise.rounding import floor, rint
from autotape.ops.elementwise.selection import where
from autotape.ops.indexing.subscripts import storable
from autotape.ops.reductions import basic as reductions
from autotape.ops.shaping.joining import concat
from autotape.ops.shaping.ranges import along, iota
from autotape.ops.shaping.rearranging import flip
from autotape.ops.sorting.quantiles import median
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

_STATISTICS: dict[str, Any] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
# The one keyword that each mode takes, if any.
_OPTIONS = {
    "constant": "constant_values",
    "empty": None,
    "edge": None,
    "wrap": None,
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Tensor:
    """`array` with elements added before and after each axis, as in `numpy.pad`.

    Args:
        array, pad_width: The tensor, and a count, a (before, after) pair, or a pair for each axis.
        mode, **options: The modes are constant (`constant_values=`), edge, wrap, reflect and
            symmetric (`reflect_type=`), linear_ramp (`end_values=`), maximum, minimum, mean and
            median (`stat_length=`), and empty, which gives zeros. Gradients also reach the values
            given.

    >>> at.pad([1, 2], (1, 2), mode="edge")
    Tensor([1, 1, 2, 2, 2], shape=(5,), dtype=int32)
    """
    x = to_tensor(array)
    if mode not in _OPTIONS:
        raise InvalidArgumentError(f"pad got mode={mode!r}. Use one of {', '.join(_OPTIONS)}.")
    if unknown := options.keys() - {_OPTIONS[mode]}:
        raise InvalidArgumentError(f"pad's mode {mode!r} does not take {unknown}. Leave it out.")
    option = next(iter(options.values()), None)
    if isinstance(pad_width, dict):
        named = {one_axis("pad", axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(named.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = _counts("pad_width", pad_width, x.ndim)
    if not any(map(any, widths)):
        return identity(x)
    if mode in ("constant", "empty"):
        return _constant(x, widths, storable(0 if option is None else option, x))
    for axis, width in enumerate(widths):
        if any(width):
            x = _extended(x, axis, width, mode, option)
    return x


def _counts(name: str, counts: Any, ndim: int) -> list[list[int]]:
    try:
        pairs = np.broadcast_to(counts, (ndim, 2))
    except ValueError:
        pairs = np.array(-1)
    if pairs.size and (pairs.dtype.kind not in "iu" or pairs.min() < 0):
        raise InvalidArgumentError(
            f"pad got {name}={counts}. Give non-negative integers: one, a (before, after) pair, "
            f"or a pair for each of the {ndim} axes."
        )
    return pairs.tolist()


def _stretched(block: Tensor, x: Tensor, axis: int, width: int) -> Tensor:
    return broadcast_to(block, with_length(x, axis, width))


def _constant(x: Tensor, widths: list[list[int]], values: Tensor) -> Tensor:
    if values.ndim == 0:
        inside = [slice(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True)]
        shape = tuple(n + sum(width) for n, width in zip(x.shape, widths, strict=True))
        return broadcast_to(values, shape).at[tuple(inside)].set(x)
    values = broadcast_to(values, (x.ndim, 2))
    for axis, width in enumerate(widths):
        before, after = (_stretched(values[axis, side], x, axis, width[side]) for side in (0, 1))
        x = concat([before, x, after], axis)
    return x


def _extended(x: Tensor, axis: int, width: list[int], mode: Any, option: Any) -> Tensor:
    """`x` padded along one axis with values made from its own."""
    if x.shape[axis] == 0:
        raise InvalidArgumentError(f'pad cannot extend the empty axis {axis}. Use mode="constant".')
    if mode == "linear_ramp":
        ends = broadcast_to(storable(0 if option is None else option, x), (x.ndim, 2))
        before = _ramp(ends[axis, 0], on_axis(x, axis, slice(1)), axis, width[0])
        after = _ramp(ends[axis, 1], on_axis(x, axis, slice(-1, None)), axis, width[1])
        return concat([before, x, flip(after, axis)], axis)
    if mode in _STATISTICS:
        lengths = _counts("stat_length", x.shape[axis] if option is None else option, x.ndim)
        head, tail = lengths[axis]
        if not head or not tail:
            raise InvalidArgumentError("pad got a stat_length of 0. Use at least one element.")
        before, after = (
            _stretched(_statistic(mode, on_axis(x, axis, part), axis), x, axis, count)
            for part, count in zip((slice(head), slice(-tail, None)), width, strict=True)
        )
        return concat([before, x, after], axis)
    if option not in (None, "even", "odd"):
        raise InvalidArgumentError(f'pad got reflect_type={option!r}. Use "even" or "odd".')
    positions = np.arange(x.shape[axis])
    sources = np.pad(positions, width, mode)
    if option != "odd":
        return on_axis(x, axis, sources)
    # Odd reflection is linear: each value is ± its even source, plus multiples of the two edges.
    crossings = _mirror_crossings(x.shape[axis], width, mode)
    sign = 1 - 2 * (crossings % 2)
    first, last = -2 * (crossings // 2), 2 * -(-crossings // 2)
    shape = along(axis, x.ndim, len(sources))
    total = on_axis(x, axis, sources) * like(to_tensor(sign.reshape(shape)), x)
    for weights, edge in ((first, slice(1)), (last, slice(-1, None))):
        weights = like(to_tensor(weights.reshape(shape)), x)
        total = total + weights * where(weights != 0, on_axis(x, axis, edge), 0)
    return total


def _mirror_crossings(size: int, width: list[int], mode: str) -> np.ndarray:
    """How often each padded position is mirrored: negative before the data, positive after."""
    period = max(size - (mode == "reflect"), 1)
    before, after = (np.arange(count) // period + 1 for count in width)
    return np.concat([-before[::-1], np.zeros(size, int), after])


def _ramp(end: Tensor, edge: Tensor, axis: int, count: int) -> Tensor:
    start = widened(floating(end))
    steps = like(iota(*along(axis, edge.ndim, count)), start)
    ramp = start + steps * ((edge - start) / max(count, 1))
    return like(ramp if spec_of(edge).inexact else floor(ramp), edge)


def _statistic(mode: str, x: Tensor, axis: int) -> Tensor:
    value = _STATISTICS[mode](x, axis, keepdims=True)
    if spec_of(value).inexact and not spec_of(x).inexact:
        value = rint(value)
    return like(value, x)
