import numpy as np

from tests.ops.record import Record, Sample, complex_uniform, uniform

SHAPES = [
    ((2, 3), (3, 2)),
    ((3,), (3,)),
    ((2, 2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3, 2)),
    ((2, 1, 1, 3), (2, 3, 2)),
    ((2, 0), (0, 3)),
]

RECORDS = [
    Record(
        "matmul",
        "MatMul",
        np.matmul,
        [Sample(uniform(*x), uniform(*y, seed=1)) for x, y in SHAPES]
        + [Sample(complex_uniform(2, 3), complex_uniform(3, 2))],
    )
]
