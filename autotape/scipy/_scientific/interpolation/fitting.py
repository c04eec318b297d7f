"""The spline through data. Its coefficients solve a banded system, so the cost is linear."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import values_of
from autotape.scipy._scientific.dense_solvers import solve_banded
from autotape.scipy._scientific.interpolation.basis import Spline, basis, interval
from autotape.scipy._scientific.interpolation.points import doubles, is_known, operand, refuse_if
from autotape.scipy._scientific.versions import unsupported

Conditions = Sequence[tuple[int, Any]]  # At one end: the order of a derivative, and its value
NAMED_CONDITIONS = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)]}


def clamped_knots(start: Any, inner: Any, end: Any, k: int) -> Any:
    ones = np.ones(k + 1)
    return np.concatenate([start * ones, inner, end * ones])


def inner_knots(x: Any, k: int) -> Any:
    """Those that leave one coefficient for each point: the not-a-knot condition."""
    inner, dropped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return inner[dropped : len(inner) - dropped]


def not_a_knot(x: Any, y: Any, k: int, start: Any = None, end: Any = None) -> Spline:
    """`start` and `end` widen the domain, as FITPACK's bounding box does."""
    t = clamped_knots(
        x[0] if start is None else start, inner_knots(x, k), x[-1] if end is None else end, k
    )
    if k == 1 and start is None and end is None:
        return t, y, k
    i = np.clip(np.arange(len(x)) + (k + 1) // 2, k, len(x) - 1)
    return t, _coefficients(x, y, t, k, i), k


def with_conditions(x: Any, y: Any, k: int, left: Conditions, right: Conditions) -> Spline:
    """With the points as knots, and given derivatives at the ends."""
    t, i = clamped_knots(x[0], x[1:-1], x[-1], k), k + np.minimum(np.arange(len(x)), len(x) - 2)
    return t, _coefficients(x, y, t, k, i, left, right), k


def on_knots(x: Any, y: Any, t: Any, k: int, left: Conditions, right: Conditions) -> Spline:
    return t, _coefficients(x, y, t, k, values_of(interval(t, k, x)), left, right), k


def periodic(x: Any, y: Any, k: int) -> Spline:
    """The last value is not used, since the first stands for it."""
    count = len(x) - 1
    knots = x if k % 2 else np.concatenate([x[:1], (x[1:-1] + x[:-2]) / 2, x[-1:]])
    before, after = np.arange(-k, 0), np.arange(count + 1, count + 1 + k)
    before, after = (knots[j % count] + j // count * (x[-1] - x[0]) for j in (before, after))
    t, rows = np.concatenate([before, knots, after]), np.arange(count)
    weights = np.stack(basis(t, k, x[:-1], i=rows + k).weights, axis=-1)
    return t, solve_cyclic(rows, weights, y[:-1])[np.arange(count + k) % count], k


def least_squares(x: Any, y: Any, t: Any, k: int, w: Any) -> Spline:
    """The best fit on the knots `t`, by the normal equations, which B-splines keep well posed."""
    first, weights = basis(t, k, x, i=values_of(interval(t, k, x)))
    rows, count = np.stack(weights, axis=-1), len(t) - k - 1
    weighted = rows if w is None else rows * (doubles(w) ** 2)[:, None]
    columns, data = first[:, None] + np.arange(k + 1), y.reshape(len(y), 1, -1)
    sums = asarray(np.zeros((count, data.shape[-1]), y.dtype))
    np.add.at(sums, columns, weighted[:, :, None] * data)
    products = weighted[:, :, None] * rows[:, None]
    c = _solve(columns[:, :, None], columns[:, None], products, sums)
    return t, c.reshape(count, *y.shape[1:]), k


def require_known(name: str, x: Any, t: Any) -> None:
    """Where the points lie among given knots decides which entries the matrix has."""
    if not (is_known(x) and is_known(t)):
        raise unsupported(name, "given knots, if they or the points are traced or batched")


def require_periodic(y: Any) -> None:
    """SciPy checks the values that are known."""
    if not is_known(y):
        refuse_if(~np.isclose(y[0], y[-1], atol=1e-15), "Periodic data must end as they begin.")


def _coefficients(
    x: Any, y: Any, t: Any, k: int, i: Any, left: Conditions = (), right: Conditions = ()
) -> Any:
    """`i` has the interval of each point."""
    t = operand(t)
    parts = [
        *((slice(1), order, value) for order, value in left),
        (slice(None), 0, y),
        *((slice(-1, None), order, value) for order, value in right),
    ]
    rows = [basis(t, k, x[points], order, i[points]) for points, order, _ in parts]
    weights = np.concatenate([np.stack(row.weights, axis=-1) for row in rows])
    firsts = np.concatenate([row.first for row in rows])
    values = [v if v is y else _as_row(operand(v), y.shape[1:]) for _, _, v in parts]
    return solve_banded_rows(firsts, weights, np.concatenate(values))


def _as_row(value: Any, shape: tuple[int, ...]) -> Any:
    return np.reshape(value, (1, *shape)) if value.ndim else np.broadcast_to(value, (1, *shape))


def solve_banded_rows(firsts: Any, entries: Any, values: Any) -> Any:
    """Each row of the matrix has its `entries` side by side, from the column in `firsts` on.

    An entry that falls outside the matrix must be 0.
    """
    columns = np.clip(firsts[:, None] + np.arange(entries.shape[1]), 0, len(values) - 1)
    return _solve(np.arange(len(values))[:, None], columns, entries, values)


def solve_cyclic(firsts: Any, entries: Any, values: Any) -> Any:
    """Likewise, but the columns wrap around."""
    count, rows = len(values), np.arange(len(values))
    # Taking the unknowns from both ends in turn brings the corners of the matrix into the band.
    place = np.minimum(2 * rows, 2 * (count - rows) - 1)
    columns = place[(firsts[:, None] + np.arange(entries.shape[1])) % count]
    return _solve(place[:, None], columns, entries, values[np.argsort(place)])[place]


def _solve(rows: Any, columns: Any, entries: Any, values: Any) -> Any:
    """For the matrix with these entries, of which repeated ones add up."""
    if not values.size:
        return values
    count, below = len(values), rows - columns
    lower, upper = max(int(below.max()), 1), max(-int(below.min()), 1)
    places = ((upper + below) * count + columns).ravel()
    band = np.bincount(places, entries.ravel(), (lower + upper + 1) * count).reshape(-1, count)
    solution = solve_banded((lower, upper), band, values.reshape(count, -1), check_finite=False)
    return operand(solution).reshape(values.shape)


def along_each_axis(values: Any, fits: Sequence[Callable[[Any], Spline]]) -> tuple[list[Any], Any]:
    """The knots and coefficients of a tensor product, from a spline for each of the first axes."""
    knots = []
    for axis, fit in enumerate(fits):
        t, c, k = fit(np.moveaxis(values, axis, 0))
        knots.append(t)
        values = np.moveaxis(c[: len(t) - k - 1], 0, axis)
    return knots, values
