import numpy as np
import pytest

import autotape as at
import autotape.scipy as sp
from tests.scipy.against_scipy import recorded
from tests.scipy.same_call import check, check_formula, check_slope

SHAPES = {
    "beta": [2.5, 0.7], "chi2": [3.0], "gamma": [[0.6, 2e3]], "gennorm": [1.4], "lognorm": [0.6],
    "norm": [], "pareto": [2.5], "t": [[3.0, 2e3]], "truncnorm": [-0.5, 2.0], "wrapcauchy": [0.3],
}  # fmt: skip


@pytest.mark.parametrize("name", SHAPES)
def test_by_shapes_and_scale(name):
    def call(sp, scale, *shapes):
        return getattr(sp.stats, name)(*shapes, 1.0, scale=scale).entropy()

    arrays = [np.array(x) for x in (1.7, *SHAPES[name])]
    (check if name == "pareto" else check_slope)(call, *arrays)
    if name in ("lognorm", "norm", "truncnorm", "wrapcauchy"):  # The others compile for a batch.
        check_formula(call, *arrays)


@pytest.mark.parametrize(
    "call",
    [
        lambda stats, p: stats.vonmises.entropy(5 * p),
        lambda stats, p: stats.rayleigh.entropy(0, p),
        lambda stats, p: stats.bernoulli.entropy(p),
        lambda stats, p: stats.binom.entropy([[3], [9]], p, loc=2),
        lambda stats, p: stats.betabinom.entropy(6, p, 2 * p),
        lambda stats, p: stats.geom.entropy(p),
        lambda stats, p: stats.nbinom.entropy(4 * p, p),
        lambda stats, p: stats.poisson(9 * p).entropy(),
        lambda stats, p: stats.entropy(p) + stats.entropy(p, p * p, 2),
        lambda stats, p: stats.dirichlet(3 * p).entropy(),
    ],
)
def test_other_families(call):
    check_slope(lambda sp, p: call(sp.stats, p), np.array([0.3, 0.6]))


def test_a_shape_with_no_formula_raises():
    with pytest.raises(at.errors.UnimplementedError, match="recorded shape"):
        recorded(sp.stats.weibull_min.entropy, 2.0)
