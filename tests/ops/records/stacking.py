from tests.ops.record import Sample, uniform
from tests.ops.records.rearranging import EMPTY, SCALAR, X, numpy

RECORDS = [
    *(
        numpy(name, "", Sample([X[0], X[1]]), Sample([SCALAR, SCALAR]), Sample([EMPTY, EMPTY]))
        for name in ("vstack", "hstack", "dstack", "column_stack")
    ),
    numpy("block", "", Sample([[X], [X[0]]]), Sample([SCALAR, 1.0]), Sample([[EMPTY], [X]])),
    numpy("append", "", Sample(X, SCALAR), Sample(EMPTY, X, -2)),
    numpy("unstack", "", Sample(X, axis=-1), Sample(EMPTY, axis=1)),
    numpy("split", "", Sample(X, [1, 5], -1), Sample(EMPTY, 2)),
    numpy("array_split", "", Sample(X, 2, 1), Sample(EMPTY, 2, -1)),
    *(
        numpy(f"{letter}split", "", Sample(uniform(2, 2, 2), 2), Sample(uniform(0, 2, 2), 2))
        for letter in "vhd"
    ),
]
