"""The arguments of a univariate distribution's methods that take no point."""

import inspect
from typing import Any, NamedTuple

import scipy.stats

from autotape.scipy._scientific.distributions.masks import floats


class Parameters(NamedTuple):
    shapes: list[Any]
    loc: Any
    scale: Any
    size: Any


def parameters_of(name: str, args: tuple, kwargs: dict[str, Any]) -> Parameters:
    real = getattr(scipy.stats, name)
    shapes = (real.shapes or "").replace(",", " ").split()
    defaults: dict[str, Any] = {"loc": 0.0, "scale": 1.0, "size": None}
    has_scale = isinstance(real, scipy.stats.rv_continuous)
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    names = [*shapes, *(each for each in defaults if has_scale or each != "scale")]
    signature = inspect.Signature(
        [inspect.Parameter(each, kind, default=defaults.get(each, required)) for each in names]
    )
    given = defaults | signature.bind(*args, **kwargs).arguments
    *shapes, loc, scale = (floats(given[each]) for each in [*shapes, "loc", "scale"])
    return Parameters(shapes, loc, scale, given["size"])
