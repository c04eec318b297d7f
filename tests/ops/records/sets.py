import numpy as np

from tests.ops.record import Record, Sample
from tests.ops.records.rearranging import EMPTY, SCALAR, X, numpy

RECORDS = [
    *(
        numpy(f"unique{end}", "", Sample(X), Sample(SCALAR), Sample(EMPTY), reads_values=True)
        for end in ("", "_all", "_counts", "_inverse")
    ),
    Record("unique_values", "", np.unique, [Sample(X), Sample(EMPTY)], reads_values=True),
    numpy(
        "isin",
        "IsIn",
        Sample(X, X[0]),
        Sample(SCALAR, EMPTY),
        Sample(EMPTY, SCALAR),
        differentiable=False,
    ),
]
