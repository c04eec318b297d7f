import numpy
import pytest
import scipy.optimize

import autotape as at
import autotape.numpy as np
from autotape.scipy import optimize
from tests.scipy.derivatives import check, differences

TIMES = numpy.linspace(0, 1, 7)
NOISE = numpy.cos(9 * TIMES)


def bowl(x, p):
    """Lowest at log(p)."""
    return (np.exp(x) - p * x).sum()


def closed_form(p):
    return numpy.log(p).prod() + (p - p * numpy.log(p)).sum()


@pytest.mark.parametrize(
    "options",
    [
        {"fun": at.value_and_grad(bowl), "jac": True, "tol": 1e-7},
        {"fun": bowl, "jac": at.grad(bowl), "hess": at.hessian(bowl), "method": "Newton-CG"},
        {"fun": bowl, "jac": "3-point", "tol": 1e-7, "x0": at.ones(2)},
        {"fun": bowl, "method": "Nelder-Mead", "tol": 1e-9, "bounds": [(None, 5), (-5, None)]},
    ],
)
def test_minimize(options):
    def f(p):
        result = optimize.minimize(args=p, **{"x0": [0.5, 0.5]} | options)
        return result.x.prod() + result.fun

    check(f, closed_form, [2.0, 3.0])


def test_minimize_scalar():
    def f(p):
        return optimize.minimize_scalar(lambda x: np.exp(x) - p[0] * x).x

    check(f, lambda p: numpy.log(p[0]), [2.0])


def fit(module, exp, p, loss):
    def residuals(x):
        return x[0] * exp(x[1] * TIMES) - (1 + p[0] * TIMES + p[1] * NOISE)

    tight = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
    result = module.least_squares(residuals, [1, 1], "3-point", loss=loss, f_scale=0.2, **tight)
    return result.x[1] + result.cost + result.fun[2]


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
def test_least_squares_with_residuals_that_do_not_vanish(loss):
    p = numpy.array([2.0, 0.25])
    expected = differences(lambda p: fit(scipy.optimize, numpy.exp, p, loss), p, 1e-3)
    actual = at.grad(lambda p: fit(optimize, np.exp, p, loss))(np.array(p))
    assert np.allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda p: optimize.minimize(bowl, 3, p, options={"maxiter": 1}).x, "not converge"),
        (lambda p: optimize.minimize(lambda x: (x - p) ** 2, 3, bounds=[(2, 4)]).x, "only touches"),
        (
            lambda p: (
                optimize.minimize(
                    lambda x: np.sum((x - p * np.array([1e3, 0.01])) ** 2 + 0.1 * abs(x)),
                    [1.0, 1.0],
                    method="Nelder-Mead",
                    tol=1e-10,
                ).x
            ),
            "jump or a kink",
        ),
        (lambda p: optimize.minimize(lambda x: (x.prod() - p) ** 2, [1, 3]).x, "not isolated"),
        (
            lambda p: optimize.minimize_scalar(lambda x: (x - p - 298.5) ** 2 + 2 * abs(x - 300)).x,
            "jump or a kink",
        ),
        (lambda p: optimize.minimize_scalar(lambda x: x * x / 2 - 3 * min(x, p)).x, "or a kink"),
        (
            lambda p: (
                optimize.minimize(
                    lambda x: (x[0] - 3) ** 2 if x[0] < p else 1e6, [0.5], method="Nelder-Mead"
                ).fun
            ),
            "jump or a kink",
        ),
        (
            lambda p: (
                optimize.minimize_scalar(lambda x: (x - p) ** 2 + np.array(x).numpy() / 999).x
            ),
            "hides its slope",
        ),
        (lambda p: optimize.minimize(bowl, 3, p).hess_inv, "own estimate"),
        (lambda p: optimize.minimize(bowl, 3, p, constraints=[{}]).x, "constraints"),
    ],
)
def test_what_is_no_isolated_minimum_has_no_derivative(f, reason):
    with pytest.raises(at.errors.AutotapeError, match=reason):
        at.grad(lambda p: f(p).sum())(np.float64(2))


def valley(x, p):
    return [x[0] - p[0], x[1] - x[0] ** 2 * p[1]]


BOUNDED = {
    "least_squares": lambda p: optimize.least_squares(
        valley, [0.1, 0], bounds=([0, -9], [p[2], 9]), args=(p,), gtol=1e-14, ftol=1e-14
    ),
    "minimize": lambda p: optimize.minimize(
        lambda x: np.square(valley(x, p)).sum(),
        [0.1, 0],
        jac="3-point",
        bounds=[(0, p[2]), (None, 9)],
        tol=1e-12,
    ),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_an_unknown_that_a_bound_holds_follows_that_bound(name):
    def f(p):
        result = BOUNDED[name](p)
        return result.x.sum() + np.square(valley(result.x, p)).sum()

    check(f, lambda p: p[2] + p[2] ** 2 * p[1] + (p[2] - p[0]) ** 2, [2.0, 0.5, 1.2])


@pytest.mark.parametrize(("p", "slope"), [(2.0, 0), (1.99, 1)])
def test_a_solver_that_stops_short_of_a_bound(p, slope):
    def f(p):
        return optimize.least_squares(lambda x: (x - p + 0.999) / 100, 0.5, bounds=(0, 1)).x[0]

    assert np.isclose(at.grad(f)(np.float64(p)), slope)


def test_a_bounded_scalar_minimum():
    def f(p):
        return optimize.minimize_scalar(lambda x: p[0] * x, bounds=(p[1], 5)).fun

    assert np.allclose(at.grad(f)(np.array([2.0, 3.0])), [3, 2], 1e-4)


@pytest.mark.parametrize(
    "options",
    [
        lambda p: {},
        lambda p: {"sigma": 1 + p[1] * TIMES, "bounds": (0, [1.0, 5]), "loss": "soft_l1"},
        lambda p: {"sigma": numpy.eye(7) + p[1] * numpy.outer(TIMES, TIMES), "full_output": True},
        lambda p: {"nan_policy": "omit", "sigma": 1 + p[1] * TIMES},
    ],
)
def test_curve_fit(options):
    def fitted(module, xp, p):
        y = 1.5 + p[0] * TIMES + p[1] * NOISE
        if "nan_policy" in options(p):
            y = y + numpy.where(TIMES == 0.5, numpy.nan, 0)
        tight = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-14)
        x = TIMES * p[2]
        return module.curve_fit(lambda x, a, b: a * xp.exp(b * x), x, y, **options(p), **tight)[0][
            1
        ]

    p = numpy.array([2.0, 0.25, 1.1])
    value, actual = at.value_and_grad(lambda p: fitted(optimize, np, p))(np.array(p))
    assert np.isclose(value, fitted(scipy.optimize, numpy, p))
    expected = differences(lambda p: fitted(scipy.optimize, numpy, p), p, 1e-2)
    assert np.allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    "solve",
    [
        lambda p: optimize.fmin(bowl, [1, 1], (p,), 1e-9, 1e-15, full_output=True, disp=0),
        lambda p: optimize.fmin_powell(bowl, [1, 1], (p,), 1e-9, 1e-15, full_output=True, disp=0),
        lambda p: optimize.fmin_bfgs(
            bowl, [1, 1], at.grad(bowl), (p,), 1e-7, full_output=1, disp=0
        ),
        lambda p: optimize.fmin_cg(bowl, [1, 1], at.grad(bowl), (p,), 1e-7, full_output=1, disp=0),
    ],
)
def test_the_older_minimisers(solve):
    def f(p):
        x, lowest, *_ = solve(p)
        return x.prod() + lowest

    check(f, closed_form, [2.0, 3.0])


def test_the_older_minimisers_of_one_variable():
    def f(p):
        free = optimize.brent(bowl, (p[0],)) * optimize.golden(bowl, (p[1],))
        return free + optimize.fminbound(bowl, p[0], 5, (p[1],), 1e-9)

    check(f, lambda p: numpy.log(p).prod() + p[0], [2.0, 3.0])


def test_an_older_minimiser_that_stops_early_has_no_derivative():
    with pytest.raises(at.errors.FailedPreconditionError, match="did not converge"):
        at.grad(lambda p: optimize.fmin(bowl, [0.1], (p,), maxiter=2, disp=0)[0])(2.0)


def test_leastsq():
    def f(p):
        data = p[0] * NOISE + p[1] ** 2 * TIMES
        x, _, info, *_ = optimize.leastsq(
            lambda x: x[0] * TIMES + x[1] - data, [1, 1], full_output=True, epsfcn=1e-6
        )
        return x.prod() + info["fvec"] @ info["fvec"]

    def expected(p):
        x, (squares,), *_ = numpy.polyfit(TIMES, p[0] * NOISE + p[1] ** 2 * TIMES, 1, full=True)
        return x.prod() + squares

    check(f, expected, [2.0, 3.0])
