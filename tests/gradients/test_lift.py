import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError

X = np.array([0.3, -0.7, 1.2], np.float32)


def test_nests_integers_and_static_arguments(check):
    @at.lift
    def pick(parts, indices, power):
        return {
            "picked": parts["x"][indices] ** power * parts["scale"],
            "best": parts["x"].argmax(),
        }

    def loss(parts):
        result = pick(parts, np.array([0, 0, 2]), 2)
        return at.sum(result["picked"]), result["best"]

    expected = {"x": X * [8, 0, 4], "scale": X**2 @ [2, 0, 1]}
    check(at.grad(loss, has_aux=True), [{"x": X, "scale": 2.0}], (expected, 2))


def test_complex_gradients_are_steepest_ascent(check):
    check(at.grad(at.lift(lambda z: jnp.abs(z) ** 2)), [1 + 2j], 2 + 4j)


def test_every_derivative_of_a_complex_function():
    f = at.lift(lambda z, x: (jnp.conj(z) * z * z * x, jnp.abs(z)))
    at.testing.check_gradients(f, [1 + 2j, 0.7])


@pytest.mark.parametrize("use", [lambda a, w: a * w, lambda a, w: a * jnp.asarray(w)])
def test_closing_over_a_tracked_tensor_raises(execution, use):
    with pytest.raises(InvalidArgumentError, match="argument"):
        at.grad(lambda w: at.sum(at.lift(lambda a: use(a, w))(X)))(X)


def test_a_closure_that_is_tracked_only_after_the_first_call_raises(execution):
    w = at.asarray(X)
    f = at.lift(lambda a: a * jnp.asarray(w))
    np.testing.assert_allclose(f(X).numpy(), X * X)
    with at.Tape() as tape, pytest.raises(InvalidArgumentError, match="closes over"):
        tape.watch(w)
        f(X)


@pytest.mark.parametrize("read", [jnp.asarray, lambda v: v.jax(), lambda v: (v * 2).jax()])
def test_closing_over_a_variable_raises(execution, read):
    v = at.Variable(X)
    with pytest.raises(InvalidArgumentError, match="Pass the Variable"):
        at.lift(lambda a: a * read(v))(X)


def test_function_may_use_a_tape_of_its_own(check):
    slope = at.lift(lambda a: at.grad(at.sin)(at.asarray(a)).jax())
    check(at.grad(slope), [1.0], -np.sin(1.0))


def test_function_may_return_no_array():
    assert at.lift(lambda a: (a.ndim, None))(X) == (1, None)


def test_value_and_derivatives_come_from_the_first_trace(execution):
    scale, data = 0.0, np.zeros(2, np.float32)

    def f(v):
        return jnp.sum(scale * data * v**2)

    x, ys = at.Variable(1.0), []
    with at.Tape() as outer:
        with at.Tape() as inner:
            for scale, data[:] in [(2.0, 1), (3.0, 1), (3.0, 2)]:  # noqa: B007, B020
                ys.append(at.lift(f)(x))
            scale, data[:] = 100.0, 100
        slope = inner.gradient(ys, x)
    assert [y.item() for y in ys] == [4, 6, 12]
    assert slope == outer.gradient(slope, x) == 44


def test_lifting_an_unchanged_function_again_does_not_trace_it():
    traces = []

    def f(v):
        traces.append(None)
        return v * v

    assert [at.grad(at.lift(f))(3.0) for _ in range(3)] == [6, 6, 6]
    assert len(traces) == 1


def test_kernel_keeps_the_array_that_it_was_traced_with(execution):
    data = np.ones(2, np.float32)
    y = at.define_op("TimesData")(lambda x: x * data)(at.ones(2))
    data[:] = 5
    assert y.tolist() == [1, 1]


def test_random_keys_go_in_and_out():
    traces = []

    @at.lift
    def noisy(x, key):
        traces.append(1)
        key, used = jax.random.split(key)
        return x * jax.random.uniform(used), key

    for key in (jax.random.key(0), jax.random.key(1), jax.random.key(1, impl="rbg")):
        following, used = jax.random.split(key)
        slope, returned = at.grad(noisy, has_aux=True)(1.0, key)
        assert slope == jax.random.uniform(used) and returned == following
    assert len(traces) == 2
    twice = at.function(lambda x: noisy(*noisy(x, key)))(1.0)
    expected = noisy(*noisy(1.0, key))
    assert twice[0].item() == pytest.approx(expected[0].item()) and twice[1] == expected[1]


def test_function_and_vmap_take_keys():
    keys, uniform = jax.random.split(jax.random.key(0)), at.lift(jax.random.uniform)
    expected = jax.vmap(jax.random.uniform)(keys).tolist()
    traced = at.function(lambda key: (uniform(key), key))
    assert [traced(key)[0].item() for key in keys] == expected and traced(keys[0])[1] == keys[0]
    for wrap in (lambda f: f, at.function):
        assert wrap(at.vmap(uniform))(keys).tolist() == expected


def test_a_traced_key_can_be_split():
    def draws(seed):
        first, second = at.lift(jax.random.split)(at.lift(jax.random.key)(seed))
        return at.stack([at.lift(jax.random.uniform)(key) for key in (first, second)])

    expected = jax.vmap(jax.random.uniform)(jax.random.split(jax.random.key(3)))
    seeds = np.array([3, 4], np.int32)
    assert at.function(draws)(seeds[0]).tolist() == expected.tolist()
    assert at.vmap(draws)(seeds)[0].tolist() == expected.tolist()


def test_forward_pass_runs_once_under_a_tape():
    runs = []

    @jax.custom_jvp
    def counted(x):
        return jax.pure_callback(lambda x: runs.append(None) or np.exp(x), x, x)

    counted.defjvps(lambda t, y, x: t * y)
    x = at.asarray([0.5, 1.0])
    with at.Tape() as tape:
        tape.watch(x)
        loss, unused = at.lift(lambda x: (jnp.sum(counted(x) ** 2), jnp.sqrt(x - 1)))(x)
    loss.item()
    np.testing.assert_allclose(tape.gradient(loss, x), 2 * np.exp([1.0, 2.0]), rtol=1e-6)
    assert len(runs) == 1


def test_kept_residuals_leave_other_derivatives_right():
    function = at.lift(lambda x, y: jnp.exp(jnp.sin(x)) * y)
    x, y = at.asarray(0.3), at.asarray(2.0)
    value, c, s = np.exp(np.sin(0.3)), np.cos(0.3), np.sin(0.3)
    second = 2 * value * (c * c - s)
    with at.ForwardAccumulator(x, at.asarray(1.0)) as forward, at.Tape(persistent=True) as outer:
        outer.watch([x, y])
        with at.Tape() as inner:
            inner.watch(x)
            z = function(x, y)
        slope = inner.gradient(z, x)
        curvature, mixed = outer.gradient(slope, [x, y])
    found = [forward.jvp(z), slope, forward.jvp(slope), curvature, mixed, forward.jvp(curvature)]
    third = 2 * value * (c**3 - 3 * s * c - c)
    expected = [2 * value * c, 2 * value * c, second, second, value * c, third]
    np.testing.assert_allclose([each.item() for each in found], expected, rtol=1e-5)
