import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, uniform
from tests.ops.records.rearranging import SCALAR, numpy

RECORDS = [
    numpy(
        "arange",
        "Iota",
        Sample(3),
        Sample(5, -2, -3),
        Sample(0.5, 2, 0.4),
        Sample(2, 1),
        differentiable=False,
    ),
    Record(
        "arange(tensors)",
        "",
        np.arange,
        [Sample(np.array(0.5), 2, np.array(0.4))],
        function=at.arange,
        reads_values=True,
    ),
    numpy("eye", "", Sample(2, 3, k=1), Sample(0, dtype=int), differentiable=False),
    numpy("identity", "", Sample(2), differentiable=False),
    *(
        numpy(name, "", Sample(3, -1, 2), differentiable=False, reads_values=True)
        for name in ("tril_indices", "triu_indices")
    ),
    numpy(
        "meshgrid",
        "",
        Sample(uniform(2), uniform(3)),
        Sample(uniform(2), SCALAR, indexing="ij", sparse=True),
    ),
]
