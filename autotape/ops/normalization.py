"""Normalisation layers, as functions."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ops.casts import floating
from autotape.ops.moments import deviations
from autotape.ops.reductions import count, mean
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _batch_norm_gradient(g: Any, x: Tensor, scale: Tensor, out: Sequence[Tensor]) -> Any:
    of_y, of_mean, of_variance, of_saved_mean, of_inverse = g
    axes, inverse = tuple(range(x.ndim - 1)), out[4]
    share = 1 / max(count(x, axes), 1)
    centred = deviations(x, axes)
    scores = centred * inverse
    along_scores = mean(of_y * scores, axes)
    of_x = (of_y - mean(of_y, axes) - scores * along_scores) * (scale * inverse)
    for of_a_mean in (of_mean, of_saved_mean):
        if of_a_mean is not None:
            of_x += of_a_mean * share
    if of_variance is not None:
        of_x += centred * (of_variance * (2 * share))
    if of_inverse is not None:
        of_x -= scores * (of_inverse * inverse * inverse * share)
    return of_x, of_y * scores, of_y


@op("FusedBatchNorm", joint=_batch_norm_gradient, none_indices=[1, 2, 3, 4])
def _fused_batch_norm(x: Any, scale: Any, offset: Any, *, epsilon: float = 1e-5) -> Any:
    axes = tuple(range(x.ndim - 1))
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    centre, variance = jnp.mean(wide, axes), jnp.var(wide, axes)
    inverse = jax.lax.rsqrt(variance + epsilon)
    y = ((wide - centre) * inverse * scale + offset).astype(jnp.result_type(x, scale, offset))
    return y, centre.astype(x.dtype), variance.astype(x.dtype), centre, inverse


def fused_batch_norm(
    x: Any, scale: Any, offset: Any, *, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises each channel (the last axis) over the other axes: `(y, mean, variance)`.

    The variance divides by the number of values, with no correction.
    """
    x, scale, offset = floating(x), to_tensor(scale), to_tensor(offset)
    if x.ndim == 0 or not scale.shape == offset.shape == x.shape[-1:] or x._spec.is_complex:
        raise InvalidArgumentError(
            f"FusedBatchNorm got {x.dtype} x of shape {x.shape}, scale of shape {scale.shape} and "
            f"offset of shape {offset.shape}. Pass a real x with channels last, and one scale and "
            "one offset for each channel."
        )
    return _fused_batch_norm(x, scale, offset, epsilon=float(epsilon))[:3]
