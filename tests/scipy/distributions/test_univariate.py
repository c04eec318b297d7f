"""Nearly all arrays here have 6 elements, so that each kernel compiles once."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import autotape as at
from autotape.scipy import stats
from tests.scipy.distributions.compare import check, quietly, value_and_slopes

INF, NAN = np.inf, np.nan
LINE = [-3.1, -0.6, 0.0, 0.3, 1.4, 2.9]
HALF_LINE = [0.2, 0.6, 1.0, 2.5, 4.0, 9.0]
UNIT = [0.07, 0.2, 0.45, 0.5, 0.75, 0.93]
SHAPES = [0.6, 1.0, 2.0, 3.3, 1.5, 14.0]
COUNTS = [0, 1, 2, 3, 5, 6]
# Points of the standard form, and the shapes
CONTINUOUS = {
    "beta": (UNIT, SHAPES, [2.0, 0.7, 1.0, 12.0, 3.0, 1.5]),
    "cauchy": (LINE,),
    "chi2": (HALF_LINE, SHAPES),
    "expon": (HALF_LINE,),
    "gamma": (HALF_LINE, SHAPES),
    "gennorm": ([-3.1, -0.6, 0.1, 0.3, 2.4, 0.9], SHAPES),
    "gumbel_l": (LINE,),
    "gumbel_r": (LINE,),
    "laplace": (np.add(LINE, 0.1),),
    "logistic": (LINE,),
    "lognorm": (HALF_LINE, np.add(UNIT, 0.5)),
    "norm": (LINE,),
    "pareto": (np.add(HALF_LINE, 1), SHAPES),
    "t": (LINE, SHAPES),
    "truncnorm": (LINE, [-4, -INF, -1, 0.1, -INF, 2], [-2, 1, INF, 0.6, INF, INF]),
    "uniform": (UNIT,),
    "vonmises": ([-2.9, -0.6, 0.0, 0.3, 1.4, 0.4], SHAPES),
    "wrapcauchy": ([0.2, 1.0, 2.5, np.pi, 4.0, 6.0], UNIT),
}
# The shapes, and the positions of those that are not counts
DISCRETE = {
    "bernoulli": ([UNIT], [1]),
    "betabinom": ([[7] * 6, SHAPES, SHAPES[::-1]], [2, 3]),
    "binom": ([[7, 2, 9, 4, 30, 8], UNIT], [2]),
    "geom": ([UNIT], [1]),
    "nbinom": ([SHAPES, UNIT], [1, 2]),
    "poisson": ([SHAPES], [1]),
}
TAILS = ["cdf", "logcdf", "sf", "logsf"]
NO_QUANTILES = ["gennorm", "truncnorm", "vonmises", "wrapcauchy"]


def pair(name, method):
    return getattr(getattr(stats, name), method), getattr(getattr(scipy.stats, name), method)


def six(*values):
    return [np.resize(np.asarray(x, float), 6) for x in values]


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    z, *shapes = CONTINUOUS[name]
    for method in ["logpdf", "pdf", *TAILS]:
        check(*pair(name, method), [np.multiply(z, 2) + 0.5, *shapes, 0.5, 2.0])
    for method in [] if name in NO_QUANTILES else ["ppf", "isf"]:
        check(*pair(name, method), [np.add(UNIT, 0.01 * (name == "laplace")), *shapes, 0.5, 2.0])


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    shapes, varied = DISCRETE[name]
    k = {"bernoulli": [0, 1] * 3, "geom": np.add(COUNTS, 1)}.get(name, COUNTS)
    for method in ["logpmf", "pmf"]:
        check(*pair(name, method), [np.add(k, 2), *shapes, 2], varied)
    for method in TAILS:
        k = [0] * 6 if name == "bernoulli" else k
        check(*pair(name, method), [np.add(k, 2.5), *shapes, 2], [0, *varied])


def check_edges(name, method, points, parameters, varied):
    ours, theirs = pair(name, method)
    value, slopes = value_and_slopes(ours, [points, *parameters], varied)
    np.testing.assert_allclose(
        value, quietly(theirs, points, *parameters), 1e-9, 1e-14, True, method
    )
    assert np.isfinite(np.concatenate(slopes, None)).all(), method
    return slopes


@pytest.mark.parametrize("name", sorted(CONTINUOUS.keys() - {"vonmises"}))
def test_continuous_outside_the_support(name):
    shapes = six(-1, 2) if name == "truncnorm" else six(*[2.5] * (len(CONTINUOUS[name]) - 1))
    shapes = six(0.3) if name == "wrapcauchy" else shapes
    low, high = getattr(scipy.stats, name).support(*[s[0] for s in shapes])
    points = np.array([-INF, low - 1, low, high, high + 1, INF])
    for method in TAILS:
        slopes = check_edges(name, method, points, [*shapes, 0.0, 1.0], None)
        assert not np.concatenate(slopes, None).any()
    for method, empty in [("pdf", 0), ("logpdf", -INF)]:
        ours, theirs = pair(name, method)
        value, slopes = value_and_slopes(ours, [points, *shapes, 0.0, 1.0])
        expected = np.where(np.isinf(points), empty, quietly(theirs, points, *shapes))
        np.testing.assert_allclose(value, expected, 1e-12)
        assert np.isfinite(np.concatenate(slopes, None)).all()
        assert not any(slope[[0, 1, 4, 5]].any() for slope in slopes[:-2])
    for method in [] if name in NO_QUANTILES else ["ppf", "isf"]:
        check_edges(name, method, *six([0, 1]), [*shapes, 0.5, 2.0], range(1, len(shapes) + 3))


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_outside_the_support(name):
    shapes, varied = DISCRETE[name]
    for method in ["logpmf", "pmf", *TAILS]:
        points = np.array([-INF, -1, 1.5, 2.5, -0.5, INF if method in TAILS else 40.5])
        slopes = check_edges(name, method, points, shapes, varied)
        assert not any(slope[[0, 1, 4, 5]].any() for slope in slopes)


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_invalid_parameters_give_nan(name):
    x, *shapes = CONTINUOUS.get(name) or (COUNTS, *DISCRETE[name][0])
    args = six(x, *shapes, *([0, 1] if name in CONTINUOUS else []))
    args[0][0] = NAN
    args[-1][[1, 2]] = -1, NAN
    args[1][3] = 5 if name == "truncnorm" else -0.5
    methods = ["logpdf", "sf"] if name in CONTINUOUS else ["pmf", "cdf"]
    for ours, theirs in (pair(name, method) for method in methods):
        np.testing.assert_allclose(value_and_slopes(ours, args)[0], quietly(theirs, *args), 1e-9)


def test_an_invalid_scale_does_not_look_like_an_optimum():
    assert np.isnan(value_and_slopes(stats.norm.logpdf, [1.0, 0.0, -1.0])[1]).all()


FAR = [
    ("beta", [1e-90, 0.01, 0.99, 1 - 1e-9, 0.4], [3, 90, 0.5, 2, 4e3], [2, 9, 90, 20, 5e3]),
    ("cauchy", [-1e100, -1e9, 1e9, 1e100]),
    ("gamma", [1e-90, 1e-3, 600, 40, 9e3, 1.1e4], [3, 50, 2, 0.01, 1e4, 1e4]),
    ("gennorm", [-20, 20, 1e4, -1.5], [2, 2, 0.5, 12]),
    ("gumbel_l", [-600, -40, 6]),
    ("logistic", [-600, -40, 40, 600]),
    ("norm", [-35, -9, 9, 35]),
    ("pareto", [1e60, 1e9], [3, 0.5]),
    ("t", [-1e60, 1e9, -30, 30, -8, 8], [3, 0.5, 1e4, 1e12, INF, INF]),
    ("truncnorm", [30.5, -38, 9], [30, -INF, -1], [32, -30, INF]),
]  # fmt: skip


@pytest.mark.parametrize("name, args", [(name, six(*args)) for name, *args in FAR])
def test_far_tails(name, args):
    log_density = quietly(pair(name, "logpdf")[1], *args)
    for method, sign in [("cdf", 1), ("sf", -1)]:
        ours, theirs = pair(name, method)
        mass = theirs(*args)
        value, (slope,) = value_and_slopes(ours, args, [0])
        np.testing.assert_allclose(value, mass, 1e-9)
        np.testing.assert_allclose(slope, sign * np.exp(log_density), 1e-8)
        value, (slope,) = value_and_slopes(pair(name, "log" + method)[0], args, [0])
        np.testing.assert_allclose(value, np.log(mass), 1e-9, 1e-15)
        np.testing.assert_allclose(slope, sign * np.exp(log_density) / mass, 1e-8)
        if name not in NO_QUANTILES:
            inverse = pair(name, "ppf" if sign > 0 else "isf")[0]
            found = value_and_slopes(inverse, [mass, *args[1:]], [0])[0]
            np.testing.assert_allclose(found[mass < 0.9], args[0][mass < 0.9], 1e-9)


@pytest.mark.parametrize(
    "name, method, args, value, slope",
    [
        ("gamma", "logsf", [5000, 2], np.log(5001) - 5000, 1 / 5001 - 1),
        ("beta", "logcdf", [1e-9, 500, 1], 500 * np.log(1e-9), 500e9),
        ("t", "logsf", [1e200, 2], np.log(0.5) - 400 * np.log(10), -2e-200),
        ("gumbel_r", "logsf", [900], -900, -1),
        ("gumbel_r", "pdf", [-900], 0, 0),
        ("gennorm", "pdf", [50, 300], 0, 0),
        ("gennorm", "cdf", [0, 2], 0.5, np.pi**-0.5),
        ("laplace", "cdf", [0], 0.5, 0.5),
        ("uniform", "ppf", [0], 0, 1),
        ("gamma", "ppf", [0, 1], 0, 1),
        ("vonmises", "cdf", [4 * np.pi, 0], 2.5, 0.5 / np.pi),
        ("vonmises", "cdf", [0, 1e4], 0.5, 0.5 / np.pi / scipy.special.i0e(1e4)),
    ],
)
def test_closed_forms(name, method, args, value, slope):
    found, (found_slope,) = value_and_slopes(pair(name, method)[0], six(*args), [0])
    np.testing.assert_allclose([found, found_slope], six(value, slope), 1e-11)


@pytest.mark.parametrize(
    "name, method, args, slopes",
    [
        ("bernoulli", "pmf", [[0, 1, 0, 1, 2, 2], [0, 0, 1, 1, 0, 1]], [-1, 1, -1, 1, 0, 0]),
        ("bernoulli", "logpmf", [[0, 1, 2], [0, 1, 1]], [-1, 1, 0]),
        ("binom", "pmf", [[0, 1, 1000], 2000, 0], [-2000, 2000, 0]),
        ("binom", "cdf", [[0, 1, 4, 0], [5, 5, 5, 0], [0, 0, 1, 1]], [-5, 0, -5, 0]),
        ("geom", "sf", [[1, 2], 1], [-1, 0]),
        ("poisson", "pmf", [[0, 1, 2], 0], [-1, 1, 0]),
        ("poisson", "logcdf", [[0, 1], 0], [-1, 0]),
        ("vonmises", "logpdf", [[0, np.pi], 0], [1, -1]),
    ],
)  # fmt: skip
def test_slopes_at_the_ends_of_a_parameters_range(name, method, args, slopes):
    points, *shapes = six(*args)
    (found,) = check_edges(name, method, points, shapes, [len(shapes)])
    np.testing.assert_allclose(found, *six(slopes), 1e-10, 1e-14)


def test_slope_in_a_count_is_that_of_the_formula():
    _, (slope,) = value_and_slopes(stats.poisson.logpmf, [COUNTS, SHAPES], [0])
    np.testing.assert_allclose(slope, np.log(SHAPES) - scipy.special.psi(np.add(COUNTS, 1)))


def test_betainc_through_scipys_own_ufuncs():
    for function in [scipy.special.betainc, scipy.special.betaincc]:
        check(function, function, [SHAPES, SHAPES[::-1], UNIT])
    args = six([1, 2, 3, 3, -1, 2], [3, 3, 1, 2, 1, 2], [0, 0, 1, 1, 0.5, 1.5])
    value, (by_a, by_b, by_x) = value_and_slopes(at.special.betainc, args)
    np.testing.assert_allclose(value, [0, 0, 1, 1, NAN, NAN])
    np.testing.assert_allclose(by_x[:4], [3, 0, 3, 0])
    assert not by_a[:4].any() and not by_b[:4].any()
