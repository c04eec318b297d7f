import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autotape as at

TARGETS = np.float32([[1, 2], [5, -3]])


def descend(optimizer, w, loss, value_fn, **keywords):
    value, gradient = at.value_and_grad(loss)(w, **keywords)
    optimizer.apply(gradient, value=value, grad=gradient, value_fn=value_fn, **keywords)


@pytest.mark.parametrize("kind", ["autotape", "jax", "jit"])
def test_line_search_sees_new_data(kind):
    w, box = at.Variable([0.0, 0.0]), {}
    optimizer = at.Optimizer(optax.lbfgs(), w)

    def loss(p, xp=at):
        return xp.sum((p - box["target"]) ** 2)

    value_fn = loss if kind == "autotape" else lambda p: loss(p, jnp)
    for box["target"] in TARGETS:
        if kind == "jit":
            value_fn = jax.jit(lambda p: loss(p, jnp))
        compilations = at.stats().compilations
        for _ in range(4):
            descend(optimizer, w, loss, value_fn)
        np.testing.assert_allclose(w.numpy(), box["target"], atol=1e-3)
    assert kind == "jit" or at.stats().compilations == compilations


@pytest.mark.parametrize("by_keyword", [False, True])
def test_traced_step_with_a_custom_gradient(by_keyword):
    @at.custom_gradient
    def square(x):
        return at.stop_gradient(x * x), lambda g: 2 * x * g

    w = at.Variable([0.0, 0.0])
    optimizer = at.Optimizer(optax.lbfgs(), w)

    @at.function
    def step(target):
        def loss(p, centre=target):
            return at.sum(square(p - centre))

        descend(optimizer, w, loss, loss, **({"centre": target} if by_keyword else {}))

    for target in TARGETS:
        for _ in range(4):
            step(target)
        np.testing.assert_allclose(w.numpy(), target, atol=1e-3)


def test_backtracking():
    w = at.Variable(3.0)
    search = optax.scale_by_backtracking_linesearch(20, decrease_factor=0.5)
    descend(at.Optimizer(optax.chain(optax.sgd(4.0), search), w), w, at.square, at.square)
    assert w == 0


def test_value_fn_that_reads_the_variables_is_refused():
    w = at.Variable(3.0)
    with pytest.raises(at.errors.InvalidArgumentError, match="first argument"):
        descend(at.Optimizer(optax.lbfgs(), w), w, at.square, lambda _: w * w)
    assert w == 3
