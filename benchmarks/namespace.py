"""What a workload may call besides operators and indexing."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Namespace(NamedTuple):
    """One engine's functions, held directly so that the adaptor adds little to a call."""

    sin: Callable[..., Any]
    tanh: Callable[..., Any]
    rsqrt: Callable[..., Any]
    sigmoid: Callable[..., Any]
    relu: Callable[..., Any]
    softmax: Callable[..., Any]  # (x, axis)
    sum: Callable[..., Any]  # (x)
    mean: Callable[..., Any]  # (x, axis=, keepdims=)
    reshape: Callable[..., Any]  # (x, shape)
    permute_dims: Callable[..., Any]  # (x, axes)
    conv: Callable[..., Any]  # (x, kernel), channels last, padded to keep the size
    max_pool: Callable[..., Any]  # (x), over 2x2 windows
    cross_entropy: Callable[..., Any]  # (logits, integer labels) -> the mean loss
