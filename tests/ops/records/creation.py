import numpy as np

from tests.ops.record import Record, Sample, unary, uniform

SHAPES = [Sample((2, 3)), Sample(()), Sample(0, dtype=int)]

RECORDS = [
    Record("zeros", "Zeros", np.zeros, SHAPES, differentiable=False),
    Record("ones", "Ones", np.ones, SHAPES, differentiable=False),
    Record("full", "", np.full, [Sample((2, 3), uniform()), Sample((0, 3), uniform(3))]),
    unary("array", "", np.array),
    unary("copy", "", np.copy),
    unary("from_dlpack", "", np.copy),
    unary("zeros_like", "", np.zeros_like, differentiable=False),
    unary("ones_like", "", np.ones_like, differentiable=False),
    Record(
        "full_like",
        "",
        np.full_like,
        [Sample(uniform(2, 3), uniform()), Sample(uniform(0, 3), 1.0)],
    ),
]
