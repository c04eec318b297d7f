"""SciPy's own functions and objects, and what takes their place for a recorded value."""

import numpy as np
import pytest
import scipy.interpolate as si
import scipy.linalg
import scipy.optimize
import scipy.sparse.linalg
import scipy.spatial.distance
import scipy.special
from scipy import sparse, stats
from scipy.spatial.transform import Rotation, Slerp

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from autotape.libraries.lookup import mirror_of, stand_in_of

X = np.linspace(0, 2, 7)
Y, TABLE = np.sin(3 * X), np.sin(X[:, None] + X**2)
MATRIX = np.array([[3.0, 1], [0, 2]])
TURNS = Rotation.from_rotvec([[0.1, 0.2, 0.3], [1, 0, 0.5]])
SCATTERED = np.random.default_rng(0).uniform(0, 2, (2, 40))


def at_point(f, x):
    return f(x)


def at_pair(f, x):
    return f(x, x * x)


def at_vector(name):
    return lambda f, x: getattr(f, name)(x * np.array([1.0, 0.5]) ** x)


OBJECTS = {
    **{
        f"interp1d {kind}": (lambda kind=kind: si.interp1d(X[::-1], Y, kind), at_point)
        for kind in ("linear", "cubic", "nearest", "previous", "zero")
    },
    "interp1d rows": (lambda: si.interp1d(X, TABLE[:3], "quadratic"), at_point),
    "interp1d beyond": (lambda: si.interp1d(X - 2, TABLE, fill_value="extrapolate"), at_point),
    "CubicSpline": (lambda: si.CubicSpline(X, TABLE, axis=1), lambda f, x: f(x, 1)),
    "Pchip": (lambda: si.PchipInterpolator(X, Y), lambda f, x: f.integrate(0, x)),
    "Akima": (lambda: si.Akima1DInterpolator(X, Y), at_point),
    "BSpline": (lambda: si.make_interp_spline(X, Y), at_point),
    "smoothing": (lambda: si.UnivariateSpline(X, Y, s=0.01), at_point),
    "derivative": (lambda: si.InterpolatedUnivariateSpline(X, Y).derivative(), at_point),
    "RectBivariate": (lambda: si.RectBivariateSpline(X, X, TABLE), at_pair),
    "SmoothBivariate": (lambda: si.SmoothBivariateSpline(*SCATTERED, SCATTERED[0] ** 2), at_pair),
    **{
        f"grid {method}": (
            lambda method=method: si.RegularGridInterpolator((X[::-1], X), TABLE, method),
            lambda f, x: f((x, x * x)),
        )
        for method in ("linear", "cubic")
    },
    "norm": (lambda: stats.norm, lambda f, x: f.cdf(0.3, scale=x)),
    "frozen": (lambda: stats.expon(0.1, scale=2), lambda f, x: f.logpdf(x)),
    "multivariate": (lambda: stats.multivariate_normal([0, 1], [2, 3]), at_vector("logpdf")),
    "Rotation": (lambda: TURNS, lambda f, x: f.apply(x * x * np.ones(3))),
    "Slerp": (lambda: Slerp([0, 1], TURNS), lambda f, x: f(x).as_rotvec()),
    "csr": (lambda: sparse.csr_matrix(MATRIX), at_vector("dot")),
    "dia": (lambda: sparse.dia_array(MATRIX), at_vector("dot")),
    "SuperLU": (lambda: sparse.linalg.splu(sparse.csc_array(MATRIX)), at_vector("solve")),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_a_stand_in_has_scipys_values_and_their_slope(name):
    make, use = OBJECTS[name]
    real, x, h = make(), 0.73, 1e-6
    value, slope = at.value_and_grad(lambda x: use(stand_in_of(real), x).sum())(anp.float64(x))
    assert float(value) == pytest.approx(use(real, x).sum(), rel=1e-12)
    expected = (use(real, x + h) - use(real, x - h)).sum() / (2 * h)
    assert float(slope) == pytest.approx(expected, rel=1e-6, abs=1e-9)
    stand_in = stand_in_of(real)
    assert isinstance(stand_in._exported(), stand_in._stands_for)
    np.testing.assert_allclose(use(stand_in._exported(), x), use(real, x))


@pytest.mark.parametrize("name", ["interp1d cubic", "smoothing", "SuperLU"])
def test_a_stand_in_can_be_traced(name):
    make, use = OBJECTS[name]
    real = make()
    traced = at.function(lambda x: use(stand_in_of(real), x))
    np.testing.assert_allclose(np.asarray(traced(anp.float64(0.73))), use(real, 0.73))


def test_a_stand_in_sees_changes():
    table, spline = si.interp1d(X, Y.copy()), si.UnivariateSpline(X, Y, s=1)
    for _ in range(2):
        for real in (table, spline):
            value, _ = at.value_and_grad(stand_in_of(real))(anp.float64(0.73))
            assert float(value) == pytest.approx(real(0.73))
        table.y *= 2
        spline.set_smoothing_factor(0.01)


def test_other_meanings_have_no_stand_in():
    class Labelled(si.CubicSpline):
        label = "Only adds"

    class Doubled(si.CubicSpline):
        def __call__(self, x):
            return 2 * super().__call__(x)

    class Shifted(type(stats.norm)):
        def _pdf(self, x):
            return super()._pdf(x - 1)

    assert stand_in_of(Labelled(X, Y)) is not None
    others = Doubled(X, Y), Shifted(name="norm"), Shifted(name="norm")(), type(stats.norm)(a=0)
    for real in (*others, si.BivariateSpline(), si.BPoly([[1]], [0, 1]), object()):
        assert stand_in_of(real) is None


def test_a_write_that_would_be_lost_is_refused():
    with pytest.raises(ValueError, match="cannot hold"):
        stand_in_of(sparse.csr_array(MATRIX)).setdiag(anp.ones(2))
    with pytest.raises(ValueError, match="read-only"):
        stand_in_of(TURNS)[0] = TURNS[1]


def test_mirror_of():
    for path in (
        "optimize.brentq special.erf special.digamma special.logsumexp interpolate.interp1d "
        "linalg.norm linalg.lapack.dgesv sparse.linalg.splu sparse.linalg.SuperLU "
        "spatial.distance.cdist spatial.transform.Rotation optimize.OptimizeResult"
    ).split():
        real, mirror = scipy, sp
        for name in path.split("."):
            real, mirror = getattr(real, name), getattr(mirror, name)
        assert mirror_of(real) is mirror, path
    assert mirror_of(type(stats.norm())) is mirror_of(at_point) is None
    assert mirror_of(np.exp) is anp.exp and mirror_of(np.ma.log) is anp.ma.log
