"""A function of Equinox's works on a lifted model through `lift`."""

import io

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autotape as at
from autotape.errors import FailedPreconditionError, InvalidArgumentError

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
KEY = jax.random.key(0)


class Scaled(eqx.Module):
    w: jax.Array = eqx.field(default_factory=lambda: jnp.asarray(X[0]))
    b: jax.Array = eqx.field(default_factory=lambda: jnp.asarray(X[1]))
    dropout: eqx.nn.Dropout = eqx.field(default_factory=eqx.nn.Dropout)

    def __call__(self, x, key=None):
        return self.dropout(x * self.w + self.b, key=key)


USES = {
    "serialise": lambda m: eqx.tree_serialise_leaves(io.BytesIO(), m),
    "deserialise": lambda m: eqx.tree_deserialise_leaves(io.BytesIO(), m),
}


@pytest.mark.parametrize("held", [lambda m: m, lambda m: {"m": m}])
@pytest.mark.parametrize("name", USES)
def test_a_function_that_would_skip_the_model_raises(name, held):
    with pytest.raises((InvalidArgumentError, RuntimeError)) as raised:
        USES[name](held(at.lift_model(Scaled())))
    error = raised.value
    while error.__cause__:  # Equinox's serialisation adds the path.
        error = error.__cause__
    assert "model.unwrap()" in str(error)


def test_a_loss_written_for_equinox_has_its_gradient():
    def loss(model, x, key):
        return jnp.sum(jax.vmap(model)(x, jax.random.split(key, len(x))) ** 2)

    found = at.grad(at.lift(loss))(at.lift_model(Scaled()), X, KEY)
    np.testing.assert_allclose(found["w"], eqx.filter_grad(loss)(Scaled(), X, KEY).w, rtol=1e-5)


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
