import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, complex_uniform, uniform

X, EMPTY, Z, SCALAR = uniform(2, 3), uniform(0, 3), complex_uniform(2, 3), uniform()


def numpy(name, ops, *samples, **options):
    return Record(name, ops, getattr(np, name), list(samples), **options)


def given(mode, value):
    keyword = "constant_values" if mode == "constant" else "end_values"
    return {} if value is None else {keyword: value}


RECORDS = [
    numpy("flip", "", Sample(X, -1), Sample(SCALAR), Sample(EMPTY), Sample(Z)),
    numpy("fliplr", "", Sample(X), Sample(EMPTY)),
    numpy("flipud", "", Sample(X), Sample(EMPTY)),
    numpy(
        "rot90", "", Sample(X), Sample(X, -1, (-1, 0)), Sample(X, 2), Sample(X, 3), Sample(EMPTY)
    ),
    numpy(
        "roll",
        "Roll",
        Sample(X, np.array(-4), -1),
        Sample(Z, (1, 2), (0, 1)),
        Sample(SCALAR, 2),
        Sample(EMPTY, 1, 0),
    ),
    numpy("tile", "", Sample(X, 2), Sample(SCALAR, (2, 1)), Sample(X, (0, 1)), Sample(EMPTY, 2)),
    numpy(
        "repeat", "", Sample(X, 2, -1), Sample(X, [0, 2], 0), Sample(SCALAR, 0), Sample(EMPTY, 2, 0)
    ),
    numpy(
        "delete",
        "",
        Sample(X, 1, -1),
        Sample(X, obj=slice(0, 6, 2)),
        Sample(SCALAR, 0),
        Sample(EMPTY, 1, 1),
    ),
    numpy(
        "insert",
        "",
        Sample(X, 1, uniform(2), -1),
        Sample(X, [3, -3], uniform(2, 1), 1),
        Sample(X, [1], uniform(2)),
        Sample(EMPTY, 0, SCALAR, 0),
    ),
    Record(
        "pad",
        "",
        lambda x, width, mode="constant", value=None: np.pad(x, width, mode, **given(mode, value)),
        [
            Sample(X, ((1, 0), (0, 2)), "constant", SCALAR),
            Sample(X, 1, "constant", uniform(2, 2)),
            Sample(Z, (1, 3), "reflect"),
            Sample(uniform(3), (1, 2), "linear_ramp", uniform(2)),
            Sample(uniform(3), 1, "mean"),
            Sample(EMPTY, 1),
        ],
        function=lambda x, width, mode="constant", value=None: at.pad(
            x, width, mode, **given(mode, value)
        ),
    ),
]
