import copy
import pickle

import numpy as np
import pytest
import scipy.stats

import autotape as at
import autotape.numpy as anp
from autotape.scipy import stats

DATA = np.random.default_rng(0).normal(size=6)


def test_scipy_computes_what_is_not_recorded():
    x = anp.array(DATA)
    for name, args in [("norm", ()), ("t", (3,)), ("weibull_min", (2,))]:
        ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
        for found in [ours.cdf(x, *args), ours(*args).cdf(x), ours.freeze(*args).cdf(x=x)]:
            assert type(found) is anp.ndarray and np.array_equal(found, theirs.cdf(DATA, *args))
    assert stats.norm.fit(x) == scipy.stats.norm.fit(DATA)
    assert stats.gamma.shapes == "a" and stats.gamma(2.0).mean() == 2
    assert np.array_equal(stats.multivariate_normal(x).mean, DATA)


def test_scipys_functions_take_these_distributions():
    assert isinstance(stats.norm, stats.rv_continuous)
    expected = scipy.stats.kstest(DATA, "norm").pvalue
    assert stats.kstest(anp.array(DATA), stats.norm.cdf).pvalue == expected
    assert stats.linregress(DATA, 2 * DATA).intercept_stderr < 1e-7
    assert stats.probplot(DATA, dist=stats.norm)[1] == scipy.stats.probplot(DATA)[1]


@pytest.mark.parametrize(
    "call, name",
    [
        (lambda x: stats.norm.mean(x), "norm.mean"),
        (lambda x: stats.norm.fit([x, 1.0]), "norm.fit"),
        (lambda x: stats.norm(scale=x).std(), "norm.std"),
        (lambda x: stats.poisson.ppf(0.5, mu=x), "poisson.ppf"),
        (lambda x: stats.weibull_min.logpdf(1.0, x), "weibull_min.logpdf"),
        (lambda x: stats.weibull_min(2.0).logpdf(x), "weibull_min.logpdf"),
        (lambda x: stats.multivariate_normal([x, x]).mean, "multivariate_normal.mean"),
        (lambda x: stats.multivariate_normal.cdf([x, x]), "multivariate_normal.cdf"),
        (lambda x: stats.skew([x, 1.0, 3.0]), "skew"),
        (lambda x: stats.gaussian_kde(DATA)(x), "NumPy"),
    ],
)
def test_the_rest_refuses_recorded_values(call, name):
    with pytest.raises(at.errors.InvalidArgumentError, match=name):
        at.grad(call)(anp.array(2.0))


def test_operands_and_keywords():
    loc = at.Variable(0.5)
    frozen = stats.norm(loc, scale=2)
    for function in [
        lambda: frozen.logpdf([1.0, 2]),
        lambda: frozen.logpdf(x=at.asarray([1, 2])),
        lambda: stats.norm.logpdf(scale=2, x=[1, 2], loc=[loc, loc]),
    ]:
        with at.Tape() as tape:
            out = function()
        assert type(out) is anp.ndarray and out.dtype == float
        assert tape.gradient(out, loc) == 0.5
    loc.assign(1.0)
    assert frozen.mean() == 1
    assert anp.isscalar(at.value_and_grad(stats.norm.cdf)(anp.array(0.0))[0])
    for wrong in [lambda a: stats.gamma.pdf(a), lambda a: stats.gamma(a).pdf(1.0, 2.0)]:
        with pytest.raises(TypeError):
            at.grad(wrong)(2.0)


def test_a_method_that_was_looked_up_before_the_tape_still_refuses():
    loc = at.Variable(0.5)
    mean = stats.norm(loc).mean
    with at.Tape(), pytest.raises(at.errors.InvalidArgumentError, match="norm.mean"):
        mean()


def test_a_seed_goes_on_when_parameters_change():
    mean = anp.zeros(2)
    ours, theirs = (
        stats.multivariate_normal(mean, seed=3),
        scipy.stats.multivariate_normal([0, 0], seed=3),
    )
    assert np.array_equal(ours.rvs(), theirs.rvs())
    mean += 1
    assert np.allclose(ours.rvs(), theirs.rvs() + 1)


def test_copies():
    for copied in [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]:
        assert at.grad(copied(stats.norm).logpdf)(2.0) == -2
        assert at.grad(copied(stats.norm(1.0)).logpdf)(2.0) == -1


def test_traced_and_batched():
    def loss(a, x):
        return stats.gamma.logsf(x, a) + stats.binom.logpmf(2, 5, 1 / a) + stats.t.logpdf(x, 3)

    a, x = anp.array([1.5, 3.0]), anp.array([4.0, 0.5])
    expected = (loss(a + 1e-6, x) - loss(a - 1e-6, x)) / 2e-6
    np.testing.assert_allclose(at.function(at.vmap(at.grad(loss)))(a, x), expected, 1e-7)
    with pytest.raises(at.errors.UnimplementedError, match="betabinom"):
        at.vmap(lambda n: stats.betabinom.cdf(1, n, 2.0, 3.0))(anp.array([3, 4]))
