"""The arithmetic of splines with knots `t`, coefficients `c` along a first axis, and degree `k`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.scipy._scientific.interpolation.points import (
    clamped,
    filled,
    may_hold,
    picked,
    refuse_if,
    search,
    widened,
    wrapped,
)

Spline = tuple[Any, Any, int]


class Basis(NamedTuple):
    """The basis functions that are not 0 at some points: the first's index, and each's values."""

    first: Any
    weights: list[Any]


def interval(t: Any, k: int, x: Any) -> Any:
    """The `i` with `t[i] <= x < t[i + 1]`, or that of the nearest interval in the domain."""
    return search(t, x, k + 1, len(t) - k - 1) - 1


def basis(t: Any, k: int, x: Any, nu: int = 0, i: Any = None) -> Basis:
    """The `nu`th derivatives of the B-splines at `x`, by de Boor's recurrence."""
    i = interval(t, k, x) if i is None else i
    near = [picked(t, i + offset) for offset in range(1 - k, k + 1)]
    weights: list[Any] = [np.full(x.shape, float(nu <= k))[()]]
    is_empty = near[k] == near[k - 1] if k else np.False_
    has_empty = may_hold(is_empty)
    for degree in range(1, k + 1):
        lower, weights, carried = weights, [], None
        for j, weight in enumerate(lower):
            start, end = near[k + j - degree], near[k + j]
            width = np.where(is_empty, np.inf, end - start) if has_empty else end - start
            if degree > k - nu:
                rising = weight * degree / width
                falling = -rising
            else:
                share = weight / width
                rising, falling = share * (x - start), share * (end - x)
            weights.append(falling if carried is None else carried + falling)
            carried = rising
        weights.append(carried)
    if nu >= k:  # No factor has carried a NaN over from the point.
        weights[0] = filled(x != x, np.nan, weights[0])
    return Basis(i - k, weights)


def combined(c: Any, bases: Sequence[Basis]) -> Any:
    """The sum over the first axes of `c`, with a basis for each at points of one shape."""
    firsts, extra = [first for first, _ in bases], c.ndim - len(bases)
    if all(isinstance(first, int | np.integer) for first in firsts):
        block = c[tuple([slice(first, first + len(weights)) for first, weights in bases])]
    else:
        ndim = max(map(np.ndim, firsts))
        offsets = np.ix_(*(range(len(weights)) for _, weights in bases))
        index = [first + widened(o, ndim) for first, o in zip(firsts, offsets, strict=True)]
        block = picked(c, *index)
    for _, weights in bases:
        terms = [widened(weight, extra) * block[j] for j, weight in enumerate(weights)]
        block = sum(terms[1:], terms[0])
    return block


def evaluate(spline: Spline, x: Any, nu: int = 0) -> Any:
    """With the axes of `x` first. Outside the domain it continues the nearest polynomial."""
    t, c, k = spline
    return combined(c, [basis(t, k, x, nu)])


def domain(spline: Spline) -> tuple[Any, Any]:
    t, _, k = spline
    return t[k], t[len(t) - k - 1]


def padded(c: Any, count: int) -> Any:
    """With zeros at the end, as FITPACK has a coefficient for each knot."""
    return np.concatenate([c, np.zeros((count - len(c), *c.shape[1:]))])


def derivative(spline: Spline, nu: int) -> Spline:
    """The spline of a derivative, or of an antiderivative if `nu` is negative."""
    t, c, k = spline
    if nu > k:
        raise ValueError(f"Order of derivative (n = {nu}) must be <= order of spline (k = {k})")
    c = c[: len(t) - k - 1]
    for _ in range(nu):
        widths = t[k + 1 : -1] - t[1 : -k - 1]
        message = f"The spline has internal repeated knots and is not differentiable {nu} times"
        refuse_if(widths == 0, message)
        t, c, k = t[1:-1], (c[1:] - c[:-1]) * k / widened(widths, c.ndim - 1), k - 1
    for _ in range(-nu):
        areas = c * widened((t[k + 1 :] - t[: -k - 1]) / (k + 1), c.ndim - 1)
        c = np.concatenate([np.zeros((1, *c.shape[1:])), np.cumsum(areas, axis=0)])
        t, k = np.concatenate([t[:1], t, t[-1:]]), k + 1
    return t, np.concatenate([c, *[c[-1:]] * (k + 1)]) if nu < 0 else padded(c, len(t)), k


def integral(spline: Spline, a: Any, b: Any, extrapolate: Any = False) -> Any:
    """Without `extrapolate` the spline counts as 0 outside its domain."""
    antiderivative, ends = derivative(spline, -1), domain(spline)
    if extrapolate == "periodic":
        return periodic_integral(lambda x: evaluate(antiderivative, x), a, b, *ends)
    if not extrapolate:
        a, b = clamped(a, *ends), clamped(b, *ends)
    return evaluate(antiderivative, b) - evaluate(antiderivative, a)


def periodic_integral(primitive: Callable[[Any], Any], a: Any, b: Any, start: Any, end: Any) -> Any:
    """From an antiderivative that holds for the period from `start` to `end`."""
    periods = (b - start) // (end - start) - (a - start) // (end - start)
    rest = primitive(wrapped(b, start, end)) - primitive(wrapped(a, start, end))
    return periods * (primitive(end) - primitive(start)) + rest
