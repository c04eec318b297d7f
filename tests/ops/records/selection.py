import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, binary, complex_uniform, uniform

MASK = np.array([[True, False, True], [False, False, True]])

RECORDS = [
    Record(
        "where",
        "Where",
        np.where,
        [
            Sample(MASK, uniform(2, 1), uniform(3)),
            Sample(np.array(False), uniform(), 2.0),
            Sample(MASK[0], uniform(0, 3), uniform(3)),
            Sample(MASK, complex_uniform(2, 3), uniform(2, 3)),
        ],
    ),
    Record(
        "where(condition)",
        "",
        np.where,
        [Sample(MASK)],
        at.where,
        differentiable=False,
        reads_values=True,
    ),
    binary("maximum", "Maximum", np.maximum, complex=False),
    binary("minimum", "Minimum", np.minimum, complex=False),
    Record(
        "clip",
        "",
        np.clip,
        [
            Sample(uniform(2, 3), uniform(3, low=-1, high=0), uniform(2, 1, low=0, high=1)),
            Sample(uniform(), None, 0.5),
            Sample(uniform(0, 3), 0.0, None),
        ],
    ),
    binary("fmax", "Fmax", np.fmax, complex=False),
    binary("fmin", "Fmin", np.fmin, complex=False),
    binary("heaviside", "", np.heaviside, complex=False),
    Record(
        "select",
        "",
        np.select,
        [
            Sample([MASK, MASK[::-1]], [uniform(2, 3), uniform(3)], uniform()),
            Sample([MASK[0]], [uniform(0, 3)]),
        ],
    ),
]
