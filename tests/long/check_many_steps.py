"""A long training loop keeps memory flat with the cycle collector off.

It takes minutes, so pytest collects this file only when given its path. AUTOTAPE_LONG_STEPS sets
the number of steps.
"""

import gc
import os
import sys

import numpy as np
import pytest

import autotape as at
from benchmarks.resident import resident_mib

STEPS = int(os.environ.get("AUTOTAPE_LONG_STEPS", 100_000))
PARTS = 10
TRUTH = np.array([1.0, -2.0, 0.5], np.float32)


@pytest.fixture(autouse=True)
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("reads", [True, False], ids=["reading", "silent"])
@pytest.mark.parametrize("mode", ["deferred", "compiled", "traced", "eager"])
def test_memory_is_flat(mode, reads):
    w, rng = at.Variable(np.zeros(3, np.float32)), np.random.default_rng(0)

    def step(x, y, rate):
        with at.Tape() as tape:
            error = x @ w - y
            loss = at.sum(error * error)
        w.assign_sub(rate * tape.gradient(loss, w))
        return loss

    run = at.function(step) if mode == "traced" else step
    resident, objects = [], []
    with at.execution_mode("deferred" if mode == "traced" else mode):
        for _ in range(PARTS):
            for _ in range(STEPS // PARTS):
                x = rng.standard_normal((8, 3), np.float32)
                loss = run(x, x @ TRUTH, rng.uniform(0.005, 0.01))
                if reads:
                    loss.item()
            resident.append(resident_mib())
            objects.append(sys.getallocatedblocks())
    grown = resident[-1] - resident[0], objects[-1] - objects[0]
    print(f"{mode}, reads={reads}: {grown[0]:+.1f} MiB, {grown[1]:+} objects after the first tenth")
    np.testing.assert_allclose(w.numpy(), TRUTH, atol=1e-4)
    # One object leaked in each step would be 90,000.
    assert grown[0] < 4 and grown[1] < 1000
