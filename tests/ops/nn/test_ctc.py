import numpy as np
import pytest

import autotape as at
from tests.ops.record import uniform
from tests.ops.records.ctc import by_enumeration

LOGITS = uniform(4, 5, 3).astype(np.float32)


def with_gradient(logits, **options):
    losses, pull = at.vjp(lambda x: at.nn.ctc_loss(logits=x, **options), logits)
    return losses.numpy(), pull(at.ones_like(losses))[0].numpy()


@pytest.mark.parametrize("blank, a, b", [(0, 1, 2), (-1, 0, 1)])
def test_ragged_examples_agree_with_enumeration_whatever_the_padding(blank, a, b):
    rows, frames = [[a, a, b], [a, b], [], [b]], [5, 4, 3, 1]
    logits = np.where((np.arange(5) < np.c_[frames])[..., None], LOGITS, np.nan)
    losses, gradient = with_gradient(logits, labels=rows, logit_lengths=frames, blank=blank)
    for i, (row, n) in enumerate(zip(rows, frames, strict=True)):
        own = logits[i, :n].astype(float)
        assert losses[i] == pytest.approx(by_enumeration(own, row, blank % 3), 1e-5)
        step = 1e-5 * uniform(n, 3)
        up, down = (by_enumeration(x, row, blank % 3) for x in (own + step, own - step))
        assert np.sum(gradient[i, :n] * step) == pytest.approx((up - down) / 2, 1e-3)
        assert not gradient[i, n:].any()
    padded = np.array([row + [-1] * (3 - len(row)) for row in rows])
    options = {"label_lengths": [3, 2, 0, 1], "logit_lengths": frames, "blank": blank}
    np.testing.assert_allclose(at.nn.ctc_loss(labels=padded, logits=logits, **options), losses)


@pytest.mark.parametrize("zero_infinity, loss", [(False, np.inf), (True, 0)])
def test_an_impossible_alignment_has_no_gradient(zero_infinity, loss):
    logits = LOGITS.copy()
    logits[2:, :, 2] = -np.inf
    options = {"labels": [[1, 1], [1], [2], [1]], "logit_lengths": [2, 0, 5, 5]}
    losses, gradient = with_gradient(logits, zero_infinity=zero_infinity, **options)
    assert losses.tolist() == [loss] * 3 + [pytest.approx(by_enumeration(logits[3], [1]), 1e-5)]
    assert not gradient[:3].any() and gradient[3].any() and np.isfinite(gradient).all()


def test_empty_input():
    assert at.nn.ctc_loss(labels=[[], [1]], logits=np.zeros((2, 0, 3))).tolist() == [0, np.inf]
    assert at.nn.ctc_loss(labels=[[]], logits=np.zeros((1, 2, 1))).tolist() == [0]
    assert at.nn.ctc_loss(labels=np.zeros((0, 2), int), logits=np.zeros((0, 2, 3))).shape == (0,)


@pytest.mark.parametrize("label, length", [(0, 1), (3, 1), (1, 2)])
def test_bad_computed_labels_and_lengths_raise(label, length):
    labels, lengths = at.asarray([[1]] * 3 + [[label]]) + 0, at.asarray([1, 1, 1, length]) + 0
    with pytest.raises(at.errors.OutOfRangeError):
        at.nn.ctc_loss(labels=labels, logits=LOGITS, label_lengths=lengths).numpy()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"labels": [[0]] * 4}, "other than the blank"),
        ({"labels": [[3]] * 4}, "label 3"),
        ({"labels": [[1.0]] * 4}, "row of integers"),
        ({"labels": [[1]] * 5}, r"\(batch, frames, classes\)"),
        ({"logit_lengths": [6] * 4}, "logit_lengths, the length 6"),
        ({"label_lengths": [2] * 4}, "label_lengths, the length 2"),
        ({"blank": 3}, "blank=3"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(at.errors.AutotapeError, match=message):
        at.nn.ctc_loss(**{"labels": [[1]] * 4, "logits": LOGITS} | options)
