import weakref

import jax
import numpy as np
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError, NotFoundError, UnimplementedError

X = np.array([0.3, -0.7, 1.2], np.float32)
T = np.array([1.0, 2.0, -3.0], np.float32)


def pushed(f, x, tangent, registry=None):
    with at.ForwardAccumulator(x, tangent, registry=registry) as accumulator:
        y = f(x)
    return accumulator.jvp(y)


def pulled(f, x):
    with at.Tape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


def with_rule(rule):
    @at.custom_gradient
    def ruled(x):
        return x, lambda g: rule(g, x)

    return ruled


def test_transposes_the_registered_rule(check):
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Sin", lambda op: lambda g: at.concat([g[1:], g[:1]]) * op.inputs[0])
    check(lambda x: pushed(at.sin, x, T, registry), [X], np.roll(X * T, 1))


def doubled_product_rule(op):
    x, y = op.inputs
    return lambda g: (2 * g * y, 2 * g * x)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["plain", "function"])
def test_a_replaced_rule_changes_only_its_own_op(check, wrap):
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Mul", doubled_product_rule)
    registry.register_not_differentiable("Neg")
    f = wrap(lambda x: (at.sin(x), at.cos(x), x * 3.0))
    check(lambda x: pushed(f, x, T, registry), [X], (np.cos(X) * T, -np.sin(X) * T, 6 * T))


def test_a_rule_replaced_in_the_default_registry_changes_only_its_own_op():
    original = at.default_registry._entry("Mul").factory
    at.default_registry.register("Mul", doubled_product_rule, override=True)
    try:
        tangent = at.jvp(at.sin, X, T)[1]
        columns = at.jacobian(lambda x: at.stack([at.sin(x), x * 3.0]))(1.0)
    finally:
        at.default_registry.register("Mul", original, override=True)
    np.testing.assert_allclose(tangent, np.cos(X) * T, rtol=1e-6)
    np.testing.assert_allclose(columns, [np.cos(1.0), 6.0], rtol=1e-6)


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
def test_nests_with_tapes_and_itself(check, outer, inner):
    by = {"forward": lambda f, x: pushed(f, x, at.ones(3)), "reverse": pulled}
    check(lambda x: by[outer](lambda y: by[inner](at.sin, y), x), [X], -np.sin(X))


def test_nested_tangents_are_not_confused(check):
    def outer(x):
        return x * at.jvp(lambda y: x + y, (x,), (1.0,))[1]

    check(lambda x: at.jvp(outer, (x,), (1.0,))[1], [3.0], 1.0)


def test_variable_as_primal(check):
    v = at.Variable(X, trainable=False)
    check(lambda s: pushed(lambda v: (s * v * v, at.ones(2)), v, T), [3.0], (6 * X * T, None))


def test_complex_tangents(check):
    z, t = np.complex64(1 + 2j), np.complex64(3 - 1j)
    expected = (2 * z * t, np.conj(t), 2 * (np.conj(z) * t).real)
    check(lambda z: pushed(lambda z: (z * z, at.conj(z), abs(z) ** 2), z, t), [z], expected)


def test_tangents_die_with_their_tensors(untraced, no_gc):
    x = at.asarray(X)
    with at.ForwardAccumulator(x, T) as accumulator:
        y = at.sin(x)
        tangent = weakref.ref(accumulator.jvp(y).jax())
        y = at.sin(y)
        at.sync()
        assert tangent() is None


def test_memory_is_independent_of_depth(untraced):
    def live_after(depth):
        y = at.ones(1237)
        with at.ForwardAccumulator(y, at.ones(1237)):
            for _ in range(depth):
                y = at.sin(y)
            at.sync()
            return sum(array.shape == (1237,) for array in jax.live_arrays())

    assert live_after(40) <= live_after(4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: (x, T[:2]), "shape"),
        (lambda x: (x, T * 1j), "dtype"),
        (lambda x: (at.asarray([1, 2, 3]), T), "float or complex"),
        (lambda x: ([x, x], [T, T]), "repeated"),
        (lambda x: ([x], [T, T]), "nest"),
    ],
)
def test_refuses_bad_primals_and_tangents(make, message):
    with pytest.raises(InvalidArgumentError, match=message):
        at.ForwardAccumulator(*make(at.asarray(X)))


NOT_LINEAR = {
    "clip": lambda g, x: at.clip(g, -0.5, 0.5),
    "guided": lambda g, x: at.where(g > 0, g, 0.0),
    "square": lambda g, x: g * g,
    "host": lambda g, x: 3 * g.numpy(),
    "constant": lambda g, x: 2 * x,
    "offset": lambda g, x: g + 1,
    "decay": lambda g, x: g - 0.1 * x,
    "filled": lambda g, x: at.where(x > 0, g, 1.0),
    "joined": lambda g, x: at.concat([g[:2], x[2:]]),
    "lifted offset": lambda g, x: at.lift(lambda g, x: g + x)(g, x),
}


@pytest.mark.parametrize("wrap", [lambda f: f, at.checkpoint], ids=["plain", "checkpoint"])
@pytest.mark.parametrize("name", NOT_LINEAR)
def test_a_rule_that_is_not_linear_has_no_forward_mode(execution, name, wrap):
    f = wrap(with_rule(NOT_LINEAR[name]))
    with pytest.raises(UnimplementedError, match=r"ruled.*not linear"):
        at.jvp(f, (X,), (T,))

    def tall(x):
        return at.stack([f(x), f(x)])

    rows = [at.vjp(tall, X)[1](seed)[0].numpy() for seed in np.eye(6).reshape(6, 2, 3)]
    np.testing.assert_allclose(at.jacobian(tall)(X).numpy().reshape(6, 3), rows, atol=1e-6)


def test_an_offset_is_found_in_a_batch(execution):
    with pytest.raises(UnimplementedError, match="not linear"):
        at.jvp(at.vmap(with_rule(NOT_LINEAR["decay"])), (X,), (T,))


@pytest.mark.parametrize(
    ("rule", "slope"),
    [
        (lambda g, x: at.where(x > 0, g, 0), X > 0),
        (lambda g, x: at.where(x > 0, 2 * g, at.zeros_like(x)), 2 * (X > 0)),
        (lambda g, x: at.zeros(3).at[1].set(g[1]), [0, 1, 0]),
        (lambda g, x: sum([g, g * x, g / 2]), 1.5 + X),
        (lambda g, x: at.zeros_like(x), None),
    ],
)
def test_zeros_do_not_make_a_rule_nonlinear(check, rule, slope):
    check(lambda x: pushed(with_rule(rule), x, T), [X], None if slope is None else slope * T)


def test_an_op_without_a_rule_fails_only_where_it_is_needed(check):
    unruled = at.define_op("UnruledForward", lambda x: 2 * x)

    def f(x):
        return (x * at.stop_gradient(unruled(x)), unruled(x))[0]

    check(lambda x: pushed(f, x, T), [X], 2 * X * T)
    with pytest.raises(NotFoundError, match="UnruledForward"):
        at.jvp(lambda x: at.sin(unruled(x)), (X,), (T,))
