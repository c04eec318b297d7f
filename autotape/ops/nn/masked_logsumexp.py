"""`logsumexp` and `logmeanexp` with the `where` masks of `jax.nn`."""

import math
from typing import Any

from autotape.gradients.core_ops import broadcast_to
from autotape.ops.elementwise import selection
from autotape.ops.elementwise.casts import floating, like, widened
from autotape.ops.elementwise.exponential import log
from autotape.ops.nn.softmax import mask_for
from autotape.ops.reductions import basic as reductions, logsumexp as unmasked
from autotape.runtime.tensor import Tensor


def logsumexp(
    a: Any,
    axis: Any = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: Any = None,
) -> Any:
    """`log(sum(b * exp(a)))`, without overflow.

    Args:
        a, b: Logarithms, and optional weights that broadcast with them.
        axis, keepdims, where: As for `at.sum`.
        return_sign: Gives the logarithm of the sum's magnitude, and its sign.

    >>> at.nn.logsumexp([1000.0, 1000.0]).item()
    1000.693...
    """
    a = floating(a)
    if where is not None:
        mask = mask_for("logsumexp", where, a.shape)
        a = selection.where(mask, a, -math.inf)
        b = None if b is None else selection.where(mask, b, 0)
    return unmasked.logsumexp(a, axis, b, keepdims, return_sign)


def logmeanexp(x: Any, /, axis: Any = None, where: Any = None, keepdims: bool = False) -> Tensor:
    """`log(mean(exp(x)))` over `axis`, of the elements that `where` keeps, without overflow."""
    x = floating(x)
    mask = broadcast_to(mask_for("logmeanexp", True if where is None else where, x.shape), x.shape)
    kept = reductions.sum(mask, axis, keepdims=keepdims)
    total = logsumexp(widened(x), axis, keepdims=keepdims, where=where)
    return like(total - like(log(kept), total), x)
