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


NAN, INF = np.nan, np.inf
# Each draw, a parameter that it takes, and some that it refuses
DISCRETE = {
    "choice": (lambda r, p: r.choice(2, p=p), [0.5, 0.5], [[NAN, 1], [INF, 0], [0, 0], [-1, 2]]),
    "distinct": (lambda r, p: r.choice(2, 2, False, p), [0.5, 0.5], [[1, 0]]),
    "binomial": (lambda r, p: r.binomial(3, p), 0.5, [NAN, 1.5]),
    "trials": (lambda r, n: r.binomial(n, 0.5), 3, [NAN, INF, -1]),
    "poisson": (lambda r, lam: r.poisson(lam), 3, [NAN, INF, -1, 1e20]),
    "geometric": (lambda r, p: r.geometric(p), 1, [NAN, 0, 2]),
    "negative_binomial": (lambda r, p: r.negative_binomial(2, p), 0.5, [NAN, 0, 1e-20]),
    "multinomial": (lambda r, p: r.multinomial(3, p), [0.5, 0.5], [[NAN, 0.5], [0.5, INF]]),
    "integers": (lambda r, high: r.integers(2, high), 3, [NAN, INF, 2, 1e20]),
}


@pytest.mark.parametrize("source", ["host", "computed", "traced"])
@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws_refuse_bad_parameters(name, source):
    rng, (draw, good, bad) = at.random.default_rng(0), DISCRETE[name]
    function = {
        "host": lambda x: draw(rng, x),
        "computed": lambda x: draw(rng, at.asarray(x) * 1),
        "traced": at.function(lambda x: draw(rng, x)),
    }[source]
    assert function(np.float32(good)).numpy().min() >= 0
    for parameter in bad:
        with pytest.raises(at.errors.InvalidArgumentError):
            function(np.float32(parameter)).numpy()


def test_computed_probabilities_need_not_sum_to_one(check):
    rng = at.random.default_rng(0)
    check(lambda p: rng.choice(3, p=p * 7), [np.float32([0, 1, 0])], 1)


def test_bad_probabilities_are_refused_in_loops_and_on_devices():
    rng, device = at.random.default_rng(0), at.ParallelDevice()
    p = np.float32([[1, 0]] * (len(device) - 1) + [[NAN, 1]])
    draw = at.function(lambda p: rng.choice(2, p=p))
    loop = at.function(lambda p: at.scan(lambda _, p: (None, draw(p)), None, p)[1])
    for action in (lambda: loop(p), lambda: draw(device.pack(list(p)))):
        with pytest.raises(at.errors.InvalidArgumentError, match="NaN"):
            action()


def test_one_bad_row_of_a_batch_is_refused():
    rng = at.random.default_rng(0)
    with pytest.raises(at.errors.InvalidArgumentError, match="too few"):
        at.vmap(lambda p: rng.choice(2, p=p))(np.float32([[1, 0], [0, 0]])).numpy()


@pytest.mark.parametrize("high", [np.uint8([0]), np.int32([257]), np.int32([-1])])
def test_integer_bounds_do_not_wrap(high):
    for bound in (high, at.asarray(high) * 1):
        with pytest.raises(at.errors.InvalidArgumentError):
            at.random.default_rng(0).integers(bound, dtype=np.uint8).numpy()
