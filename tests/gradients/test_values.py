import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import autotape as at

X = np.array([1.0, -2.0, 3.0], np.float32)


def gradients(function):
    def model(*inputs):
        with at.Tape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        return tape.gradient(y, list(inputs))

    return model


def test_reads_before_and_after_an_assignment_both_contribute(execution):
    for _ in range(3):
        w = at.Variable(3.0)
        with at.Tape() as tape:
            before = w * w
            w.assign(5.0)
            y = before + w * w
            w.assign_add(100.0)
        assert tape.gradient(y, w).item() == 6 + 10


def test_no_gradient_flows_through_an_assignment(execution):
    x, w = at.asarray(2.0), at.Variable(0.0, trainable=False)
    with at.Tape() as tape:
        tape.watch([x, w])
        y = w.assign(x * x).assign_add(x).assign_sub(2.0 * x) * at.Variable(x)
    dx, dw = tape.gradient(y, [x, w])
    assert dx is None and dw.item() == 2


@pytest.mark.parametrize("trainable, automatic", [(False, True), (True, False)])
def test_variable_that_is_not_watched_automatically_can_be_by_hand(execution, trainable, automatic):
    w = at.Variable(3.0, trainable)
    with at.Tape(watch_accessed_variables=automatic) as tape:
        early = w * w
        assert tape.watched_variables() == ()
        tape.watch(w)
        y = early * w
    assert tape.watched_variables()[0] is w
    assert tape.gradient(y, w).item() == 9


def test_variable_is_read_afresh_by_a_new_resumed_or_reset_tape(execution):
    w = at.Variable(3.0)
    with at.Tape() as outer:
        first = w * w
        with at.Tape() as inner:
            w * 2.0
            inner.reset()
            with inner.stop_recording():
                paused = w * w
            y = first * paused * w
        slope = inner.gradient(y, w)
    assert (slope.item(), outer.gradient(slope, w).item()) == (81, 4 * 27)


def test_variable_as_its_own_target(execution):
    w = at.Variable(X)
    assert at.Tape().gradient(w, w).tolist() == [1, 1, 1]


def test_numpy_input_changed_after_the_call_has_no_effect(execution):
    data, index, seed = X.copy(), np.array([2, 2]), np.ones(2, np.float32)
    x = at.asarray(data)
    with at.Tape() as tape:
        tape.watch(x)
        y = (x * data)[index]
    data[:], index[:] = 0, 0
    dx = tape.gradient(y, x, seed)
    seed[:] = 0
    assert (x.tolist(), y.tolist(), dx.tolist()) == ([1, -2, 3], [9, 9], [0, 0, 6])


@pytest.mark.parametrize(
    "function, x, expected",
    [
        (at.nn.relu, [-1, 0, 1], [0, 0, 1]),
        (at.abs, [-1, 0, 1], [-1, 0, 1]),
        (at.std, [2, 2, 2], [0, 0, 0]),
        (at.max, [2, 1, 2], [0.5, 0, 0.5]),
        (lambda x: at.maximum(x, 0.0), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: at.clip(x, -1.0, 1.0), [-1, 0, 1], [0.5, 1, 0.5]),
    ],
)
def test_kinks(check, function, x, expected):
    check(gradients(function), [np.float32(x)], [expected])


def test_cross_entropy_with_labels_that_do_not_sum_to_one(check):
    labels = np.array([0.5, 2.0, 0.25])
    model = gradients(lambda x, y: at.nn.softmax_cross_entropy_with_logits(labels=y, logits=x))
    expected = [special.softmax(X) * labels.sum() - labels, -special.log_softmax(X)]
    check(model, [X, labels], expected)


def test_complex_gradient_is_the_direction_of_steepest_ascent(check):
    check(gradients(lambda z: at.abs(z) ** 2), [1 + 2j], [2 + 4j])


def test_real_source_of_a_complex_computation_gets_a_real_gradient(check):
    (dx,) = check(gradients(lambda x: at.abs(x * (3 + 4j))), [2.0], [5])
    assert dx.dtype == np.float32


@pytest.mark.parametrize("dtype, large", [(jnp.bfloat16, 256), (jnp.float16, 2048)])
@pytest.mark.parametrize("use", [lambda x: x, lambda x: x[0], lambda x: x[np.array([0])]])
def test_half_precision_gradients_of_repeated_use_accumulate_in_float32(check, dtype, large, use):
    # In `dtype`, large + 1 rounds back to large.
    model = gradients(lambda x: [use(x) * scale for scale in (1, 1, 1, 1, large, 1, 1, 1, 1)])
    (dx,) = check(model, [np.ones(1, dtype)], [[large + 8]])
    assert dx.dtype == dtype


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_gradient_of_a_gather_accumulates_in_float32(check, dtype):
    check(gradients(lambda x: x[np.zeros(4096, int)]), [np.ones(1, dtype)], [[4096]])


def test_a_dropped_write_passes_no_gradient(check):
    def model(x, index):
        def update(values):
            return at.stop_gradient(x).at[index + 1].set(values, mode="drop")

        return update(9.0), *gradients(update)(x)

    check(model, [X, np.array([0, 2, -5])], ([1, 9, 3], [1, 0, 0]), rtol=0)
