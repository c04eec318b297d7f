import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, uniform

RECORDS = [
    Record(
        "vmap",
        "EnterBatch LeaveBatch",
        lambda x, w: np.sin(x.T) * w,
        [Sample(uniform(2, 3), uniform(2)), Sample(uniform(2, 0), uniform())],
        function=at.vmap(lambda column, w: at.sin(column) * w, in_axes=(-1, None)),
    ),
    Record(
        "vmap_of_scan",
        "SpreadBatch",
        lambda x, start: start * np.prod(x, 1),
        [Sample(uniform(2, 3), uniform())],
        function=lambda x, start: at.function(
            at.vmap(lambda row: at.scan(lambda v, t: (v * t, None), start, row)[0])
        )(x),
    ),
    Record(
        "jacobian",
        "Basis",
        lambda x: np.diag(np.cos(x)),
        [Sample(uniform(3)), Sample(uniform(0))],
        function=at.jacobian(at.sin),
    ),
]
