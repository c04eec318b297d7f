"""The formulas of the discrete distributions. Slopes in counts are those of these formulas."""

from typing import Any

import numpy as np
from scipy import special

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.host import can_be_read, values_of
from autotape.ops.reductions.logsumexp import logsumexp
from autotape.ops.special import tails
from autotape.scipy._scientific.distributions.masks import on_arrays, replaced
from autotape.scipy._scientific.distributions.univariate import Discrete

_beta_tail = on_arrays(tails.beta_tail)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


def _log_choose(n: Any, k: Any) -> Any:
    return -np.log1p(n) - special.betaln(n - k + 1, k + 1)


def _binomial(k: Any, n: Any, p: Any, upper: bool, logged: bool) -> Any:
    return _beta_tail(k + 1, replaced(n - k, n == k, 1.0), p, upper=not upper, logged=logged)


def _log_beta_binomial(k: Any, n: Any, a: Any, b: Any) -> Any:
    return _log_choose(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b)


def _beta_binomial(k: Any, n: Any, a: Any, b: Any, **side: bool) -> Any:
    """Adds up the masses, since there is no closed form."""
    if not can_be_read(n):
        raise UnimplementedError(
            "betabinom's distribution functions add up n + 1 terms, so n cannot be traced or "
            "batched. Pass it as a Python number."
        )
    sizes = np.asarray(values_of(n))
    counts = np.arange(np.max(sizes, initial=1, where=np.isfinite(sizes)) + 1)
    k, n, a, b = (x[..., None] for x in (k, replaced(n, n == 0, 1.0), a, b))
    terms = _log_beta_binomial(np.where(counts > n, 0.0, counts), n, a, b)
    below, above = (
        on_arrays(logsumexp)(np.where(chosen, terms, -np.inf), axis=-1)
        for chosen in (counts <= k, (counts > k) & (counts <= n))
    )
    return on_arrays(tails.from_tail)(np.where(above < below, above, below), above < below, **side)


def _poisson(k: Any, mu: Any, upper: bool, logged: bool) -> Any:
    return on_arrays(tails.gamma_tail)(k + 1, mu, upper=not upper, logged=logged)


def _negative_binomial_factors(k: Any, n: Any, p: Any) -> tuple:
    return n * np.log(p) - np.log(n + k) - special.betaln(n, k + 1), (k, p, True)


FAMILIES = {
    "bernoulli": Discrete(
        lambda k, p: (0.0, (k, p, False), (1 - k, p, True)),
        lambda k, p, **side: _binomial(k, 1.0, p, **side),
        lambda p: (p >= 0) & (p <= 1),
        highest=lambda p: 1.0,
    ),
    "betabinom": Discrete(
        lambda k, n, a, b: (_log_beta_binomial(k, n, a, b),),
        _beta_binomial,
        lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
        highest=lambda n, a, b: n,
    ),
    "binom": Discrete(
        lambda k, n, p: (_log_choose(n, k), (k, p, False), (n - k, p, True)),
        _binomial,
        lambda n, p: _is_count(n) & (p >= 0) & (p <= 1),
        highest=lambda n, p: n,
    ),
    "geom": Discrete(
        lambda k, p: (np.log(p), (k - 1, p, True)),
        lambda k, p, **side: _beta_tail(1.0, k, p, **side),
        lambda p: (p > 0) & (p <= 1),
        lowest=1.0,
    ),
    "nbinom": Discrete(
        _negative_binomial_factors,
        lambda k, n, p, **side: _beta_tail(n, k + 1, p, **side),
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "poisson": Discrete(
        lambda k, mu: (-mu - special.gammaln(k + 1), (k, mu, False)), _poisson, lambda mu: mu >= 0
    ),
}
VERSIONS = {name: family.versions(name) for name, family in FAMILIES.items()}
