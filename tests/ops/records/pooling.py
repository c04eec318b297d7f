import collections

import numpy as np

from tests.ops.record import Record, Sample, complex_uniform, uniform
from tests.ops.records.convolution import meetings, output_space


def pool(reduce, x, window, strides=None, padding=0):
    large = x.shape[1:-1]
    window = np.broadcast_to(window, len(large))
    strides = window if strides is None else strides
    small = output_space(large, window, strides, padding)
    members = collections.defaultdict(list)
    for position, _, source in meetings(small, large, window, strides, padding, 1):
        members[position].append(x[:, *source])
    y = np.zeros((len(x), *small, x.shape[-1]), x.dtype)
    for position, values in members.items():
        y[:, *position] = reduce(values, 0)
    return y


def avg_pool(x, window, *args, count_include_pad=True):
    if count_include_pad:
        return pool(np.sum, x, window, *args) / np.prod(np.broadcast_to(window, x.ndim - 2))
    return pool(np.mean, x, window, *args)


SAMPLES = [
    Sample(uniform(2, 5, 2), 2),
    Sample(uniform(1, 4, 3, 1), (3, 2), (2, 1), "SAME"),
    Sample(uniform(1, 2, 2, 4, 1), (2, 2, 1), (1, 1, 3), [(1, 0), (0, 0), (0, 0)]),
    Sample(uniform(0, 4, 2), 2),
]

RECORDS = [
    Record(
        "nn.max_pool",
        "MaxPool MaxPoolGradient MaxPoolTangent",
        lambda *args: pool(np.max, *args),
        SAMPLES,
    ),
    Record(
        "nn.avg_pool",
        "SumPool SumPoolGradient",
        avg_pool,
        [*SAMPLES, Sample(complex_uniform(1, 4, 1), 3, 1, 1, count_include_pad=False)],
    ),
]
