import numpy as np

from tests.ops.record import Record, Sample, uniform


def batch_norm(x, scale, offset, epsilon=1e-5):
    rows = x.reshape(-1, x.shape[-1])
    mean, variance = rows.mean(0), rows.var(0)
    return (x - mean) / np.sqrt(variance + epsilon) * scale + offset, mean, variance


def standardize(x, axis=-1, mean=None, variance=None, epsilon=1e-5, where=True):
    mean = np.mean(x, axis, keepdims=True, where=where) if mean is None else mean
    if variance is None:
        variance = np.mean((x - mean) ** 2, axis, keepdims=True, where=where)
    return (x - mean) / np.sqrt(variance + epsilon)


def layer_norm(x, scale=1.0, offset=0.0, **options):
    return standardize(x, **options) * scale + offset


def rms_norm(x, scale=1.0, **options):
    return standardize(x, mean=0.0, **options) * scale


def group_norm(x, groups, scale=1.0, offset=0.0):
    parts = [standardize(part, tuple(range(1, x.ndim))) for part in np.split(x, groups, -1)]
    return np.concatenate(parts, -1) * scale + offset


RECORDS = [
    Record(
        "nn.layer_norm",
        "Normalize NormalizeGradient",
        layer_norm,
        [
            Sample(uniform(2, 3), uniform(3), uniform(3, seed=1)),
            Sample(uniform(2, 3, 2), axis=(0, -1), epsilon=0.1),
            Sample(uniform(0, 3)),
        ],
    ),
    Record(
        "nn.rms_norm",
        "",
        rms_norm,
        [
            Sample(uniform(2, 3), uniform(3)),
            Sample(uniform(), axis=None, epsilon=0.1),
            Sample(uniform(0, 3)),
        ],
    ),
    Record(
        "nn.group_norm",
        "",
        group_norm,
        [Sample(uniform(2, 2, 4), 2, uniform(4), uniform(4, seed=1)), Sample(uniform(0, 3), 1)],
    ),
    Record(
        "nn.standardize",
        "",
        standardize,
        [
            Sample(uniform(2, 3), -2, None, None, np.array(0.3)),
            Sample(uniform(2, 3), -1, uniform(2, 1), uniform(2, 1, low=0.5)),
            Sample(uniform(2, 3), epsilon=0.1, where=np.array([True, False, True])),
            Sample(uniform(0, 3)),
        ],
    ),
    Record(
        "nn.fused_batch_norm",
        "FusedBatchNorm",
        batch_norm,
        [
            Sample(uniform(4, 3), uniform(3), uniform(3, seed=1)),
            Sample(uniform(2, 3, 2), uniform(2), uniform(2, seed=1), epsilon=0.1),
        ],
    ),
]
