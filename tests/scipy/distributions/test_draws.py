import numpy as np
import pytest
import scipy.stats

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from tests.scipy.against_scipy import assert_close, recorded
from tests.scipy.same_call import check, check_slope

P = np.array([0.4, 1.3])


@pytest.mark.parametrize(
    "call",
    [
        lambda stats, p: stats.norm.rvs(p, p[0], (3, 2), random_state=1),
        lambda stats, p: stats.weibull_min(2.0, scale=p).rvs((3, 2), np.random.default_rng(1)),
        lambda stats, p: stats.vonmises.rvs(2.0, loc=9 * p, random_state=1),
        lambda stats, p: stats.truncnorm(-p[0], p[1], 2.0).rvs(size=3, random_state=1),
        lambda stats, p: stats.pareto.rvs(p[1], random_state=1),
        lambda stats, p: stats.multivariate_normal.rvs(p, np.diag(p) + p[0] / 4, 3, 1),
        lambda stats, p: stats.multivariate_normal(p, seed=1).rvs(),
    ],
)
def test_the_numbers_and_their_slopes_are_scipys(call):
    check_slope(lambda sp, p: call(sp.stats, p), P)


def test_second_derivatives_by_a_shape():
    check(lambda sp, p: sp.stats.lognorm.rvs(p, 1.0, p[0], (3, 2), random_state=1), P)


def test_a_rejection_samplers_draw_keeps_its_quantile():
    x = scipy.stats.gamma.rvs(2.5, size=3, random_state=1)
    ahead, behind = (
        scipy.stats.gamma.ppf(scipy.stats.gamma.cdf(x, 2.5), 2.5 + h) for h in (1e-5, -1e-5)
    )
    ours, slope = at.jvp(
        lambda a: sp.stats.gamma.rvs(a, size=3, random_state=1),
        (anp.array(2.5),),
        (anp.array(1.0),),
    )
    assert_close(ours, x, 0)
    assert_close(slope, (ahead - behind) / 2e-5, 1e-7)


def test_the_mean_of_the_slopes_is_the_slope_of_the_mean():
    alpha = anp.array([1.0, 2.0, 3.0])
    slope = at.grad(lambda a: sp.stats.dirichlet.rvs(a, 4000, 1)[:, 1].mean())(alpha)
    assert_close(slope, np.array([-2, 4, -2]) / 36, 3e-3)
    slope = at.grad(
        lambda c: (sp.stats.multivariate_normal.rvs(None, c, 4000, 1) ** 2).mean(0).sum()
    )
    assert_close(slope(anp.eye(2)), np.eye(2), 0.1)


@pytest.mark.parametrize(
    "make", [np.random.default_rng, anp.random.default_rng, anp.random.RandomState]
)
def test_a_generator_advances_as_under_scipy(make):
    def twice(stats, scale):
        frozen = stats.expon(scale=scale)
        frozen.random_state = make(1)
        return [frozen.rvs(), stats.expon.rvs(scale=scale, random_state=frozen.random_state)]

    assert_close(recorded(lambda s: anp.stack(twice(sp.stats, s)), P), twice(scipy.stats, P), 0)


def test_what_cannot_be_reparameterised_raises():
    with pytest.raises(at.errors.UnimplementedError, match="integers"):
        recorded(sp.stats.poisson.rvs, P)
    with pytest.raises(at.errors.UnimplementedError, match="batched"):
        at.vmap(sp.stats.norm.rvs)(anp.array(P))
