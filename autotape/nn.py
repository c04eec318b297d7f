"""Neural-network functions."""

from autotape.ops.elementwise.casts import identity as identity
from autotape.ops.elementwise.trigonometric import tanh as tanh
from autotape.ops.exports import admit_mutables as _admit_mutables
from autotape.ops.nn.activations import (
    celu as celu,
    elu as elu,
    gelu as gelu,
    glu as glu,
    hard_sigmoid as hard_sigmoid,
    hard_silu as hard_silu,
    hard_tanh as hard_tanh,
    leaky_relu as leaky_relu,
    log1mexp as log1mexp,
    log_sigmoid as log_sigmoid,
    mish as mish,
    relu as relu,
    relu6 as relu6,
    selu as selu,
    sigmoid as sigmoid,
    silu as silu,
    soft_sign as soft_sign,
    softplus as softplus,
    sparse_plus as sparse_plus,
    sparse_sigmoid as sparse_sigmoid,
    squareplus as squareplus,
)
from autotape.ops.nn.attention import dot_product_attention as dot_product_attention
from autotape.ops.nn.convolution import (
    conv as conv,
    conv1d as conv1d,
    conv2d as conv2d,
    conv3d as conv3d,
    conv_transpose as conv_transpose,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
    conv_transpose3d as conv_transpose3d,
)
from autotape.ops.nn.ctc import ctc_loss as ctc_loss
from autotape.ops.nn.dropout import dropout as dropout
from autotape.ops.nn.losses import (
    absolute_error as absolute_error,
    cosine_similarity as cosine_similarity,
    hinge_loss as hinge_loss,
    huber_loss as huber_loss,
    kl_divergence as kl_divergence,
    sigmoid_cross_entropy_with_logits as sigmoid_cross_entropy_with_logits,
    squared_error as squared_error,
)
from autotape.ops.nn.masked_logsumexp import logmeanexp as logmeanexp, logsumexp as logsumexp
from autotape.ops.nn.normalization import (
    fused_batch_norm as fused_batch_norm,
    group_norm as group_norm,
    layer_norm as layer_norm,
    rms_norm as rms_norm,
    standardize as standardize,
)
from autotape.ops.nn.one_hot import one_hot as one_hot
from autotape.ops.nn.pooling import avg_pool as avg_pool, max_pool as max_pool
from autotape.ops.nn.resampling import grid_sample as grid_sample, resize as resize
from autotape.ops.nn.softmax import (
    log_softmax as log_softmax,
    softmax as softmax,
    softmax_cross_entropy_with_logits as softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits as sparse_softmax_cross_entropy_with_logits,
)

hard_swish = hard_silu
swish = silu

_admit_mutables(globals())
