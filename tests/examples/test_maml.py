import re

import jax
import jax.numpy as jnp
import numpy as np

import autotape as at


def jax_adapted_error(model, xs, ys, steps):
    def error(layers, x, y):
        (w1, b1), (w2, b2), (w3, b3) = layers
        return jnp.mean((jnp.tanh(jnp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3 - y) ** 2)

    def one_task(x, y):
        layers, rate = model["layers"], jnp.exp(model["log_rate"])
        for _ in range(steps):
            gradients = jax.grad(error)(layers, x[0], y[0])
            layers = jax.tree.map(lambda value, g: value - rate * g, layers, gradients)
        return error(layers, x[1], y[1])

    return jnp.mean(jax.vmap(one_task)(xs, ys))


def test_the_gradient_through_the_inner_steps_matches_jax(load_example):
    maml, rng = load_example("maml"), np.random.default_rng(1)
    model, tasks = maml.new_model(rng, width=4), maml.sample_tasks(rng, 3)
    with at.Tape() as tape:
        loss = maml.adapted_error(model, *tasks, steps=2)
    actual = tape.gradient(loss, model)
    values = jax.tree.map(at.Variable.numpy, model)
    expected = jax.jit(jax.grad(jax_adapted_error), static_argnums=3)(values, *tasks, 2)
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


def test_training_makes_adapting_pay(load_example, capsys):
    load_example("maml").main(inner_steps=1)
    unadapted, adapted = map(float, re.findall(r": (\S+)", capsys.readouterr().out))
    assert adapted < 0.7 * unadapted
