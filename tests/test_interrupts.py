"""A KeyboardInterrupt at any line leaves the engine usable, and each Variable old or new."""

import itertools
import sys
import weakref

import jax
import numpy as np
import pytest

import autotape as at
from autotape import core
from autotape.backends import policy
from autotape.backends.reuse import MIN_BYTES
from autotape.backends.xla.program import RUNS_BEFORE_REUSE
from autotape.ir.settings import current_settings
from tests.faults import engine_state, interruptions

RATE = 2.0**-4


class Training:
    """Descends `(sum(w * w) + b * b) / 2`, so each step multiplies both by `1 - RATE`."""

    def __init__(self, size=3, trips=0, wrap=lambda f: f):
        self.w, self.b = at.Variable(np.ones(size, np.float32)), at.Variable(1.0)
        self.trips = trips
        self.update = wrap(self.plain_update)

    def plain_update(self):
        with at.Tape() as tape:
            x = self.w
            for _ in range(self.trips):
                x = (x * 4.0 - x * 2.0) / 2.0
            loss = (at.sum(x * x) + self.b * self.b) * 0.5
        dw, db = tape.gradient(loss, [self.w, self.b])
        self.w.assign_sub(RATE * dw)
        self.b.assign_sub(RATE * db)

    def step(self):
        self.update()
        at.sync()

    def restart(self):
        self.w.assign(np.ones(self.w.shape, np.float32))
        self.b.assign(1.0)

    def steps_taken(self):
        """For each Variable, the number of steps that all its elements have had."""
        counts = [np.log(v.numpy()) / np.log(1 - RATE) for v in (self.w, self.b)]
        whole = [round(float(count.flat[0])) for count in counts]
        assert all(abs(c - n).max() < 1e-3 for c, n in zip(counts, whole, strict=True))
        return np.array(whole)


def check_steps(model, prepare=lambda: None, steps_before=0, stride=1, at_least=100):
    def start():
        model.restart()
        prepare()

    rest, seen = engine_state(), []
    for number, interrupt in enumerate(interruptions(model.step, start, stride)):
        assert engine_state() == rest, interrupt
        more = number % 2  # Or else the next step joins whatever was left pending.
        if not more:
            model.step()
        taken = model.steps_taken() - steps_before - (not more)
        assert set(taken) <= {0, 1}, interrupt
        if more:
            model.step()
            assert (model.steps_taken() == steps_before + taken + 1).all(), interrupt
        seen.append(tuple(taken))
    assert len(seen) >= at_least and {(0, 0), (1, 1)} <= set(seen)


def warmed(model, steps=3):
    for _ in range(steps):
        model.step()
    return model


@pytest.fixture(autouse=True)
def compiled():
    with at.execution_mode("compiled"):
        yield


def test_eager_step():
    with at.execution_mode("eager"):
        check_steps(warmed(Training()), stride=2)


def test_step_that_is_interpreted_and_traces_its_rules(monkeypatch):
    monkeypatch.setattr(policy._accounts, "get", lambda _: None)
    monkeypatch.setattr(core.hooks, "runs_before_tracing", 0)
    runs = at.stats().program_runs
    with at.execution_mode("deferred"):
        check_steps(warmed(Training()), prepare=at.default_registry._plans.clear, stride=3)
    assert at.stats().program_runs == runs


def test_compiled_step():
    model = warmed(Training())
    runs = at.stats().program_runs
    check_steps(model)
    assert at.stats().program_runs > runs + 200


def test_step_whose_loop_is_being_rolled(monkeypatch):
    monkeypatch.setattr(policy._accounts, "get", lambda _: None)
    rolled, roll = [], policy.roll
    monkeypatch.setattr(policy, "roll", lambda graph: rolled.append(roll(graph)) or rolled[-1])
    model = warmed(Training(trips=16))
    assert rolled[-1] is not None
    check_steps(model, stride=13, at_least=40)


def test_step_that_updates_in_place():
    model = Training(size=MIN_BYTES // 4)
    warmed(model, RUNS_BEFORE_REUSE + 5)
    before = model.w._tensor._value.unsafe_buffer_pointer()
    model.step()
    assert model.w._tensor._value.unsafe_buffer_pointer() == before
    check_steps(model, prepare=lambda: warmed(model, 1), steps_before=1)


def test_interrupt_that_arrives_while_a_program_overwrites_a_variable():
    """Python handles a signal in the first frame that runs after the program, even one of JAX's."""
    model, interrupted, steps = Training(size=MIN_BYTES // 4 + 1), 0, RUNS_BEFORE_REUSE + 8
    model.step()  # Its first value is a NumPy array.

    def interrupt_once_overwritten(*_):
        if old() is not None and old().is_deleted():
            raise KeyboardInterrupt

    for _ in range(steps):
        old = weakref.ref(model.w._tensor._value)
        model.update()
        try:
            sys.setprofile(interrupt_once_overwritten)
            at.sync()
        except KeyboardInterrupt:
            interrupted += 1
        finally:
            sys.setprofile(None)
        at.sync()
    assert interrupted and set(model.steps_taken()) == {steps + 1}


def test_failed_update_after_an_interrupted_one_in_place_keeps_a_value():
    def refuse(x):
        raise RuntimeError

    refused = at.define_op("Refused", lambda x: jax.pure_callback(refuse, x, x))
    model = warmed(Training(size=MIN_BYTES // 4), RUNS_BEFORE_REUSE + 5)

    def log_a_step():
        model.restart()
        model.step()
        model.update()

    for interrupt in interruptions(at.sync, log_a_step, stride=2):
        with pytest.raises(at.errors.InternalError, match="Refused"):
            model.w.assign(refused(model.w))
            at.sync()
        assert set(model.steps_taken()) <= {1, 2}, interrupt


def test_call_of_a_traced_function():
    check_steps(warmed(Training(wrap=at.function)), at_least=80)


@pytest.mark.filterwarnings("ignore:.*was traced")
def test_tracing_of_a_function():
    model = warmed(Training(wrap=at.function))
    check_steps(model, prepare=model.update._traces._known._entries.clear, stride=3)


def test_persistent_tape_gives_the_gradient_when_asked_again(execution):
    x = at.asarray(3.0)
    with at.Tape(persistent=True) as tape:
        tape.watch(x)
        y = x * x * x
    tape.gradient(y, x).item()
    results = [
        tape.gradient(y, x).item() for _ in interruptions(lambda: tape.gradient(y, x).item())
    ]
    lines = 5 if core.IS_NATIVE and execution == "deferred" else 50  # Its sweep has no lines.
    assert len(results) > lines and set(results) == {27}


def test_every_context_manager():
    x = at.asarray(3.0)

    def nested():
        with jax.enable_x64(True):
            pending = x * x
        pending.item()
        with at.execution_mode("eager"), at.log_compiles(), at.ForwardAccumulator(x, 1.0):
            with at.Tape() as tape, tape.stop_recording(), at.detect_anomalies():
                pass
        at.vmap(at.negative)(at.asarray([1.0, 2.0]))

    nested()
    rest, count = engine_state(), itertools.count()
    for interrupt in interruptions(nested):
        assert engine_state() == rest, interrupt
        assert at.grad(lambda x: x * x)(x).item() == 6, interrupt
        next(count)
    assert next(count) > 200


def test_tape_records_again_after_an_interrupted_pause():
    w = at.Variable(3.0)
    with at.Tape(persistent=True) as tape:

        def pause():
            with tape.stop_recording():
                pass

        squares = [w * w for _ in interruptions(pause)]
    assert len(squares) > 20 and {tape.gradient(y, w).item() for y in squares} == {6}


def test_interrupt_just_after_x64_is_turned_on_for_new_settings(monkeypatch):
    enable, settings = jax.enable_x64, current_settings()

    def interrupted(value):
        if value:
            enable(True).__enter__()
            raise KeyboardInterrupt
        return enable(value)

    monkeypatch.setattr(jax, "enable_x64", interrupted)
    with enable(False):
        with pytest.raises(KeyboardInterrupt):
            settings.with_precision(True, None)
        assert not enable.value
