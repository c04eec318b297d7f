"""A function of Flax's works on a lifted model through `lift`, and raises without it.

The same function on Flax's own model gives the expected values.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


class Penalty(nnx.Variable):
    pass


class Noisy(nnx.Module):
    def __init__(self):
        self.w = nnx.Param(jnp.asarray(X[0]))
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(dropout=0))

    def __call__(self, x):
        return self.dropout(x * self.w[...])

    def penalised(self, x):
        self.penalty = Penalty(jnp.sum(self.w[...] ** 4))
        return self(x)


USES = {
    "reseed": lambda m: nnx.reseed(m, dropout=1),
    "reseed in a nest": lambda m: nnx.reseed({"m": m}, dropout=1),
    "update": lambda m: nnx.update(m, nnx.state(Noisy())),
    "state": nnx.state,
    "split": nnx.split,
    "clone": nnx.clone,
    "pop": lambda m: nnx.pop(m, Penalty),
    "view": lambda m: nnx.view(m, deterministic=True),
    "split_rngs": lambda m: nnx.split_rngs(m, splits=2),
    "iter_modules": lambda m: list(nnx.iter_modules(m)),
    "Optimizer": lambda m: nnx.Optimizer(m, optax.sgd(1.0), wrt=nnx.Param),
    "eval of a parent": lambda m: nnx.Sequential(m).eval(),
}


@pytest.mark.parametrize("name", USES)
def test_a_function_that_would_skip_the_model_raises(name):
    with pytest.raises(InvalidArgumentError, match=r"at\.lift\(nnx.reseed"):
        USES[name](at.lift_model(Noisy()))


def test_reseeding_gives_flaxs_draws():
    theirs, ours = Noisy(), at.lift_model(Noisy())
    for seed in 5, 5, jax.random.key(6):
        nnx.reseed(theirs, dropout=seed)
        at.lift(nnx.reseed)(ours, dropout=seed)
        for _ in range(2):
            np.testing.assert_array_equal(ours(X), theirs(X))


def test_an_update_assigns_the_same_variables():
    model = at.lift_model(Noisy())
    w, state = model.w, jax.tree.map(lambda x: 2 * x, nnx.state(Noisy(), nnx.Param))
    at.lift(nnx.update)(model, state)
    np.testing.assert_array_equal(w, 2 * X[0])
    np.testing.assert_array_equal(at.lift(nnx.state)(model, nnx.Param)["w"], 2 * X[0])


def flax_loss(model, x):
    y = model.penalised(x)
    decay = sum(jnp.sum(p**2) for p in jax.tree.leaves(nnx.state(model, nnx.Param)))
    return jnp.sum(y**2) + decay + sum(jax.tree.leaves(nnx.pop(model, Penalty)))


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_a_loss_written_for_flax_has_its_values_gradients_and_draws(wrap):
    theirs, ours = Noisy(), at.lift_model(Noisy())
    step = wrap(at.value_and_grad(at.lift(flax_loss)))
    for _ in range(3):
        expected, gradients = nnx.value_and_grad(flax_loss)(theirs, X)
        loss, found = step(ours, X)
        np.testing.assert_allclose(loss, expected, rtol=1e-5)
        np.testing.assert_allclose(found["w"], gradients["w"][...], rtol=1e-5)


def test_a_new_lambda_is_traced_again_only_for_other_values_in_its_closure():
    model = at.lift_model(Noisy()).eval()
    for factor in 1, 2, 2, 1:
        y = at.lift(lambda m, x: m(x) * factor)(model, X)  # noqa: B023
        np.testing.assert_allclose(y, X * X[0] * factor, rtol=1e-6)


def test_a_view_follows_the_model_and_a_clone_does_not():
    model = at.lift_model(Noisy())
    view, clone = at.lift(nnx.view)(model, deterministic=True), at.lift(nnx.clone)(model)
    model.w.assign(X[1])
    np.testing.assert_allclose(view(X), X * X[1], rtol=1e-6)
    np.testing.assert_array_equal(clone(X), Noisy()(X))
    assert not model.dropout.deterministic and model.dropout.rngs.count == 0


def test_a_mapped_model_would_lose_its_mapping():
    with pytest.raises(InvalidArgumentError, match="jax.vmap"):
        at.lift(lambda m, x: m(x))(at.lift_model(Noisy()).vmap(), X)


def test_the_mode_is_no_attribute():
    with pytest.raises(InvalidArgumentError, match=r"model\.eval\(\)"):
        at.lift_model(Noisy()).training = False
