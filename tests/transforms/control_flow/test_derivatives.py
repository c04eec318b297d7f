"""Each construct against the same code on `jax.lax`, differentiated by JAX."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at

X, W = np.array([0.5, -1.0, 1.5], np.float32), np.float32(0.7)


def bounded_while(test, body, value, max_steps, throw=True):
    def step(value, _):
        return jax.lax.cond(test(value), body, lambda value: value, value), None

    return jax.lax.scan(step, value, None, max_steps)[0]


JAX = types.SimpleNamespace(
    sin=jnp.sin, sum=jnp.sum, cond=jax.lax.cond, scan=jax.lax.scan, while_loop=bounded_while
)


def branches(m, x, w):
    def choose(pred):
        return m.cond(pred, lambda x: m.sin(x * w), lambda x: x**3, x)

    return m.sum(choose(w > 0) * choose(w < 0))


def recurrence(m, x, w):
    def step(carry, x):
        a, b, n = carry["a"], carry["b"], carry["n"]
        return {"a": m.sin(b * w + x), "b": a * x, "n": n + 1}, (a * b * n, None)

    last, (ys, _) = m.scan(step, {"a": w, "b": 1.0, "n": 0}, x, reverse=True)
    return last["a"] + m.sum(ys * x)


def growth(m, x, w):
    return m.sum(
        m.while_loop(lambda v: m.sum(v * v) < 9, lambda v: v * (1 + w * w), x, max_steps=5)
    )


def nested(m, x, w):
    def step(carry, x):
        grown = m.while_loop(
            lambda v: v < 1, lambda v: v + w * w, carry * x, max_steps=3, throw=False
        )
        return m.cond(x > 0, lambda: m.sin(grown), lambda: grown * w), None

    return m.scan(step, w, x)[0]


def derivatives(m, grad, f):
    first = grad(functools.partial(f, m), (0, 1))

    def mixed(x, w):
        dx, dw = first(x, w)
        return m.sum(dx * X) + dw

    return lambda x, w: (f(m, x, w), first(x, w), grad(mixed, (0, 1))(x, w))


@functools.cache
def expected(f):
    with jax.disable_jit():
        return derivatives(JAX, jax.grad, f)(X, W)


def assert_close(actual, wanted):
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(got, want, 2e-4, 1e-5)


CASES = pytest.mark.parametrize("f", [branches, recurrence, growth, nested])


@CASES
@pytest.mark.parametrize("mode", at.testing.MODES)
def test_second_order(f, mode):
    assert_close(at.testing.run_model(derivatives(at, at.grad, f), [X, W], mode), expected(f))


@CASES
def test_tapes_around_a_trace_that_closes_over_a_tensor_and_a_variable(f):
    x, w = at.asarray(X), at.Variable(W)
    with at.Tape() as outer:
        outer.watch(x)
        with at.Tape() as inner:
            inner.watch(x)
            y = at.function(lambda: f(at, x, w))()
        dx, dw = inner.gradient(y, [x, w])
        mixed = at.sum(dx * X) + dw
    assert_close([y, dx, dw, outer.gradient(mixed, [x, w])], expected(f))


@CASES
def test_forward_mode_and_vmap(f):
    def model(x, w):
        g = functools.partial(f, at)
        batch = at.vmap(at.grad(g, (0, 1)))(at.stack([-2 * x, x]), at.stack([-w, w]))
        return at.jvp(g, (x, w), (X, 1.0))[1], [gradient[1] for gradient in batch]

    dx, dw = expected(f)[1]
    assert_close(at.testing.run_model(model, [X, W], "traced"), [dx @ X + dw, dx, dw])
