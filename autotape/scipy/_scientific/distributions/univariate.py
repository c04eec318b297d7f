"""Makes SciPy's methods of a standard form's formulas: adds `loc`, `scale` and the support.

A formula sees only points inside the support. `**side` stands for `upper`, which asks for the mass
above a point and not below it, and for `logged`, which asks for its logarithm.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from autotape.scipy._scientific.distributions.masks import (
    beyond_support,
    constant,
    floats,
    log_powers,
    mass_from,
    or_nan,
    replaced,
    without_zeros,
)

Function = Callable[..., Any]
_SIDES = {
    "cdf": {"upper": False, "logged": False},
    "logcdf": {"upper": False, "logged": True},
    "sf": {"upper": True, "logged": False},
    "logsf": {"upper": True, "logged": True},
}


def _positive(*shapes: Any) -> Any:
    return functools.reduce(np.logical_and, [shape > 0 for shape in shapes], True)


def _method(name: str, defaults: dict, first: str, body: Function, **options: bool) -> Function:
    """`body(point, shapes, *the values of defaults)`, with SciPy's signature."""
    shapes = (getattr(scipy.stats, name).shapes or "").replace(",", " ").split()
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    names = [first, *shapes, *defaults]
    signature = inspect.Signature(
        [inspect.Parameter(each, kind, default=defaults.get(each, required)) for each in names]
    )

    def method(*args: Any, **kwargs: Any) -> Any:
        given = defaults | signature.bind(*args, **kwargs).arguments
        point, *rest = (floats(given[each]) for each in names)
        return body(point, rest[: len(shapes)], *rest[len(shapes) :], **options)

    return method


def _inner_point(low: Any, high: Any) -> Any:
    return (np.maximum(low, np.minimum(high, 0) - 1) + np.minimum(high, np.maximum(low, 0) + 1)) / 2


@dataclasses.dataclass(frozen=True)
class Continuous:
    log_density: Function  # (z, *shapes)
    probability: Function  # (z, *shapes, **side)
    quantile: Function | None = None  # (q, *shapes, upper)
    support: tuple[float, float] = (-np.inf, np.inf)
    # Bounds that replace `support`, from the shapes. Beyond them the density is 0, or rounds to it.
    reach: Function | None = None
    vanishes: Function | None = None  # (z, *shapes): the ends at which the density is 0
    valid: Function = _positive

    def versions(self, name: str) -> dict[str, Function]:
        method = functools.partial(_method, name, {"loc": 0.0, "scale": 1.0})
        found = {key: method("x", self._probability, **side) for key, side in _SIDES.items()}
        found["pdf"] = method("x", self._density, logged=False)
        found["logpdf"] = method("x", self._density, logged=True)
        if self.quantile:
            found["ppf"] = method("q", self._quantile, upper=False)
            found["isf"] = method("q", self._quantile, upper=True)
        return found

    def _standardized(self, x: Any, shapes: list, loc: Any, scale: Any, closed: bool) -> tuple:
        """A point in the support, and whether `x` lies below and above it."""
        offset = x - loc
        below, above = offset == -np.inf, offset == np.inf
        z = replaced(offset, below | above, 0.0) / scale  # The slope in `scale` would be 0 * inf.
        if self.reach is None and self.support == (-np.inf, np.inf):
            return z, below, above
        low, high = self.reach(*map(constant, shapes)) if self.reach else self.support
        finite = ~(below | above)
        below = below | (finite & (z < low if closed else z <= low))
        above = above | (finite & (z > high if closed else z >= high))
        if closed and self.vanishes:
            below = below | self.vanishes(z, *shapes)
        return replaced(z, below | above, _inner_point(low, high)), below, above

    def _density(self, x: Any, shapes: list, loc: Any, scale: Any, logged: bool) -> Any:
        z, below, above = self._standardized(x, shapes, loc, scale, closed=True)
        out = replaced(self.log_density(z, *shapes) - np.log(scale), below | above, -np.inf)
        return or_nan(out if logged else np.exp(out), self.valid(*shapes) & (scale > 0))

    def _probability(self, x: Any, shapes: list, loc: Any, scale: Any, **side: bool) -> Any:
        z, below, above = self._standardized(x, shapes, loc, scale, closed=False)
        out = beyond_support(self.probability(z, *shapes, **side), below, above, **side)
        return or_nan(out, self.valid(*shapes) & (scale > 0))

    def _quantile(self, q: Any, shapes: list, loc: Any, scale: Any, upper: bool) -> Any:
        assert self.quantile
        ends = [(q == (i != upper), end) for i, end in enumerate(self.support) if np.isinf(end)]
        inner = functools.reduce(lambda q, end: replaced(q, end[0], 0.5), ends, q)
        out = self.quantile(inner, *shapes, upper=upper) * scale + loc
        for at_end, end in ends:
            out = replaced(out, at_end, end)
        return or_nan(out, self.valid(*shapes) & (scale > 0) & (q >= 0) & (q <= 1))


@dataclasses.dataclass(frozen=True)
class Discrete:
    factors: Function  # (k, *shapes): the logarithm of one factor of the mass, then `Power`s
    probability: Function  # (k, *shapes, **side), for k below the largest value
    valid: Function
    lowest: float = 0.0
    highest: Function = lambda *shapes: np.inf

    def versions(self, name: str) -> dict[str, Function]:
        method = functools.partial(_method, name, {"loc": 0.0}, "k")
        found = {key: method(self._probability, **side) for key, side in _SIDES.items()}
        found["pmf"] = method(self._mass, logged=False)
        found["logpmf"] = method(self._mass, logged=True)
        return found

    def _mass(self, k: Any, shapes: list, loc: Any, logged: bool) -> Any:
        k = k - loc
        outside = (k < self.lowest) | (k > self.highest(*shapes)) | (k > np.floor(k)) | np.isinf(k)
        out, *powers = self.factors(replaced(k, outside, self.lowest), *shapes)
        if logged:
            out = replaced(out + log_powers(powers, outside), outside, -np.inf)
        else:
            powers, zeros = without_zeros(powers)
            out = replaced(mass_from(out + log_powers(powers, False), zeros), outside, 0.0)
        return or_nan(out, self.valid(*shapes) & (k == k))

    def _probability(self, k: Any, shapes: list, loc: Any, **side: bool) -> Any:
        k = np.floor(k - loc)
        below, above = k < self.lowest, k >= self.highest(*shapes)
        out = self.probability(replaced(k, below | above, self.lowest), *shapes, **side)
        return or_nan(beyond_support(out, below, above, **side), self.valid(*shapes) & (k == k))
