"""An Optimizer's step on the rows of a table, against the formulas in NumPy."""

import numpy as np
import optax
import pytest

import autotape as at
from autotape.runtime.rows import row_log
from tests.runtime.test_rows import (
    IDS,
    START,
    address,
    assert_close,
    deferred,  # noqa: F401
    expected_gradient,
    gradient_of,
)


def adagrad(x, g, state, step):
    state = (0.1 if step == 0 else state) + g * g
    return x - 0.5 * g / np.sqrt(state + np.float32(1e-7)), state


def momentum(x, g, state, step):
    state = g + 0.9 * state
    return x - 0.5 * state, state


def scaled_by_size(gradient, state, params):
    return -gradient * (2**14 / len(gradient)), state


CASES = {
    "sgd": (optax.sgd(0.5), lambda x, g, s, n: (x - 0.5 * g, s), True),
    "adagrad": (optax.adagrad(0.5), adagrad, True),
    "schedule": (optax.sgd(lambda n: 1 / (n + 2)), lambda x, g, s, n: (x - g / (n + 2), s), True),
    "norm": (
        optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.5)),
        lambda x, g, s, n: (x - 0.5 * g / np.linalg.norm(g), s),
        True,
    ),
    "size": (
        optax.GradientTransformation(lambda _: (), scaled_by_size),
        lambda x, g, s, n: (x - g * (2**14 / len(g)), s),
        True,
    ),
    "momentum": (optax.sgd(0.5, momentum=0.9), momentum, False),
    "decay": (
        optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.5)),
        lambda x, g, s, n: (x - 0.5 * (g + 0.1 * x), s),
        False,
    ),
    "shift": (optax.stateless(lambda g, _: 1 - g), lambda x, g, s, n: (x + (1 - g), s), False),
    "centring": (
        optax.stateless(lambda g, _: g[3] - g),
        lambda x, g, s, n: (x + (g[3] - g), s),
        False,
    ),
}


@pytest.mark.parametrize(("transform", "formula", "is_by_rows"), CASES.values(), ids=CASES)
def test_a_step_is_by_rows_only_if_the_others_would_stay(transform, formula, is_by_rows):
    table, values, state = at.Variable(START), START, 0
    optimizer, before = at.Optimizer(transform, table), address(table)
    for step, ids in enumerate([IDS, np.array([70, 5])]):
        optimizer.apply(gradient := gradient_of(table, ids))
        assert bool((log := row_log(gradient)) and log._dense is None) == is_by_rows
        values, state = formula(values, expected_gradient(values, ids), state, step)
    assert address(table) == before or not is_by_rows
    assert_close(table, values)


def test_tables_of_one_shape_keep_their_own_state_beside_other_variables():
    first, second, bias = at.Variable(START), at.Variable(START), at.Variable(1.0)
    optimizer = at.Optimizer(optax.adagrad(0.5), [first, bias, second])
    optimizer.apply(gradients := [gradient_of(first), 2.0, gradient_of(second, [5])])
    assert row_log(gradients[0])._dense is row_log(gradients[2])._dense is None
    states = optimizer.state[0].sum_of_squares
    for table, state, ids in [(first, states[0], IDS), (second, states[2], [5])]:
        values, squares = adagrad(START, expected_gradient(START, ids), 0, 0)
        assert_close(table, values)
        assert_close(state, squares)
    assert bias.item() == pytest.approx(1 - 1 / 4.1**0.5)


def test_a_rate_that_stops_being_finite_reaches_every_row():
    table = at.Variable(START)
    optimizer = at.Optimizer(optax.inject_hyperparams(optax.sgd)(0.5), table)
    optimizer.apply(gradient := gradient_of(table))
    assert row_log(gradient)._dense is None
    optimizer.state.hyperparams["learning_rate"] = np.inf
    optimizer.apply(gradient_of(table))
    assert np.isnan(table[0]).all() and optimizer.state.count.item() == 2


def test_a_table_has_whole_gradients_only_while_its_updates_need_them():
    table = at.Variable(START)
    at.Optimizer(optax.sgd(0.5, momentum=0.9), table).apply(gradient_of(table))
    assert row_log(gradient := gradient_of(table)) is None
    table.assign_sub(gradient)
    assert row_log(gradient_of(table))
