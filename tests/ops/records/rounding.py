import numpy as np

from tests.ops.record import Record, Sample, complex_uniform, unary, uniform

INTEGERS = np.array([15, 25, -15, -26, 4, 0])

RECORDS = [
    unary("trunc", "Trunc", np.trunc, complex=False, differentiable=False),
    unary("rint", "", np.rint, differentiable=False),
    unary("modf", "", np.modf, complex=False),
    Record(
        "round",
        "Round RoundDecimals",
        np.round,
        [
            Sample(np.array([0.5, 1.5, -2.5, 0.7])),
            Sample(uniform(2, 3), 2),
            Sample(uniform() * 100, -1),
            Sample(complex_uniform(2, 3), 1),
            Sample(INTEGERS, -1),
            Sample(INTEGERS, 1),
            Sample(uniform(0, 3)),
        ],
        differentiable=False,
    ),
]
