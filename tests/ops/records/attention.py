import numpy as np

from autotape.ops.nn.banded_attention import banded_attention
from tests.ops.record import Record, Sample, uniform
from tests.ops.records.softmax import softmax


def attention(
    query,
    key,
    value,
    bias=0.0,
    mask=True,
    scale=None,
    is_causal=False,
    query_seq_lengths=None,
    key_value_seq_lengths=None,
    local_window_size=(9, 9),
):
    key, value = (np.repeat(x, query.shape[-2] // x.shape[-2], -2) for x in (key, value))
    scale = scale or query.shape[-1] ** -0.5
    logits = np.einsum("...tnh,...snh->...nts", query, key) * scale + bias
    t, s = np.indices(logits.shape[-2:])
    mask = mask & (s >= t - local_window_size[0]) & (s <= t + local_window_size[1])
    if is_causal:
        mask = mask & (s <= t)
    for position, lengths in ((t, query_seq_lengths), (s, key_value_seq_lengths)):
        if lengths is not None:
            mask = mask & (position < np.reshape(lengths, (-1, 1, 1, 1)))
    return np.einsum("...nts,...snh->...tnh", softmax(logits, -1, mask), value)


def sample(query, key, *args, **kwargs):
    return Sample(uniform(*query), uniform(*key, seed=1), uniform(*key, seed=2), *args, **kwargs)


RECORDS = [
    Record(
        "nn.dot_product_attention",
        "AttentionBand AttentionScores AttentionMix AttentionWeights FinitePart",
        attention,
        [
            sample((1, 2, 4, 2), (1, 3, 2, 2), is_causal=True),
            sample(
                (2, 1, 2),
                (3, 1, 2),
                uniform(2, 3),
                np.array([[True, False, True], [False] * 3]),
                scale=0.3,
            ),
            sample(
                (2, 3, 1, 1),
                (2, 3, 1, 1),
                query_seq_lengths=[2, 3],
                key_value_seq_lengths=[3, 2],
                local_window_size=(0, 1),
            ),
            sample((2, 2, 2), (3, 1, 2)),
            sample((0, 2, 1, 2), (0, 3, 1, 2)),
        ],
    ),
    Record(
        "attention in blocks",
        "BandedAttention BandedAttentionGradient",
        lambda *qkv, reach: attention(*qkv, scale=1, local_window_size=reach),
        [sample((2, 3, 2, 2), (2, 3, 2, 2), reach=(1, 0))],
        function=banded_attention,
        narrow_dtypes=("float32",),
    ),
]
