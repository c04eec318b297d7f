import numpy as np

from tests.ops.record import Record, Sample, complex_uniform, unary, uniform

X, CUBE, EMPTY, Z = uniform(2, 3), uniform(2, 3, 2), uniform(0, 3), complex_uniform(2, 3)


def shaping(name, ops, *samples):
    return Record(name, ops, getattr(np, name), list(samples))


RECORDS = [
    shaping(
        "reshape",
        "Reshape",
        Sample(X, (3, -1)),
        Sample(uniform(), 1),
        Sample(EMPTY, 0),
        Sample(Z, 6),
    ),
    shaping(
        "broadcast_to",
        "BroadcastTo",
        Sample(uniform(2, 1), (2, 2, 3)),
        Sample(uniform(), (0, 3)),
        Sample(Z, (2, 2, 3)),
    ),
    shaping(
        "expand_dims", "", Sample(X, -1), Sample(uniform(), (0, 1)), Sample(Z, 1), Sample(EMPTY, 0)
    ),
    shaping("squeeze", "", Sample(uniform(2, 1), -1), Sample(uniform(1, 0, 1)), Sample(Z)),
    unary("ravel", "", np.ravel),
    shaping(
        "permute_dims",
        "Transpose",
        Sample(CUBE, (1, -1, 0)),
        Sample(uniform(), ()),
        Sample(EMPTY),
        Sample(Z),
    ),
    shaping("swapaxes", "", Sample(CUBE, 0, -2), Sample(EMPTY, 0, 1), Sample(Z, 0, 1)),
    shaping("matrix_transpose", "", Sample(CUBE), Sample(EMPTY), Sample(Z)),
    shaping(
        "moveaxis",
        "",
        Sample(CUBE, 0, -1),
        Sample(CUBE, (0, 1), (2, 0)),
        Sample(EMPTY, 0, 1),
        Sample(Z, 0, 1),
    ),
    shaping("broadcast_arrays", "", Sample(uniform(2, 1), uniform(3)), Sample(EMPTY, uniform())),
    *(shaping(f"atleast_{n}d", "", Sample(X, uniform(3), uniform(), EMPTY)) for n in (1, 2, 3)),
]
