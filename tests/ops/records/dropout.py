import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, complex_uniform, uniform


class FixedDraws:
    """Stands in for a Generator, so that the reference knows the mask."""

    def random(self, shape):
        return uniform(*shape, low=0, high=1)


RECORDS = [
    Record(
        "nn.dropout",
        "",
        lambda x, rate: np.where(FixedDraws().random(x.shape) < rate, 0, x / (1 - rate)),
        [Sample(x, 0.4) for x in (uniform(2, 3), uniform(), uniform(0, 3), complex_uniform(2, 3))],
        function=lambda x, rate: at.nn.dropout(x, rate, FixedDraws()),
    )
]
