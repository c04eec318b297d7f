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


def dense_loss(labels, logits):
    return -np.sum(labels * special.log_softmax(logits, -1), -1)


def by_keyword(loss):
    return lambda labels, logits: loss(labels=labels, logits=logits)


RECORDS = [
    Record("nn.softmax", "Softmax SoftmaxBalance", special.softmax, LOGITS),
    Record("nn.log_softmax", "LogSoftmax", special.log_softmax, LOGITS),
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
