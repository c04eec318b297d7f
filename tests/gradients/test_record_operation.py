import numpy as np
import pytest

import autotape as at
from autotape import errors

X = np.array([1.0, -2.0, 3.0], np.float32)


def test_null_gradient_function_raises_only_when_reached(execution):
    x, y = at.asarray(2.0), at.asarray(5.0)
    with at.Tape(persistent=True) as tape:
        tape.watch(x)
        tape.record_operation([x], [y], None, "Opaque")
        z = y * y
    assert tape.gradient(z, y).item() == 10
    message = "Opaque.*null gradient_function.*register_not_differentiable"
    with pytest.raises(errors.InvalidArgumentError, match=message):
        tape.gradient(z, x)


def test_works_on_a_tape_that_was_never_entered(check):
    def model(x, constant):
        tape = at.Tape()
        tape.watch(x)
        y, unused = x * constant, x + 1.0
        tape.record_operation([x, constant], [y, unused], lambda g, h: (7.0 * g + h, None))
        return tape.gradient(y, x)

    check(model, [X, X], [7, 7, 7])


def test_later_record_replaces_the_earlier_also_for_ops_already_built_on_it(check):
    def model(x, w):
        with at.Tape() as tape:
            tape.watch([x, w])
            y = at.exp(x)
            z = y * 2.0
            late = w * 3.0
            tape.record_operation([x], [y], lambda g: 100.0 * g)
            tape.record_operation([x, late], [y], lambda g: (5.0 * g, g))
            z = z + y
        return tape.gradient(z, [x, w])

    check(model, [X, X], [[15] * 3, [9] * 3])


def test_record_on_one_tape_leaves_another_alone(check):
    def model(x):
        with at.Tape() as outer, at.Tape() as inner:
            outer.watch(x)
            inner.watch(x)
            y = x * x
            inner.record_operation([x], [y], lambda g: g)
        return inner.gradient(y, x), outer.gradient(y, x)

    check(model, [X], ([1, 1, 1], 2 * X))


def test_variable_as_an_input(execution):
    w, y, tape = at.Variable(2.0), at.asarray(4.0), at.Tape()
    tape.record_operation([w], [y], lambda g: 4.0 * g)
    assert tape.gradient(y, w).item() == 4


def test_cycles_are_refused(execution):
    x = at.asarray(3.0)
    with at.Tape() as tape:
        tape.watch(x)
        y = x * x
    with pytest.raises(errors.InvalidArgumentError, match="also an input"):
        tape.record_operation([x, y], [y], lambda g: (g, g))
    with pytest.raises(errors.InvalidArgumentError, match="computed from"):
        tape.record_operation([y], [x], lambda g: g)
    assert tape.gradient(y, x).item() == 6
