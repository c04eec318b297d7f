from math import inf, log, nan

import jax
import numpy as np
import pytest

import autotape as at
from tests.ops.slopes import slopes

TAIL = 4.248354255291589e-18  # exp(-40)
MASK = np.array([[True, True, False], [False, False, False]])


def dense(labels):
    return lambda x: at.nn.softmax_cross_entropy_with_logits(labels=labels, logits=x)


def sparse(labels):
    return lambda x: at.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x)


# function, logits, gradient, first row of the Hessian
CASES = {
    "confident softmax": (lambda x: at.nn.softmax(x)[0], [40, 0], [TAIL, -TAIL], [-TAIL, TAIL]),
    "confident log_softmax": (
        lambda x: at.nn.log_softmax(x)[0],
        [40, 0],
        [TAIL, -TAIL],
        [-TAIL, TAIL],
    ),
    "confident dense": (dense([1.0, 0.0]), [40, 0], [-TAIL, TAIL], [TAIL, -TAIL]),
    "confident sparse": (sparse(0), [40, 0], [-TAIL, TAIL], [TAIL, -TAIL]),
    "confident and wrong": (sparse(1), [40, 0], [1, -1], [TAIL, -TAIL]),
    "second order": (sparse(0), [0, log(3)], [-0.75, 0.75], [0.1875, -0.1875]),
    "labels sum to 3": (dense([1.0, 2.0]), [0, 0], [0.5, -0.5], [0.75, -0.75]),
    "labels sum to 0": (dense([0.0, 0.0]), [3, 0], [0, 0], [0, 0]),
    "-inf softmax": (lambda x: at.nn.softmax(x)[0], [0, 0, -inf], [0.25, -0.25, 0], [0, 0, 0]),
    "-inf log_softmax": (
        lambda x: at.nn.log_softmax(x)[0],
        [0, 0, -inf],
        [0.5, -0.5, 0],
        [-0.25, 0.25, 0],
    ),
    "-inf dense": (dense([1.0, 0.0, 0.0]), [0, 0, -inf], [-0.5, 0.5, 0], [0.25, -0.25, 0]),
    "-inf sparse": (sparse(0), [0, 0, -inf], [-0.5, 0.5, 0], [0.25, -0.25, 0]),
    "huge": (sparse(0), [1e300, 1e300], [-0.5, 0.5], [0.25, -0.25]),
}


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_edges(mode):
    def model(points):
        return {name: slopes(CASES[name][0], x, np.eye(x.size)[0]) for name, x in points.items()}

    points = {name: np.array(case[1], float) for name, case in CASES.items()}
    with jax.enable_x64(True):
        results = at.testing.run_model(model, [points], mode)
    for name, (value, *derivatives) in results.items():
        assert np.isfinite(value), name
        np.testing.assert_allclose(derivatives, CASES[name][2:], 1e-12, err_msg=name)


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_masks_hide_any_value_and_may_empty_a_row(mode):
    def model(x):
        functions = (at.nn.softmax, at.nn.log_softmax)
        return [
            (f(x, where=MASK), slopes(lambda x, f=f: f(x, where=MASK)[:, 0], x)) for f in functions
        ]

    soft, logs = at.testing.run_model(model, [np.array([[1, 1, nan], [inf, 2, nan]])], mode)
    np.testing.assert_allclose(soft[0], [[0.5, 0.5, 0], [0, 0, 0]])
    np.testing.assert_allclose(logs[0], [[-log(2), -log(2), -inf], [-inf] * 3], 1e-6)
    for (_, (_, first, second)), slope in ((soft, 0.25), (logs, 0.5)):
        np.testing.assert_allclose(first, [[slope, -slope, 0], [0, 0, 0]], 1e-6)
        np.testing.assert_allclose(second, 0, atol=1e-7)


@pytest.mark.parametrize("label", [-1, 3])
def test_labels_out_of_range(label, execution):
    with pytest.raises(at.errors.OutOfRangeError):
        sparse([0, label])(np.zeros((2, 3)))
    with pytest.raises(at.errors.OutOfRangeError):
        at.nn.one_hot([0, label], 3)
    computed = at.asarray([0, label]) + 0
    with pytest.raises(at.errors.OutOfRangeError):
        slopes(sparse(computed), at.zeros((2, 3)))[1].numpy()
    with pytest.raises(at.errors.OutOfRangeError):
        at.nn.one_hot(computed, 3).numpy()


@pytest.mark.parametrize(
    "name, labels",
    [("SoftmaxCrossEntropyWithLogits", [1.0, 0.0]), ("SparseSoftmaxCrossEntropyWithLogits", 0)],
)
@pytest.mark.parametrize("seed, want", [(None, [-0.75, 0.75]), ([16.0, 0.0], [2.25, -2.25])])
def test_the_second_output_may_have_a_gradient_or_none(name, labels, seed, want):
    inputs = (at.asarray([0, log(3)]), at.asarray(labels))
    outputs = (at.asarray(log(4)), at.asarray([-0.75, 0.75]))
    rule = at.default_registry.lookup(at.ForwardOperation(name, inputs, outputs))
    gradient = rule(at.asarray(1.0), seed and at.asarray(seed))[0]
    np.testing.assert_allclose(gradient.numpy(), want, 1e-5)


def test_narrow_labels_do_not_wrap():
    assert at.nn.one_hot(np.uint8(1), 300).numpy().nonzero()[0].tolist() == [1]


@pytest.mark.parametrize(
    "call",
    [
        lambda: dense(np.ones(3))(np.ones((2, 3))),
        lambda: sparse([0.0, 1.0])(np.ones((2, 3))),
        lambda: sparse([[0], [1]])(np.ones((2, 3))),
        lambda: at.nn.softmax(np.ones(3), 1),
        lambda: at.nn.softmax([1j]),
        lambda: at.nn.softmax(np.ones(3), where=MASK),
        lambda: at.nn.log_softmax(np.ones(3), where=np.ones(3)),
        lambda: at.nn.one_hot([0.5], 2),
    ],
)
def test_bad_input(call):
    with pytest.raises(at.errors.InvalidArgumentError):
        call()
