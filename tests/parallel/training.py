"""100 steps of a small regression: data-parallel, and on the whole batch with JAX alone."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import autotape as at

TRANSFORM = optax.sgd(0.05, momentum=0.9)
_rng = np.random.default_rng(0)
INITIAL = [_rng.standard_normal(shape, np.float32) / 2 for shape in [(3, 8), (8,), (8,)]]
INPUTS = _rng.standard_normal((100, 16, 3), np.float32)
BATCHES = list(zip(INPUTS, np.sin(INPUTS).sum(-1), strict=True))


def mean_loss(xp, parameters, x, y):
    w, b, v = parameters
    return xp.mean((xp.tanh(x @ w + b) @ v - y) ** 2)


def train(device, traced=False):
    """Every step's loss, and then the final parameters."""
    variables = [at.Variable(value) for value in INITIAL]
    optimizer = at.Optimizer(TRANSFORM, variables)

    def step(x, y):
        with at.Tape() as tape:
            loss = device.all_mean(mean_loss(at, variables, x, y))
        optimizer.apply(tape.gradient(loss, variables))
        return loss

    step = at.function(step) if traced else step
    losses = [step(*device.shard(batch)).item() for batch in BATCHES]
    return [losses, *(variable.numpy().tolist() for variable in variables)]


@functools.cache
def expected():
    @jax.jit
    def step(parameters, state, batch):
        loss, gradients = jax.value_and_grad(mean_loss, 1)(jnp, parameters, *batch)
        updates, state = TRANSFORM.update(gradients, state)
        return optax.apply_updates(parameters, updates), state, loss

    parameters, state, losses = INITIAL, TRANSFORM.init(INITIAL), []
    for batch in BATCHES:
        parameters, state, loss = step(parameters, state, batch)
        losses.append(loss)
    assert losses[-1] < losses[0] / 4
    return [losses, *parameters]
