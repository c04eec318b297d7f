"""Drawing classes, and ignoring some."""

import numpy as np
import pytest
from scipy import special

import autotape as at

INF = np.inf
cross_entropy = at.nn.sparse_softmax_cross_entropy_with_logits


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["plain", "traced"])
@pytest.mark.parametrize("first", [1, -100])
def test_ignored_rows_count_for_nothing(wrap, first):
    @wrap
    def derivatives(logits, labels):
        def total(x):
            return cross_entropy(labels=labels, logits=x, ignore_index=-100).sum()

        return *at.value_and_grad(total)(logits), at.hvp(total, logits, np.eye(3, 2, dtype="f"))

    logits = np.float32([[0, 1], [np.nan, INF], [-INF, -INF]])
    loss, gradient, product = derivatives(logits, np.array([first, -100, -100]))
    p, counts = special.softmax(logits[0]), first == 1
    assert loss.item() == pytest.approx(-np.log(p[1]) * counts)
    np.testing.assert_allclose(gradient, [(p - [0, 1]) * counts, [0, 0], [0, 0]], 1e-5)
    np.testing.assert_allclose(product, [p[0] * ([1, 0] - p) * counts, [0, 0], [0, 0]], 1e-5)


def test_other_labels_are_still_checked():
    with pytest.raises(at.errors.OutOfRangeError, match="label -1 "):
        cross_entropy(labels=[-1, -100], logits=np.zeros((2, 2)), ignore_index=-100)


def test_a_negative_index_matches_no_unsigned_label():
    for labels in (np.uint8([156]), at.asarray(np.uint8([155])) + 1):
        loss = cross_entropy(labels=labels, logits=np.zeros((1, 200)), ignore_index=-100)
        assert loss.item() == pytest.approx(np.log(200))


@pytest.mark.parametrize(
    "logits", [np.float32([0, 1, -INF, 2]), np.float32([1e9, 1e9, -INF, 0]), np.float16([0, 5])]
)
def test_categorical_follows_the_softmax(logits):
    draws = at.random.default_rng(0).categorical(np.tile(logits[:, None], 20_000), axis=0).numpy()
    shares, p = np.bincount(draws, minlength=len(logits)) / 20_000, special.softmax(logits * 1.0)
    assert np.all(abs(shares - p) <= 4 * np.sqrt(np.float64(p * (1 - p)) / 20_000))


@pytest.mark.parametrize("row", [[-INF, -INF], [0, np.nan], [0, INF]])
def test_categorical_refuses_a_row_with_no_distribution(row):
    rng = at.random.default_rng(0)
    for draw in (rng.categorical, at.function(rng.categorical)):
        with pytest.raises(at.errors.InvalidArgumentError, match="at least one finite logit"):
            draw(np.float32([[0, 0], row]))
