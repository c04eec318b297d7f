import functools

import jax
import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, complex_uniform, uniform


@functools.cache
def device():
    return at.ParallelDevice(jax.devices()[:2])


def sharded(name, ops, function, reference, complex=True):
    """`function` gets the device and the two halves of a sample's rows, as a parallel tensor."""
    samples = [Sample(uniform(4, 2)), Sample(uniform(4, 0))]
    samples += [Sample(complex_uniform(4, 2))] if complex else []
    return Record(
        f"parallel.{name}",
        ops,
        lambda x: reference(x[:2], x[2:]),
        samples,
        function=lambda x: function(device(), device().shard(x)),
    )


RECORDS = [
    sharded("all_sum", "AllSum Shard Replicate", lambda d, x: d.all_sum(x), np.add),
    sharded("all_mean", "AllMean", lambda d, x: d.all_mean(x), lambda a, b: (a + b) / 2),
    sharded("all_max", "AllMax", lambda d, x: d.all_max(x), np.maximum, complex=False),
    sharded(
        "all_gather",
        "AllGather DeviceIds",
        lambda d, x: d.all_gather(x * (d.device_ids + 1), -1),
        lambda a, b: np.hstack([a, 2 * b]),
    ),
    sharded(
        "sum_scatter",
        "SumScatter",
        lambda d, x: d.all_gather(d.sum_scatter(x), 1),
        lambda a, b: (a + b).reshape(1, -1),
    ),
    sharded(
        "permute",
        "Permute",
        lambda d, x: d.all_gather(d.permute(x, [(0, 1)])),
        lambda a, b: np.vstack([0 * b, a]),
    ),
    sharded(
        "pack",
        "Pack Unpack",
        lambda d, x: d.all_gather(d.pack(d.unpack(x)[::-1])),
        lambda a, b: np.vstack([b, a]),
    ),
]
