import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp

X = np.float32([1, 2])
RATE = 2.0


def slope_after(f, change):
    x = at.Variable(X)
    with at.Tape() as tape:
        y = f(x)
    change()
    return tape.gradient(y, x).tolist()


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
@pytest.mark.parametrize("trainable", [True, False])
def test_a_variable_keeps_the_value_that_the_body_read(wrap, trainable):
    w = at.Variable(3.0, trainable=trainable)

    @at.custom_gradient
    def scaled(x):
        return x * w, lambda g, variables=(): (g * w, [at.sum(g * x)]) if variables else g * w

    assert slope_after(wrap(scaled), lambda: w.assign(10.0)) == [3, 3]
    assert w.item() == 10
    assert slope_after(wrap(scaled), lambda: w.assign(1.0)) == [10, 10]


def test_the_earlier_value_still_gives_the_variable_a_second_derivative():
    w, x = at.Variable(3.0), at.Variable(2.0)

    @at.custom_gradient
    def scaled(x):
        return x * w * w, lambda g, variables: (g * w * w, [2 * g * x * w])

    with at.Tape() as outer:
        with at.Tape() as inner:
            y = scaled(x)
        w.assign(10.0)
        slope = inner.gradient(y, x)
    assert (slope.item(), outer.gradient(slope, w).item()) == (9, 6)


@pytest.mark.parametrize("library", [np, anp])
@pytest.mark.parametrize("given", ["by position", "by keyword", "in a dict", "closed over"])
def test_an_array_that_changes_after_the_call(library, given):
    buffer = library.array([3, 4], np.float32)

    @at.custom_gradient
    def weighted(x, w=None, options=None):
        if given == "closed over":
            return x * buffer, lambda g: g * buffer
        if given == "in a dict":
            return x * options["w"], lambda g: g * options["w"]
        return x * w, lambda g: (g * w, None) if given == "by position" else g * w

    def call(x):
        if given == "by position":
            return weighted(x, buffer)
        return weighted(x, w=buffer, options={"w": buffer})

    assert slope_after(call, lambda: buffer.fill(0)) == [3, 4]
    assert buffer.tolist() == [0, 0]


def test_a_loop_variable_and_a_global(monkeypatch):
    def product(x):
        for factor in (2.0, 5.0):

            @at.custom_gradient
            def scaled(x):
                def times(v):
                    return v * factor * RATE  # noqa: B023

                return x * factor * RATE, lambda g: times(g)  # noqa: B023

            x = scaled(x)
        return x

    assert slope_after(product, lambda: monkeypatch.setitem(globals(), "RATE", 7.0)) == [40, 40]
    assert RATE == 7


def test_what_only_backward_uses_may_be_tuned_after_the_forward_pass():
    strength, weight = 1.0, at.Variable(1.0, trainable=False)
    reverse = at.custom_gradient(lambda x: (x, lambda g: -strength * weight * g))

    def tune():
        nonlocal strength
        strength = 2.0
        weight.assign(3.0)

    assert slope_after(reverse, tune) == [-6, -6]


def test_backward_may_keep_state_that_the_body_reads():
    array, variable, count = np.zeros(1, np.float32), at.Variable(0.0, trainable=False), 0

    @at.custom_gradient
    def counted(x):
        def backward(g):
            nonlocal count
            count += 1
            array[0] += 1
            variable.assign(variable + 1)
            return g

        return x + array + variable + count, backward

    slope_after(lambda x: counted(counted(counted(x))), lambda: None)
    assert (array[0], variable.item(), count) == (3, 3, 3)
