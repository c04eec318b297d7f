"""When deferred execution compiles, and how much it holds."""

import itertools

import numpy as np
import pytest

import autotape as at
from autotape.runtime import log

DATA = np.random.default_rng(0).normal(size=(128, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def deferred():
    with at.execution_mode("deferred"):
        at.sync()
        yield


def growth(counter, steps):
    """How far a counter of `at.stats()` moves while an iterator is exhausted."""
    before = at.stats()[counter]
    list(steps)
    return at.stats()[counter] - before


def descend(w, batch, rate):
    with at.Tape() as tape:
        loss = at.mean((batch @ w - 1.0) ** 2)
    w.assign_sub(rate * tape.gradient(loss, w))
    return loss


def numpy_descent(steps):
    w = np.zeros(3)
    for i in range(steps):
        batch = DATA[i % 120 : i % 120 + 8]
        w -= 0.1 / (1 + i) * 2 * batch.T @ (batch @ w - 1) / 8
    return w


def test_ops_wait_in_the_log_until_a_read_or_sync():
    x = at.asarray(2.0) * 3.0 + 1.0
    assert at.stats().pending_ops == 2
    at.sync()
    assert (at.stats().pending_ops, x.item()) == (0, 7)
    with at.execution_mode("eager"):
        y = x * 2.0
        assert (at.stats().pending_ops, y.item()) == (0, 14)


@pytest.mark.parametrize("source", [np.asarray, at.asarray])
@pytest.mark.parametrize("reads", [True, False])
def test_changing_rate_and_moving_batch_stop_compiling(source, reads):
    w, data = at.Variable(np.zeros(3)), source(DATA)

    def step(i):
        loss = descend(w, data[i % 120 : i % 120 + 8], 0.1 / (1 + i))
        assert at.stats().pending_ops < 50
        return loss.item() if reads else None

    assert growth("compilations", map(step, range(100))) <= 4
    before = at.stats().compilations
    assert growth("program_runs", map(step, range(100, 200))) == 100
    assert at.stats().compilations == before
    np.testing.assert_allclose(w.numpy(), numpy_descent(200), atol=1e-5)


def test_changing_index_and_integer_do_not_recompile():
    data = at.asarray(DATA) + 0.0

    def step(i):
        np.testing.assert_allclose((data[i] * i).numpy(), DATA[i] * i, rtol=1e-6)

    list(map(step, range(5)))
    before = at.stats().compilations
    assert growth("program_runs", map(step, range(5, 100))) == 95
    assert at.stats().compilations == before


def test_loop_with_no_tape_and_no_read_is_cut_in_the_same_place(monkeypatch):
    monkeypatch.setattr(log, "MAX_STEPS", 64)
    w = at.Variable(0.0)

    def step(_):
        w.assign(-(1.0 - (w * 2.0 + 4.0) / 2.0))
        assert at.stats().pending_ops <= 128

    list(map(step, range(100)))
    before = at.stats().compilations
    assert growth("program_runs", map(step, range(400))) >= 10
    assert (at.stats().compilations, w.item()) == (before, 500)


def test_log_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(log, "MAX_HELD_BYTES", 4 * DATA.nbytes)
    total = at.asarray(0 * DATA)
    for _ in range(30):
        total = total + DATA
        assert at.stats().pending_ops <= 5
    np.testing.assert_allclose(total.numpy(), 30 * DATA, rtol=1e-5)


def many_kernels(x):
    for size in range(x.size - 1, x.size - 9, -1):
        x = at.sin(x[:size])
    return x


def test_setup_in_the_first_step_does_not_make_the_second_compile_each_kernel(caplog):
    x, expected = at.cos(at.asarray(DATA[:101, 0])), np.cos(DATA[:93, 0])
    for _ in range(8):
        expected = np.sin(expected)
    with at.log_compiles():
        for _ in range(3):
            np.testing.assert_allclose(many_kernels(x), expected, rtol=1e-5)
    assert [record.message.split(" of ")[0] for record in caplog.records] == [
        "Compiling a program"
    ] * 2


def test_new_kernels_excuse_only_a_few_programs():
    x = at.asarray(DATA[:83, 0])
    steps = (at.stack([many_kernels(x)] * copies).numpy() for copies in range(1, 8))
    assert growth("compilations", steps) == 3


def test_structure_that_never_repeats_is_not_compiled():
    def step(names):
        actual, expected = at.asarray(DATA[:7]), DATA[:7]
        for name in names:
            actual, expected = getattr(at, name)(actual), getattr(np, name)(expected)
        np.testing.assert_allclose(actual.numpy(), expected, atol=1e-5)

    orders = itertools.permutations(["sin", "cos", "tanh", "negative", "square"])
    assert growth("compilations", map(step, orders)) == 0


def test_same_program_gives_the_same_bits(execution):
    def run():
        w = at.Variable(np.ones(3))
        descend(w, DATA, 0.3)
        return w.numpy().tobytes()

    run()  # The first sight of a log may run op by op, which rounds differently.
    assert len({run() for _ in range(5)}) == 1
