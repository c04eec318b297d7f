import numpy as np

from tests.ops.record import Sample, uniform
from tests.ops.records.rearranging import EMPTY, SCALAR, numpy

ENDS = uniform(2, low=0.5)

RECORDS = [
    numpy(
        "linspace",
        "",
        Sample(SCALAR, uniform(2), 4, axis=-1),
        Sample(SCALAR, 1, 2, False, retstep=True),
        Sample(-1, 2.0, 5, dtype=int),
        Sample(0, 1, 1, retstep=True),
        Sample(EMPTY, 1, 2),
    ),
    numpy(
        "geomspace",
        "",
        Sample(np.array(-0.5), np.array(-2.0), 3),
        Sample(ENDS, 9, 3, axis=-1),
        Sample(EMPTY, 1, 2),
        Sample(1, 1000, 2, dtype=int),
    ),
    numpy(
        "logspace",
        "",
        Sample(SCALAR, 1, 3, base=2.0),
        Sample(SCALAR, 1, 3, True, ENDS, axis=-1),
        Sample(EMPTY, 1, 2),
    ),
]
