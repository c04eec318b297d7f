"""An updated Variable's buffer is overwritten, but only where nothing can tell."""

import itertools

import jax
import numpy as np
import pytest

import autotape as at
from autotape.backends.reuse import MIN_BYTES, holders
from autotape.backends.xla.program import RUNS_BEFORE_REUSE, Program

_extra = itertools.count()


@pytest.fixture(autouse=True)
def compiled():
    with at.execution_mode("compiled"):
        yield


def step(w, through=lambda x: x):
    """Adds 1 to each element, as a training step."""
    with at.Tape() as tape:
        loss = -at.sum(w)
    w.assign_sub(through(tape.gradient(loss, w)))


def warm(device=None, **options):
    # Each test has a size, and so a program, of its own.
    w = at.Variable(at.asarray(np.zeros(MIN_BYTES // 4 + next(_extra), np.float32), device=device))
    for _ in range(RUNS_BEFORE_REUSE + 5):
        step(w, **options)
        at.sync()
    return w, RUNS_BEFORE_REUSE + 5


def address(w):
    return w._tensor._value.unsafe_buffer_pointer()


def test_reference_counts_show_each_further_holder():
    """Python does not promise its counts, so this fails if a version changes how it keeps them."""
    inputs = [jax.numpy.ones(3)]
    assert holders(inputs, 0) == 1
    kept = inputs[0]
    assert holders(inputs, 0) == 2
    tensor = at.asarray(kept)
    assert holders(inputs, 0) == 3 and tensor.jax() is kept


@pytest.mark.parametrize("number", [None, 0, -1])
def test_a_steady_update_is_made_in_place(number):
    w, count = warm(None if number is None else jax.devices()[number])
    before = address(w)
    step(w)
    at.sync()
    assert address(w) == before
    np.testing.assert_array_equal(w.numpy(), count + 1)


def test_compile_log_shows_the_second_compilation(caplog):
    with at.log_compiles():
        warm()
    (message,) = [message for message in caplog.messages if "in place" in message]
    assert "ops again at" in message and "test_reuse.py" in message


@pytest.mark.parametrize(
    "keep",
    [
        at.Variable.read,
        at.Variable.numpy,
        at.Variable.jax,
        at.Variable,
        at.stop_gradient,
        np.from_dlpack,
        lambda w: jax.device_put(w.jax(), jax.devices()[0]),
        lambda w: at.asarray(w, device=jax.devices()[0]),
        lambda w: (device := at.ParallelDevice(jax.devices()[:2])).unpack(device.replicate(w))[0],
    ],
)
@pytest.mark.parametrize("computed", [False, True])
def test_whatever_was_taken_from_the_old_value_keeps_it(keep, computed):
    w, count = warm()
    kept = keep(w)
    if computed:
        at.sync()
    for _ in range(3):
        step(w)
        at.sync()
    np.testing.assert_array_equal(np.asarray(kept), count)
    np.testing.assert_array_equal(w.numpy(), count + 3)


def test_a_steady_update_is_made_in_place_under_a_default_device():
    with jax.default_device(jax.devices()[-1]):
        test_a_steady_update_is_made_in_place(None)


@pytest.mark.parametrize("number", [0, -1])
def test_a_copy_of_a_placed_variable_keeps_its_value(number):
    w, count = warm(jax.devices()[-1])
    kept = at.asarray(at.stop_gradient(w), device=jax.devices()[number])
    for _ in range(3):
        step(w)
        at.sync()
    np.testing.assert_array_equal(kept.numpy(), count)
    np.testing.assert_array_equal(w.numpy(), count + 3)
    assert w.jax().devices() == {jax.devices()[-1]}


def test_a_tape_keeps_the_value_that_it_saved():
    w, count = warm()
    with at.Tape() as tape:
        loss = at.sum(w * w)
    for _ in range(3):
        step(w)
        at.sync()
    np.testing.assert_array_equal(tape.gradient(loss, w).numpy(), 2 * count)


def test_a_program_that_calls_the_host_can_still_fail_safely():
    failures = []

    def on_host(x):
        if failures:
            raise ValueError("refused")
        return np.asarray(x)

    fragile = at.define_op("Fragile", lambda x: jax.pure_callback(on_host, x, x))
    w, count = warm(through=fragile)
    failures.append(True)
    step(w, fragile)
    with pytest.raises(at.errors.InternalError, match="Fragile"):
        at.sync()
    np.testing.assert_array_equal(w.numpy(), count)


def test_an_interrupt_after_the_overwrite_keeps_the_new_value(monkeypatch):
    w, count = warm()
    reusing = Program._reusing

    def interrupted(self, inputs, handover):
        reusing(self, inputs, handover)
        assert handover.results
        raise KeyboardInterrupt

    step(w)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Program, "_reusing", interrupted)
        at.sync()
    step(w)
    np.testing.assert_array_equal(w.numpy(), count + 2)
