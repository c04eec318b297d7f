import numpy as np

from tests.ops.record import Sample
from tests.ops.records.rearranging import EMPTY, SCALAR, X, Z, numpy

RECORDS = [
    numpy(
        "take",
        "",
        Sample(X, np.array([2, -3, 2]), -1),
        Sample(Z, [7, -1], mode="wrap"),
        Sample(X, [7, -1], mode="clip"),
        Sample(SCALAR, 0),
        Sample(EMPTY, [1], 1),
    ),
    numpy(
        "take_along_axis",
        "",
        Sample(X, np.array([[2, -1, 0]]), -1),
        Sample(X, np.array([5]), None),
        Sample(EMPTY, np.array([[1]]), 1),
    ),
    numpy(
        "choose", "", Sample(np.array([1, 0, 1]), [X, SCALAR]), Sample(np.array(1), [EMPTY, SCALAR])
    ),
    numpy(
        "compress", "", Sample([True, False], X, -1), Sample([False], X), Sample([True], EMPTY, 1)
    ),
]
