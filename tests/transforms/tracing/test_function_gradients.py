"""Derivatives around and inside traced functions: each test also runs untraced, as its control."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors

X = np.array([1.0, -2.0, 3.0], np.float32)


@pytest.fixture(params=["untraced", "traced"])
def wrap(request):
    return at.function if request.param == "traced" else lambda f: f


def gradient(f, *values, **options):
    sources = [at.asarray(value) for value in values]
    with at.Tape(**options) as tape:
        tape.watch(sources)
        y = f(*sources)
    return numbers(tape.gradient(y, sources))


def numbers(tensors):
    return [None if x is None else x.tolist() for x in tensors]


def slope(f, x):
    with at.Tape() as tape:
        tape.watch(x)
        y = f()
    return tape.gradient(y, x)


@pytest.mark.parametrize("traced_order", range(4))
def test_third_derivative_with_the_trace_at_any_depth(traced_order):
    f = lambda x: at.exp(2.0 * x)  # noqa: E731
    for order in range(4):
        f = at.grad(f) if order else f
        f = at.function(f) if order == traced_order else f
    np.testing.assert_allclose(f(0.5).item(), 8 * np.e, 1e-5)


def test_unconnected_gradients_stay_none(wrap):
    f = wrap(lambda a, b: (a * 2.0, at.sqrt(b), at.floor(b)))
    assert gradient(lambda a, b: f(a, b)[0], 1.0, 0.0) == [2, None]
    assert gradient(lambda a, b: f(a, b)[2], 1.0, 0.0) == [None, None]


def test_same_tensor_passed_twice(wrap):
    f = wrap(lambda a, b: slope(lambda: a * b * b, a))
    x, twin = at.asarray(2.0), at.asarray(2.0)
    assert numbers([f(x, twin), f(x, x), f(twin, x), f(twin, twin)]) == [4, 12, 4, 12]


@pytest.mark.parametrize("first", [0, 1])
def test_tensor_both_passed_and_captured(wrap, first):
    x, twin = at.asarray(2.0), at.asarray(2.0)
    by_argument = wrap(lambda a: slope(lambda: a * x * x, a))
    by_capture = wrap(lambda a: slope(lambda: a * x * x, x))
    only_watched = wrap(lambda a: slope(lambda: a * a, x))
    for a, expected in [(x, [12, 12, 4]), (twin, [4, 8, None])][:: 1 - 2 * first] * 2:
        assert numbers([by_argument(a), by_capture(a), only_watched(a)]) == expected
    assert slope(lambda: by_argument(x), x).item() == 12


@pytest.mark.parametrize(
    "around",
    [at.function, at.checkpoint, lambda f: lambda x: at.cond(x > 0, f, f, x)],
)
def test_result_that_another_result_was_computed_from(wrap, around):
    def layers(x):
        hidden = x * 2.0
        return hidden**3, hidden

    x = at.asarray(1.0)
    with at.Tape() as outer:
        outer.watch(x)
        with at.Tape() as tape:
            tape.watch(x)
            y, hidden = wrap(around(layers))(x)
            z = y + hidden
        gradients = tape.gradient(z, [x, hidden, y])
    assert numbers(gradients) == [26, 13, 1]
    assert outer.gradient(gradients[1], x).item() == 24


def test_reads_before_and_after_an_assignment(wrap):
    v = at.Variable(2.0)

    @wrap
    def f(x):
        before = v * x
        v.assign(at.stop_gradient(x * 3.0))
        return before + v * v

    x = at.asarray(3.0)
    with at.Tape() as tape:
        tape.watch(x)
        y = f(x) + f(x)
    assert numbers(tape.gradient(y, [x, v])) == [2 + 9, 2 * (3 + 18)]


def test_variables_are_watched_as_each_tape_says(wrap):
    frozen, w = at.Variable(2.0, trainable=False), at.Variable(3.0)
    f = wrap(lambda: frozen * frozen * w)
    for automatic, watched, expected in [(True, [], [None, 4]), (False, [frozen], [12, None])]:
        with at.Tape(watch_accessed_variables=automatic) as tape:
            tape.watch(watched)
            y = f()
        assert numbers(tape.gradient(y, [frozen, w])) == expected


def test_rules_come_from_the_registry_as_it_is_now(wrap):
    square = at.define_op("Squared", lambda x: x * x)
    parent = at.GradientRegistry(at.default_registry)
    child = at.GradientRegistry(parent)

    def inner_tape(x):
        with at.Tape(registry=child) as tape:
            tape.watch(x)
            y = square(x)
        return tape.gradient(y, x)

    @at.custom_gradient
    def in_a_rule(x):
        return x * 1.0, lambda g: g * inner_tape(x)

    around, inside, in_backward = wrap(square), wrap(inner_tape), wrap(in_a_rule)
    nested, x = wrap(lambda x: inside(x)), at.asarray(1.0)
    with pytest.raises(errors.NotFoundError, match="No gradient defined for op: Squared"):
        gradient(around, x)
    for registry, factor in [(parent, 3.0), (parent, 5.0), (child, 7.0)]:
        registry.register("Squared", lambda op, k=factor: lambda g: k * g, override=True)
        found = gradient(around, x, registry=child) + gradient(in_backward, x)
        assert found + numbers([inside(x), nested(x)]) == [factor] * 4
    assert gradient(around, x, registry=parent) == [5]


def test_nan_safe_tape_around(wrap):
    f = wrap(lambda x: at.sqrt(x) ** 2)
    assert np.isnan(gradient(f, 0.0)) and gradient(f, 0.0, nan_safe=True) == [0]


def test_custom_gradient_in_every_direction(wrap):
    @at.custom_gradient
    def doubled_slope(x):
        y = at.exp(x)
        return y, lambda g: 2.0 * g * y

    f = wrap(doubled_slope)
    found = [at.grad(f)(0.0), at.jvp(f, (0.0,), (1.0,))[1], at.vmap(at.grad(f))(at.zeros(1))[0]]
    assert numbers(found) == [2, 2, 2]


def test_checkpoint_around_and_inside_replays_draws(wrap):
    rng, v = at.random.default_rng(0), at.Variable(2.0)

    def noisy():
        return v * rng.normal(size=())

    for f in (wrap(at.checkpoint(noisy)), at.checkpoint(wrap(noisy))) * 2:
        with at.Tape() as tape:
            y = f()
        assert tape.gradient(y, v).item() * 2 == y.item()


def test_host_op(wrap):
    host = at.define_host_op("HostSin", np.sin, lambda spec: spec)
    registry = at.GradientRegistry(at.default_registry)
    registry.register("HostSin", lambda op: lambda g: g * at.cos(op.inputs[0]))
    found = gradient(wrap(lambda x: host(x) ** 2), X, registry=registry)
    np.testing.assert_allclose(found, [np.sin(2 * X)], 1e-5)


def test_forward_mode_and_vmap_reach_captured_values(wrap):
    v = at.Variable(2.0)
    with at.ForwardAccumulator(v, 1.0) as forward:
        y = wrap(lambda: v * v)()
    assert forward.jvp(y).item() == 4
    assert gradient(lambda z: at.vmap(lambda x: wrap(lambda y: x * y * z)(2.0))(X), 3.0) == [4]


def test_tape_from_outside_refuses_what_it_cannot_see():
    x = at.asarray(2.0)
    with at.Tape(persistent=True) as tape:
        tape.watch(x)
        y = x * x
        with pytest.raises(errors.FailedPreconditionError, match="tape from outside"):
            at.function(tape.watch)(x)
    for method in (tape.gradient, tape.jacobian):
        with pytest.raises(errors.FailedPreconditionError, match="recorded outside"):
            at.function(method)(y, x)
    assert at.function(lambda seed: tape.gradient(y, x, seed))(3.0).item() == 12


def test_recorder_from_outside_refuses_what_the_trace_computed():
    v = at.Variable(2.0)
    with at.Tape() as tape, at.ForwardAccumulator(v, 1.0) as forward:
        for ask in (lambda: tape.gradient(v * v, v), lambda: forward.jvp(v * v)):
            with pytest.raises(errors.FailedPreconditionError, match="recorded outside"):
                at.function(ask)()


def test_recorder_from_inside_refuses_to_answer_outside():
    v = at.Variable(2.0)
    tape, forward = at.Tape(), at.ForwardAccumulator(v, 1.0)

    @at.function
    def f():
        with tape, forward:
            return v * v

    y = f()
    for ask in (lambda: tape.gradient(y, v), lambda: forward.jvp(y)):
        with pytest.raises(errors.FailedPreconditionError, match="recorded inside"):
            ask()


def test_primal_both_passed_and_captured(wrap):
    x = at.asarray(2.0)

    @wrap
    def f(y):
        with at.ForwardAccumulator(x, 1.0) as forward:
            return forward.jvp(y * y)

    assert numbers([f(at.asarray(2.0)), f(x)]) == [None, 4]


FREEZES = {
    "numpy": np.asarray,
    "jax": jnp.asarray,
    "jit": lambda w: jax.jit(lambda one: w.jax() * one)(1.0),
    "lift": lambda w: at.lift(lambda one: jnp.asarray(w) * one)(1.0),
}


@pytest.mark.parametrize("name", FREEZES)
@pytest.mark.parametrize(
    "inner", [lambda f: f, at.checkpoint, lambda f: lambda x: at.cond(x > 0, f, f, x)]
)
def test_captured_tensor_that_the_trace_froze_cannot_be_tracked(wrap, inner, name):
    w = at.asarray(2.0)
    f = wrap(inner(lambda x: x * w * FREEZES[name](w)))
    assert gradient(f, 1.0) == [4]
    with pytest.raises(errors.InvalidArgumentError, match="gradient"):
        slope(lambda: f(at.asarray(1.0)), w)


def test_checkpoint_refuses_to_convert_what_a_tape_would_track():
    def f(cut, v=1.0):
        return at.checkpoint(lambda x: x * np.asarray(cut(x * v)))

    for cut in (at.stop_gradient, lambda x: (x > 0) * 2.0):
        assert gradient(f(cut), 2.0) == [2]
    with pytest.raises(errors.InvalidArgumentError, match="silently cut"):
        gradient(f(at.sin), 2.0)
    with pytest.raises(errors.InvalidArgumentError, match="silently cut"), at.Tape():
        f(at.sin, at.Variable(1.0))(2.0)


def test_long_python_loop_with_state_to_second_order():
    def model(m, w, xs, noise):
        h, previous, total, outputs = xs[0], xs[1], 0.0, []
        for t in range(len(xs)):
            h, previous = m.tanh(h * w + xs[t] * (t / 64) + previous * 0.1 + noise()), h
            total = total + h
            outputs.append(h * total)
        return m.sum(m.stack(outputs)[::3]) + outputs[5]

    xs = np.linspace(-1, 1, 64, dtype=np.float32)
    rng, twin = at.random.default_rng(0), at.random.default_rng(0)
    f = at.function(lambda w, xs: model(at, w, xs, rng.random))
    for w in (0.3, -0.5):
        draws = [twin.random().item() for _ in xs]
        up, middle, down = (
            model(np, w + step, xs.astype(float), iter(draws).__next__) for step in (1e-4, 0, -1e-4)
        )
        found = at.grad(at.grad(f))(w, xs).item()
        np.testing.assert_allclose(found, (up - 2 * middle + down) / 1e-8, 1e-3)
