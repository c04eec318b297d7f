"""Passes that do not depend on each other become separate programs, to hold less memory."""

import jax
import numpy as np
import pytest

import autotape as at
from autotape.backends import pieces
from autotape.backends.interface import counts

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU's is cut.")
BATCHES = np.random.default_rng(0).normal(size=(3, 256, 4)).astype(np.float32)


@pytest.mark.parametrize("is_chained", [False, True])
def test_micro_batches_run_one_at_a_time(is_chained, monkeypatch):
    monkeypatch.setattr(pieces, "MIN_PASS_BYTES", BATCHES[0].nbytes)
    w, total = at.Variable(np.eye(4, dtype=np.float32)), at.Variable(at.zeros((4, 4)))
    at.sync()

    def step(batches):
        for x in batches:
            with at.Tape() as tape:
                y = at.tanh(at.tanh(at.tanh(x @ w) @ w) @ w)
                loss = at.sum(y * y)
            (w if is_chained else total).assign_add(1e-3 * tape.gradient(loss, w))

    with at.execution_mode("compiled"):
        before = counts["program_runs"]
        at.function(step)(list(BATCHES))
        at.sync()
    assert counts["program_runs"] - before == (1 if is_chained else len(BATCHES))
    if not is_chained:

        def loss(w):
            return np.sum(np.tanh(np.tanh(np.tanh(BATCHES @ w) @ w) @ w) ** 2)

        nudges = 1e-6 * np.eye(16).reshape(16, 4, 4)
        slopes = [(loss(np.eye(4) + d) - loss(np.eye(4) - d)) / 2e-6 for d in nudges]
        np.testing.assert_allclose(total.numpy().ravel(), 1e-3 * np.array(slopes), atol=1e-5)
