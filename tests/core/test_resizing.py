"""A template that was traced for some sizes serves others. Slopes are checked by differences."""

import itertools

import jax
import numpy as np
import pytest

import autotape as at
from autotape import core
from autotape.gradients import backward

# Sizes that are 1, that are equal, and that are products of others
SIZES = list(itertools.product([1, 2, 4, 6], [3, 2, 1], [4, 5, 6]))
MODELS = {
    "product": (lambda xp, x, w: xp.tanh(x @ w), ["ab", "bc"]),
    "batched product": (lambda xp, x, w: x @ w, ["abc", "ca"]),
    "products of vectors": (lambda xp, x, w, y: (x @ w) * (w @ y).sum(), ["a", "ac", "c"]),
    "broadcasting": (lambda xp, x, y: x[:, None] / (2 + y * y) - y**3, ["ac", "bc"]),
    "reductions": (lambda xp, x: x.sum(1) * x.max(1) + x.mean((0, 1)), ["abc"]),
    "reshapes": (lambda xp, x: xp.sin(x.reshape(-1, x.shape[2]).T), ["abc"]),
    "slices": (lambda xp, x: x[:, 1:] * x[0, :-1] + x[-1, ::-1][:1], ["ac"]),
    "joins": (
        lambda xp, x, y: xp.concat([x, xp.exp(y)]) * xp.stack([x[0], y[0]]).sum(),
        ["ac", "bc"],
    ),
}


def loss(xp, model, *arrays):
    result = model(xp, *arrays)
    return (result * np.cos(np.arange(result.size)).reshape(result.shape)).sum()


@pytest.mark.parametrize("name", MODELS)
def test_gradients_are_right_for_every_pattern_of_sizes(name, monkeypatch, interpreted):
    monkeypatch.setattr(core.hooks, "runs_before_tracing", 0)
    (model, axes), random = MODELS[name], np.random.default_rng(0)
    for sizes in SIZES:
        shapes = [[sizes["abc".index(axis)] for axis in each] for each in axes]
        arrays, steps = ([random.normal(size=shape) for shape in shapes] for _ in range(2))
        with jax.enable_x64(True):
            tensors = list(map(at.asarray, arrays))
            gradients = at.grad(lambda xs: loss(at, model, *xs))(tensors)
        above, below = (
            loss(np, model, *[x + h * step for x, step in zip(arrays, steps, strict=True)])
            for h in (1e-6, -1e-6)
        )
        slope = sum(np.vdot(g.numpy(), step) for g, step in zip(gradients, steps, strict=True))
        assert slope == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-6), sizes


@pytest.mark.skipif(not core.IS_NATIVE, reason="The reference has no templates.")
def test_new_shapes_stop_running_rules_in_python(monkeypatch, interpreted):
    def step(rows):
        x, w = at.ones((rows, 3)), at.Variable(np.ones((3, rows + 100), np.float32))
        with at.Tape() as tape:
            y = at.tanh(x @ w)[1:].sum()
        return tape.gradient(y, w).numpy()

    for rows in range(10, 20):
        step(rows)
    for method in ("terms", "template", "fitted"):
        monkeypatch.delattr(backward.BackwardPass, method)
    for rows in range(20, 40):
        np.testing.assert_allclose(step(rows), (rows - 1) / np.cosh(3) ** 2, rtol=1e-4)
