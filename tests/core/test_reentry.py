"""The core stays sound when Python raises, or calls back into it, in the middle of its work."""

import collections
import contextlib
import gc
import itertools
import signal
import sys
import threading
import time

import jax
import numpy as np
import pytest

import autotape as at
from autotape import core
from autotape.gradients import backward
from autotape.runtime.state import local
from tests.core.leaks import leaves_no_steps
from tests.core.programs import new_registry, sin_and_cos
from tests.faults import engine_state, interruptions

pytestmark = pytest.mark.usefixtures("interpreted")

HOOKS = "new_call freeze current_settings to_tensor apply_call run_form to_host user_site".split()
HOOKS += ["notify", "plan_for", "jax_trace"] if core.IS_NATIVE else []
RULES = ["terms", "add", "narrowed"] + (["template"] if core.IS_NATIVE else [])


def step(registry):
    """Reaches every hook."""
    with jax.default_matmul_precision("bfloat16"):  # The core then has to ask for the settings.
        at.ones(2) @ at.ones(2)
    w = at.Variable(np.full(300, 0.5, np.float32))
    with at.Tape(registry=registry) as tape:
        y = at.cumsum(w[:4] * np.float32([1, 2, 3, 4])) * True
        y = at.nn.leaky_relu(y.astype(at.float16).astype(at.float32)) + sin_and_cos(w[:4])[0]
        at.sum(y).item(), (lambda: at.sum(y).item())()  # From two functions
        z = (w * w).at[1].set(y[3])
        loss = at.sum(at.cos(z)[:4] * y) + at.var(y, correction=0.5)
    return tape.gradient(loss, w).numpy()[:4]


@contextlib.contextmanager
def before_each_call(name, action):
    """Of a hook, or of one of the methods that the sweep calls."""
    owner = core.hooks if name in HOOKS else backward.BackwardPass
    stored = getattr(owner, name) if owner is core.hooks else vars(owner)[name]
    function = getattr(owner, name)

    def wrapper(*args):
        action()
        return function(*args)

    setattr(owner, name, staticmethod(wrapper) if type(stored) is staticmethod else wrapper)
    try:
        yield
    finally:
        setattr(owner, name, stored)


def at_each_call(name, action):
    """Yields a cold step's gradient, or None if it is interrupted, for each call that it makes."""
    for number in itertools.count():
        calls, gradient = itertools.count(), None
        core.hooks.current_settings().calls.clear()

        def visit(calls=calls, number=number):
            if next(calls) == number:
                action()

        with before_each_call(name, visit), contextlib.suppress(KeyboardInterrupt):
            gradient = step(new_registry())
        if next(calls) <= number or number == 12:
            assert number, f"The step does not reach {name}."
            return
        yield gradient


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", HOOKS + RULES)
def test_an_interrupt_from_each_hook_leaves_nothing_behind(name, monkeypatch):
    monkeypatch.setattr(core.hooks, "runs_before_tracing", 0 if name == "template" else 1)
    expected, rest = step(new_registry()), engine_state()
    with leaves_no_steps():
        for gradient in at_each_call(name, interrupt):
            assert gradient is None and engine_state() == rest
        np.testing.assert_allclose(step(new_registry()), expected, rtol=1e-6)


@pytest.mark.parametrize("name", HOOKS + RULES)
def test_a_finalizer_may_run_the_log_from_each_hook(name, monkeypatch):
    monkeypatch.setattr(core.hooks, "runs_before_tracing", 0 if name == "template" else 1)
    expected = step(new_registry())
    with leaves_no_steps():
        for gradient in at_each_call(name, at.sync):
            np.testing.assert_allclose(gradient, expected, rtol=1e-6)


@pytest.mark.parametrize("function", [at.add, at.logaddexp, lambda *x: at.concat(x), at.kron])
def test_a_step_keeps_its_operands_while_a_finalizer_runs_it_again(function):
    def compute():
        return function(at.asarray(jax_row), at.ones(300) * 2.0)

    jax_row, calls = at.ones(300).jax(), itertools.count()
    expected = compute().numpy()
    with leaves_no_steps(), before_each_call("to_host", lambda: next(calls) or at.sync()):
        np.testing.assert_array_equal(compute().numpy(), expected)
    assert next(calls)


class Finalizer:
    """Garbage that calls `action` at each run of the cycle collector, until `stop` has an item."""

    def __init__(self, action, stop):
        self.action, self.stop, self.cycle = action, stop, self

    def __del__(self):
        if not self.stop:
            self.action()
            Finalizer(self.action, self.stop)


@contextlib.contextmanager
def collecting_often(action, threshold=1):
    before, stop = gc.get_threshold(), []
    gc.collect(0)
    Finalizer(action, stop)
    gc.set_threshold(threshold, 10**9, 10**9)
    try:
        yield
    finally:
        stop.append(True)
        gc.set_threshold(*before)


def test_a_finalizer_may_run_the_log_while_it_is_exported():
    x, log = at.ones(3), local.state.log
    for delay in (0, 2, 30, 300):
        runs, y = itertools.count(), x
        for _ in range(3000):  # More tuples than Python keeps spare
            y = y + x
        with collecting_often(lambda runs=runs, delay=delay: next(runs) == delay and log.flush()):
            log.export()
        assert y[0].item() == 3001


def test_a_finalizer_may_reset_a_tape_while_its_saved_values_are_read():
    x = at.asarray(3.0)
    for delay in range(12):
        with at.Tape() as tape:
            tape.watch(x)
            y = (x + 1.0) / (x + 2.0)
        node, runs = tape._recording.node_of(y), itertools.count()
        expected = [each.item() for each in node.saved]
        with collecting_often(
            lambda runs=runs, at=delay, tape=tape: next(runs) == at and tape.reset()
        ):
            reads = [node.saved for _ in range(10)]
        assert all([each.item() for each in saved] in ([], expected) for saved in reads)


def test_a_tape_that_a_finalizer_brought_back_can_be_used_and_dropped():
    class Keeper:
        def __del__(self):
            kept.append(self.tape)

    kept, keeper, x = [], Keeper(), at.asarray(3.0)
    keeper.tape, keeper.cycle = at.Tape(persistent=True), keeper
    del keeper
    gc.collect()
    with kept.pop() as tape:
        tape.watch(x)
        y = x * x
    assert tape.gradient(y, x).item() == 6
    del tape
    gc.collect()
    others = [at.Tape() for _ in range(50)]  # One of them may take over its memory.
    for other in others:
        other.watch(x)
    del y
    assert all(len(other._recording.skeleton().keys()) == 1 for other in others)


def test_a_write_that_was_interrupted_halfway_is_never_compiled():
    run_form = core.hooks.run_form

    def write_and_interrupt(call, arguments, may_overwrite):
        result = run_form(call, arguments, may_overwrite)
        return interrupt() if may_overwrite else result

    x = (at.zeros(1000) + 1.0).at[np.array([0, 1])].max(5.0)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(core.hooks, "run_form", write_and_interrupt)
        at.sync()
    assert local.state.log.export()[0] == ()
    with pytest.raises(at.errors.InternalError, match="interrupted"):
        x.numpy()


@pytest.mark.skipif(core.IS_NATIVE, reason="The compiled core has no lines to interrupt.")
def test_the_tests_of_interrupts_reach_the_lines_of_the_reference():
    x = at.Variable(3.0)

    def gradient():
        with at.Tape() as tape:
            y = x * x
        return tape.gradient(y, x).item()

    places = [str(interrupt) for interrupt in interruptions(gradient, stride=3)]
    for name in "calls steps streams tapes reverse".split():
        assert any(f"{name}.py" in place for place in places if "reference" in place), name
    assert gradient() == 6


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="It needs a POSIX timer.")
def test_signals_at_arbitrary_moments_leave_the_gradients_right(monkeypatch):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("Only the main thread handles signals.")
    # Python discards an interrupt in a finalizer, but pytest would keep it, and with it the tape.
    discarded = set()
    monkeypatch.setattr(sys, "unraisablehook", lambda report: discarded.add(report.exc_type))
    length, count = (2000, 60) if core.IS_NATIVE else (30, 40)
    x, outcomes = at.Variable(np.ones(200, np.float32)), collections.Counter()

    def long_step(kept):
        with at.Tape(persistent=True) as tape:
            y = x * 1.0
            for i in range(length):
                y = y.at[i % 4].add(x[5]) * 1.0
        kept += [tape, y]
        kept.append(tape.gradient(y, x))
        return kept[2][5].item()

    def interrupted_step(delay):
        kept = []
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            long_step(kept)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            outcomes[len(kept)] += 1
        # What was interrupted goes on from where it was.
        if len(kept) == 2:
            kept.append(kept[0].gradient(kept[1], x))
        assert (kept[2][5].item() if kept else long_step(kept)) == length + 1

    long_step([])
    start = time.perf_counter()
    long_step([])
    delays = np.random.default_rng(0).uniform(1e-5, time.perf_counter() - start, count)
    previous, rest = signal.signal(signal.SIGALRM, signal.default_int_handler), engine_state()
    try:
        with leaves_no_steps():
            for delay in delays:
                interrupted_step(delay)
                assert engine_state() == rest
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert outcomes and discarded <= {KeyboardInterrupt}
