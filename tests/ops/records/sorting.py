import numpy as np

from tests.ops.record import Record, Sample
from tests.ops.records.rearranging import EMPTY, SCALAR, X, Z, numpy

# Distinct in half precision too
LONG = np.random.default_rng(0).permuted(np.tile(np.arange(-32.0, 32), (64, 1)), axis=1)


def top_k(x, k, axis=-1):
    indices = np.take(np.argsort(-x, axis), range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


RECORDS = [
    numpy("sort", "", Sample(X), Sample(Z, 0), Sample(SCALAR, None), Sample(EMPTY, -2)),
    numpy(
        "argsort",
        "ArgSort LargeArgSort",
        Sample(X),
        Sample(EMPTY, 0),
        Sample(LONG),
        differentiable=False,
    ),
    numpy("partition", "", Sample(X, 1), Sample(EMPTY, 1, -1)),
    numpy("argpartition", "", Sample(X, 1), Sample(EMPTY, 1, -1), differentiable=False),
    Record("top_k", "ArgTopK", top_k, [Sample(X, 2), Sample(X, 1, -2), Sample(EMPTY, 0)]),
]
