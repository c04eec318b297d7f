"""Draws against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

import autotape as at

SIZE = 4000
DISTRIBUTIONS = [
    ("uniform", (1, 3), stats.uniform(1, 2)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("lognormal", (0, 0.5), stats.lognorm(0.5)),
    ("exponential", (2,), stats.expon(0, 2)),
    ("rayleigh", (2,), stats.rayleigh(0, 2)),
    ("weibull", (2,), stats.weibull_min(2)),
    ("pareto", (3,), stats.lomax(3)),
    ("power", (3,), stats.powerlaw(3)),
    ("triangular", (0, 1, 4), stats.triang(0.25, 0, 4)),
    ("gamma", (0.5, 2), stats.gamma(0.5, 0, 2)),
    ("chisquare", (3,), stats.chi2(3)),
    ("standard_t", (3,), stats.t(3)),
    ("f", (3, 7), stats.f(3, 7)),
    ("beta", (2, 5), stats.beta(2, 5)),
    ("geometric", (0.3,), stats.geom(0.3)),
    ("negative_binomial", (3, 0.4), stats.nbinom(3, 0.4)),
]


@pytest.mark.parametrize(("method", "parameters", "distribution"), DISTRIBUTIONS)
def test_draws_follow_their_distribution(method, parameters, distribution):
    draws = getattr(at.random.default_rng(0), method)(*parameters, size=SIZE).numpy()
    points = distribution.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    shares = np.mean(draws[:, None] <= points, 0)
    np.testing.assert_allclose(shares, distribution.cdf(points), atol=0.03)


def test_the_gradient_of_a_dirichlet_mean():
    alpha = at.Variable([1.0, 3.0])
    with at.Tape() as tape:
        mean = at.mean(at.random.default_rng(0).dirichlet(alpha, SIZE)[:, 0])
    np.testing.assert_allclose(tape.gradient(mean, alpha), [3 / 16, -1 / 16], rtol=0.05)


def test_restoring_the_state_replays_the_draws():
    rng = at.random.default_rng(0)
    saved, first, second = rng.state.read(), rng.random(), rng.random()
    rng.state.assign(saved)
    assert rng.random().item() == first.item() != second.item()


def test_multivariate_normal_has_its_covariance():
    cov = [[2.0, 1.0], [1.0, 1.0]]
    draws = at.random.default_rng(0).multivariate_normal([1, 2], cov, SIZE).numpy()
    np.testing.assert_allclose(np.cov(draws.T), cov, rtol=0.1)
