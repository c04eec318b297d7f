import math

import numpy
import pytest

import autotape as at
import autotape.numpy as np
from autotape.scipy import optimize
from tests.scipy.derivatives import check

Refused = at.errors.FailedPreconditionError


def cubic(x, a, b):
    return a * x**3 - b


# Each finds the cube root of p[1] / p[0].
FINDERS = {
    "brentq": lambda p: optimize.brentq(cubic, 0, 5, args=(p[0], p[1])),
    "closure": lambda p: optimize.toms748(lambda x: cubic(x, *p), 0, 4 + p[0]),
    "newton": lambda p: optimize.newton(cubic, 1.0, args=tuple(p), tol=1e-13),
    "newton on arrays": lambda p: optimize.newton(cubic, np.ones(2), args=tuple(p), tol=1e-13)[1],
    "root_scalar": lambda p: optimize.root_scalar(cubic, tuple(p), bracket=[0, 5]).root,
    "with its slope": lambda p: (
        optimize.root_scalar(lambda x: (cubic(x, *p), 3 * p[0] * x**2), x0=1, fprime=True).root
    ),
    "root": lambda p: optimize.root(
        lambda v: [p[0] * v[0] * v[1] - p[1], v[1] - v[0] ** 2], [1, 1], tol=1e-12
    ).x[0],
    "fsolve": lambda p: optimize.fsolve(cubic, p[0], args=tuple(p), xtol=1e-12)[0],
    "fixed_point": lambda p: optimize.fixed_point(lambda x: np.sqrt(p[1] / p[0] / x), 1.0),
    "nested": lambda p: optimize.brentq(
        lambda x: x * optimize.brentq(lambda y: np.sqrt(y) - x, 1e-3, 30) * p[0] - p[1], 0.5, 5
    ),
}


@pytest.mark.parametrize("name", FINDERS)
def test_derivatives_are_those_of_the_closed_form(name):
    check(FINDERS[name], lambda p: numpy.cbrt(p[1] / p[0]), [1.5, 4.0])


def square_root(a):
    return optimize.brentq(lambda x: x * x - a, 0, 9)


def test_third_order():
    assert np.isclose(at.grad(at.grad(at.grad(square_root)))(4.0), 3 / 8 * 4**-2.5)


def test_one_tape_differentiates_its_own_gradient_once_and_then_refuses():
    a = at.Variable(4.0)
    with at.Tape(persistent=True) as tape:
        second = tape.gradient(tape.gradient(square_root(a), a), a)
    assert second.dtype == a.dtype and np.isclose(second, -1 / 32)
    with pytest.raises(at.errors.UnimplementedError, match="one tape for each order"):
        tape.gradient(second, a)


def test_closures_made_in_a_loop():
    def f(values):
        return sum(optimize.brentq(lambda x: x * x - a, 0, 9) for a in values)  # noqa: B023

    assert np.allclose(at.grad(f)(np.array([1.0, 4.0])), [0.5, 0.25])


def test_a_constant_problem_need_not_be_differentiable():
    def f(a):
        return a * optimize.brentq(lambda x: math.cos(x), 0, 2)

    assert np.isclose(at.grad(f)(1.0), math.pi / 2)


def test_a_bracket_with_no_sign_change_raises_and_leaves_the_tape_usable():
    a = at.Variable(100.0)
    with at.Tape() as tape:
        with pytest.raises(ValueError, match="different signs"):
            square_root(a)
        x = square_root(a / 25)
    assert np.isclose(tape.gradient(x, a), 0.01)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda a: optimize.brentq(cubic, 0, 9, (1, a), maxiter=1, disp=False), "not converge"),
        (lambda a: optimize.root(lambda x: x**2 + a, 1.0).x[0], "not converge"),
        (lambda a: optimize.root(lambda x: x**2 + a + x / 9, 1.0, method="lm").x[0], "no solution"),
        (lambda a: optimize.brentq(lambda x: x - a + np.sign(x - a), 0, 9), "at a jump"),
        (lambda a: optimize.brentq(lambda x: x - 1 + np.where(x > a, 2, -2), 0, 9), "at a jump"),
        (lambda a: a + optimize.bisect(lambda x: 1 if x * x > a else -1, 0, 9), "at a jump"),
        (lambda a: optimize.brentq(lambda x: int(x / a) - 0.5, 0, 3), "at a jump"),
        (lambda a: optimize.brentq(lambda x: x - a - 299 + 2 * (x > 300), 0, 999), "at a jump"),
        (lambda a: optimize.brentq(lambda x: x + np.array(x).numpy() - a, 0, 9), "hides its slope"),
        (lambda a: optimize.newton(lambda x: (x - a) ** 2, 1.0), "singular"),
        (lambda a: optimize.root(lambda x: x - a, [0.0]).fjac.sum(), "own estimate"),
    ],
)
def test_what_is_no_isolated_root_has_no_derivative(f, reason):
    with pytest.raises(Refused, match=reason):
        at.grad(f)(np.float64(2))
    with pytest.raises(Refused, match=reason):
        at.jvp(f, np.float64(2), np.float64(1))


def test_a_jump_refuses_what_places_it_though_only_another_value_has_a_slope():
    place, slope = at.Variable(2.0), at.Variable(1.0)
    with at.Tape() as tape:
        x = optimize.brentq(lambda x: slope * (x - 2) + (1 if x > place else -1), 0, 9)
    with pytest.raises(Refused, match="at a jump"):
        tape.gradient(x, place)


def test_a_switch_away_from_the_root_does_not_move_it():
    def f(a):
        return a * optimize.brentq(lambda x: np.cos(x) if x > a else 1.0, 0, 2)

    assert np.isclose(at.grad(f)(0.5), math.pi / 2)


def test_tracing_is_refused():
    with pytest.raises(at.errors.UnimplementedError, match="cannot be traced"):
        at.function(square_root)(np.float64(2))


def test_a_solver_with_no_version_refuses_a_recorded_closure():
    def f(a):
        return optimize.brute(lambda x: (x[0] - a) ** 2, [(0, 3)], Ns=4, finish=None)

    assert f(np.float64(2)) == 2
    with pytest.raises(at.errors.InvalidArgumentError, match="brute"):
        at.grad(f)(np.float64(2))
