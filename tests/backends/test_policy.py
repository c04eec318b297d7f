"""When a log is interpreted, when it compiles, and how much it holds."""

import itertools
import pathlib
import subprocess
import sys
import threading

import jax
import numpy as np
import optax
import pytest

import autotape as at
from autotape.backends import background, costs, pieces
from autotape.backends.interface import counts
from autotape.backends.xla.program import Program
from autotape.runtime import log

DATA = np.random.default_rng(0).normal(size=(128, 3)).astype(np.float32)
on_cpu = pytest.mark.skipif("jax.default_backend() != 'cpu'")


@pytest.fixture(autouse=True)
def deferred():
    with at.execution_mode("deferred"):
        at.sync()
        yield


@pytest.fixture
def compiled():
    with at.execution_mode("compiled"):
        yield


@pytest.fixture
def cheap_compiles(monkeypatch):
    """So that a program is paid for after tens of steps, and not thousands."""
    monkeypatch.setattr(costs, "of_compiling", lambda graph: 30_000.0)


def growth(counter, steps):
    """How far a counter moves while an iterator is exhausted."""
    before = getattr(at.stats(), counter)
    list(steps)
    return getattr(at.stats(), counter) - before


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
def test_changing_rate_and_moving_batch_stop_compiling(compiled, source, reads):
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


def test_changing_index_and_integer_do_not_recompile(compiled):
    data = at.asarray(DATA) + 0.0

    def step(i):
        np.testing.assert_allclose((data[i] * i).numpy(), DATA[i] * i, rtol=1e-6)

    list(map(step, range(5)))
    before = at.stats().compilations
    assert growth("program_runs", map(step, range(5, 100))) == 95
    assert at.stats().compilations == before


def test_loop_with_no_tape_and_no_read_is_cut_in_the_same_place(compiled, monkeypatch):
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


def placed(array):
    """Only XLA runs ops on a chosen device, as it does every op on an accelerator."""
    return at.asarray(jax.device_put(array, jax.devices()[0]))


def test_many_new_kernels_are_compiled_as_one_program():
    x, expected = placed(DATA[:101, 0]), DATA[:93, 0]
    for _ in range(8):
        expected = np.sin(expected)
    steps = (np.testing.assert_allclose(many_kernels(x), expected, rtol=1e-5) for _ in range(3))
    before = counts["kernel_compilations"]
    assert growth("compilations", steps) == 1 and counts["kernel_compilations"] == before


def test_new_kernels_argue_for_only_a_few_programs():
    x = placed(DATA[:83, 0])
    steps = ((many_kernels(x) + at.zeros(size)[:0].sum()).numpy() for size in range(1, 8))
    assert growth("compilations", steps) == 3


def test_setup_that_is_pending_does_not_make_a_step_compile_twice(compiled, caplog):
    w = at.Variable(at.sin(at.ones(19)))
    optimizer = at.Optimizer(optax.adam(0.1), w)
    with at.log_compiles():
        for _ in range(4):
            with at.Tape() as tape:
                loss = at.sum(at.cosh(w))
            optimizer.apply(tape.gradient(loss, w))
            loss.item()
    assert sum("Cosh" in message.partition(" at ")[0] for message in caplog.messages) == 1


def nothing_but_numpy(steps):
    """Whether they ran with no JAX trace and no compilation."""
    events = []

    def note(event, duration, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        return growth("interpreted_ops", steps) > 0 and not events
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@on_cpu
def test_structure_that_never_repeats_is_neither_traced_nor_compiled():
    def step(names):
        actual, expected = at.asarray(DATA[:7]), DATA[:7]
        for name in names:
            actual, expected = getattr(at, name)(actual), getattr(np, name)(expected)
        np.testing.assert_allclose(actual.numpy(), expected, atol=1e-5)

    orders = itertools.permutations(["sin", "cos", "tanh", "negative", "square"])
    assert nothing_but_numpy(map(step, orders))


@on_cpu
def test_training_on_new_shapes_is_neither_traced_nor_compiled():
    rng, w = at.random.default_rng(0), at.Variable(DATA[:3])

    def step(rows):
        with at.Tape() as tape:
            x = at.nn.layer_norm(at.nn.gelu(rng.normal(size=(rows, 3)) @ w))
            x = at.segment_sum(x[rng.permutation(rows)], np.arange(rows) // 2)
            x = at.sort(at.concat([at.nn.dropout(x, 0.1, rng), w]), axis=0)
            logits = at.linalg.solve(w.T @ w + at.eye(3), x.T).T * rows
            labels = np.zeros(len(x), int)
            loss = at.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        assert np.isfinite(tape.gradient(loss, w).numpy()).all()

    assert nothing_but_numpy(map(step, range(2, 40)))


def chain(x, trips):
    for _ in range(trips):
        x = at.sin(x) * 0.5 + x
    return x


def large(size):
    """Too large for a cache, so that fusing its ops would pay."""
    return at.asarray(np.resize(DATA, 2**15 + size))


@on_cpu
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_step_compiles_once_it_has_lost_the_price_and_not_before(wrap):
    x, slope = large(2**15 + (wrap is at.function)), wrap(at.grad(lambda x: at.sum(chain(x, 30))))
    before, runs, results = at.stats(), [], []
    while len(runs) < 1000 and runs[-1:] != [5]:
        results = [*results[:1], slope(x).numpy()]
        runs.append(at.stats().program_runs - before.program_runs)
    first = runs.index(1)
    assert 20 < first < 900 and runs[first:] == [1, 2, 3, 4, 5]
    assert at.stats().compilations == before.compilations + 1
    np.testing.assert_allclose(results[0], results[-1], rtol=1e-3, atol=1e-12)


@on_cpu
def test_long_compilation_runs_on_another_thread(cheap_compiles, monkeypatch):
    threads, compile = [], Program._compile

    def noting(*arguments, **options):
        jitted = compile(*arguments, **options)
        return lambda *values: threads.append(threading.current_thread()) or jitted(*values)

    monkeypatch.setattr(Program, "_compile", noting)
    monkeypatch.setattr(background, "MIN_PRICE", 0)
    x, before = large(2**16), at.stats().program_runs
    expected = x.numpy()
    for _ in range(30):
        expected = np.sin(expected) * 0.5 + expected
    for _ in range(1000):
        np.testing.assert_allclose(chain(x, 30).numpy(), expected, rtol=1e-4)
        if at.stats().program_runs > before + 1:
            break
    assert threads[0] is not threading.main_thread() and threads[1] is threading.main_thread()


@on_cpu
def test_loops_of_several_lengths_pay_for_their_program_together(cheap_compiles):
    def runs_until_compiled(size, lengths):
        x, before = large(size), at.stats().compilations
        for number, trips in zip(range(1000), itertools.cycle(lengths)):
            chain(x, trips).numpy()
            if at.stats().compilations > before:
                return number

    alone, together = runs_until_compiled(3, [120]), runs_until_compiled(4, [119, 120, 121])
    assert together < 1.5 * alone + 6  # Each length comes twice before its savings count.


@on_cpu
@pytest.mark.skipif(not at.stats().native, reason="Without native kernels, a program is quicker.")
def test_log_of_many_small_ops_never_compiles(cheap_compiles):
    x, slope = at.asarray(DATA[:11]), at.grad(lambda x: at.sum(chain(x, 100)))
    assert growth("compilations", (slope(x).numpy() for _ in range(1000))) == 0


@on_cpu
@pytest.mark.parametrize("touch", [lambda u, t: u[t], lambda u, t: u.at[t].add(1.0)[t, :2]])
def test_part_of_a_large_array_is_priced_as_that_part(cheap_compiles, touch):
    u = at.asarray(np.ones((2**14, 16), np.float32))

    def step(t):
        assert touch(u, t).numpy()[0] >= 1

    assert growth("compilations", map(step, range(1000))) == 0


@on_cpu
def test_log_that_a_program_would_not_speed_up_never_compiles(cheap_compiles):
    x = at.asarray(DATA[0])
    assert growth("compilations", ((x * x + x).numpy() for _ in range(5000))) == 0


@on_cpu
@pytest.mark.skipif(not at.stats().native, reason="Without native kernels, a program is quicker.")
def test_update_that_memory_bounds_gets_no_long_compilation(cheap_compiles, monkeypatch):
    monkeypatch.setattr(background, "MIN_PRICE", 0)
    w, gradient = at.Variable(np.zeros(2**17, np.float32)), at.ones(2**17)
    optimizer = at.Optimizer(optax.adam(0.01), w)

    def step(_):
        optimizer.apply(gradient)
        at.sync()

    assert growth("compilations", map(step, range(300))) == 0
    np.testing.assert_allclose(w.numpy(), -3, 1e-4)


def test_function_that_assigns_compiles_at_once_unless_it_keeps_being_traced():
    total, inputs = at.Variable(0.0), [at.abs(large(2**19 + n)) % 1 for n in range(1, 8)]
    at.sync()
    accumulate = at.function(lambda x: total.assign_add(at.mean(at.sin(x))))
    with pytest.warns(UserWarning, match="was traced"):
        runs = [growth("program_runs", map(accumulate, [x])) for x in inputs]
    assert runs[:4] == [1] * 4 and (jax.default_backend() != "cpu" or runs[4:] == [0] * 3)
    assert total.item() == pytest.approx(sum(np.sin(x.numpy()).mean() for x in inputs), rel=1e-5)


@on_cpu
def test_small_function_that_assigns_is_never_compiled(cheap_compiles):
    """Its rounding must not depend on how often it was called, and compiling would gain little."""
    total = at.Variable(0.0)
    count = at.function(
        lambda: total.assign_add(chain(total * 0.0, 2 + 200 * at.stats().native) + 1)
    )
    assert growth("compilations", (count() for _ in range(2000))) == 0 and total.item() == 2000


def test_program_with_too_many_arrays_is_cut(compiled, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_PROGRAM_ARRAYS", 16)
    rows = [at.asarray(row) for row in DATA[:24]]
    results = [at.exp(x) if i % 3 else at.cos(x) for i, x in enumerate(rows)]
    assert growth("program_runs", (at.sync() for _ in range(1))) == 3
    for i, result in enumerate(results):
        np.testing.assert_allclose(result, (np.exp if i % 3 else np.cos)(DATA[i]), rtol=1e-6)


def test_modes_do_not_share_a_log():
    x, before = at.asarray(DATA[:5]), at.stats()
    first = at.sin(x)
    with at.execution_mode("compiled"):
        second = at.cos(x)
    after = at.stats()
    assert (after.pending_ops, after.program_runs) == (0, before.program_runs + 1)
    np.testing.assert_allclose(first**2 + second**2, 1, rtol=1e-6)


RERUN = """
import hashlib, numpy as np, autotape as at
from autotape.backends import background, costs
costs.of_compiling, background.MIN_PRICE = lambda graph: 30_000.0, 0
w, digest = at.Variable(np.linspace(0, 1, 2**18)), hashlib.sha256()
for step in range(60):
    with at.Tape() as tape:
        y = w
        for _ in range(17 + step % 3):
            y = at.tanh(y) * 1.01 + w * 0.01
    w.assign_sub(0.001 * tape.gradient(y, w))
    digest.update(w.numpy().tobytes())
print(digest.hexdigest(), at.stats().interpreted_ops, at.stats().program_runs)
"""


def test_rerun_of_a_script_switches_at_the_same_step_and_gives_the_same_bits():
    root = pathlib.Path(__file__).parents[2]
    command = [sys.executable, "-c", RERUN]
    first, second = (subprocess.check_output(command, cwd=root, text=True) for _ in range(2))
    assert first == second and int(first.split()[-1]) > 0
