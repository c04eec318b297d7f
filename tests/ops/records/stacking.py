from tests.ops.record import Sample, uniform
from tests.ops.records.rearranging import SCALAR, X, numpy

RECORDS = [
    *(
        numpy(name, "", Sample([X[0], X[1]]))
        for name in ("vstack", "hstack", "dstack", "column_stack")
    ),
    numpy("block", "", Sample([[X], [X[0]]])),
    numpy("append", "", Sample(X, SCALAR)),
    numpy("unstack", "", Sample(X, axis=-1)),
    numpy("split", "", Sample(X, [1, 5], -1)),
    numpy("array_split", "", Sample(X, 2, 1)),
    *(numpy(f"{letter}split", "", Sample(uniform(2, 2, 2), 2)) for letter in "vhd"),
]
