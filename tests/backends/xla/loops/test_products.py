"""Sums of products that leave a loop's body are still right, and partial ones stay whole."""

import jax
import numpy as np
import pytest

import autotape as at
from autotape.backends.xla.loops import kernels, products, rolling
from tests.backends.xla.loops.test_rolling import compare_with_eager, with_gradients

RNG = np.random.default_rng(0)
SIDE = 192
W = RNG.normal(size=(SIDE, SIDE)) / SIDE**0.5
ROWS = RNG.normal(size=(40, 2, SIDE))


@pytest.fixture(autouse=True)
def taken_out(monkeypatch):
    """The products that were taken out of the loops compiled during the test."""
    found = []

    def spy(*arguments):
        body, own = products.without_products(*arguments)
        found.extend(own)
        return body, own

    monkeypatch.setattr(kernels, "without_products", spy)
    with jax.enable_x64(True), at.execution_mode("compiled"):
        yield found


def test_the_sum_of_products_for_lengths_around_a_whole_stretch(taken_out):
    def model(total, rows):
        for row in rows:
            total = total + row.T @ at.sin(row)
        return total

    for trips in (15, 16, 17, 32, 33, 40):
        rows = ROWS[:trips]
        expected = W + np.einsum("tki,tkj->ij", rows, np.sin(rows))
        np.testing.assert_allclose(at.function(model)(W, rows).numpy(), expected, atol=1e-10)
    assert taken_out


@pytest.mark.parametrize(
    ("cell", "mode"),
    [
        (lambda h, w: at.tanh(h @ w), "deferred"),
        (lambda h, w: at.tanh(w @ h.T).T, "traced"),
        (lambda h, w: at.tanh(at.sin(h @ w) @ w) + h @ (w * w), "deferred"),
    ],
)
def test_a_weight_gradient(cell, mode, taken_out):
    def model(w, rows):
        h = rows[0]
        for t in range(21):
            h = at.tanh(cell(h, w) + rows[t])
        return h

    compare_with_eager(with_gradients(model), [W, ROWS], mode)
    assert taken_out


@pytest.mark.parametrize("seen", ["every", "one", "inside", "later", "between", "product"])
def test_a_partial_sum_or_a_product_that_is_seen(seen, monkeypatch):
    monkeypatch.setattr(rolling, "MAX_UNROLLED_STEPS", 0)

    def model(total, rows):
        history, between, terms = [total, total * 2.0], [], []
        for row in rows:
            if seen == "inside":
                row = row + at.tanh(total[:2])
            if seen == "later":
                row = row + at.tanh(history[-2][:2])
            terms.append(row.T @ row)
            between.append(total + terms[-1])
            total = between[-1] + at.sin(row).T @ row
            history.append(total)
        extra = {"every": history, "one": history[9], "between": between[-1], "product": terms[-1]}
        return total, extra.get(seen, total)

    assert compare_with_eager(model, [W, ROWS[:20]])


def test_an_infinite_term_stays_in_its_own_row_and_column():
    rows = np.ones((20, 1, SIDE))
    rows[10, 0, 3] = np.inf

    def model(total, rows):
        for row in rows:
            total = total + row.T @ at.abs(row)
        return total

    expected = W + 20
    expected[3], expected[:, 3] = np.inf, np.inf
    np.testing.assert_allclose(at.function(model)(W, rows).numpy(), expected)
