"""A trace is reused only while the function would do the same again."""

import gc
import random
import threading
import typing
import weakref

import jax
import numpy as np
import optax
import pytest

import autotape as at
from autotape import errors

RATE = 1.0
WRAPS = [at.function, at.lift, at.define_op("Guarded")]


@pytest.mark.parametrize("wrap", WRAPS)
def test_globals_closure_variables_and_arrays(wrap, monkeypatch):
    scale, table = 1.0, np.ones(3, np.float32)
    f = wrap(lambda x: x * RATE * scale * float(table.sum()))
    assert f(1.0) == 3
    monkeypatch.setitem(globals(), "RATE", 2.0)
    assert f(1.0) == 6
    scale = 5.0
    assert f(1.0) == 30
    table[2] = 2
    assert f(1.0) == 40


@pytest.mark.parametrize("wrap", WRAPS)
def test_draws_on_the_host_are_made_on_every_call(wrap):
    rng = np.random.default_rng(0)
    for noisy in (
        lambda x: x + rng.normal(),
        lambda x: x + np.random.rand(),
        lambda x: x + random.random(),
        lambda x: x + np.random.default_rng().normal(),
    ):
        f = wrap(noisy)
        assert f(0.0) != f(0.0)


def test_a_traced_loop_refuses_draws_on_the_host():
    rng = np.random.default_rng(0)
    with pytest.raises(errors.FailedPreconditionError, match="at.random"):
        at.function(lambda x: at.scan(lambda c, _: (c + rng.normal(), c), x, length=2))(0.0)


class Layer(at.Module):
    training = True

    def __init__(self, w):
        self.w = at.Variable(w)

    def __call__(self, x):
        return self.w * x * (2 if self.training else 1)


def test_a_flag_that_goes_back_and_forth_has_a_trace_for_each_value():
    model, traces = Layer(1.0), []
    f = at.function(lambda x: traces.append(1) or model(x))
    for model.training in (True, False, True, False):  # noqa: B020
        assert f(1.0) == (2 if model.training else 1)
    assert len(traces) == 2


def test_a_sweep_trains_each_model_at_the_present_rate_and_frees_the_last():
    @at.function
    def step():
        optimizer.apply(at.grad(lambda m: m(1.0))(model))

    config, models = {}, []
    for start in (1.0, 2.0):
        model = Layer(start)
        optimizer = at.Optimizer(optax.sgd(lambda _: config["rate"]), model)
        models.append(weakref.ref(model))
        for config["rate"] in (0.25, 0.125):
            step()
        assert model.w == start - 2 * 0.375
    gc.collect()
    assert models[0]() is None


def test_what_does_not_bear_on_the_result_does_not_trace_again():
    class Trainer:
        def __init__(self):
            self.settings, self.losses, self.calls = {"rate": 0.5, "epoch": 0}, [], 0

        @at.function
        def step(self, x):
            nonlocal traces
            traces += 1
            self.calls += 1
            return x * self.settings["rate"]

    trainer, traces = Trainer(), 0
    for epoch in range(3):
        trainer.settings.update(epoch=epoch, rate=float("0.5"))
        trainer.losses.append(trainer.step(1.0))
    assert traces == trainer.calls == 1


def test_state_that_the_function_changes_and_uses_is_never_stale():
    count, batches = 0, iter([1.0, 2.0, 3.0])

    def counting(x):
        nonlocal count
        count += 1
        return x * count

    for f in map(at.function, (counting, lambda x: x * next(batches))):
        assert [f(1.0).item() for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("wrap", [at.function, at.lift])
def test_attributes_of_arguments_and_arguments_like_arrays(wrap):
    class Options:
        rate = 1.0

    class Batch:
        data = np.ones(2, np.float32)

        def __array__(self, dtype=None, copy=None):
            return self.data

    f, options, batch = wrap(lambda x, options: x.sum() * options.rate), Options(), Batch()
    assert f(batch, options) == 2
    options.rate, batch.data = 2.0, batch.data * 3
    assert f(batch, options) == 12


@pytest.mark.parametrize("wrap", [at.function, at.lift])
def test_globals_that_the_methods_of_a_nest_read(wrap, monkeypatch):
    class Weights(typing.NamedTuple):
        w: float

        def scaled(self):
            return self.w * RATE

    f = wrap(lambda weights: weights.scaled())
    assert f(Weights(3.0)) == 3
    monkeypatch.setitem(globals(), "RATE", 2.0)
    assert f(Weights(3.0)) == 6


def test_dropped_lifted_functions_and_registries_are_freed():
    def used():
        data, registry = np.ones(3, np.float32), at.GradientRegistry(parent=at.default_registry)
        f = at.lift(lambda x: (x * data).sum())
        assert at.grad(f, registry=registry)(1.0) == 3
        assert at.jvp(at.sin, 0.0, 1.0, registry=registry)[1] == 1
        return weakref.ref(data), weakref.ref(registry)

    references = used()
    gc.collect()
    assert [each() for each in references] == [None, None]


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_threads_never_share_a_draw(wrap, monkeypatch):
    rng, draws = at.random.default_rng(0), []
    draw, store = wrap(lambda: rng.random(2)), at.Variable._store
    draw()

    def store_after_a_pause(variable, tensor):
        threading.Event().wait(0.005)
        store(variable, tensor)

    monkeypatch.setattr(at.Variable, "_store", store_after_a_pause)
    threads = [threading.Thread(target=lambda: draws.append(draw().tolist())) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(set(map(tuple, draws))) == 4


def test_a_generator_under_jax_jit_is_refused():
    rng = at.random.default_rng(0)
    with pytest.raises(errors.FailedPreconditionError, match="at.function"):
        jax.jit(lambda x: x + rng.normal().jax())(0.0)
