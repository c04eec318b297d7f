import gc
import math
import re
import tracemalloc

import jax
import numpy
import pytest
from numpy.testing import assert_allclose

import autotape as at
import autotape.numpy as np
import autotape.scipy as sp
from autotape.runtime import history
from autotape.runtime.cells import Segment

SIZE = 64
ARRAY = 4 * SIZE  # Bytes
X = numpy.linspace(0.1, 1, SIZE, dtype=numpy.float32)


@pytest.fixture(autouse=True)
def reruns(monkeypatch):
    """The segments that were run again. With no room set aside, even tiny anchors are thinned."""
    found, run_again = [], history.History._run_again

    def counting(self, segment, *arguments):
        found.append(segment.number)
        return run_again(self, segment, *arguments)

    monkeypatch.setattr(history.History, "_run_again", counting)
    monkeypatch.setattr(history, "MIN_ROOM_FOR_ANCHORS", 40 * ARRAY)
    return found


def chain(x, steps=60):
    u = x
    for _ in range(steps):
        u = at.sin(u) * 0.5 + u * x * 0.3
    return at.sum(u)


def slope_of_chain(x, steps=60):
    """By the chain rule, in NumPy."""
    u, du = x.astype(float), 1.0
    for _ in range(steps):
        u, du = numpy.sin(u) * 0.5 + u * x * 0.3, (numpy.cos(u) * 0.5 + x * 0.3) * du + u * 0.3
    return du


def test_gradient_is_the_chain_rules(execution, reruns):
    found = at.grad(chain, memory_limit=30 * ARRAY)(at.asarray(X))
    assert_allclose(found, slope_of_chain(X), rtol=1e-4, atol=1e-6)
    assert reruns


def test_tape_under_its_limit_recomputes_nothing(reruns):
    for limit in (None, math.inf, 400 * ARRAY):
        assert_allclose(at.grad(chain, memory_limit=limit)(at.asarray(X)), slope_of_chain(X), 1e-4)
    assert not reruns


@at.custom_gradient
def softened(x):
    y = at.tanh(x)
    return y, lambda g: g * (1 - y * y)


traced = at.function(lambda x, y: at.sin(x * y) + 0.1 * x)


def random_program(seed, w):
    """Its choices depend on the seed alone."""
    rng, generator = numpy.random.default_rng(seed), at.random.default_rng(seed)
    state = at.Variable(numpy.zeros(SIZE, numpy.float32), trainable=False)
    values = [w, at.cos(w)]
    for kind in rng.integers(9, size=100):
        x, y = values[-1], values[rng.integers(len(values)) if rng.random() < 0.2 else -2]
        if kind == 0:
            z = x.at[int(rng.integers(SIZE))].set(y[3] * x[5])
        elif kind == 1:
            z = x * at.tanh(y) if at.sum(x * x).item() >= 0 else x
        elif kind == 2:
            z = at.sin(x + y * generator.uniform(size=SIZE))
        elif kind == 3:
            z = at.sin(x * state + y)
            state.assign(at.stop_gradient(at.cos(x)))
        elif kind == 4:
            z = softened(x + y)
        elif kind == 5:
            z = traced(x, y)
        elif kind == 6:
            z = at.tanh(x.reshape(8, 8) @ y.reshape(8, 8).T / 8 + 0.3).reshape(-1)
        elif kind == 7:
            z = at.concat([x[1:] * y[:-1], w[:1]]) + 0.2
        else:
            z = at.where(x > 0.2, at.sqrt(x), y)
        values.append(z + 0.3 * w)
    return sum(at.mean(x) for x in values[::-9])


@pytest.mark.parametrize("seed", range(8))
def test_random_program_has_the_gradient_that_it_has_with_no_limit(seed, reruns):
    limit = ARRAY * [12, 20, 30, 60][seed % 4]
    found, expected = (
        at.grad(lambda w: random_program(seed, w), memory_limit=each)(at.asarray(X))
        for each in (limit, math.inf)
    )
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert reruns and numpy.isfinite(found.numpy()).all()


@pytest.mark.parametrize(
    "derivative",
    [
        lambda **limit: at.hvp(chain, at.asarray(X), at.asarray(X), **limit),
        lambda **limit: at.hessian(lambda p: chain(p[0] * X + p[1]), **limit)(at.ones(2) / 2),
        lambda **limit: at.jacobian(lambda x: at.stack([chain(x), chain(-x)]), **limit)(X * 1),
        lambda **limit: at.jacobian(lambda p: X * chain(p * X), **limit)(at.asarray(0.5)),
        lambda **limit: list(map(at.vjp(chain, at.asarray(X), **limit)[1], [1.0, 2.0])),
        lambda **limit: at.vmap(at.grad(chain, **limit))(at.stack([X, X / 2])),
        lambda **limit: at.jvp(at.grad(chain, **limit), at.asarray(X), at.asarray(X))[1],
    ],
    ids=["hvp", "hessian", "jacobian", "forward jacobian", "vjp twice", "vmap", "jvp of grad"],
)
def test_other_derivatives(derivative, reruns):
    expected = numpy.asarray(derivative(memory_limit=math.inf))
    assert not reruns
    assert_allclose(numpy.asarray(derivative(memory_limit=50 * ARRAY)), expected, 1e-5, 1e-6)
    assert reruns


def test_tape_inside_a_trace_ignores_its_limit():
    found = at.function(at.grad(lambda x: chain(x, 5), memory_limit=0))(at.asarray(X))
    assert_allclose(found, slope_of_chain(X, 5), rtol=1e-4)


@pytest.mark.parametrize("reads", [False, True])
def test_numpy_code_with_writes_and_sparse_solves(reads, reruns):
    matrix = sp.sparse.diags_array([-0.1, 1.2, -0.1], offsets=[-1, 0, 1], shape=(SIZE, SIZE))

    def simulation(rate):
        u, frames = np.array(X, float), np.zeros((40, SIZE))
        for step in range(40):
            u[1:-1] += 0.1 * np.sin(u[2:] * u[:-2]) - rate * u[1:-1] ** 2
            if step % 10 == 0:
                u = sp.sparse.linalg.spsolve(matrix.tocsc(), u)
            frames[step] = u
            assert not reads or u.max() < 10
        return np.sum(np.sin(frames[::3]))

    slope = at.grad(simulation, memory_limit=150 * ARRAY)(0.2)
    assert_allclose(slope, (simulation(0.2 + 1e-6) - simulation(0.2 - 1e-6)) / 2e-6, rtol=1e-6)
    assert reruns


def test_nothing_with_an_effect_runs_twice(reruns):
    calls = []

    @at.custom_gradient
    def noted(x):
        calls.append("body")
        return x * 1.0, lambda g: calls.append("rule") or g

    on_host = at.define_host_op("NotedOnHost", lambda x: calls.append("host") or x + 1, lambda x: x)

    def f(x):
        u = x
        for step in range(60):
            u = noted(at.sin(u)) * x if step % 20 else u * on_host(at.stop_gradient(u))
        return at.sum(u)

    at.grad(f, memory_limit=20 * ARRAY)(at.asarray(X)).numpy()
    assert reruns and [calls.count(each) for each in ("body", "rule", "host")] == [57, 57, 3]


def test_values_that_the_user_holds_can_be_read_during_and_after_the_tape():
    x, frames, expected = at.asarray(X), [], [X]
    with at.Tape(memory_limit=20 * ARRAY) as tape:
        tape.watch(x)
        for _ in range(100):
            frames.append(at.sin(frames[-1] if frames else x))
            expected.append(numpy.sin(expected[-1]))
        assert_allclose(frames[40].numpy(), expected[41], rtol=1e-5)
    tape.gradient(frames[-1], x)
    assert_allclose(at.stack(frames), expected[1:], rtol=1e-5)


def test_memory_stays_near_the_limit_and_is_then_freed(monkeypatch):
    monkeypatch.setattr(history, "MIN_ROOM_FOR_ANCHORS", 0)
    x, limit = at.asarray(numpy.resize(X, 2**16)), 2**24
    with at.execution_mode("deferred"):
        tracemalloc.start()
        try:
            value, slope = at.value_and_grad(chain, memory_limit=limit)(x, 300)  # It saves 150 MiB.
            assert_allclose(slope[:SIZE], slope_of_chain(X, 300), 1e-3, 1e-6)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2 * limit
    assert not any(type(each) is Segment and each.nbytes >= x.size for each in gc.get_objects())


def test_work_grows_little_faster_than_the_length(reruns):
    counts = []
    for steps in (400, 4000):
        reruns.clear()
        at.grad(chain, memory_limit=200 * ARRAY)(at.asarray(X), steps).numpy()
        counts.append(len(reruns) / steps)
    assert 0 < counts[1] < 3 * counts[0]


def test_limit_that_cannot_be_met_names_one_that_can():
    def noisy(x):
        rng, u = numpy.random.default_rng(0), x
        for _ in range(30):
            u = at.sin(u) * rng.uniform(size=SIZE).astype(numpy.float32)
        return at.sum(u)

    with pytest.raises(at.errors.ResourceExhaustedError, match="NumPy's data") as caught:
        at.grad(noisy, memory_limit=1)(at.asarray(X))
    least = int(re.search(r"memory_limit=(\d+)", str(caught.value))[1])
    assert 30 * ARRAY <= least <= 32 * ARRAY
    found = at.grad(noisy, memory_limit=least)(at.asarray(X))
    assert_allclose(found, at.grad(noisy)(at.asarray(X)), rtol=1e-6)


def test_tape_that_is_far_past_its_limit_raises_while_it_records(monkeypatch):
    monkeypatch.setattr("autotape.gradients.budget._MIN_OVERRUN", 0)
    w = at.Variable(X)
    with pytest.raises(at.errors.ResourceExhaustedError, match="so far"):
        with at.Tape(memory_limit=20 * ARRAY):
            u = w
            for step in range(200):
                u = at.sin(u) * (X + step)


def test_variables_own_values_do_not_count():
    weights = [at.Variable(X + n) for n in range(40)]
    with at.Tape(memory_limit=10 * ARRAY) as tape:
        u = at.asarray(X)
        for w in weights:
            u = u * w / (X[-1] + w[0])
    assert_allclose(
        tape.gradient(u, weights[7]), u / (X + 7) - at.eye(SIZE)[0] * u.sum() / 8.1, 1e-3
    )


def test_summary_says_what_will_be_recomputed():
    x = at.asarray(X)
    with at.Tape(memory_limit=40 * ARRAY) as tape:
        tape.watch(x)
        y = chain(x)
    at.sync()
    held, dropped = re.search(
        r"holds (\S+) KiB, and will recompute (\S+) KiB", tape.summary()
    ).groups()
    assert float(held) <= 10 and float(held) + float(dropped) == pytest.approx(15, abs=0.3)
    assert "recomputes" in tape.summary() and y.shape == ()


@pytest.mark.parametrize("limit", [-1, math.nan, "2GB", True])
def test_bad_limit(limit):
    with pytest.raises(at.errors.InvalidArgumentError, match="number of bytes"):
        at.Tape(memory_limit=limit)


def masked(u, x):
    u[u > 0.5] = u[u > 0.5] * 0.9
    return u


@pytest.mark.parametrize(
    "step",
    [masked, lambda u, x: u[np.argsort(-u)], lambda u, x: np.array(at.asarray(u) * x)],
    ids=["mask", "computed indices", "the same data"],
)
def test_data_that_is_given_at_each_step_takes_little_room(step, reruns):
    x = numpy.linspace(0.1, 1, 2000, dtype=numpy.float32)

    def f(u):
        for _ in range(100):
            u = step(np.sin(u) + 0.1, x)
        return u.sum()

    found = at.grad(f, memory_limit=40 * x.nbytes)(np.array(x))
    assert reruns
    assert_allclose(found, at.grad(f, memory_limit=math.inf)(np.array(x)), rtol=1e-6)


def test_callback_that_jax_takes_for_pure_is_not_run_again(reruns):
    calls = []

    def scale(x):
        factor = jax.pure_callback(
            lambda: calls.append(1) or X, jax.ShapeDtypeStruct(X.shape, X.dtype)
        )
        return x * factor

    lifted = at.lift(scale)
    counts = []
    for limit in (math.inf, 20 * ARRAY):
        calls.clear()
        at.grad(lambda x: chain(lifted(at.sin(chain(x) * x))), memory_limit=limit)(
            at.asarray(X)
        ).numpy()
        counts.append(len(calls))
    assert reruns and counts[0] == counts[1]


def test_state_that_leaves_no_room_for_anchors_is_refused(monkeypatch):
    monkeypatch.setattr(history, "LARGE_ANCHORS", 0)

    def f(x):
        u = at.zeros((60, SIZE)).at[0].set(x)
        for step in range(59):
            u = u.at[step + 1].set(at.sin(u[step]))
        return u[-1].sum()

    with pytest.raises(at.errors.ResourceExhaustedError, match="carries") as caught:
        at.grad(f, memory_limit=10 * ARRAY)(at.asarray(X))
    least = int(re.search(r"memory_limit=(\d+)", str(caught.value))[1])
    assert_allclose(at.grad(f, memory_limit=least)(at.asarray(X)), at.grad(f)(at.asarray(X)))
