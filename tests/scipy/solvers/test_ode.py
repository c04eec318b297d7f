import contextvars
import math
import types

import numpy
import pytest
import scipy.integrate

import autotape as at
import autotape.numpy as np
from autotape.scipy import sparse
from autotape.scipy.integrate import odeint, solve_ivp
from tests.scipy.derivatives import check, differences

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
POINT = [1.3, 0.2, 0.1, 1.0]  # The rate, the start, and the first and the last time


def logistic(t, y, rate):
    return rate * y * (1 - y)


def closed_form(p, t):
    return 1 / (1 + (1 / p[1] - 1) * numpy.exp(-p[0] * (t - p[2])))


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_by_the_rate_the_start_and_both_times(method):
    def f(p):
        return solve_ivp(logistic, p[2:], [p[1]], method, args=(p[0],), **TIGHT).y[0, -1]

    check(f, lambda p: closed_form(p, p[3]), POINT, second=method in ("DOP853", "LSODA"))


SAMPLERS = {
    "t_eval": lambda p, t: solve_ivp(logistic, (p[2], 3), p[1:2], t_eval=t, args=p[:1], **TIGHT).y,
    "dense": lambda p, t: solve_ivp(
        logistic, (p[2], 3), p[1:2], dense_output=True, args=p[:1], **TIGHT
    ).sol(t),
    "odeint": lambda p, t: odeint(lambda y, t: logistic(t, y, p[0]), p[1], [p[2], *t])[1:],
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_several_times(name):
    steps = numpy.array([0.5, 1, 2])
    check(
        lambda p: (SAMPLERS[name](p, p[3] * steps) ** 2).sum(),
        lambda p: (closed_form(p, p[3] * steps) ** 2).sum(),
        POINT,
        second=False,
    )


def test_backwards_in_time():
    def f(p):
        return odeint(logistic, p[1], [p[2], -0.5, -0.5, -p[3]], (p[0],), tfirst=True)[1:].sum()

    check(f, lambda p: closed_form(p, numpy.array([-0.5, -0.5, -p[3]])).sum(), POINT, second=False)


def test_complex():
    def f(p):
        return solve_ivp(lambda t, y: 1j * p[0] * y, (0, 1), [p[1] + 0j], **TIGHT).y[0, -1].imag

    check(f, lambda p: p[1] * math.sin(p[0]), [2.0, 0.5], second=False)


def test_a_terminal_event():
    def ground(t, y):
        return y[0]

    ground.terminal = True

    def f(p):
        result = solve_ivp(lambda t, y: [y[1], -p[0]], (0, 9), [p[1], 0], events=ground)
        return result.t_events[0][0] + result.t[-1] * result.y[1, -1] + result.y_events[0][0, 1]

    check(f, lambda p: (2 * p[1] / p[0]) ** 0.5 - 2 * p[1] - (2 * p[0] * p[1]) ** 0.5, [9.8, 2.0])


@pytest.mark.parametrize("rtol", [1e-3, 1e-7])
def test_at_an_equilibrium_the_gradient_has_its_own_error_control(rtol):
    def f(y0):
        return solve_ivp(lambda t, y: [3 * y[1], -3 * y[0]], (0, 4), y0, rtol=rtol).y[0, -1]

    expected = [math.cos(12), math.sin(12)]
    assert np.allclose(at.grad(f)(np.zeros(2)), expected, rtol=0, atol=3 * rtol)
    assert abs(at.jvp(f, np.zeros(2), np.array([1.0, 0]))[1] - expected[0]) < 3 * rtol


def test_a_pulse_that_only_one_branch_uses():
    def f(p):
        def slope(t, y):
            return p[0] * math.sin(math.pi * (t - 5) * 5) ** 2 if 5 < t < 5.2 else p[1]

        return solve_ivp(slope, (0, 9), [0.0], max_step=0.1, **TIGHT).y[0, -1]

    assert np.allclose(at.grad(f)(np.array([2.0, 0.0])), [0.1, 8.8])


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_robertsons_stiff_reactions(method):
    def final(solver, rates, **options):
        def slope(t, y):
            a, b, c = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
            return [c - a, a - b - c, b]

        return solver(slope, (0, 100), [1, 0, 0], **options).y[2, -1]

    logs = numpy.log([0.04, 3e7, 1e4])
    exact = {"method": "LSODA", "rtol": 1e-11, "atol": 1e-15}
    expected = differences(
        lambda x: final(scipy.integrate.solve_ivp, numpy.exp(x), **exact), logs, 1e-2
    )
    rates = np.exp(logs)
    actual = at.grad(lambda k: final(solve_ivp, k, method=method, rtol=1e-5, atol=1e-10))(rates)
    assert np.allclose(actual * rates, expected, rtol=1e-4, atol=0)


def test_a_jacobian():
    times = numpy.array([0.0, 1, 2])
    actual = at.jacobian(lambda k: odeint(lambda y, t: -k * y, 1.0, times)[:, 0])(np.float64(0.5))
    assert np.allclose(actual, -times * numpy.exp(-0.5 * times))


def decayed(slope):
    return solve_ivp(slope, (0, 1), [1.0], **TIGHT).y[0, -1]


def in_a_loop(rates):
    total = 0
    for rate in rates:
        total += decayed(lambda t, y: -rate * y)  # noqa: B023
    return total


def through(holder, put, get):
    def f(rates):
        place, total = holder(), 0
        for rate in rates:
            put(place, rate)
            total += decayed(lambda t, y: -get(place) * y)
        return total

    return f


def into_a_buffer(rates):
    buffer = np.zeros(2)

    def slope(t, y):
        buffer[0], buffer[1] = -rates * y
        return buffer

    return solve_ivp(slope, (0, 1), [1.0, 1.0], **TIGHT).y[:, -1].sum()


def through_a_view(rates):
    place, total = np.zeros((2, 3)), 0
    column = place[::-1, 1]
    for rate in rates:
        place[0, 1] = rate
        total += decayed(lambda t, y: -column[1] * y)
    return total


def through_a_transformed_function(rates):
    force, total = at.grad(lambda y: -rate * np.sum(y**2) / 2), 0
    for rate in rates:  # noqa: B007
        total += decayed(lambda t, y: force(y))
    return total


def through_a_method_that_counts_its_calls(rates):
    class Model:
        calls = 0

        def __call__(self, t, y):
            self.calls += 1
            return -rate * y

    model, total = Model(), 0
    for rate in rates:  # noqa: B007
        total += decayed(model)
    return total


def through_a_sparse_array(rates):
    matrix, total = sparse.csr_array(np.ones((1, 1))), 0
    for rate in rates:
        matrix.data = -rate * np.ones(1)
        total += decayed(lambda t, y: matrix @ y)
    return total


class Slotted:
    __slots__ = ("k",)


def first(place):
    return place[0]


@pytest.mark.parametrize(
    "f",
    [
        in_a_loop,
        into_a_buffer,
        through_a_view,
        through_a_transformed_function,
        through_a_method_that_counts_its_calls,
        through_a_sparse_array,
        through(Slotted, lambda place, x: setattr(place, "k", x), lambda p: p.k),
        through(at.Module, lambda place, x: setattr(place, "k", x), lambda p: p.k),
        through(dict, lambda place, x: place.update({0: x}), first),
        through(lambda: np.zeros(1), lambda place, x: place.fill(x), first),
        through(types.SimpleNamespace, lambda place, x: setattr(place, "k", x), lambda p: p.k),
    ],
)
def test_the_function_is_differentiated_as_it_was_in_the_solve(f):
    assert np.allclose(at.grad(f)(np.array([1.0, 2.0])), -numpy.exp([-1, -2]))


def test_what_the_function_reads_may_change_once_the_solver_returns():
    hidden = through(lambda: contextvars.ContextVar("k"), lambda p, x: p.set(x), lambda p: p.get())
    assert np.allclose(at.grad(hidden)(np.array([1.0, 2.0])), -numpy.exp([-1, -2]))


def test_a_function_that_draws_random_numbers_is_refused():
    rng = numpy.random.default_rng(0)

    def f(k):
        return solve_ivp(lambda t, y: -k * y * rng.uniform(1, 1.01), (0, 1), [1.0]).y[0, -1]

    with pytest.raises(at.errors.FailedPreconditionError, match="other values"):
        at.grad(f)(np.float64(1))


def test_the_backward_pass_does_not_call_the_function():
    k, calls = at.Variable(1.0), []
    with at.Tape() as tape:
        end = decayed(lambda t, y: calls.append(t) or -k * y)
    k.assign(5.0)
    calls.clear()
    assert np.isclose(tape.gradient(end, k), -math.exp(-1)) and not calls


def test_a_value_that_the_function_caches_keeps_its_gradient():
    def f(k):
        cache = {}
        return decayed(lambda t, y: (cache or cache.update(k=-k) or cache)["k"] * y)

    assert np.isclose(at.grad(f)(np.float64(1)), -math.exp(-1))


@pytest.mark.filterwarnings("ignore::scipy.integrate.ODEintWarning")
def test_a_failed_integration_has_scipys_status_and_no_derivative():
    k = at.Variable(1.0)
    with at.Tape(persistent=True) as tape:
        failed = solve_ivp(lambda t, y: k * y**2, (0, 2), [1.0])
        unfinished = odeint(lambda y, t: k * y, 1.0, [0, 9], mxstep=3)
        fine = decayed(lambda t, y: k * y)
    assert failed.status == -1 and np.isclose(tape.gradient(fine, k), math.e)
    for target in (failed.y, unfinished):
        with pytest.raises(at.errors.FailedPreconditionError, match="integration failed"):
            tape.gradient(target, k)


@pytest.mark.parametrize(
    ("slope", "reason"),
    [
        (lambda t, y, k: k if y.numpy()[0] < 1.3 else 0.1, "cannot be told"),
        (lambda t, y, k: k * np.array(y).numpy()[0], "hides its slope"),
    ],
)
def test_a_function_whose_derivative_is_not_the_whole_story_is_refused(slope, reason):
    def f(k):
        return decayed(lambda t, y: slope(t, y, k))

    for derivative in (at.grad(f), lambda k: at.jvp(f, k, k)):
        with pytest.raises(at.errors.FailedPreconditionError, match=reason):
            derivative(np.float64(2))


def test_the_math_module_is_refused_on_the_state():
    with pytest.raises(at.errors.InvalidArgumentError, match="Python number"):
        at.grad(lambda k: decayed(lambda t, y: k * math.sin(y[0])))(np.float64(2))


def test_a_state_that_is_unpacked_as_a_list_keeps_its_slope():
    def by(first):
        return at.grad(lambda k: decayed(lambda t, y: -k * first(y)))(np.float64(2))

    assert by(lambda y: y.tolist()[0]) == pytest.approx(by(lambda y: y[0]).item())


def test_a_kink_and_a_logged_state_are_no_obstacle():
    def f(k):
        def slope(t, y):
            log.append(y.tolist())
            return k if y[0] < 2 else k * y[0] / 2

        return decayed(slope)

    log = []
    assert np.isclose(at.grad(f)(np.float64(2)), math.exp(0.5))  # Of 2 exp((k - 1) / 2)


def test_a_problem_that_is_stiff_only_in_its_derivative():
    gradient = at.grad(lambda u: odeint(lambda y, t: 1e6 * (u - y), 0.0, [0, 1])[1, 0])
    assert np.isclose(gradient(np.float64(0)), 1)


@pytest.mark.parametrize(("size", "method"), [(30, "BDF"), (101, "RK45")])
def test_a_large_state(size, method):
    wave = numpy.cos(2 * math.pi * numpy.arange(size) / size)
    rate = 2 * math.cos(2 * math.pi / size) - 2

    def f(k):
        def slope(t, y):
            return k * (np.roll(y, 1) - 2 * y + np.roll(y, -1))

        return solve_ivp(slope, (0, 1), k * wave, method, rtol=1e-6).y[0, -1]

    expected = (1 + 2 * rate) * math.exp(2 * rate)
    assert np.isclose(at.grad(f)(np.float64(2)), expected, 1e-4)
    assert np.isclose(at.jvp(f, np.float64(2), np.float64(1))[1], expected, 1e-4)


def test_a_function_that_reads_the_time_as_a_number():
    def f(p):
        def slope(t, y):
            return p[0] * math.cos(t) + (math.sin(t) > p[1])

        return solve_ivp(slope, (0, p[2]), [0.0], rtol=1e-6).y[0, -1]

    expected = [math.sin(2), -1 / math.sqrt(0.75), 3 * math.cos(2) + 1]
    assert np.allclose(at.grad(f)(np.array([3.0, 0.5, 2.0])), expected)


def test_a_dense_solution_is_differentiable_by_the_time_alone():
    solution = solve_ivp(lambda t, y: -y, (0, 2), [1.0], dense_output=True, **TIGHT).sol
    assert np.isclose(at.grad(lambda t: solution(t)[0])(np.float64(1)), -math.exp(-1))
