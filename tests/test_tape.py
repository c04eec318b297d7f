import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotape as at
from autotape import errors
from tests.also_traced import execution as execution

X = np.array([1.0, -2.0, 3.0], np.float32)
ONES = np.ones(3)


def test_watch_is_by_identity_before_entry_or_inside_and_repeatable(check):
    def model(x, y, twin):
        tape = at.Tape()
        tape.watch({"x": x})
        with tape:
            tape.watch(y)
            z = x * y * twin
            tape.watch([x, y, z])
        return tape.gradient(z, [x, y, twin])

    check(model, [X, X, X], [X * X, X * X, None])


@pytest.mark.parametrize("make", [lambda: at.asarray([1, 2]), lambda: X, lambda: 1.0])
def test_watch_refuses_integers_arrays_and_numbers(execution, make):
    with pytest.raises(errors.InvalidArgumentError, match=r"at\.as(type|array)"):
        at.Tape().watch(make())


def test_only_inexact_results_of_tracked_inputs_are_tracked(execution):
    x, other = at.asarray(X), at.asarray(X)
    with at.Tape() as tape:
        early = x * 2.0
        tape.watch(x)
        tracked = [x * other, x * 1j]
        untracked = [early, other * 2.0, x > 0, x.astype(at.int32) * 2.0]
    assert all(map(tape.should_record, tracked))
    assert not tape.should_record([*untracked, x * 2.0])


def square_tape(**options):
    x = at.asarray(X)
    with at.Tape(**options) as tape:
        tape.watch(x)
        return tape, x, x * x


def test_second_gradient_needs_a_persistent_tape(execution):
    tape, x, y = square_tape()
    tape.gradient(y, x)
    with pytest.raises(errors.FailedPreconditionError, match="persistent=True"):
        tape.gradient(y, x)
    tape, x, y = square_tape(persistent=True)
    assert [tape.gradient(y, x).tolist() for _ in range(3)] == [[2, -4, 6]] * 3


def test_backward_pass_that_raised_consumes_the_tape(execution):
    tape, x, y = square_tape()
    tape.record_operation([x], [y], lambda g: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tape.gradient(y, x)
    with pytest.raises(errors.FailedPreconditionError):
        tape.gradient(y, x)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"sources": X}, "identities"),
        ({"target": None}, "target is None"),
        ({"unconnected_gradients": "zeros"}, "'zeros'"),
        ({"output_gradients": [X, X]}, "2 output_gradients for 1"),
        ({"output_gradients": X[:2]}, r"\(2,\).*\(3,\)"),
        ({"output_gradients": X * 1j}, "complex"),
    ],
)
def test_refused_arguments_do_not_consume_the_tape(execution, arguments, message):
    tape, x, y = square_tape()
    with pytest.raises(errors.InvalidArgumentError, match=message):
        tape.gradient(**{"target": y, "sources": x} | arguments)
    assert tape.gradient(y, x).tolist() == [2, -4, 6]


def test_targets_are_seeded_and_summed(check):
    def model(x, seed):
        with at.Tape(persistent=True) as tape:
            tape.watch(x)
            y, z = x * x, 3.0 * x
        return [
            tape.gradient([y, z], x),
            tape.gradient([y, z], x, [seed, None]),
            tape.gradient({"y": y, "z": z}, x, {"y": None, "z": seed}),
            tape.gradient([y, y], x),
            tape.gradient([x, y], x, [seed, None]),
            tape.gradient(x, x, seed),
            tape.gradient(y, x, [1, 0, 2]),
        ]

    s = np.array([5.0, 7.0, 9.0])
    check(model, [X, s], [2 * X + 3, 2 * X * s + 3, 2 * X + 3 * s, 4 * X, s + 2 * X, s, [2, 0, 12]])


def test_sources_may_be_intermediate_repeated_or_unconnected(check):
    def model(x, unused, unwatched):
        with at.Tape(persistent=True) as tape:
            tape.watch([x, unused])
            middle = 2.0 * x
            y = middle * middle + unwatched
        return (
            tape.gradient(y, {"a": [x, middle, x], "b": (unused, unwatched)}),
            tape.gradient(y, [unused, unwatched], unconnected_gradients="zero"),
        )

    check(model, [X, X, X], ({"a": [8 * X, 4 * X, 8 * X], "b": (None, None)}, [0 * X, 0 * X]))


def test_unconnected_source_can_raise(execution):
    tape, x, y = square_tape()
    with pytest.raises(errors.InvalidArgumentError, match="not connected to source 1"):
        tape.gradient(y, [x, at.asarray(X)], unconnected_gradients="raise")


def test_gradients_share_no_identity_with_each_other_or_a_seed(check):
    def model(x, y, seed):
        with at.Tape() as first:
            first.watch([x, y])
            z = x + y
        dx, dy = first.gradient(z, [x, y], seed)
        with at.Tape() as second:
            second.watch(dx)
            z = dx * dy * seed
        return second.gradient(z, dx)

    check(model, [X, X, X], X * X)


def test_recorded_gradients_have_their_own_identities_and_stay_connected(check):
    def model(x, y, seed):
        with at.Tape() as outer:
            outer.watch(seed)
            with at.Tape() as inner:
                inner.watch([x, y])
                z = x + y
            dx, dy = inner.gradient(z, [x, y], seed)
            z = 2.0 * dx + 3.0 * dy + seed
        return outer.gradient(z, [dx, dy, seed])

    check(model, [X, X, X], [2 * ONES, 3 * ONES, 6 * ONES])


def test_stop_recording_pauses_one_tape(check):
    def model(x):
        with at.Tape() as outer, at.Tape() as inner:
            outer.watch(x)
            inner.watch(x)
            with inner.stop_recording():
                square = x * x
            y = square * x
        return inner.gradient(y, x), outer.gradient(y, x)

    check(model, [X], (X * X, 3 * X * X))


def test_reset_drops_ops_and_watches_and_goes_on_recording(check):
    def model(x, w):
        with at.Tape() as tape:
            tape.watch([x, w])
            square = x * x
            tape.reset()
            tape.watch(x)
            y = square * x * w
        return tape.gradient(y, [x, w, square])

    check(model, [X, X], [X**3, None, None])


def test_reset_of_a_consumed_tape_waits_for_the_end_of_a_pause(execution):
    tape, x, y = square_tape()
    with tape:
        tape.gradient(y, x)
        with tape.stop_recording():
            tape.reset()
            tape.watch(x)
            square = x * x
        z = square * x
    assert tape.gradient(z, x).tolist() == [1, 4, 9]


def test_nested_tapes_to_fourth_order(check):
    def derivative(x, order):
        if order == 0:
            return at.exp(2.0 * x)
        with at.Tape() as tape:
            tape.watch(x)
            y = derivative(x, order - 1)
        return tape.gradient(y, x)

    check(lambda x: derivative(x, 4), [X], 16 * np.exp(2 * X))


def test_nested_tapes_watch_independently(check):
    def model(x, y):
        with at.Tape() as outer:
            outer.watch(x)
            with at.Tape() as inner:
                inner.watch(y)
                z = x * y * y
            dx, dy = inner.gradient(z, [x, y])
        return dx, outer.gradient(dy, [x, y])

    check(model, [X, X + 1], (None, [2 * (X + 1), None]))


def test_gradient_inside_a_persistent_tape_is_recorded(check):
    def model(x):
        with at.Tape(persistent=True) as tape:
            tape.watch(x)
            second = tape.gradient(tape.gradient(at.exp(x) * x, x), x)
        return second, tape.gradient(second, x)

    check(model, [X], (np.exp(X) * (X + 2), np.exp(X) * (X + 3)))


def test_reentering_is_refused_while_active_and_continues_after_exit(execution):
    tape, x, y = square_tape()
    with tape:
        with pytest.raises(errors.FailedPreconditionError, match="already recording"):
            tape.__enter__()
        z = y * x
    assert tape.gradient(z, x).tolist() == [3, 12, 27]


def test_active_tapes_are_per_thread(execution):
    x = at.asarray(3.0)
    with ThreadPoolExecutor(1) as pool, at.Tape() as tape:
        tape.watch(x)
        square = x * x
        cube = pool.submit(lambda: at.stop_gradient(square * x)).result()
        y = cube * square
    assert tape.gradient(y, x).item() == 27 * 6


def test_gradient_of_a_finished_tape_from_other_threads(untraced):
    tape, x, y = square_tape(persistent=True)

    def work(scale):
        with at.execution_mode(untraced):
            return tape.gradient(y, x, scale * ONES)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(12)))
    np.testing.assert_array_equal([g.numpy() for g in results], np.outer(range(12), 2 * X))


def test_threads_differentiate_shared_values_at_once(untraced):
    w, x = at.Variable(2.0), at.asarray(1.0) + 2.0

    def work(scale):
        with at.execution_mode(untraced), at.Tape() as tape:
            tape.watch(x)
            return [g.item() for g in tape.gradient(w * x * x * float(scale), [w, x])]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [[9 * s, 12 * s] for s in range(200)]


def test_a_copy_of_a_tape_is_the_tape():
    w = at.Variable(3.0)
    with at.Tape() as tape:
        y = w * w
    assert copy.copy(tape) is tape and tape.gradient(y, w) == 6
    with pytest.raises(TypeError, match="cannot be pickled"):
        copy.deepcopy(tape)


def test_a_reset_during_the_backward_pass_is_refused():
    w = at.Variable(3.0)
    with at.Tape(persistent=True) as tape:
        y = 2 * (square := w * w)
    hook = tape.hook(square, lambda g: tape.reset())
    with pytest.raises(at.errors.FailedPreconditionError, match="during its backward pass"):
        tape.gradient(y, w)
    hook.remove()
    assert tape.gradient(y, w) == 12
