"""Neural-network functions."""

from autotape.ops.activations import relu as relu, sigmoid as sigmoid
from autotape.ops.normalization import fused_batch_norm as fused_batch_norm
from autotape.ops.softmax import (
    log_softmax as log_softmax,
    softmax as softmax,
    softmax_cross_entropy_with_logits as softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits as sparse_softmax_cross_entropy_with_logits,
)
