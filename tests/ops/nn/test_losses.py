from math import inf, log

import jax
import numpy as np
import pytest

import autotape as at
from tests.ops.slopes import slopes

TAIL = 4.248354255291589e-18  # exp(-40)


def sigmoid_loss(label):
    return lambda x: at.nn.sigmoid_cross_entropy_with_logits(labels=label, logits=x)


def cosine(x):
    return at.nn.cosine_similarity(labels=[0.0, 1.0], predictions=x)


# function, x, value, gradient, Hessian times ones
CASES = [
    (sigmoid_loss(1.0), 0, log(2), -0.5, 0.25),
    (sigmoid_loss(1.0), 40, TAIL, -TAIL, TAIL),
    (sigmoid_loss(True), -40, 40, -1, TAIL),
    (sigmoid_loss(0), -40, TAIL, TAIL, TAIL),
    (sigmoid_loss(1.0), inf, 0, 0, 0),
    (sigmoid_loss(0.0), -inf, 0, 0, 0),
    (sigmoid_loss(0.0), inf, inf, 1, 0),
    (lambda x: at.nn.squared_error(labels=2, predictions=x), 2, 0, 0, 2),
    (lambda x: at.nn.absolute_error(labels=2, predictions=x), 2, 0, 0, 0),
    (lambda x: at.nn.hinge_loss(labels=-1, predictions=x), -1, 0, 0, 0),
    (lambda x: at.nn.huber_loss(labels=0, predictions=x), 0, 0, 0, 1),
    (lambda x: at.nn.huber_loss(labels=0, predictions=x), 1e200, 1e200, 1, 0),
    (lambda x: at.nn.huber_loss(labels=0, predictions=x), -inf, inf, -1, 0),
    (
        lambda x: at.nn.kl_divergence(labels=[1.0, 0.0], log_predictions=x),
        [-2, -inf],
        2,
        [-1, 0],
        0,
    ),
    (cosine, [0, 0], 0, 0, 0),
    (cosine, [1e200, 0], 0, [0, 1e-200], 0),
    (cosine, [1e-100, 0], 0, [0, 1e100], -1e200),
]


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_edges(mode):
    def model(*points):
        return [slopes(case[0], x) for case, x in zip(CASES, points, strict=True)]

    with jax.enable_x64(True):
        results = at.testing.run_model(model, [np.array(case[1], float) for case in CASES], mode)
    for number, (case, result) in enumerate(zip(CASES, results, strict=True)):
        for got, want in zip(result, case[2:], strict=True):
            np.testing.assert_allclose(got, want, 1e-12, err_msg=f"case {number}")


def test_labels_never_enlarge_the_predictions():
    with pytest.raises(at.errors.InvalidArgumentError, match=r"\(3,\).*\(3, 1\)"):
        at.nn.squared_error(labels=np.ones(3), predictions=np.ones((3, 1)))
