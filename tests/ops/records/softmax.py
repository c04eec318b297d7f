import numpy as np
from scipy import special

import autotape as at
from tests.ops.record import Record, Sample, uniform

CONFIDENT = np.array([[4.0, -1.0, 0.5], [0.1, 0.3, -0.2]])
LOGITS = [
    Sample(CONFIDENT, axis=-1),
    Sample(uniform(2, 3, 2), axis=(0, 2)),
    Sample(uniform(0, 3), axis=-1),
]
MASK = np.array([[True, False, True], [False, False, False]])


def softmax(x, axis, where=True):
    weights = np.exp(x) * where
    return weights / np.maximum(weights.sum(axis, keepdims=True), 1e-300)


def dense_loss(labels, logits):
    return -np.sum(labels * special.log_softmax(logits, -1), -1)


def by_keyword(loss):
    return lambda labels, logits: loss(labels=labels, logits=logits)


REDUCED = [
    Sample(CONFIDENT, axis=-1, where=MASK[0]),
    Sample(uniform()),
    Sample(uniform(0, 3), axis=1, keepdims=True),
]
RECORDS = [
    Record("nn.logsumexp", "", lambda x, **options: np.log(np.sum(np.exp(x), **options)), REDUCED),
    Record(
        "nn.logmeanexp", "", lambda x, **options: np.log(np.mean(np.exp(x), **options)), REDUCED
    ),
    Record(
        "nn.one_hot",
        "OneHot",
        lambda x, n, axis=-1: np.moveaxis(np.eye(n)[x], -1, axis),
        [
            Sample(np.array([[0, 2]]), 3, axis=-2),
            Sample(np.array(1), 3),
            Sample(np.zeros(0, int), 3),
        ],
        differentiable=False,
    ),
    Record(
        "nn.softmax",
        "Softmax SoftmaxBalance SoftmaxOrZero Weighted AbsorbingProduct",
        softmax,
        [*LOGITS, Sample(CONFIDENT, axis=-1, where=MASK)],
    ),
    Record("nn.log_softmax", "LogSoftmax Probabilities", special.log_softmax, LOGITS),
    Record(
        "nn.softmax_cross_entropy_with_logits",
        "SoftmaxCrossEntropyWithLogits",
        dense_loss,
        [
            Sample(uniform(2, 3, low=0), CONFIDENT),
            Sample(np.array([0.0, 1.0, 0.0]), uniform(3)),
            Sample(uniform(0, 3), uniform(0, 3)),
        ],
        function=by_keyword(at.nn.softmax_cross_entropy_with_logits),
    ),
    Record(
        "nn.sparse_softmax_cross_entropy_with_logits",
        "SparseSoftmaxCrossEntropyWithLogits",
        lambda labels, logits: dense_loss(np.eye(3)[labels], logits),
        [
            Sample(np.array([0, 2]), CONFIDENT),
            Sample(np.array(1), CONFIDENT[0]),
            Sample(np.zeros(0, int), uniform(0, 3)),
        ],
        function=by_keyword(at.nn.sparse_softmax_cross_entropy_with_logits),
    ),
]
