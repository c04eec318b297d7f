"""Learns weights from which a few gradient steps fit a new sine wave (MAML).

The inner steps make new tensors, since no gradient flows through a Variable's `assign`. The outer
tape records their gradients, so it differentiates through them, and learns their step size too.
"""

from typing import Any

import jax
import numpy as np
import optax

import autotape as at

SHOTS = 10


def new_model(rng: np.random.Generator, width: int = 40) -> dict[str, Any]:
    """The layers' starting weights and biases, and the logarithm of the inner step size."""
    layers = [
        (rng.normal(size=(m, n)) / np.sqrt(m), 0.1 * rng.normal(size=n))
        for m, n in [(1, width), (width, width), (width, 1)]
    ]
    return jax.tree.map(at.Variable, {"layers": layers, "log_rate": np.log(0.01)})


def sample_tasks(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points of `count` waves. Along axis 1 are those to adapt to, and those to be scored on."""
    amplitude = rng.uniform(0.1, 5.0, (count, 1, 1, 1))
    phase = rng.uniform(0.0, np.pi, (count, 1, 1, 1))
    x = rng.uniform(-5.0, 5.0, (count, 2, SHOTS, 1))
    return x, amplitude * np.sin(x + phase)


def error(layers: Any, x: at.Tensor, y: at.Tensor) -> at.Tensor:
    """The network's mean squared error."""
    for weights, bias in layers[:-1]:
        x = at.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return at.mean((x @ weights + bias - y) ** 2)


def adapted_error(model: dict[str, Any], xs: Any, ys: Any, steps: int) -> at.Tensor:
    """The mean error on each task's held-out points, after `steps` steps on its other points."""
    rate = at.exp(model["log_rate"])

    def one_task(x: at.Tensor, y: at.Tensor) -> at.Tensor:
        layers = model["layers"]
        for _ in range(steps):
            gradients = at.grad(error)(layers, x[0], y[0])
            layers = jax.tree.map(lambda value, g: value - rate * g, layers, gradients)
        return error(layers, x[1], y[1])

    return at.mean(at.vmap(one_task)(xs, ys))


def main(steps: int = 600, inner_steps: int = 2) -> None:
    """Trains, and prints the error on new waves before and after adapting to them."""
    rng = np.random.default_rng(0)
    model, new_waves = new_model(rng), sample_tasks(rng, 200)
    optimizer = at.Optimizer(optax.adam(3e-3), model)
    for _ in range(steps):
        with at.Tape() as tape:
            loss = adapted_error(model, *sample_tasks(rng, 16), inner_steps)
        optimizer.apply(tape.gradient(loss, model))
    print(f"Before adapting: {adapted_error(model, *new_waves, steps=0):.3f}")
    print(f"After adapting: {adapted_error(model, *new_waves, inner_steps):.3f}")


if __name__ == "__main__":
    main()
