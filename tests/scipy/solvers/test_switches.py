"""Derivatives through jumps and kinks that the time, a parameter or the state places."""

import math

import numpy
import pytest
import scipy.integrate

import autotape as at
import autotape.numpy as np
from autotape.scipy.integrate import odeint, quad, solve_ivp
from tests.scipy.derivatives import check

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
Refused = at.errors.FailedPreconditionError


def last(slope, end, start, **options):
    return solve_ivp(slope, (0, end), [start], **TIGHT | options).y[0, -1]


# Each is 0 before `a` and 1 after it, on (0, 1).
STEPS = {
    "if": lambda x, a: 1.0 if x > a else 0.0,
    "where": lambda x, a: np.where(x * x > a * a, 1.0, 0.0),
    "sign": lambda x, a: (np.sign(x - a) + 1) / 2,
    "ratio": lambda x, a: ((x - a) / np.sqrt((x - a) ** 2) + 1) / 2,
    "floor": lambda x, a: np.floor(x - a + 1),
    "remainder": lambda x, a: x - a + 1 - (x - a + 1) % 1,
    "int": lambda x, a: [0.0, 1.0][int(x - a + 1)],
    "search": lambda x, a: np.searchsorted(np.array([-1, a, 2]), x) - 1,
    "argmax": lambda x, a: np.argmax(np.array([a, x])),
    "NaN": lambda x, a: 1.0 * np.isnan(np.sqrt(a - x)),
    "comparing NaN": lambda x, a: 1.0 if np.sqrt(x - a) >= 0 else 0.0,
    "replacing NaN": lambda x, a: np.nan_to_num(1 + 0 * (x - a) ** 1.5),
    "branch cut": lambda x, a: (np.log(-1 + 1j * (x - a)).imag + np.arctan(x - a)) / math.tau + 0.5,
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", STEPS)
def test_a_jump_in_an_integrand(name):
    gradient = at.grad(
        lambda a: quad(lambda x: np.exp(x) * STEPS[name](x, a), 0, 1, epsabs=1e-3)[0]
    )
    assert np.isclose(gradient(np.float64(0.37)), -math.exp(0.37))


@pytest.mark.parametrize("f", [lambda x, a: np.maximum(x - a, 0), lambda x, a: x * x * (x < a * a)])
def test_second_derivatives_of_an_integral(f):
    def exact(p):
        return scipy.integrate.quad(lambda x: float(f(x, p[0])), 0, 1, points=[p[0], p[0] ** 2])[0]

    check(lambda p: quad(f, 0, 1, p[0], points=[0.36, 0.6])[0], exact, [0.6])


@pytest.mark.parametrize("direction", [np.sign, lambda v: v / abs(v), lambda v: np.copysign(1, v)])
def test_dry_friction(direction):
    """It slows at 2.5, turns, and speeds up at 1.5."""
    gradient = at.grad(lambda v: last(lambda t, v: -2 - 0.5 * direction(v), 2, v))
    assert np.isclose(gradient(np.float64(1)), 0.6)


def smoothed_friction(v, k, **options):
    return solve_ivp(lambda t, v: -2 - 0.5 * np.tanh(k * v), (0, 2), [v], **options).y[0, -1]


@pytest.mark.parametrize("k", [1e3, 1e6, 1e9, 1e13])
@pytest.mark.parametrize("options", [{}, {"method": "LSODA", "rtol": 1e-6}, {"method": "BDF"}])
def test_a_steep_smooth_switch_in_the_state(k, options):
    gradient = at.grad(lambda v: smoothed_friction(v, k, **options))
    assert np.isclose(gradient(np.float64(1)), 0.6, rtol=3e-3)


def test_a_steep_smooth_switch_to_second_order():
    second = at.grad(at.grad(lambda v, k: smoothed_friction(v * v, k)))
    assert np.isclose(second(np.float64(1), 1e4), 1.2, rtol=3e-3)
    with pytest.raises(Refused, match="less steep"):
        second(np.float64(1), 1e8)


def test_a_ramp_that_is_nearly_a_jump():
    def f(p):
        return last(lambda t, y: np.interp(t, [0, p, p + 1e-9, 4], [1, 1, 3, 3]) - y, 3, 1.0)

    assert np.isclose(at.grad(f)(np.float64(1.3)), -2 * math.exp(-1.7))


def test_an_integral_that_is_split_at_a_steep_step():
    def f(a):
        return sum(quad(lambda x: np.tanh(1e11 * (x - a)), *ends)[0] for ends in [(0, a), (a, 3)])

    assert np.isclose(at.grad(f)(np.float64(1.3)), -2)


def test_a_threshold_on_the_state_to_second_order():
    def f(p):
        return last(lambda t, y: p[0] * y if y[0] < p[1] else -1 / (1 + t) + 2 * y / y, 2, 1.0)

    def exact(p):
        moment = math.log(p[1]) / p[0]
        return p[1] + 2 * (2 - moment) - math.log(3 / (1 + moment))

    check(f, exact, [1.0, 1.5], 1e-5)


def test_a_tank_that_runs_dry_forgets_its_start():
    gradient = at.grad(lambda y0: last(lambda t, y: -1.0 * (y > 0), 2, y0))
    assert abs(gradient(np.float64(1))) < 1e-6


def test_repeated_doses_with_a_lag():
    def f(lag):
        return odeint(lambda y, t: ((t - lag) % 4 < 1) - 0.3 * y, 0.0, [0, 10], hmax=0.5)[1, 0]

    starts = numpy.array([0.5, 4.5, 8.5])
    expected = (numpy.exp(0.3 * (starts - 9)) - numpy.exp(0.3 * (starts - 10))).sum()
    assert np.isclose(at.grad(f)(np.float64(0.5)), expected)


def test_a_jump_among_many_kinks_and_beside_a_large_slope():
    def f(p):
        def slope(t, y):
            return np.maximum(np.sin(40 * t), 0) + (t > p) + 1e6 * np.exp(-1e3 * t)

        return last(slope, 6, 0.0, max_step=0.03, rtol=1e-3)

    assert np.isclose(at.grad(f)(np.float64(2.02)), -1)


def test_a_problem_that_is_split_at_its_jump():
    def integral(a):
        return sum(quad(lambda x: x * x if x < a else 1.0, *ends)[0] for ends in [(0, a), (a, 1)])

    def nearly(a):
        return quad(lambda x: x * x if x < a else 1.0, 0, a + 1e-12)[0]

    def level(off):
        def slope(t, y):
            return (2.0 if t < off else 0.0) - y

        def event(t, y):
            return off - t

        event.terminal = True
        first = solve_ivp(slope, (0, 3), [0.0], events=event, **TIGHT)
        return solve_ivp(slope, (first.t[-1], 3), first.y[:, -1], **TIGHT).y[0, -1]

    assert np.isclose(at.grad(integral)(np.float64(0.4)), 0.4**2 - 1)
    assert np.isclose(at.grad(nearly)(np.float64(0.4)), 0.4**2)
    assert np.isclose(at.grad(level)(np.float64(1.3)), 2 * math.exp(1.3 - 3))


def test_parameters_that_the_solver_steps_over():
    def f(rates):
        rates = list(rates)
        return odeint(lambda y, t: rates[min(int(t), 11)] - y, 1.0, [0, 12])[1, 0]

    expected = numpy.diff(numpy.exp(numpy.arange(-12.0, 1)))
    assert np.allclose(at.grad(f)(np.ones(12)), expected)
    pulse = at.grad(lambda a: last(lambda t, y: a * (20 < t < 21), 50, 1.0))
    assert np.isclose(pulse(np.float64(0)), 1)
    pulse = at.grad(lambda a: last(lambda t, y: a * ((t - 20) ** 2 < 0.01), 50, 1.0))
    assert np.isclose(pulse(np.float64(0)), 0.2)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda p: last(lambda t, v: 0.5 - p * np.sign(v), 1, 1.0, rtol=1e-3, atol=1e-3), "slides"),
        (lambda p: last(lambda t, y: p * (20 < t < 21), 50, 1.0), "stepped over"),
        (lambda p: quad(lambda x: 1.0 * (x > p / 5) * (x > 0.4), 0, 1)[0], "two reasons"),
        (lambda p: quad(lambda x: 1.0 * (np.cbrt(x - p) > 0), 0, 3)[0], "steady rate"),
        (
            lambda p: solve_ivp(
                lambda t, y: -p * y, (0, 1), [1.0], events=lambda t, y: 1 if y[0] > 0.5 else -1
            ).t_events[0][0],
            "at a jump",
        ),
    ],
)
def test_where_there_is_no_derivative(f, reason):
    with pytest.raises(Refused, match=reason):
        at.grad(f)(np.float64(2))


def test_switches_that_only_coincide():
    def f(p):
        def slope(t, y):
            return np.interp(t, [0, 2, 3], [0, 1, 0]) + 3 * (t > p[0]) + (5 if t > p[1] else 0)

        return last(slope, 3, 0.0)

    assert np.allclose(at.grad(f)(np.array([2.0, 2.0])), [-3, -5])


def random_function(rng, xp):
    """A sum of terms that switch, of the time, a state of two elements and four parameters."""
    shapes = [
        lambda u: 1.0 if u > 0 else -0.5,
        lambda u: xp.where(u < 0, u + 1, xp.cos(u) / 2),
        lambda u: 1.0 if -0.6 < u < 0.3 else 0.0,
        lambda u: u * u if u < -0.5 else (2.0 if u < 0.2 else u),
        xp.sign,
        abs,
        lambda u: xp.maximum(u, 0),
        lambda u: xp.floor(u) / 2,
        lambda u: u % 1.5,
        lambda u: xp.arctan2(u, -1.0) / 3,
        lambda u: xp.clip(3 * u, -1, 0.5),
    ]
    terms = [
        (shapes[rng.integers(len(shapes))], *rng.integers(0, [2, 4, 4]), *rng.uniform(0.3, 1, 2))
        for _ in range(2)
    ]
    is_by_time = rng.random(2) < 0.4

    def f(t, y, p):
        return sum(
            size * p[j] * shape((t if by_time else y[i]) - place * p[k])
            for (shape, i, j, k, size, place), by_time in zip(terms, is_by_time, strict=True)
        )

    return f


def random_problem(kind, seed, xp, integrate, p, rtol):
    f = random_function(numpy.random.default_rng(seed), xp)
    if kind == "quad":
        options = {"epsabs": rtol, "epsrel": rtol, "limit": 1000}
        if xp is numpy:  # By itself, SciPy may miss a short piece.
            options["points"] = numpy.linspace(0, 2, 51)[1:-1]
        return integrate.quad(lambda x: f(x, [xp.sin(2 * x), x * x - 1], p), 0, 2, **options)[0]
    calls = iter(range(20_000))

    def slope(t, y):
        next(calls)  # A state that slides would take the solver all day.
        return [y[1], f(t, y, p) / 2 - 2 * y[0] - 1]

    options = {"rtol": rtol, "atol": rtol, "max_step": 0.1}
    return integrate.solve_ivp(slope, (0, 2), [p[0], 1.0], **options).y[:, -1] @ [1, 0.5]


@pytest.mark.parametrize("kind", ["quad", "ode"])
def test_random_piecewise_problems_are_right_or_raise(kind):
    seeds, right = range(16), 0
    for seed in seeds:
        p, v = numpy.random.default_rng(seed).uniform(0.5, 1.5, (2, 4))
        try:
            low, high, lower, higher = (
                random_problem(kind, seed, numpy, scipy.integrate, p + h * v, 1e-10)
                for h in (-1e-4, 1e-4, -1e-3, 1e-3)
            )
        except StopIteration:
            continue
        try:
            f = at.grad(lambda p, s=seed: random_problem(kind, s, np, at.scipy.integrate, p, 1e-7))
            actual = (f(np.array(p)) @ v).item()
        except Refused:
            continue
        estimates = [(high - low) / 2e-4, (higher - lower) / 2e-3]
        if abs(estimates[0] - estimates[1]) < 1e-3:  # Or SciPy itself has missed a part of a jump
            assert abs(actual - estimates[0]) < 1e-3 * max(abs(actual), 1), seed
            right += 1
    assert right >= 0.7 * len(seeds)
