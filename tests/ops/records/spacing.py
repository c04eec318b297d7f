import numpy as np

from tests.ops.record import Sample, uniform
from tests.ops.records.rearranging import SCALAR, numpy

RECORDS = [
    numpy("linspace", "", Sample(SCALAR, uniform(2), 4, axis=-1), Sample(SCALAR, 1, 2, False)),
    numpy("geomspace", "", Sample(np.array(-0.5), np.array(-2.0), 3)),
    numpy("logspace", "", Sample(SCALAR, 1, 3, base=2.0)),
]
