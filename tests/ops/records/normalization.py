import numpy as np

from tests.ops.record import Record, Sample, uniform


def batch_norm(x, scale, offset, epsilon=1e-5):
    rows = x.reshape(-1, x.shape[-1])
    mean, variance = rows.mean(0), rows.var(0)
    return (x - mean) / np.sqrt(variance + epsilon) * scale + offset, mean, variance


RECORDS = [
    Record(
        "nn.fused_batch_norm",
        "FusedBatchNorm",
        batch_norm,
        [
            Sample(uniform(4, 3), uniform(3), uniform(3, seed=1)),
            Sample(uniform(2, 3, 2), uniform(2), uniform(2, seed=1), epsilon=0.1),
        ],
    )
]
