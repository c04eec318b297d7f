"""Kernels that fail, or are interrupted, while they run."""

from unittest import mock

import jax
import numpy as np
import pytest

import autotape as at
from autotape import errors
from autotape.backends.interpreter import backend
from autotape.backends.platforms import can_interpret
from autotape.runtime import log


def _refuse_negative(x):
    if x < 0:
        raise ValueError("negative input")
    return np.asarray(x)


@at.define_op("Fragile")
def fragile(x):
    return jax.pure_callback(_refuse_negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def test_eager_failure_raises_at_the_call():
    with at.execution_mode("eager"), pytest.raises(errors.InternalError, match="Fragile"):
        fragile(-1.0)


@pytest.mark.parametrize("compiled", [False, True])
def test_failure_names_the_op_and_spares_unrelated_values(compiled):
    def step(value):
        w.assign_add(1.0)
        return fragile(at.asarray(value)) * 2.0, w * 3.0

    with at.execution_mode("compiled" if compiled else "deferred"):
        w, runs = at.Variable(0.0), at.stats().program_runs
        for _ in range(3 * compiled):
            results = step(1.0)
            assert results[0].item() == 2
        assert at.stats().program_runs > runs or not compiled
        failed, unrelated = step(-1.0)
        for use in (failed.item, failed.item, lambda: failed + 1.0):
            with pytest.raises(errors.InternalError, match="Fragile"):
                use()
        assert (w.item(), unrelated.item()) == ((4, 12) if compiled else (1, 3))
        assert step(1.0)[0].item() == 2


def test_failed_update_raises_and_leaves_the_old_value(execution):
    w = at.Variable(5.0)
    with pytest.raises(errors.InternalError, match="Fragile"):
        w.assign_add(fragile(-1.0))
        at.sync()
    assert w.item() == 5


def interrupt(*_):
    raise KeyboardInterrupt


def test_interpreted_run_that_is_interrupted_halfway_can_be_resumed():
    if not can_interpret():
        pytest.skip("It is about the CPU backend.")
    doubled = at.define_op("Doubled", lambda x: x + x)  # A user's op always runs in Python.
    with at.execution_mode("deferred"):
        w = at.Variable(1.0).assign_add(1.0)
        y = doubled(w) + 1
        with mock.patch.object(backend, "_run_instruction", interrupt):
            with pytest.raises(KeyboardInterrupt):
                y.item()
        assert (w.item(), y.item()) == (2, 5)


def test_interrupted_run_can_be_resumed():
    with at.execution_mode("compiled"):  # A small log would not go to the policy otherwise.
        w = at.Variable(1.0).assign_add(1.0)
        y = w + 1
        with mock.patch.object(log, "run_graph", interrupt), pytest.raises(KeyboardInterrupt):
            y.item()
        assert (w.item(), y.item()) == (2, 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: at.ones((2**40, 2**40)),
        lambda: at.zeros((0, 2**40, 2**40)),
        lambda: at.eye(2**31 - 1),
        lambda: at.broadcast_to(1.0, (2**32, 1)) + at.broadcast_to(1.0, (2**32,)),
        lambda: at.tile(at.ones((2, 2)), (2**35, 2**35)),
    ],
)
def test_a_size_that_overflows_raises_at_the_call(make):
    with at.execution_mode("deferred"), pytest.raises(at.errors.ResourceExhaustedError):
        make()
