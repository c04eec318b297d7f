import numpy as np

from tests.ops.record import Record, Sample, uniform
from tests.ops.records.rearranging import X, numpy

IDS, MEMBERS = [0, 2, 0], np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]])
PAIRS = [Sample(X, [0, 0]), Sample(uniform(2, 0), [0, 0])]

RECORDS = [
    Record(
        "segment_sum",
        "",
        lambda x, *_: MEMBERS @ x,
        [Sample(X.T, IDS, 3), Sample(uniform(3, 0), IDS, 3)],
    ),
    Record("segment_mean", "", lambda x, *_: MEMBERS @ x / [[2], [1], [1]], [Sample(X.T, IDS, 3)]),
    numpy("bincount", "", Sample(IDS, uniform(3), 4)),
    Record("segment_max", "", lambda x, _: x.max(0)[None], PAIRS),
    Record("segment_min", "", lambda x, _: x.min(0)[None], PAIRS),
]
