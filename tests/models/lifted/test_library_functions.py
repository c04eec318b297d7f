"""A library's own function works on a lifted model through `lift`, and raises without it.

The same function on the library's own model gives the expected values.
"""

import io

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autotape as at
from autotape.errors import FailedPreconditionError, InvalidArgumentError

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
eqx = pytest.importorskip("equinox")

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
KEY = jax.random.key(0)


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


class Scaled(eqx.Module):
    w: jax.Array = eqx.field(default_factory=lambda: jnp.asarray(X[0]))
    b: jax.Array = eqx.field(default_factory=lambda: jnp.asarray(X[1]))
    dropout: eqx.nn.Dropout = eqx.field(default_factory=eqx.nn.Dropout)

    def __call__(self, x, key=None):
        return self.dropout(x * self.w + self.b, key=key)


def inside_a_module(model):
    holder = at.Module()
    holder.model = model
    return holder


FLAX_USES = {
    "reseed": lambda m: nnx.reseed(m, dropout=1),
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
EQUINOX_USES = {
    "inference_mode": eqx.nn.inference_mode,
    "filter": lambda m: eqx.filter(m, eqx.is_array),
    "filter_grad": eqx.filter_grad(lambda m: 0.0),
    "serialise": lambda m: eqx.tree_serialise_leaves(io.BytesIO(), m),
    "deserialise": lambda m: eqx.tree_deserialise_leaves(io.BytesIO(), m),
    "State": eqx.nn.State,
}


@pytest.mark.parametrize("held", [lambda m: m, lambda m: {"m": m}, inside_a_module])
@pytest.mark.parametrize("name", [*FLAX_USES, *EQUINOX_USES])
def test_a_function_that_would_skip_the_model_raises(name, held):
    model = at.lift_model(Noisy() if name in FLAX_USES else Scaled())
    with pytest.raises((InvalidArgumentError, RuntimeError)) as raised:
        (FLAX_USES | EQUINOX_USES)[name](held(model))
    error = raised.value
    while error.__cause__:  # Equinox's serialisation adds the path.
        error = error.__cause__
    assert "at.lift(nnx.reseed)" in str(error)


def test_so_does_tree_at():
    with pytest.raises(InvalidArgumentError, match=r"model\.unwrap\(\)"):
        eqx.tree_at(lambda m: m.w, at.lift_model(Scaled()), X[2])


def test_a_module_still_has_a_class_that_can_be_set():
    class Other(at.Module):
        pass

    module = at.Module()
    module.__class__ = Other
    assert module.__class__ is type(module) is Other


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


def test_so_has_one_written_for_equinox():
    def loss(model, x, key):
        return jnp.sum(jax.vmap(model)(x, jax.random.split(key, len(x))) ** 2)

    found = at.grad(at.lift(loss))(at.lift_model(Scaled()), X, KEY)
    np.testing.assert_allclose(found["w"], eqx.filter_grad(loss)(Scaled(), X, KEY).w, rtol=1e-5)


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


def test_inference_mode_gives_a_model_with_the_same_variables():
    model = at.lift_model(Scaled())
    quiet = at.lift(eqx.nn.inference_mode)(model)
    np.testing.assert_allclose(quiet(X), X * X[0] + X[1], rtol=1e-5)
    assert quiet.w is model.w and not model.dropout.inference


def test_a_parameter_that_is_no_variable_is_not_left_out_of_training():
    edited = at.lift(eqx.tree_at)(lambda m: m.w, at.lift_model(Scaled()), X[2])
    with pytest.raises(FailedPreconditionError, match=r"'w'.*lift_model\(model.unwrap"):
        at.Optimizer(optax.sgd(1.0), edited)
    assert list(at.lift_model(edited.unwrap()).trainable_variables()) == ["b", "w"]


def test_a_mapped_model_would_lose_its_mapping():
    with pytest.raises(InvalidArgumentError, match="jax.vmap"):
        at.lift(lambda m, x: m(x))(at.lift_model(Noisy()).vmap(), X)


def test_the_mode_is_no_attribute():
    with pytest.raises(InvalidArgumentError, match=r"model\.eval\(\)"):
        at.lift_model(Noisy()).training = False
