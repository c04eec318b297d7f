"""Gradients of a large table that are kept as rows, and updates of those rows alone."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.backends.platforms import can_interpret
from autotape.runtime.rows import MIN_TABLE_BYTES, row_log

WIDTH = 16
SIZE = MIN_TABLE_BYTES // (4 * WIDTH)
START = np.random.default_rng(0).random((SIZE, WIDTH), np.float32)
IDS = np.array([[3, -1, 3], [SIZE - 1, 70, 3]])


@pytest.fixture(autouse=True)
def deferred():
    if not can_interpret():
        pytest.skip("Only a CPU keeps a gradient as rows.")
    with at.execution_mode("deferred"):
        yield


def gradient_of(table, ids=IDS):
    with at.Tape() as tape:
        loss = at.sum(table[ids] ** 2)
    return tape.gradient(loss, table)


def expected_gradient(values, ids=IDS):
    gradient = np.zeros_like(values)
    np.add.at(gradient, ids, 2 * values[ids])
    return gradient


def address(variable):
    return variable.numpy().ctypes.data


def assert_close(actual, expected):
    """Quicker than NumPy's own, which gives the message."""
    actual = np.asarray(actual)
    differs = actual != expected
    assert_allclose(actual[differs], expected[differs], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "scaled",
    [
        lambda g, h: 0.5 * g,
        lambda g, h: g * np.float32(0.5),
        lambda g, h: -g / 4,
        lambda g, h: (g + h) * at.asarray(0.5).sum() - h,
        lambda g, h: sum([g, h] * 12),
    ],
)
def test_an_update_writes_into_the_tables_buffer(scaled):
    table, values, other = at.Variable(START), START, np.array([70, 5])
    before = address(table)
    for method, sign in [(table.assign_sub, -1), (table.assign_add, 1)]:
        g, h = gradient_of(table), gradient_of(table, other)
        method(scaled(g, h))
        assert row_log(g)._dense is None
        dense = scaled(expected_gradient(values), expected_gradient(values, other))
        values = values + sign * np.asarray(dense)
    assert address(table) == before
    assert_close(table, values)


def test_every_kind_of_read_gives_rows_also_once_its_rule_has_a_template():
    small, table = at.Variable(START[:100]), at.Variable(START)
    for _ in range(9):
        gradient_of(small, np.array([1, 2]))
    for _ in range(9):
        with at.Tape() as tape:
            reads = table[[1, 2]], at.take(table, IDS, axis=0), table[at.arange(2) + 1, :]
            loss = sum(at.sum(x**2) for x in (*reads, table.read()[IDS], small[[1, 2]]))
        gradient, of_small = tape.gradient(loss, [table, small])
        assert row_log(gradient)
    assert_close(gradient, 2 * (expected_gradient(START) + expected_gradient(START, [1, 2])))
    assert_close(of_small, expected_gradient(START[:100], [1, 2]))


def test_it_is_an_ordinary_tensor_to_everything_else():
    table, expected = at.Variable(START), expected_gradient(START)
    assert_close(gradient_of(table) + table, expected + START)
    assert_close(at.Variable(gradient_of(table) + 1), expected + 1)
    assert_close(at.function(lambda g: g[3])(2 * gradient_of(table)), 2 * expected[3])
    used = gradient_of(table) / 2
    table.assign_sub(used)
    assert_close(used, expected / 2)
    seen, elsewhere = [], gradient_of(at.Variable(START))
    thread = threading.Thread(target=lambda: seen.append(elsewhere[3].numpy()))
    thread.start()
    thread.join()
    assert_close(seen[0], expected[3])


def test_a_table_that_is_also_used_whole_gets_both_terms():
    table = at.Variable(START)
    with at.Tape() as tape:
        loss = at.sum(table[IDS] ** 2) + at.sum(table)
    assert_close(tape.gradient(loss, table), expected_gradient(START) + 1)


def test_a_read_of_the_table_can_be_a_source_beside_it():
    table = at.Variable(START)
    with at.Tape() as tape:
        read = table.read()
        loss = at.sum(read[IDS] ** 2)
    for gradient in tape.gradient(loss, [table, read]):
        assert_close(gradient, expected_gradient(START))


def test_an_outer_tape_differentiates_it():
    table, rate = at.Variable(START), at.Variable(2.0)
    with at.Tape() as outer:
        total = at.sum(gradient_of(table))
    assert_array_equal(outer.gradient(total, table)[[3, 70, -1, 0], 0], [6, 2, 4, 0])
    gradient = gradient_of(table)
    with at.Tape() as tape:
        tape.watch(gradient)
        total = at.sum(rate * gradient)
    by_rate, by_gradient = tape.gradient(total, [rate, gradient])
    assert_allclose(by_rate, 2 * START[IDS].sum(), rtol=1e-5)
    assert by_gradient[0, 0] == 2


@pytest.mark.parametrize("rate", [np.inf, np.nan])
def test_a_rate_that_is_not_finite_reaches_every_row(rate):
    table = at.Variable(START)
    table.assign_sub(rate * gradient_of(table))
    assert np.isnan(table[0]).all()


def test_a_masked_nan_is_still_repaired():
    table = at.Variable(np.zeros_like(START))
    with at.Tape() as tape:
        rows = table[IDS]
        loss = at.sum(at.where(rows > 0, at.sqrt(rows), rows))
    table.assign_sub(tape.gradient(loss, table))
    assert_array_equal(table[[3, 70, 0], 0], [-3, -1, 0])


def test_an_index_out_of_range_leaves_the_table_as_it_was():
    table = at.Variable(START)
    with pytest.raises(at.errors.OutOfRangeError):
        table.assign_sub(gradient_of(table, at.arange(2) + SIZE))
    assert_close(table, START)


@pytest.mark.parametrize(
    "look", [at.Variable.read, at.Variable.numpy, at.Variable.jax, at.asarray, at.Variable, at.abs]
)
def test_an_old_value_that_is_alive_keeps_its_elements(look):
    table = at.Variable(START)
    table.assign_sub(0 * gradient_of(table))
    gradient = gradient_of(table)
    old = look(table)
    table.assign_sub(gradient)
    assert_close(old, START)
    assert_close(table, START - expected_gradient(START))


def test_a_tape_that_saved_the_table_keeps_its_old_value():
    table, x = at.Variable(START), at.Variable(1.0)
    with at.Tape() as tape:
        y = (x * table)[3, 0]
    table.assign_sub(gradient_of(table))
    assert tape.gradient(y, x).item() == START[3, 0]
