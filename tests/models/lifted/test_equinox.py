"""Equinox itself gives the expected values."""

import copy
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
KEY = jax.random.key(0)


class Network(eqx.Module):
    mlp: eqx.nn.MLP
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout

    def __init__(self):
        self.mlp = eqx.nn.MLP(3, 3, 3, 1, jnp.tanh, use_final_bias=False, key=KEY)
        self.norm = eqx.nn.BatchNorm(3, "batch", momentum=0.5, mode="ema")
        self.dropout = eqx.nn.Dropout(0.25)

    def __call__(self, x, state, key=None):
        x, state = self.norm(self.mlp(x), state)
        return self.dropout(jnp.sin(x), key=key), state


def by_path(nest):
    pairs = jax.tree.leaves_with_path(eqx.filter(nest, eqx.is_array))
    return {jax.tree_util.keystr(keys, simple=True, separator="."): x for keys, x in pairs}


def assert_close(got, expected):
    assert list(got) == sorted(expected)
    for path, value in got.items():
        np.testing.assert_allclose(value.numpy(), expected[path], 2e-4, 1e-6, err_msg=path)


@eqx.filter_jit
def on_batch(model, state, key):
    keys = jax.random.split(key, len(X))
    return jax.vmap(model, (0, None, 0), (0, None), "batch")(X, state, keys)


@eqx.filter_jit
def their_step(model, state, key):
    def loss_of(model):
        y, new = on_batch(model, state, key)
        return jnp.mean(y**2), new

    (loss, state), gradients = eqx.filter_value_and_grad(loss_of, has_aux=True)(model)
    return (
        eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, gradients)),
        state,
        loss,
        gradients,
    )


@pytest.mark.parametrize("mode", ["eager", "deferred", "traced"])
def test_training_equals_equinox(mode):
    theirs, state = eqx.nn.make_with_state(Network)()
    model = at.lift_model(theirs, state).vmap(axis_name="batch")
    optimizer = at.Optimizer(optax.sgd(0.1), model)

    def step(key):
        with at.Tape() as tape:
            loss = at.mean(model(X, key=key) ** 2)
        optimizer.apply(gradients := tape.gradient(loss, model))
        return loss, gradients

    step = at.function(step) if mode == "traced" else step
    with at.execution_mode("eager" if mode == "eager" else "deferred"):
        for key in map(jax.random.key, range(3)):
            loss, gradients = step(key)
            theirs, state, expected, their_gradients = their_step(theirs, state, key)
            assert loss.item() == pytest.approx(float(expected), rel=1e-4)
            assert_close(gradients, by_path(their_gradients))
    unwrapped = model.unwrap()
    statistics = eqx.nn.State(unwrapped).get(unwrapped.norm.ema_state_index)
    np.testing.assert_allclose(statistics, state.get(theirs.norm.ema_state_index), rtol=1e-4)
    expected = on_batch(eqx.nn.inference_mode(theirs), state, KEY)[0]
    np.testing.assert_allclose(model.eval()(X), expected, rtol=1e-4)
    assert model.dropout.inference and not model.train().dropout.inference


def test_state_may_be_left_in_the_model_or_passed_by_hand():
    theirs, state = eqx.nn.make_with_state(Network)()
    expected, new = on_batch(theirs, state, KEY)
    holding, bare = (at.lift_model(m).vmap(axis_name="batch") for m in (Network(), theirs))
    y, returned = bare(X, state, KEY)
    for got in (y, holding(X, KEY)):
        np.testing.assert_allclose(got, expected, rtol=1e-4)
    index = theirs.norm.ema_state_index
    for mean in (returned.get(index)[0], holding.variables()["norm.ema_state_index.0"]):
        np.testing.assert_allclose(mean.numpy(), new.get(index)[0], rtol=1e-4)
    with pytest.raises(InvalidArgumentError, match=r"lift_model\(model, state\)"):
        bare(X, key=KEY)
    with pytest.raises(InvalidArgumentError, match=r"vmap\(axis_name"):
        at.vmap(at.lift_model(Network()))(X)
    with pytest.raises(InvalidArgumentError, match="not that of this"):
        at.lift_model(Network(), state)


def test_default_attention_in_every_mode(check):
    attention = eqx.nn.MultiheadAttention(1, 3, key=KEY)
    model = at.lift_model(attention)
    gradients = eqx.filter_jit(eqx.filter_grad(lambda m: jnp.sum(m(X, X, X) ** 2)))(attention)
    expected = {path: check.components * g for path, g in by_path(gradients).items()}
    check(lambda x: at.grad(lambda m: at.sum(m(x, x, x) ** 2))(model), [X], expected, rtol=1e-3)


def test_lift_leaves_the_fields_of_a_model_alone():
    dropout = eqx.nn.Dropout(0.0)  # It needs no key, if it can see that its rate is 0.
    assert at.lift(dropout)(X).tolist() == at.lift(lambda m, x: m(x))(dropout, X).tolist()


def test_shared_weights_get_both_gradients():
    pair = eqx.nn.Embedding(3, 3, key=KEY), eqx.nn.Linear(3, 3, use_bias=False, key=KEY)
    shared = eqx.nn.Shared(pair, lambda p: p[1].weight, lambda p: p[0].weight)

    def loss_of(model):
        embedding, linear = model()
        return (linear(embedding(np.int32(1))) ** 2).sum()

    expected = by_path(eqx.filter_jit(eqx.filter_grad(loss_of))(shared))
    for wrap in (lambda f: f, at.function):
        assert_close(wrap(at.grad(loss_of))(at.lift_model(shared)), expected)


def test_parts_and_copies(tmp_path):
    theirs = Network()
    model = at.lift_model(theirs)
    assert model.mlp.layers[0].weight is model.variables()["mlp.layers.0.weight"]
    assert (model.mlp.depth, model.dropout.p) == (1, 0.25)
    model.norm.eval()
    assert model.norm.inference and not model.dropout.inference
    with pytest.raises(InvalidArgumentError, match="tree_at"):
        model.dropout.p = 0.5
    with pytest.raises(TypeError):
        model.mlp.layers[0] = None
    expected = at.vmap(model.mlp)(X)
    np.testing.assert_allclose(expected, jax.jit(jax.vmap(lambda x: theirs.mlp(x)))(X), rtol=1e-5)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model]
    at.save(tmp_path / "model", model)
    model.mlp.layers[0].weight.assign(np.zeros((3, 3), np.float32))
    at.restore(tmp_path / "model", model)
    for each in copies:
        np.testing.assert_allclose(each.mlp.vmap()(X), expected, rtol=1e-5)
        assert each.norm.inference


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_call_on_values_of_another_precision_leaves_the_variables(dtype, wrap):
    layer = eqx.nn.Linear(3, 1, use_bias=False, key=KEY)
    model = at.lift_model(layer)
    weight = model.weight
    run = wrap(at.value_and_grad(lambda w: at.functional_call(model, {"weight": w}, X[0])[0]))
    for value in 1, 2:
        y, gradient = run(at.full((1, 3), value, dtype))
        np.testing.assert_allclose(y, value * X[0].sum(), rtol=1e-5)
        np.testing.assert_allclose(gradient.numpy().astype(float), X[:1], rtol=1e-2)
    assert model.weight is weight
    np.testing.assert_array_equal(weight, layer.weight)


def test_check_gradients_finds_a_wrong_rule_for_a_parameter():
    doubled = jax.custom_jvp(jnp.sin)
    doubled.defjvps(lambda t, _, w: 2 * t * jnp.cos(w))

    class Wrong(eqx.Module):
        w: jax.Array

        def __call__(self, x):
            return doubled(self.w) * x

    model = at.lift_model(Wrong(jnp.asarray(X[0])))
    with pytest.raises(at.errors.GradientCheckError, match=r"input 0\.w"):
        at.testing.check_gradients(lambda model: model(X[1]), [model], order=1)
    assert model.w.dtype == np.float32
