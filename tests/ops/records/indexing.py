import numpy as np

from tests.ops.record import Record, Sample, complex_uniform, uniform

X, CUBE = uniform(3, 4), uniform(2, 3, 2)
ROWS = np.array([2, -3, 2])
s = np.s_


def read(x, *, index):
    return x[index]


def assigned(x, values, *, index):
    x[index] = values
    return x


def added(x, values, *, index):
    np.add.at(x, index, values)
    return x


def update(kind, ufunc, ops=""):
    def reference(x, values, *, index):
        ufunc.at(x, index, values)
        return x

    def function(x, values, *, index):
        return getattr(x.at[index], kind)(values)

    return Record(f"x.at[index].{kind}", ops, reference, UPDATES[:2], function)


UPDATES = [
    Sample(X, uniform(3, 1), index=ROWS),
    Sample(X, uniform(2), index=s[1, ::-2]),
    Sample(CUBE, uniform(3, 2), index=s[[1, 0, 1], 1:, 0]),
    Sample(uniform(), uniform(seed=1), index=()),
    Sample(uniform(0, 3), uniform(), index=s[:, [0, 0]]),
    Sample(complex_uniform(2, 3), complex_uniform(), index=s[:, [1, 1]]),
]

RECORDS = [
    Record(
        "x[basic index]",
        "Slice",
        read,
        [
            Sample(X, index=s[-1, 1:3]),
            Sample(X, index=s[::-2, None, 3:0:-1]),
            Sample(uniform(), index=s[..., None]),
            Sample(X, index=s[2:1]),
            Sample(complex_uniform(2, 3), index=1),
        ],
        function=read,
    ),
    Record(
        "x[integer arrays]",
        "Gather",
        read,
        [
            Sample(X, index=ROWS),
            Sample(CUBE, index=s[:, ROWS[:, None], [0, 1]]),
            Sample(CUBE, index=s[[1, 0], 1:, -1]),
            Sample(X, index=s[[], 1]),
            Sample(complex_uniform(2, 3), index=s[..., [1, 1]]),
        ],
        function=read,
    ),
    Record(
        "x[mask]",
        "",
        read,
        [
            Sample(X, index=X > 0),
            Sample(CUBE, index=s[:, [True, False, True]]),
            Sample(X, index=True),
        ],
        function=read,
    ),
    Record(
        "x.at[index].set",
        "SliceSet ScatterSet LastWrites",
        assigned,
        UPDATES,
        function=lambda x, values, *, index: x.at[index].set(values),
    ),
    Record(
        "x.at[index].add",
        "SliceAdd ScatterAdd",
        added,
        UPDATES,
        function=lambda x, values, *, index: x.at[index].add(values),
    ),
    update("max", np.maximum, "ScatterExtreme"),
    update("min", np.minimum),
    update("multiply", np.multiply),
    update("divide", np.divide),
]
