"""Freezing and unfreezing Variables after the Optimizer is made."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError

START = {"body": np.float32([1.0, -2.0]), "head": np.float32([0.5, 3.0])}
TRANSFORM = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1, weight_decay=0.5))
either_way = pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["plain", "traced"])


class Model(at.Module):
    def __init__(self, frozen=False):
        self.body = at.Variable(START["body"], trainable=not frozen)
        self.head = at.Variable(START["head"])


def loss(body, head):
    return ((body * head - 1) ** 2).sum()


def stepping(model, sources, optimizer):
    def step():
        with at.Tape() as tape:
            value = loss(model.body, model.head)
        optimizer.apply(tape.gradient(value, sources))

    return step


@jax.jit
def optax_step(values, state, trains):
    gradients = jax.grad(lambda values: loss(**values))(values)
    updates, state = TRANSFORM.update(
        gradients | {"body": gradients["body"] * trains}, state, values
    )
    return optax.apply_updates(values, updates | {"body": updates["body"] * trains}), state


@either_way
@pytest.mark.parametrize("given", ["module", "list", "frozen module", "frozen list"])
def test_a_frozen_variable_stays_and_the_others_follow_optax(wrap, given):
    model = Model(frozen="frozen" in given)
    sources = model if "module" in given else [model.body, model.head]
    step = wrap(stepping(model, sources, at.Optimizer(TRANSFORM, sources)))
    values, state = START, TRANSFORM.init(START)
    for trains in [model.body.trainable, True, False, False, True]:
        model.body.trainable, before = trains, model.body.tolist()
        step()
        values, state = optax_step(values, state, jnp.float32(trains))
        assert (model.body.tolist() != before) == trains
        for name, value in values.items():
            np.testing.assert_allclose(getattr(model, name).numpy(), value, rtol=1e-5)


def test_a_gradient_moves_no_frozen_variable_but_one_that_was_listed_as_not_trainable():
    frozen, watched = at.Variable(1.0), at.Variable(1.0, trainable=False)
    optimizer = at.Optimizer(optax.sgd(0.5), [frozen, watched])
    frozen.trainable = False
    optimizer.apply([np.nan, 1.0])
    assert (frozen.item(), watched.item()) == (1.0, 0.5)


@pytest.mark.parametrize("frozen_at_first", [False, True])
def test_a_run_resumes_after_a_change(tmp_path, frozen_at_first):
    def begin():
        model = Model(frozen_at_first)
        model.optimizer = at.Optimizer(TRANSFORM, model)
        model.body.trainable = frozen_at_first
        return model, at.function(stepping(model, model, model.optimizer))

    (model, step), (resumed, resumed_step) = begin(), begin()
    step()
    at.save(tmp_path / "run", model)
    at.restore(tmp_path / "run", resumed)
    step(), resumed_step()
    assert resumed.body.tolist() == model.body.tolist()
    assert resumed.head.tolist() == model.head.tolist()


def test_a_line_search_finds_the_minimum_with_the_frozen_value():
    model = Model()
    optimizer = at.Optimizer(optax.lbfgs(), model)

    def value_fn(model):
        return loss(model.body, model.head)

    for number in range(12):
        model.body.trainable = number < 1
        value, gradients = at.value_and_grad(value_fn)(model)
        optimizer.apply(gradients, value=value, grad=gradients, value_fn=value_fn)
        if number == 0:
            body = model.body.numpy()
    assert model.body.tolist() == body.tolist()
    np.testing.assert_allclose(model.head.numpy(), 1 / body, rtol=1e-3)


def test_a_table_is_frozen_and_updated_by_rows_in_turn():
    table, scale = at.Variable(np.ones((70_000, 16), "f")), at.Variable(2.0)
    optimizer = at.Optimizer(optax.sgd(1 / 16), [table, scale])
    for table.trainable, scale.trainable in [(True, False), (False, True), (True, True)]:
        with at.Tape() as tape:
            value = at.sum(table[np.array([3])]) * scale
        optimizer.apply(tape.gradient(value, [table, scale]))
    assert (table[3, 0].item(), scale.item()) == (0.875 - 1.125 / 16, 0.25)


def test_errors_while_a_variable_is_frozen():
    model = Model(frozen=True)
    optimizer = at.Optimizer(optax.flatten(optax.adam(0.1)), model)
    model.body.trainable = True
    with pytest.raises(InvalidArgumentError, match="Freeze it only after making the Optimizer"):
        stepping(model, model, optimizer)()
    optimizer = at.Optimizer(optax.sgd(0.1), model)
    model.body.trainable = False
    with pytest.raises(InvalidArgumentError, match="nest like the Variables"):
        optimizer.apply({})
    model.head = at.Variable(START["head"])
    with pytest.raises(InvalidArgumentError, match="was replaced"):
        stepping(model, model, optimizer)()
