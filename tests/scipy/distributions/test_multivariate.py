import numpy as np
import pytest
import scipy.special
import scipy.stats

import autotape as at
import autotape.numpy as anp
from autotape.scipy import stats
from tests.scipy.distributions.compare import check, quietly, value_and_slopes

RNG = np.random.default_rng(0)
X, MEAN, ROOT = RNG.normal(size=(4, 3)), RNG.normal(size=3), RNG.normal(size=(3, 3))
COV = ROOT @ ROOT.T + np.eye(3)
ALPHA, P = np.array([0.7, 2.0, 3.5]), np.array([0.2, 0.3, 0.5])
NORMAL = stats.multivariate_normal


def check_both(function, args, varied=None):
    check(lambda *xs: function(stats, *xs), lambda *xs: function(scipy.stats, *xs), args, varied)


@pytest.mark.parametrize(
    "args",
    [
        (X, MEAN, COV),
        (X[0], MEAN, np.eye(3)),
        (X[0], MEAN, COV),
        (X.reshape(2, 2, 3), MEAN, ALPHA),
        (X[:1], MEAN, 2.0),
        (X[0], 0.5, 2.0),
        (0.3, MEAN, COV),
    ],
)
def test_normal(args):
    check_both(lambda s, *xs: s.multivariate_normal.logpdf(*xs), args)
    check_both(lambda s, x, mean, cov: s.multivariate_normal(mean, cov, seed=1).pdf(x), args)
    check_both(lambda s, *xs: s.multivariate_normal.entropy(*xs), args[1:])


def test_normal_with_defaults_and_covariance_objects():
    check_both(lambda s, cov: s.multivariate_normal(cov=cov).entropy(), [COV])
    cov = scipy.stats.Covariance.from_diagonal(ALPHA)
    check_both(lambda s, x, mean: s.multivariate_normal.logpdf(x, mean, cov), [X, MEAN])


@pytest.mark.parametrize("root", [ROOT[:, :2], np.eye(3, 2)])
def test_singular_normal_at_constant_rank(root):
    def density(s, z, mean, root):
        return s.multivariate_normal.logpdf(z @ root.T + mean, mean, root @ root.T, True)

    check_both(density, [X[:, :2], MEAN, root])
    check_both(lambda s, root: s.multivariate_normal.entropy(None, root @ root.T), [root])


def test_singular_normal_off_its_support():
    x, cov = [[1.0, 2.0, 0.0], [1.0, 2.0, 3.0]], np.diag([1.0, 1.0, 0.0])
    value, (slope,) = value_and_slopes(lambda x: NORMAL.logpdf(x, None, cov, True), [x])
    np.testing.assert_allclose(value, [-2.5 - np.log(2 * np.pi), -np.inf])
    np.testing.assert_allclose(slope, [[-1, -2, 0], [0, 0, 0]])


def test_traced_normal_finds_the_rank():
    covs = np.stack([COV, np.diag([1.0, 2.0, 0.0]), -COV])
    found = at.vmap(NORMAL.entropy, (None, 0))(None, anp.array(covs))
    expected = [scipy.stats.multivariate_normal.entropy(None, cov) for cov in covs[:2]]
    np.testing.assert_allclose(found, [*expected, np.nan])


def test_dirichlet():
    points = np.array([[0.2, 0.6], [0.3, 0.1]])
    check_both(lambda s, x, alpha: s.dirichlet.logpdf(x, alpha), [points, ALPHA])
    check_both(lambda s, x, alpha: s.dirichlet(alpha).pdf(x / x.sum()), [P, ALPHA])
    value, slopes = value_and_slopes(stats.dirichlet.pdf, [[0.5, 0.0, 0.5], ALPHA])
    assert value == 0 and not np.any(slopes)


def test_multinomial():
    counts = np.array([[1, 2, 3], [0, 0, 6]])
    check_both(lambda s, p: s.multinomial.logpmf(counts, 6, p / p.sum()), [P])
    check_both(lambda s, p: s.multinomial(6, p / p.sum()).pmf(counts), [P])
    if not np.isnan(quietly(scipy.stats.multinomial.pmf, counts, 6, P * 0.9)).any():
        check_both(lambda s, p: s.multinomial(6, p).pmf(counts), [P * 0.9])  # SciPy repairs `p`.
    counts = [[1, 2, 2], [-1, 4, 3], [0.5, 2.5, 3], [0, 3, 3], [1, 5, 0]]
    value, (slope,) = value_and_slopes(lambda p: stats.multinomial.pmf(counts, 6, p), [[0, 1, 0]])
    assert not value.any() and np.allclose(slope, [6, 0, 0])
    for p in [P, P * 0.9, [-0.1, 0.6, 0.5]]:
        value, _ = value_and_slopes(lambda p: stats.multinomial.logpmf(counts, 6, p), [p])
        np.testing.assert_allclose(value, quietly(scipy.stats.multinomial.logpmf, counts, 6, p))


@pytest.mark.parametrize(
    "function, args, error",
    [
        (NORMAL.logpdf, [X, MEAN, np.ones((3, 3))], np.linalg.LinAlgError),
        (NORMAL.logpdf, [X, MEAN, -COV], ValueError),
        (NORMAL.logpdf, [X, MEAN, np.eye(2)], ValueError),
        (stats.dirichlet.logpdf, [P * 2, ALPHA], ValueError),
        (stats.dirichlet.logpdf, [P, -ALPHA], ValueError),
        (stats.dirichlet.logpdf, [P[:1], ALPHA], ValueError),
        (stats.multinomial.logpmf, [[1, 2], 3, P], ValueError),
    ],
)
def test_raises_where_scipy_does(function, args, error):
    with pytest.raises(error):
        value_and_slopes(function, args)


def test_multinomial_has_the_slope_of_the_gamma_formula_by_its_count():
    slope = at.grad(lambda n: stats.multinomial.logpmf([2, 3], n, [0.3, 0.7]))(5.0)
    assert slope.item() == pytest.approx(scipy.special.digamma(6.0), rel=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
@pytest.mark.parametrize(
    "cov",
    [
        scipy.stats.Covariance.from_diagonal([1e-8, 1e4, 1.0]),
        scipy.stats.Covariance.from_diagonal([1e-8, 1e4, 0.0]),
        scipy.stats.Covariance.from_precision(np.diag([1e8, 1e-4, 1.0])),
        scipy.stats.Covariance.from_cholesky([[1e-4, 0, 0], [30, 100, 0], [1, 1, 1]]),
        scipy.stats.Covariance.from_eigendecomposition(([1e-8, 1e4, 0.0], np.eye(3))),
    ],
)
def test_a_covariance_object_keeps_its_rank(cov, wrap):
    x, real = np.array([[1e-4, 50, 0], [1e-4, 50, 0.5]]), scipy.stats.multivariate_normal
    value, slope = wrap(lambda mean: at.jvp(lambda m: NORMAL.logpdf(x, m, cov), [mean], [x[0]]))(
        np.zeros(3)
    )
    np.testing.assert_allclose(value, real.logpdf(x, None, cov))
    difference = real.logpdf(x[0], x[0], cov) - real.logpdf(x[0], -x[0], cov)  # Exact: a parabola
    np.testing.assert_allclose(slope[0], difference / 2)
