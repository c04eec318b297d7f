"""Mutable arrays with tapes, transforms, tensors and SciPy's optimisers."""

import numpy
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import autotape as at
import autotape.numpy as np
from tests.numpy.compare import differences, summary, uniform


def test_a_source_means_its_value_when_it_was_watched():
    x = np.array([1.0, 2.0])
    twin, tail = x.copy(), x[1:]
    with at.Tape() as tape:
        tape.watch(x)
        x *= 3
        y = np.sum(x * twin) + tail[0] ** 2
        x[:] = 0
    gradient = tape.gradient(y, x)
    assert type(gradient) is np.ndarray and gradient.tolist() == [3, 6 + 36]


def test_views_are_watched_before_the_block_and_are_targets_after_it():
    x, tape = np.arange(4.0), at.Tape(persistent=True)
    head, tail = x[:2], x[2:]
    tape.watch([head, tail])
    with tape:
        squares = x**2
        view = squares[1:3]
        squares *= 2
    assert np.array(tape.gradient(view, [head, tail])).tolist() == [[0, 4], [8, 0]]
    assert tape.jacobian(view, tail).tolist() == [[0, 0], [8, 0]]
    assert "Pow" in str(tape.explain(squares, head))


def test_an_accumulator_takes_them():
    x = np.array([1.0, 2.0])
    with at.ForwardAccumulator(x, np.array([1.0, 0.1])) as accumulator:
        x[0] *= x[1]
        y = x[::-1]
    assert accumulator.jvp(y).tolist() == [0.1, 2.1]


def test_arrays_of_tensors_and_variables_are_differentiable_copies():
    t, v = at.asarray([1.0, 2.0]), at.Variable([3.0, 4.0])
    with at.Tape() as tape:
        tape.watch(t)
        a, b = np.asarray(t), np.array(v)
        a[0] = b[1] ** 2
        b += a
        y = np.sum(b * t)
    of_t, of_v = tape.gradient(y, [t, v])
    assert type(of_t) is at.Tensor and (of_t.tolist(), of_v.tolist()) == ([19, 8], [1, 10])
    assert (t.tolist(), v.tolist()) == ([1, 2], [3, 4])
    assert v.assign(np.ones(2)).tolist() == [1, 1]


double = at.define_op("DoubleOfAnArray", lambda x: 2 * x)


@pytest.mark.parametrize(
    "f",
    [
        at.tanh,
        at.nn.softmax,
        at.linalg.norm,
        at.stop_gradient,
        double,
        at.lift(lambda x: x * x),
        lambda x: at.add(1, x),
        lambda x: at.ones(2) * x,
        lambda x: at.Variable([1.0, 1.0]) @ x,
        lambda x: at.concat([at.ones(1), x]),
        lambda x: at.random.default_rng(0).normal(x),
        lambda x: x.at[0].set(1.0),
        lambda x: numpy.concatenate([x, numpy.ones(1)]),
    ],
)
def test_an_op_with_an_array_among_its_operands_gives_one(f):
    y = f(np.array([0.5, 1.5]))
    assert (isinstance(y, np.ndarray) or np.isscalar(y)) and y.dtype == np.float64


def test_grad_works_on_a_copy_of_its_argument():
    def f(x):
        x *= x
        return x.sum()

    x = np.array([1.0, 3.0])
    assert at.grad(f)(x).tolist() == [2, 6] and x.tolist() == [1, 3]


def step(u, rate):
    u[1:] += rate * u[:-1] ** 2
    return u


@pytest.mark.parametrize("wrap", [at.function, at.checkpoint])
def test_a_write_into_an_argument_reaches_the_caller(wrap):
    def run(np, step, x):
        u = np.tile(x, 2)
        for _ in range(3):
            part = u[1:]
            assert step(part, 0.1) is part
        return np.sum(u**2)

    x, traced = numpy.array([0.3, 0.7]), wrap(step)
    value, gradient = at.value_and_grad(lambda x: run(np, traced, x))(x)
    assert_allclose(value, run(numpy, step, x), 1e-14)
    assert_allclose(gradient, [run(numpy, step, x + 1e-30j * e).imag * 1e30 for e in numpy.eye(2)])


def test_function_traces_once_for_arrays_of_one_shape():
    traces = []
    f = at.function(lambda u, rate: traces.append(0) or step(u, rate).sum())
    u = np.ones(2, np.float32)
    totals = [f(u, rate) for rate in (1.0, 2.0, 3.0)]
    assert totals == [3, 5, 8] and totals[0].dtype == np.float32 and len(traces) == 1


def test_function_sees_arguments_that_overlap():
    @at.function
    def f(a, b):
        a += 1
        return a * b

    x = np.arange(3.0)
    assert f(x[:2].copy(), x[1:]).tolist() == [1, 4]
    assert f(x[:2], x[1:]).tolist() == [2, 4] and x.tolist() == [1, 2, 2]


def test_function_follows_the_arrays_that_it_closes_over():
    weights, total, calls = np.ones(2), np.zeros(2), np.zeros(1, int)
    scaled = at.function(lambda x: x * weights)
    assert scaled(np.ones(2)).tolist() == [1, 1]
    weights[0] = 5
    assert scaled(np.ones(2)).tolist() == [5, 1]

    @at.function
    def accumulate(x):
        calls[0] += 1
        total[:] += x * x

    def f(x):
        accumulate(x)
        accumulate(x)
        return total.sum()

    assert at.grad(f)(np.array([1.0, 2.0])).tolist() == [4, 8] and calls[0] == 2


def test_a_traced_function_gives_new_constants_and_draws_on_each_call():
    f = at.function(lambda x: (np.zeros(1), x + np.random.rand()))
    first = f(np.zeros(1))
    first[0][0] = 1
    second = f(np.zeros(1))
    assert second[0] == 0 and second[1] != first[1]


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_vmap_writes_into_mapped_arguments(chunk_size):
    u = np.ones((2, 3))
    sums = at.vmap(lambda u, r: step(u, r).sum(), (1, 0), chunk_size=chunk_size)(
        u, np.arange(3.0) + 1e-12
    )
    assert_allclose(u[1], numpy.arange(3) + 1 + 1e-12, 1e-15)
    assert_allclose(sums, u.sum(0), 1e-15)


def test_writes_that_could_not_be_repeated_are_refused():
    outer = np.zeros(())
    with pytest.raises(ValueError, match="outside a vmap"):
        at.vmap(lambda x: outer.fill(x) or x)(np.ones(2))
    with pytest.raises(RuntimeError, match="from outside was written to"):
        at.function(lambda xs: at.scan(lambda c, x: (c, outer.fill(x)), 0.0, xs))(np.ones(2))
    with pytest.raises(ValueError, match="read-only"):
        at.cond(True, lambda x: x.fill(0), lambda x: None, np.ones(2))
    assert outer == 0


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_control_flow_carries_them(wrap):
    def f(x):
        u, sums = at.scan(lambda u, rate: (step(u, rate), u.sum()), np.ones(2), x)
        u = at.while_loop(lambda u: u[1] < 5, lambda u: step(u, x[0]), u, max_steps=4)
        return at.cond(u[0] > 0, lambda u: u[1] ** 2, lambda u: u[0], u) + sums[0]

    value, gradient = at.value_and_grad(wrap(f))(np.array([1.1, 2.0]))
    assert_allclose([value, *gradient], [5.2**2 + 3.1, 4 * 5.2 + 1, 2 * 5.2], 1e-14)


def test_custom_gradient_takes_and_gives_them():
    @at.custom_gradient
    def clipped(x):
        def backward(g):
            g = g * x
            g[g > 2] = 2
            return g

        return x**2 / 2, backward

    def f(x):
        y = clipped(x)
        x[:] = 0
        return np.sum(y)

    assert at.grad(f)(np.array([1 + 1e-12, 3])).tolist() == [1 + 1e-12, 2]


def test_a_loop_of_writes_is_rolled():
    def f(x):
        u = np.zeros(600)
        for i in range(1, 600):
            u[i] = u[i - 1] * x + 1
        return u[-1]

    before = at.stats().compilations
    with at.execution_mode("compiled"):
        assert_allclose(at.grad(f)(np.float64(0.5)), 4)
    assert at.stats().compilations == before + 1  # Unrolled, it would be cut into pieces.


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def bowl(x):
    return at.sum((x - 1) ** 2 + (x - 1) ** 4)


WITH_HESSIAN = ["Newton-CG", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr"]


@pytest.mark.parametrize("f", [rosenbrock, bowl])
@pytest.mark.parametrize("method", ["CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP", *WITH_HESSIAN])
def test_minimize_takes_derivatives_as_they_are(f, method):
    seconds = [{"hess": at.hessian(f)}] if method in WITH_HESSIAN else [{}]
    if method in ("Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"):
        seconds.append({"hessp": lambda x, p: at.hvp(f, x, p)})
    for second in seconds:
        for objective, jac in [(f, at.grad(f)), (at.value_and_grad(f), True)]:
            result = scipy.optimize.minimize(
                objective, [0.8, 0.6], jac=jac, method=method, **second
            )
            assert type(result.x) is numpy.ndarray
            assert_allclose(result.x, 1, atol=5e-3)


@pytest.mark.parametrize("method", ["Nelder-Mead", "Powell", "COBYLA", "COBYQA"])
def test_minimize_takes_values_as_they_are(method):
    result = scipy.optimize.minimize(
        lambda x: np.sum((np.array(x) - 1) ** 2), np.zeros(2), method=method
    )
    assert_allclose(result.x, 1, atol=5e-3)


@pytest.mark.parametrize("xp", [np, at])
@pytest.mark.parametrize("options", [{"method": "lm"}, {"method": "dogbox"}, {"loss": "huber"}])
def test_least_squares_takes_jacobians_as_they_are(xp, options):
    def residuals(p):
        return xp.exp(p[0] * xp.arange(4.0)) * p[1] - 2 * numpy.exp(-0.5 * numpy.arange(4))

    result = scipy.optimize.least_squares(residuals, [0.0, 1.0], at.jacobian(residuals), **options)
    assert_allclose(result.x, [-0.5, 2], 1e-4)


def test_one_array_among_the_arguments_makes_the_others_double():
    assert at.grad(lambda x, y: (x * x * y).sum())(0.1, np.ones(1)) == 0.2
    assert at.jvp(lambda x, y: x * y, (0.1, np.array(0.3)), (0.0, 1.0))[1] == 0.1


def test_masked_write_stops_an_infinite_slope():
    def closeness(np, points):
        gaps = np.sqrt(((points[:, None] - points) ** 2).sum(-1))
        apart = gaps > 0
        gaps[apart] = gaps[apart] ** -2
        return np.triu(gaps, 1)

    def loss(points):
        return summary(np, closeness(np, points))

    points = uniform(4, 2)
    gradient = at.grad(loss)(np.array(points))
    numpy.testing.assert_allclose(gradient, differences(closeness, [points])[0], 1e-6)


def test_numpys_conversions_give_its_own_arrays_while_nothing_records():
    x = np.zeros(2)
    row = numpy.atleast_2d(x)
    row[0, 1] = 3
    assert type(row) is numpy.ndarray and x.tolist() == [0, 3]
    assert type(numpy.atleast_1d(at.ones(()))) is numpy.ndarray
    assert at.grad(lambda x: numpy.atleast_2d(x).sum())(x).tolist() == [1, 1]


def test_a_library_cannot_lose_a_write_into_an_array():
    x = np.arange(1.0, 5.0).reshape(2, 2)
    with pytest.raises(ValueError, match="read-only"):
        numpy.ma.putmask(numpy.ma.asarray(x), x > 0, 0.0)
    assert x.sum() == 10


def test_array_of_numpys_times_a_batched_scalar():
    scaled = at.vmap(lambda row: numpy.arange(3.0) * row.sum())(np.array([[1.0, 1.0], [2.0, 3.0]]))
    assert scaled.tolist() == [[0, 2, 4], [0, 5, 10]]


def test_rule_that_solves_for_its_gradient_is_linear():
    a = np.array([[2.0, 0.0], [1.0, 4.0]])

    @at.custom_gradient
    def solved(b):
        return np.linalg.solve(a, b), lambda g: np.linalg.solve(a.T, g)

    assert at.jvp(solved, np.ones(2), np.array([2.0, 5.0]))[1].tolist() == [1, 1]
