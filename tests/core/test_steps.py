"""What either core must do with steps: free them, share them, and keep them out of the way."""

import gc
import threading
import tracemalloc
import weakref

import jax
import numpy as np
import pytest

import autotape as at
import autotape.numpy
from autotape import core
from autotape.backends.failure import Failure
from autotape.ir.settings import current_settings
from autotape.runtime.state import local
from tests.core.leaks import leaves_no_steps
from tests.core.programs import Run, new_registry

pytestmark = pytest.mark.usefixtures("interpreted")


def step(x, persistent=False):
    with at.Tape(persistent) as outer, at.Tape() as tape:
        outer.watch(x), tape.watch(x)
        y = at.sum(at.identity_n([at.exp(x), x])[0][1:] * x[0])
        gradient = tape.gradient(y, x)
    return outer.gradient(gradient, x)


def drop_pending_work():
    step(at.ones(3), persistent=True)


def random_programs():
    for seed in range(6):
        Run(seed, (3, 4), new_registry()).outcome()


def trace():
    at.function(step)(at.ones(3)).numpy()


def trace_that_raises():
    with pytest.raises(ZeroDivisionError):
        at.function(lambda x: [step(x), 1 / 0])(at.ones(3))


def rule_that_raises():
    x = at.ones(3)
    with at.Tape() as tape:
        tape.watch(x)
        y = x * x
        tape.record_operation([x], [y], lambda g: 1 / 0)
        z = at.sin(y) * x
    with pytest.raises(ZeroDivisionError):
        tape.gradient(z, x)


def kernel_that_fails():
    with pytest.MonkeyPatch.context() as patch, pytest.raises(at.errors.InternalError):
        patch.setattr(core.hooks, "run_form", lambda call, *_: Failure(call, RuntimeError()))
        step(at.cumsum(at.ones(3))).numpy()


def threads():
    shared, results = at.ones(40_000) * 2.0, []
    workers = [threading.Thread(target=lambda: results.append(step(shared))) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    # The threads have ended with their logs pending. One is never run.
    assert len({result[1].item() for result in results[1:]}) == 1


@pytest.mark.parametrize(
    "action",
    [
        drop_pending_work,
        random_programs,
        trace,
        trace_that_raises,
        rule_that_raises,
        kernel_that_fails,
        threads,
    ],
)
def test_no_step_is_left_behind(action):
    action()  # It may fill caches.
    with leaves_no_steps():
        action()


def test_the_check_for_leaks_sees_one_tensor():
    with pytest.raises(AssertionError), leaves_no_steps():
        kept = at.asarray([1.0])  # noqa: F841


def test_dropped_work_is_never_computed():
    x = at.ones(3)
    x.numpy()
    before = at.stats().interpreted_ops
    at.sin(at.sin(x))
    kept = at.cos(x)
    kept.numpy()
    assert at.stats().interpreted_ops == before + 1


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_long_chain_is_freed_at_once_and_without_recursion(no_gc, by_hand):
    x, first = at.asarray(1.0), np.ones(3)
    with at.Tape(persistent=True) as tape:
        tape.watch(x)
        y = x + x
        tape.record_operation([x], [y], lambda g, first=first: g)
        for _ in range(10_000):
            y, earlier = y + x, y
            if by_hand:
                tape.record_operation([earlier], [y], lambda g, earlier=earlier: g)
    first = weakref.ref(first)
    del y, earlier
    assert first() is None


def test_a_write_that_nothing_else_sees_is_made_in_place():
    x = (at.zeros(2**20) + 1.0).at[0].set(2.0)
    at.sync()
    tracemalloc.start()
    try:
        for index in range(1, 20):
            x = x.at[index].set(x[index - 1] + 1.0)
        at.sync()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes // 2 and x[19].item() == 21


@pytest.mark.parametrize(
    "share", [lambda x: x, lambda x: x.numpy(), lambda x: x.reshape(-1, 2), at.stop_gradient]
)
def test_a_write_changes_nothing_that_shares_its_memory(share):
    x = at.zeros(2**12) + 1.0
    shared = share(x)
    x = x.at[0].set(2.0)
    assert (x[0].item(), np.asarray(shared).max()) == (2, 1)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.enable_x64(True),
        lambda: jax.default_device(jax.devices()[-1]),
        lambda: jax.default_matmul_precision("bfloat16"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.numpy_rank_promotion("warn"),
    ],
)
def test_a_call_is_not_used_again_under_other_settings(setting):
    x = at.ones((2, 2))
    results = [x @ x, x @ x]
    with setting():
        results.append(x @ x)
        assert local.state.log.pending_calls()[-1].settings is current_settings()


@pytest.mark.parametrize("convert", [at.asarray, autotape.numpy.array])
def test_a_list_that_holds_itself_is_an_error_and_no_crash(convert):
    with at.Tape(), pytest.raises(at.errors.InvalidArgumentError, match="holds itself"):
        rows = [at.Variable(1.0) * 1.0]
        rows.append(rows)
        convert(rows)


def test_a_long_tape_leaves_the_collectors_settings_alone():
    before, x = (gc.get_threshold(), gc.isenabled()), at.Variable(1.0)
    with at.execution_mode("compiled"), at.Tape() as tape:
        y = at.function(lambda x: sum([x] * 500))(sum([x] * 500))
        assert (gc.get_threshold(), gc.isenabled()) == before
    assert tape.gradient(y, x).item() == 250_000
    assert (gc.get_threshold(), gc.isenabled()) == before


@pytest.mark.skipif(not core.IS_NATIVE, reason="The reference's steps are Python objects.")
def test_a_long_tape_is_hidden_from_the_collector():
    x = at.Variable(1.0)
    with at.Tape() as tape:
        y = x + x + x
        before = len(gc.get_objects())
        for _ in range(20_000):
            y = y + x
        assert len(gc.get_objects()) < before + 1000
    assert tape.gradient(y, x).item() == 20_003


def test_a_cycle_through_a_users_rule_is_still_collected():
    class Model:
        def run(self):
            x = at.Variable(1.0)
            with at.Tape(persistent=True) as self.tape:
                y = at.custom_gradient(lambda x: (x, lambda g: g * self.scale))(x * 1.0)
                for _ in range(5):
                    y = y * y
            self.y = y
            at.sync()

    model = Model()
    model.run()
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
