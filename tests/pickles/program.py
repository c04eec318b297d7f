"""A user's program, whose classes and functions the fixtures name."""

import types

import jax

import autotape as at


def no_velocity(values):
    return jax.tree.map(jax.numpy.zeros_like, values)


def with_momentum(gradients, velocity, values):
    velocity = jax.tree.map(lambda v, g: 0.9 * v - 0.1 * g, velocity, gradients)
    return velocity, velocity


# One of optax's own would be stored as bytecode, which only the same version of Python can run.
MOMENTUM = types.SimpleNamespace(init=no_velocity, update=with_momentum)


class Model(at.Module):
    def __init__(self):
        self.w, self.rng = at.Variable([1.0, 2.0]), at.random.default_rng(0)
        self.activation = at.checkpoint(at.tanh)

    def loss(self):
        return at.sum(self.activation(self.w * self.rng.normal(size=2)))


def train(model, optimizer):
    with at.Tape() as tape:
        loss = model.loss()
    optimizer.apply(tape.gradient(loss, model))
    return model.w.tolist()


def cube(x):
    return x**3


def cube_with_slope(x):
    return x**3, lambda g: 3 * x**2 * g


def doubling_rule(op):
    return lambda g: (2 * g,)


def check_a_wrong_rule():
    at.testing.check_gradients(at.custom_gradient(lambda x: (x**3, lambda g: g)), [2.0])


def transpose_a_nonlinear_rule():
    at.jvp(at.custom_gradient(lambda x: (2 * x, at.sin)), (2.0,), (1.0,))
