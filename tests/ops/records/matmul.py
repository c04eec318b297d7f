import numpy as np

import autotape as at
from autotape.ops.linalg.matmul import precise_matmul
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


def safe_product_gradient(g, y):
    x = 0 * g[:, :1] + at.ones(len(y), g.dtype)  # Parallel if `g` is, or its gradient is summed
    with at.Tape(nan_safe=True) as tape:
        tape.watch(x)
        product = x @ y
    return tape.gradient(product, x, g)


RECORDS = [
    Record(
        "a nan_safe gradient of a product",
        "ReplaceUnreached",
        lambda g, y: g @ y.T,
        [Sample(uniform(2, 3), uniform(4, 3))],
        function=safe_product_gradient,
    ),
    Record(
        "matmul",
        "MatMul",
        np.matmul,
        [Sample(uniform(*x), uniform(*y, seed=1)) for x, y in SHAPES]
        + [Sample(complex_uniform(2, 3), complex_uniform(3, 2))],
    ),
    Record(
        "a product at full precision",
        "PreciseMatMul",
        np.matmul,
        [Sample(uniform(*x), uniform(*y, seed=1)) for x, y in SHAPES[:3]],
        function=precise_matmul,
    ),
]
