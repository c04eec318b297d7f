"""Tapes inside JAX's transformations, and JAX's libraries under a tape."""

import diffrax
import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors

X = np.array([0.5, -1.0, 2.0], np.float32)


@pytest.fixture(params=["untraced", "traced"])
def wrap(request):
    return at.function if request.param == "traced" else lambda f: f


@pytest.mark.parametrize(
    "transform",
    [jax.jit, jax.vmap, lambda f: lambda xs: jax.lax.scan(lambda c, x: (c, f(x)), None, xs)[1]],
    ids=["jit", "vmap", "scan"],
)
def test_tape_inside_a_jax_transformation(execution, wrap, transform):
    w = at.Variable(3.0) if transform is jax.vmap else at.asarray(3.0)  # The others refuse one.
    pending = at.asarray(1.0) + 1.0
    f = wrap(lambda x: at.sin(x) * w * pending)

    def slope(x):
        x = at.asarray(x)
        with at.Tape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x).jax()

    np.testing.assert_allclose(transform(slope)(X), 6 * np.cos(X), 1e-5)
    np.testing.assert_allclose(slope(X), 6 * np.cos(X), 1e-5)


CROSSINGS = {
    "argument": lambda x: jax.jit(jnp.sin)(x),
    "jit": lambda x: jax.jit(lambda y: (x * y).jax())(2.0),
    "exported": lambda x: jax.jit(lambda y: x.jax() * y)(2.0),
    "untouched by tracers": lambda x: jax.jit(lambda y: (x * 2.0).jax() * y)(2.0),
    "vmap": lambda x: jax.vmap(lambda y: (x * y).jax())(X),
    "grad": lambda x: jax.grad(lambda y: (x * y).jax())(2.0),
    "scan": lambda x: jax.lax.scan(lambda c, y: ((x * c).jax(), y), 1.0, X)[0],
}


@pytest.mark.parametrize("name", CROSSINGS)
@pytest.mark.parametrize("inside", [False, True])
def test_tracked_tensor_cannot_cross_a_bare_transformation(wrap, name, inside):
    def f(x):
        return at.sum(x * CROSSINGS[name](x))

    message = "not a valid JAX type" if name == "argument" else r"at\.lift"  # JAX's own refusal
    with pytest.raises((TypeError, errors.AutotapeError), match=message):
        (wrap(at.grad(f)) if inside else at.grad(wrap(f)))(1.0)


@pytest.mark.parametrize("mode", ["eager", "deferred", "traced"])
def test_lifted_equinox_model(mode):
    model = equinox.nn.MLP(3, 2, 4, 1, jnp.tanh, key=jax.random.key(0))
    arrays, rest = equinox.partition(model, equinox.is_array)
    variables = jax.tree.map(at.Variable, arrays)
    components = 2 if mode == "parallel" else 1  # A plain Variable gets their sum.

    def gradients(x):
        with at.Tape() as tape:
            loss = at.sum(at.lift(equinox.combine(variables, rest))(x) ** 2)
        return tape.gradient(loss, variables)

    jax.tree.map(
        lambda got, want: np.testing.assert_allclose(got, components * want, 1e-4, 1e-7),
        at.testing.run_model(gradients, [X], mode),
        equinox.filter_grad(lambda model: jnp.sum(model(X) ** 2))(model),
    )


@at.lift
def decay(start, rate):
    term = diffrax.ODETerm(lambda t, y, rate: -rate * y)
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 1.0, 0.1, start, rate).ys[0]


def test_lifted_diffrax_solve(wrap):
    found = wrap(at.grad(decay, (0, 1)))(at.asarray(2.0), at.asarray(0.5))
    np.testing.assert_allclose([g.item() for g in found], np.exp(-0.5) * np.array([1, -2]), 1e-4)
