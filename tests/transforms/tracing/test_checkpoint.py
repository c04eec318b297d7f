import jax
import numpy as np
import pytest

import autotape as at

X = np.array([0.3, -0.7, 1.2], np.float32)


def gradient(f, sources, **options):
    with at.Tape(**options) as tape:
        tape.watch(sources)
        y = f()
    return tape.gradient(y, sources)


def test_gradients_of_arguments_closures_and_variables(check):
    v = at.Variable(2.0)

    def model(x, c, unused):
        f = at.checkpoint(lambda y, z: (at.sin(y) * c * v, z * 2))
        return gradient(lambda: f(x, unused)[0], [x, c, v, unused])

    total = np.sin(X).sum()
    check(model, [X, 3.0, 1.0], [6 * np.cos(X), 2 * total, 3 * total * check.components, None])


def test_random_draws_replay(check):
    rng = at.random.default_rng(0)

    def model(x):
        y, pullback = at.vjp(at.checkpoint(lambda x: x * rng.normal(size=3)), x)
        rng.normal(size=3)
        return pullback(x)[0] / y

    check(model, [X], np.ones(3))


def test_python_and_assignments_run_once(execution):
    v, calls = at.Variable(2.0), []

    @at.checkpoint
    def f(x):
        calls.append(1)
        before = x * v
        v.assign_add(1.0)
        return before * v

    x = at.asarray(10.0)
    assert [g.item() for g in gradient(lambda: f(x), [x, v])] == [6, 50]
    assert (len(calls), v.read().item()) == (1, 3)


def test_uses_the_tapes_registry(check):
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Sin", lambda op: lambda g: 9 * g)
    f = at.checkpoint(at.checkpoint(at.sin))
    check(lambda x: gradient(lambda: f(x), x, registry=registry), [X], np.full(3, 9.0))


def test_a_rule_may_read_values_on_every_pass(execution):
    @at.custom_gradient
    def f(x):
        return x, lambda g: g.numpy() * x.numpy()

    _, pullback = at.vjp(at.checkpoint(at.checkpoint(lambda x: f(2 * x))), X)
    for seed in (X, X + 1):
        np.testing.assert_allclose(pullback(seed)[0].numpy(), 4 * seed * X, rtol=1e-6)


def test_intermediates_are_not_kept(execution):
    def block(x):
        for _ in range(8):
            x = at.sin(x)
        return x

    def kept(f):
        value, _pullback = at.vjp(f, at.ones(1231))
        value.numpy()
        return sum(array.shape == (1231,) for array in jax.live_arrays())

    assert 3 * kept(at.checkpoint(block)) <= kept(block)


@pytest.mark.parametrize("loop", ["python", "scan"])
def test_in_a_loop_small_enough_to_be_one_kernel(loop):
    def model(x):
        step = at.checkpoint(lambda h: h * x)
        if loop == "scan":
            return at.sum(at.scan(lambda h, _: (step(h), None), x, at.zeros(24))[0])
        h = x
        for _ in range(24):
            h = step(h)
        return at.sum(h)

    got = at.testing.run_model(at.grad(lambda x: model(at.checkpoint(at.abs)(x))), [X], "deferred")
    np.testing.assert_allclose(got, 25 * X**24 * np.sign(X), rtol=1e-4)
