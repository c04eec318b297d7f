import numpy as np

from tests.ops.record import Record, Sample, complex_uniform, uniform

X, Z = uniform(2, 3), complex_uniform(2, 3)

RECORDS = [
    Record(
        "concat",
        "Concat",
        np.concat,
        [
            Sample([X, uniform(2, 1), uniform(2, 2)], axis=-1),
            Sample([uniform(0, 3), X, Z]),
            Sample([uniform(), X], axis=None),
        ],
    ),
    Record(
        "stack",
        "Stack",
        np.stack,
        [
            Sample([X, uniform(2, 3, seed=1)], axis=-1),
            Sample([uniform(), complex_uniform()]),
            Sample([uniform(0, 3)], axis=1),
        ],
    ),
]
