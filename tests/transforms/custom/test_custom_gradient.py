import numpy as np
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError

X = np.array([0.3, -0.7, 1.2], np.float32)
WRAPPERS = pytest.mark.parametrize(
    "wrap", [lambda f: f, at.vmap, at.checkpoint], ids=["plain", "vmap", "checkpoint"]
)


@at.custom_gradient
def sevenfold(x):
    sine = at.sin(x)
    return sine * x, lambda g: 7 * g * sine


@at.custom_gradient
def scale_gradient(x, scale):
    return x, lambda g: (g * scale, None)


def slope(f):
    return at.grad(lambda x: at.sum(f(x)))


def gradient(f, sources):
    with at.Tape() as tape:
        tape.watch(sources)
        y = f()
    return tape.gradient(y, sources)


@WRAPPERS
def test_replaces_the_gradient_in_both_modes_and_at_second_order(check, wrap):
    f = wrap(sevenfold)

    def pushed(x):
        return at.jvp(f, (x,), (at.ones(3),))[1]

    def model(x):
        return f(x), slope(f)(x), pushed(x), slope(slope(f))(x), slope(pushed)(x)

    check(model, [X], (X * np.sin(X), *[7 * np.sin(X)] * 2, *[7 * np.cos(X)] * 2))


def test_an_input_returned_as_it_is_gets_a_fresh_identity(check):
    check(slope(lambda x: scale_gradient(x, 5.0) + x), [X], np.full(3, 6.0))


def test_the_body_needs_no_rule(check):
    opaque = at.define_op("OpaqueBody", lambda x: 2 * x)
    f = at.custom_gradient(lambda x: (opaque(x), lambda g: 2 * g))
    check(lambda x: (slope(f)(x), at.jvp(f, (x,), (x,))[1]), [X], (np.full(3, 2.0), 2 * X))


def test_nests_and_an_unused_output(check):
    @at.custom_gradient
    def f(p, x):
        return (p["w"] * x, x), lambda g, h: ({"w": 3 * g}, g + h)

    check(at.grad(lambda p, x: f(p, x)[0], (0, 1)), [{"w": 2.0}, 5.0], ({"w": 3.0}, 1.0))


def test_a_result_shared_by_a_batch_gets_each_elements_gradient(check):
    weights = np.array([1.0, 10.0, 100.0], np.float32)

    def f(x):
        return at.vmap(lambda scale: scale_gradient(x, scale))(X) @ weights

    check(lambda x: (at.grad(f)(x), at.jvp(f, (x,), (1.0,))[1]), [2.0], (X @ weights,) * 2)


def test_backward_closing_over_another_batch_raises(execution):
    def f(x):
        return at.vmap(lambda s: at.custom_gradient(lambda y: (y, lambda g: g * s))(x))(X)

    with pytest.raises(InvalidArgumentError, match="closes over a tensor that is batched"):
        slope(f)(2.0)


@WRAPPERS
def test_variables(check, wrap):
    v = at.Variable(2.0)

    @at.custom_gradient
    def f(x):
        def backward(g, variables):
            assert len(variables) == 1 and variables[0] is v
            return 3 * g, [5 * g * x]

        return x * v, backward

    def model(x):
        with at.ForwardAccumulator(v, 1.0) as accumulator:
            y = wrap(f)(x)
        return gradient(lambda: wrap(f)(x), [x, v]), accumulator.jvp(y)

    check(model, [X], ([np.full(3, 3.0), 5 * X.sum() * check.components], 5 * X))


@WRAPPERS
@pytest.mark.parametrize("make", [at.asarray, at.Variable, lambda w: at.Variable(w, False)])
def test_what_would_lose_a_gradient_raises(execution, wrap, make):
    w = make(2.0)
    f = at.custom_gradient(lambda x: (x * w, lambda g: g * w))
    with pytest.raises(InvalidArgumentError, match="silently get no gradient"):
        gradient(lambda: wrap(f)(at.asarray(X)), w)


def test_a_tracked_keyword_argument_raises_unless_it_is_cut(execution):
    with pytest.raises(InvalidArgumentError, match="positional"):
        at.grad(lambda w: at.custom_gradient(lambda x, *, w: (x * w, abs))(1.0, w=w))(2.0)

    def cut(w):
        return at.custom_gradient(lambda x: (x * at.stop_gradient(w), lambda g: 3 * g))(w)

    assert at.grad(cut)(2.0).item() == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x, r"\(value, backward\)"),
        (lambda x: (x, lambda g: (g, g)), "one gradient for each"),
        (lambda x: (x, lambda g: g[:2]), r"test_custom_gradient.py:\d+.*shape"),
    ],
)
def test_a_malformed_definition_raises(body, message):
    with pytest.raises(InvalidArgumentError, match=message):
        slope(at.custom_gradient(body))(X)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["plain", "traced"])
def test_refuses_a_closed_over_tensor_that_only_the_tapes_registry_differentiates(wrap):
    straight_through = at.GradientRegistry(at.default_registry)
    straight_through.register("Round", lambda op: lambda g: g)
    x, scale = at.asarray(2.0), at.asarray(1.3)
    scaled = wrap(at.custom_gradient(lambda x: (x * at.round(scale), lambda g: g)))
    with at.Tape(registry=straight_through) as tape:
        tape.watch([x, scale])
        with pytest.raises(at.errors.InvalidArgumentError, match="silently get no gradient"):
            tape.gradient(scaled(x), [x, scale])
