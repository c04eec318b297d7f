import numpy as np

from tests.ops.record import Sample, uniform
from tests.ops.records.rearranging import EMPTY, X, numpy

EDGES = np.array([-1.0, 0.0, 0.0, 1.0])

RECORDS = [
    numpy(
        "searchsorted",
        "SearchSorted",
        Sample(EDGES, X),
        Sample(EDGES, 0, "right"),
        Sample(EDGES[::-1], EMPTY, sorter=[3, 2, 1, 0]),
        Sample(uniform(0), X),
        differentiable=False,
    ),
    numpy(
        "digitize",
        "Digitize",
        Sample(X, EDGES),
        Sample(EDGES, EDGES[::-1], True),
        Sample(uniform(), EDGES),
        Sample(EMPTY, EDGES),
        differentiable=False,
    ),
    *(
        numpy(name, "", Sample(X * (X > 0)), Sample(EMPTY), differentiable=False, reads_values=True)
        for name in ("nonzero", "argwhere", "flatnonzero")
    ),
]
