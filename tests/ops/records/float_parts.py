import numpy as np

from tests.ops.record import Record, Sample, binary, unary, uniform

RECORDS = [
    binary("copysign", "CopySign", np.copysign, complex=False),
    binary("nextafter", "NextAfter", np.nextafter, complex=False),
    unary("frexp", "BinaryExponent", np.frexp, low=2.2, high=3.8, complex=False),
    unary("nan_to_num", "", np.nan_to_num),
    Record(
        "ldexp",
        "Ldexp",
        np.ldexp,
        [
            Sample(uniform(2, 1), np.array([-2, 0, 1])),
            Sample(uniform(), 2),
            Sample(uniform(0, 3), 1),
        ],
    ),
]
