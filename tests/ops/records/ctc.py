import itertools

import numpy as np
from scipy import special

import autotape as at
from tests.ops.record import Record, Sample, uniform


def by_enumeration(logits, labels, blank=0):
    """One example's loss, from every path that spells its labels."""
    p, total = special.softmax(logits, -1), 0.0
    for path in itertools.product(range(p.shape[1]), repeat=len(p)):
        if [c for c, _ in itertools.groupby(path) if c != blank] == list(labels):
            total += np.prod(p[range(len(p)), path])
    return -np.log(total) if total else np.inf


RECORDS = [
    Record(
        "nn.ctc_loss",
        "",
        lambda logits, labels: np.array(list(map(by_enumeration, logits, labels))),
        [Sample(uniform(2, 2, 3), np.array([[1], [2]]))],
        function=lambda logits, labels: at.nn.ctc_loss(labels=labels, logits=logits),
    )
]
