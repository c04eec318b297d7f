"""Interpolants in traces, batches and solvers, at awkward points, and as Python objects."""

import copy
import pickle

import numpy as np
import pytest
import scipy.interpolate as real

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from autotape.scipy import interpolate as ours
from tests.scipy.against_scipy import assert_close, recorded

X = np.array([0, 0.9, 2.1, 2.9, 4.2, 5.1, 6])
Y = np.array([0.3, 1.1, 1.5, 0.4, -0.8, -1.1, 0.2])
Q = np.array([0.35, 1.7, 3.1, 5.7])
CURVES = {
    "linear": lambda m, x, y: m.interp1d(x, y, bounds_error=False),
    "previous": lambda m, x, y: m.interp1d(x, y, "previous", fill_value="extrapolate"),
    "cubic": lambda m, x, y: m.CubicSpline(x, y, extrapolate=False),
    "pchip": lambda m, x, y: m.PchipInterpolator(x, y),
    "bspline": lambda m, x, y: m.make_interp_spline(x, y, 2),
    "fitpack": lambda m, x, y: m.InterpolatedUnivariateSpline(x, y, ext="zeros"),
    "grid": lambda m, x, y: m.RegularGridInterpolator([x], y, bounds_error=False),
}
each_curve = pytest.mark.parametrize("make", CURVES.values(), ids=CURVES)


@each_curve
def test_values_at_knots_outside_and_at_no_points(make):
    for q in (X, np.array([-1, np.nan, 7]), np.zeros(0), X[:1], X[-1:]):
        actual = recorded(lambda x, y, q: make(ours, x, y)(q), X, Y, q)
        np.testing.assert_allclose(actual, make(real, X, Y)(q), atol=1e-12, strict=True)


@each_curve
def test_a_batch_of_knots_data_and_points(make):
    batched = at.vmap(lambda s: make(ours, s * X, s * Y)(s * Q))(anp.array([1.0, 3]))
    assert_close(batched[1], make(real, 3 * X, 3 * Y)(3 * Q), 1e-12)


def test_a_traced_function_fits_again_on_each_call():
    traced = at.function(lambda x, y: ours.CubicSpline(x, y)(Q))
    for x, y in [(X, Y), (X**2, Y[::-1])]:
        assert_close(traced(anp.array(x), anp.array(y)), real.CubicSpline(x, y)(Q), 1e-12)


def test_a_jacobian_by_the_data_is_the_spline_of_the_identity():
    actual = at.jacobian(lambda y: ours.CubicSpline(X, y)(Q))(Y)
    assert_close(actual, real.CubicSpline(X, np.eye(7))(Q), 1e-12)


def test_a_third_derivative_by_the_point():
    third = at.grad(at.grad(at.grad(ours.make_interp_spline(X, Y, 5))))(np.array(1.3))
    assert_close(third, real.make_interp_spline(X, Y, 5)(1.3, 3), 1e-12)


def test_traced_values_are_checked_when_the_function_runs():
    with pytest.raises(ValueError, match="increasing order"):
        at.vmap(lambda x: ours.CubicSpline(x, Y)(1.0))(anp.array([X, X[::-1]]))
    look_up = at.function(ours.interp1d(X, Y))
    assert_close(look_up(anp.array(Q)), np.interp(Q, X, Y), 1e-12)
    with pytest.raises(ValueError, match="above the interpolation range"):
        look_up(anp.array(Q + 1)).numpy()


def test_a_nan_in_a_table_spoils_only_its_neighbourhood():
    y, q = np.where(X == 2.1, np.nan, Y), np.array([0.9, 5.5])
    assert_close(recorded(ours.interp1d(X, y), q), real.interp1d(X, y)(q), 1e-12)


def test_a_point_outside_passes_no_gradient_through_its_fill():
    f = CURVES["cubic"]
    gradient = at.grad(lambda y: anp.nansum(f(ours, X, y)([-1, 1.0])))(Y)
    assert_close(gradient, real.CubicSpline(X, np.eye(7))(1.0), 1e-12)


def test_data_that_force_an_ode():
    def end(y):
        force = ours.CubicSpline(X, y)
        return sp.integrate.solve_ivp(lambda t, _: [force(t)], (0, 1.5), [0.0], rtol=1e-7).y[0, -1]

    assert_close(at.grad(end)(Y), real.CubicSpline(X, np.eye(7)).integrate(0, 1.5), 1e-5)


def test_a_large_spline_builds_nothing_dense():
    x = np.linspace(0, 1, 100_001)
    y = np.append(np.sin(2 * np.pi * x[:-1]), 0)
    slope = at.grad(lambda s: ours.CubicSpline(s * x, y, bc_type="periodic")(0.5))(np.array(1.0))
    assert_close(slope, np.pi, 1e-6)


def test_tensors_variables_and_lists():
    y = at.Variable(Y)
    with at.Tape() as tape:
        value = ours.CubicSpline(X.tolist(), y)(at.asarray(1.5)) + ours.interp1d(X, list(y))(1.5)
    expected = real.CubicSpline(X, np.eye(7))(1.5) + real.interp1d(X, np.eye(7))(1.5)
    assert_close(tape.gradient(value, y), expected, 1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda y: ours.UnivariateSpline(X, y),
        lambda y: ours.splrep(X, y, w=X + 1),
        lambda y: ours.splprep([X, y]),
        lambda y: ours.RectBivariateSpline(X, X, anp.outer(y, y), s=1),
        lambda y: ours.make_smoothing_spline(X, y, lam=1),
        lambda y: ours.UnivariateSpline(X, y, s=0).set_smoothing_factor(1),
        lambda y: ours.make_interp_spline(X, y).insert_knot(1.0),
        lambda y: ours.insert(1.0, ours.make_interp_spline(X, y)),
        lambda y: ours.BPoly.from_power_basis(ours.CubicSpline(X, y)),
        lambda y: ours.BSpline.from_power_basis(ours.CubicSpline(X, y)),
        lambda y: ours.CubicSpline(X, y).extend(np.ones((4, 1)), [7.0]),
        lambda y: real.PPoly.from_spline(ours.make_interp_spline(X, y)),
    ],
)
def test_what_has_no_derivative_takes_constants_and_refuses_the_recorded(call):
    with at.Tape() as tape:
        call(anp.array(Y))
        tape.watch(y := anp.array(Y))
        with pytest.raises(at.errors.AutotapeError, match=r"numpy\(\)|to_scipy\(\)"):
            call(y)


def test_a_root_at_a_jump_has_no_derivative():
    def root(c):
        return ours.PPoly(c, [0, 1, 2]).roots()[0]

    assert recorded(root, [[-1.0, 1.0]]) == 1
    with pytest.raises(at.errors.FailedPreconditionError, match="at a jump"):
        at.grad(root)(np.array([[-1.0, 1.0]]))


def test_an_iterated_grid_spline_has_scipys_values():
    z = np.sin(np.add.outer(X, X**2))
    actual = recorded(lambda z: ours.interpn((X, X), z, (Q, Q), "cubic"), z)
    assert_close(actual, real.interpn((X, X), z, (Q, Q), "cubic"), 1e-12)


def test_writes_are_seen_where_scipy_sees_them():
    y = anp.array(Y)
    table, spline = ours.RegularGridInterpolator([X], y), ours.BSpline(np.arange(9), y, 1)
    cubic = ours.CubicSpline(X, y)
    with at.Tape() as tape:
        tape.watch(scale := anp.array(2.0))
        y *= scale
        total = table([0.9])[0] + spline(2) + cubic(0.9)
    assert_close(tape.gradient(total, scale), 2 * Y[1], 1e-12)
    assert_close(table([0.9])[0] + spline(2) + cubic(0.9), 5 * Y[1], 1e-12)


@each_curve
def test_copies_pickles_and_scipys_own_object(make):
    f, expected = recorded(lambda y: make(ours, X, y), Y), make(real, X, Y)
    assert isinstance(f, type(expected)) and type(f.to_scipy()) is type(expected)
    for other in (f, copy.deepcopy(f), pickle.loads(pickle.dumps(f)), f.to_scipy()):
        assert_close(other(Q), expected(Q), 1e-12)


def test_a_subclass():
    class Doubled(ours.CubicSpline):
        def __call__(self, x):
            return 2 * super().__call__(x)

    actual = at.grad(lambda y: Doubled(X, y).derivative()(1.0))(Y)
    assert_close(actual, 2 * real.CubicSpline(X, np.eye(7))(1.0, 1), 1e-12)
