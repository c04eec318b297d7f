import numpy as np
import pytest

import autotape as at


def test_hook_replaces_a_gradient(check):
    def model(x):
        with at.Tape() as tape:
            tape.watch(x)
            square = x * x
            tape.hook(square, lambda g: at.clip(g, -1.0, 1.0))
            y = 5.0 * square + x
        return tape.gradient(y, [x, square])

    check(model, [3.0], [7, 1])


def test_hook_sees_the_whole_gradient_on_every_pass_of_a_repeated_tape(execution):
    w, seen = at.Variable(2.0), []
    for step in range(6):
        with at.Tape() as tape:
            hidden = w * 3.0
            y = hidden * hidden + hidden
        if step >= 3:  # The pass has been cached by now.
            tape.hook(hidden, lambda g: seen.append(g.item()))
        assert tape.gradient(y, w).item() == 39
    assert seen == [13, 13, 13]


def test_variable_hook_gets_the_sum_over_reads_once():
    w, seen = at.Variable(2.0), []
    with at.Tape() as tape:
        tape.hook(w, lambda g: seen.append(g.item()) or -g)
        y = w.read() * 3.0 + w.read() * 4.0
    assert [g.item() for g in tape.gradient(y, [w, w])] == [-7, -7]
    assert seen == [7]


def test_hooks_run_in_order_until_removed():
    x = at.asarray(1.0)
    with at.Tape(persistent=True) as tape:
        tape.watch(x)
        y = x * 2.0
    first = tape.hook(x, lambda g: g + 1.0)
    tape.hook(x, lambda g: g.numpy().astype(np.float16) * 10)
    gradient = tape.gradient(y, x)
    assert (gradient.item(), gradient.dtype) == (30, at.float32)
    first.remove()
    assert tape.gradient(y, x).item() == 20


@pytest.mark.parametrize("double", [lambda g: 2 * g, lambda g: 2 * g.numpy()])
def test_jacobian_runs_hooks(double):
    x = at.asarray([1.0, 2.0])
    with at.Tape() as tape:
        tape.watch(x)
        y = x * x
    tape.hook(y, double)
    np.testing.assert_array_equal(tape.jacobian(y, x).numpy(), [[4, 0], [0, 8]])


def test_outer_tape_differentiates_a_hook_and_is_not_hooked():
    x = at.asarray(3.0)
    with at.Tape() as outer:
        outer.watch(x)
        with at.Tape() as inner:
            inner.watch(x)
            y = x * x
        inner.hook(x, lambda g: g * g)
        first = inner.gradient(y, x)
    assert (first.item(), outer.gradient(first, x).item()) == (36, 24)


def test_hook_follows_a_tensor_whose_record_is_replaced():
    x = at.asarray(3.0)
    with at.Tape() as tape:
        tape.watch(x)
        square = x * x
        tape.hook(square, lambda g: 10 * g)
        tape.record_operation([x], [square], lambda g: g)
    assert tape.gradient(square, x).item() == 10


def test_result_of_a_traced_function_is_hooked_only_if_all_its_gradient_is_seen():
    x = at.asarray(3.0)
    with at.Tape() as tape:
        tape.watch(x)
        hidden, y = at.function(lambda x: (h := x * x, h * 2.0))(x)
    with pytest.raises(at.errors.InvalidArgumentError, match="would miss part"):
        tape.hook(hidden, print)
    tape.hook(y, lambda g: -g)
    assert tape.gradient(y, x).item() == -12


def test_bad_hooks_are_refused():
    x = at.asarray([1.0, 2.0])
    with at.Tape() as tape:
        with pytest.raises(at.errors.InvalidArgumentError, match="Watch it first"):
            tape.hook(x, print)
        tape.watch(x)
        with pytest.raises(at.errors.InvalidArgumentError, match="must be a function"):
            tape.hook(x, 3)
        tape.hook(x, at.sum)
    with pytest.raises(at.errors.InvalidArgumentError, match=r"returned shape \(\)"):
        tape.gradient(x, x)
    with pytest.raises(at.errors.FailedPreconditionError):
        tape.hook(x, print)
