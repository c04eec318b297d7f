"""The entropies of the distributions. A scale adds its logarithm to that of any continuous one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats
from scipy import special

from autotape.scipy._scientific.distributions import continuous, discrete
from autotape.scipy._scientific.distributions.masks import floats, or_nan, replaced
from autotape.scipy._scientific.distributions.parameters import Parameters, parameters_of
from autotape.scipy._scientific.formulas import (
    by_formula,
    copies,
    floating,
    formula_of,
    is_constant,
    require_known,
)
from autotape.scipy._scientific.versions import unsupported

Function = Callable[..., Any]
_MAX_TERMS = 10**7


def _gamma(a: Any) -> Any:
    # The closed form cancels for a large shape, where Stirling's series is exact.
    is_large = a > 1e3
    small, large = np.where(is_large, 1.0, a), np.where(is_large, a, 1e3)
    series = np.polyval([-1 / 90, -1 / 12, -1 / 3, 0.5], 1 / large) + np.log(2 * np.pi * large) / 2
    closed = small + special.gammaln(small) + (1 - small) * special.digamma(small)
    return np.where(is_large, series, closed)


def _dirichlet(alpha: Any) -> Any:
    """Gamma variates are a Dirichlet one and their sum, which are independent."""
    total = np.sum(alpha, 0)
    out = np.sum(_gamma(alpha), 0) - _gamma(total) - (len(alpha) - 1) * special.digamma(total)
    return or_nan(out, np.all(alpha > 0, 0))


def _student(df: Any) -> Any:
    is_large = df > 1e3
    small, inverse = np.where(is_large, 1.0, df), 1 / np.where(is_large, df, 1e3)
    series = np.polyval([-1 / 8, -1 / 6, 1 / 4, 1, (1 + math.log(2 * math.pi)) / 2], inverse)
    half = (small + 1) / 2
    closed = half * (special.digamma(half) - special.digamma(small / 2))
    return np.where(is_large, series, closed + np.log(small) / 2 + special.betaln(small / 2, 0.5))


def _truncated_normal(a: Any, b: Any) -> Any:
    log_density = continuous.FAMILIES["truncnorm"].log_density

    def end(z: Any) -> Any:
        finite = replaced(z, np.isinf(z), 0.0)
        return finite * np.exp(replaced(log_density(finite, a, b), np.isinf(z), 0.0))

    return (1 + end(a) - end(b)) / 2 - log_density(0.0, a, b)


def _von_mises(kappa: Any) -> Any:
    peak = continuous.FAMILIES["vonmises"].log_density(0.0, kappa)
    return kappa * (1 - special.i1e(kappa) / special.i0e(kappa)) - peak


_STANDARD: dict[str, Function] = {
    "beta": lambda a, b: _dirichlet(np.stack(np.broadcast_arrays(a, b))),
    "chi2": lambda df: _gamma(df / 2) + math.log(2),
    "gamma": _gamma,
    "gennorm": lambda beta: 1 / beta + math.log(2) + special.gammaln(1 + 1 / beta),
    "geom": lambda p: -np.log(p) - special.xlog1py(1 - p, -p) / p,
    "lognorm": lambda s: np.log(s) + (1 + math.log(2 * math.pi)) / 2,
    "pareto": lambda b: 1 + 1 / b - np.log(b),
    "t": _student,
    "truncnorm": _truncated_normal,
    "vonmises": _von_mises,
    "wrapcauchy": lambda c: np.log(2 * np.pi * (1 - c * c)),
}
_FAMILIES: dict[str, Any] = continuous.FAMILIES | discrete.FAMILIES


def _summed(name: str, *shapes: Any) -> Any:
    """Over the counts that have any mass to speak of."""
    require_known(f"{name}.entropy", shapes)
    real, values = getattr(scipy.stats, name), copies(shapes)
    if name in ("binom", "betabinom") and not is_constant(shapes[0]):
        raise unsupported(f"{name}.entropy", "a recorded n")
    mean, deviation = real.mean(*values), real.std(*values)
    last = np.minimum(real.support(*values)[1], mean + 40 * deviation + 40)
    if name == "nbinom":  # Its tail may be long beside its deviation.
        last = last + 50 / values[1]
    first = np.floor(np.maximum(mean - 40 * deviation - 40, 0))
    count = int(np.max(last - first, initial=0, where=np.isfinite(last))) + 1
    if count > _MAX_TERMS:
        raise unsupported(f"{name}.entropy", f"more than {_MAX_TERMS} likely counts")
    counts = np.nan_to_num(first)[..., None] + np.arange(count)
    log_mass = discrete.VERSIONS[name]["logpmf"](counts, *(x[..., None] for x in shapes))
    log_mass = np.where(log_mass == -np.inf, 0.0, log_mass)
    return -np.sum(np.exp(log_mass) * log_mass, -1)


def _formula(name: str, given: Parameters) -> Any:
    if is_constant(given.shapes):
        standard = getattr(scipy.stats, name).entropy(*copies(given.shapes))
    elif name in _FAMILIES:
        shapes = given.shapes
        standard = _STANDARD[name](*shapes) if name in _STANDARD else _summed(name, *shapes)
        standard = or_nan(standard, _FAMILIES[name].valid(*shapes))
    else:
        raise unsupported(f"{name}.entropy", "a recorded shape parameter")
    everywhere = np.where(given.loc == given.loc, np.zeros(given.loc.shape), np.nan)
    return or_nan(standard + np.log(given.scale), given.scale > 0) + everywhere


def univariate(name: str, *args: Any, **kwargs: Any) -> Any:
    def formula(*args: Any, **kwargs: Any) -> Any:
        return _formula(name, parameters_of(name, args, kwargs))

    return by_formula(
        f"{name}.entropy", getattr(scipy.stats, name).entropy, formula, *args, **kwargs
    )


@formula_of(scipy.stats.entropy)
def _of_masses(
    pk: Any,
    qk: Any = None,
    base: Any = None,
    axis: Any = 0,
    *,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    if nan_policy == "omit":
        raise unsupported("entropy", "nan_policy='omit'")
    given = np.broadcast_arrays(*(floating(x) for x in (pk, qk) if x is not None))
    masses = [x / np.sum(x, axis, keepdims=True) for x in given]
    terms = special.entr(*masses) if qk is None else special.rel_entr(*masses)
    return np.sum(terms, axis, keepdims=keepdims) / (1 if base is None else np.log(base))


def dirichlet(alpha: Any, seed: Any = None) -> Any:
    return by_formula("dirichlet.entropy", scipy.stats.dirichlet.entropy, _dirichlet, floats(alpha))
