"""At the switch both tiers run, and a program that changes the results is left unused."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape.backends import costs
from autotape.backends.agreement import disagreement

ONES = np.ones(1000, np.float32)


def with_first(value, x=ONES):
    return np.concatenate([np.array([value], x.dtype), x[1:]])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (ONES, with_first(np.nan)),
        (with_first(np.inf), ONES),
        (with_first(np.inf), with_first(-np.inf)),
        (ONES, -ONES),
        (np.int32(1), np.int32(2)),
    ],
)
def test_more_than_rounding_is_a_disagreement(a, b):
    assert disagreement([a], [b])


def test_rounding_is_none():
    half = with_first(np.nan).astype(jnp.bfloat16)
    pairs = [(ONES, ONES + 1e-5), (ONES * 1e-8, ONES * -1e-8), (ONES > 0, with_first(0) > 0)]
    pairs += [(half, half), (ONES[:0], ONES[:0]), (ONES * 1j, ONES * 1j), (2.0, 2.0)]
    assert disagreement(*zip(*pairs, strict=True)) is None


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU interprets.")
@pytest.mark.parametrize(("low", "switches"), [(-90.0, False), (-9.0, True)])
def test_a_step_that_needs_subnormal_numbers_stays_interpreted(monkeypatch, low, switches):
    monkeypatch.setattr(costs, "of_compiling", lambda graph: 2000.0)
    with at.execution_mode("deferred"):
        x = at.asarray(with_first(low, np.zeros(200_000 + switches, np.float32)))
        before = at.stats().program_runs
        for _ in range(30):
            first = at.log(at.exp(x + 1.0) * 2).numpy()[0]
            assert first == pytest.approx(math.log(2) + low + 1, rel=1e-4)
        runs = at.stats().program_runs - before
    assert runs > 1 if switches else runs == 1


def test_a_lifted_callback_does_not_run_twice_at_the_switch(monkeypatch):
    monkeypatch.setattr(costs, "of_compiling", lambda graph: 20000.0)
    calls = []

    def on_host(x):
        calls.append(x)
        return x

    f = at.lift(lambda x: jax.pure_callback(on_host, jax.ShapeDtypeStruct(x.shape, x.dtype), x))
    x = at.asarray(np.ones(100_000, np.float32))
    at.testing.run_model(f, [x], "interpreted")  # The tiers are compared only if it has a kernel.
    runs = at.stats().program_runs
    for step in range(2, 100):
        y = f(x)
        for _ in range(20):
            y = y * 0.5 + x
        assert y.numpy()[0] > 1 and len(calls) == step
    assert at.stats().program_runs > runs
