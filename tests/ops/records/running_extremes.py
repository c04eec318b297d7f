import numpy as np

from tests.ops.record import Record, Sample, uniform

SAMPLES = [Sample(uniform(2, 3), axis=-1), Sample(uniform()), Sample(uniform(0, 3), axis=0)]


def running(name, ops, ufunc, *more):
    def reference(x, axis=None):
        return ufunc.accumulate(np.ravel(x) if axis is None else x, axis or 0)

    return Record(name, ops, reference, [*SAMPLES, *more])


RECORDS = [
    running("cummax", "CumMax", np.maximum, Sample(np.array([1, 3, 2]))),
    running("cummin", "CumMin", np.minimum, Sample(np.array([True, False, True]))),
    running("logcumsumexp", "LogCumSumExp", np.logaddexp),
]
