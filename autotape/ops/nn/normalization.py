"""Normalisation layers, as functions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape import core
from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, ones, sum_over, with_shape
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.forms.vectors import vectors_for
from autotape.ir.spec import Spec
from autotape.ops.arguments import integer
from autotape.ops.either_library import barrier, inverse_root
from autotape.ops.elementwise import selection
from autotape.ops.elementwise.absorbing import ignorable_product
from autotape.ops.elementwise.arithmetic import abs, rsqrt, sqrt
from autotape.ops.elementwise.casts import floating, like, real_floats, widened
from autotape.ops.float_kernels import at_least_float32
from autotape.ops.half_precision import narrowed
from autotape.ops.linalg.norms import norm_scale
from autotape.ops.nn.softmax import check_fits, mask_for
from autotape.ops.reductions.basic import Axes, count, reduced_axes
from autotape.ops.reductions.moments import deviations, deviations_kernel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

# XLA's reductions are no quicker than the core's kernels.
_PASSES = 0 if core.vectors else 6


def _as_slices(x: Any, axis: Axes) -> Any:
    """`x` with four axes, of which 1 and 3 stand for `axis`, if the core's kernels can take it."""
    if not vectors_for(x):
        return None
    sizes = [(at in axis, size) for at, size in enumerate(x.shape) if size > 1]
    runs = itertools.groupby(sizes, lambda pair: pair[0])
    shape = [math.prod([size for _, size in run]) for _, run in runs]
    shape += [1] * (not sizes or not sizes[-1][0])
    return x.reshape([1] * (4 - len(shape)) + shape) if len(shape) <= 4 else None


def _projection_gradient(
    g: Tensor,
    x: Tensor,
    y: Tensor,
    factor: Tensor,
    axis: Axes,
    centred: bool,
    wanted: Sequence[bool],
) -> Any:
    def projected(x: Tensor, factor: Any) -> Tensor:
        return _projection(x, y, factor, axis=axis, centred=centred)

    def along_y(x: Tensor) -> Tensor:
        return sum_over(x * y, axis, True) / max(count(y, axis), 1)

    return (
        projected(g, factor) if wanted[0] else None,
        (g * along_y(x) + x * along_y(g)) * -factor if wanted[1] else None,
        g * projected(x, ones(shape=factor.shape, dtype=factor.dtype)) if wanted[2] else None,
    )


def _projection_spec(x: Spec, y: Spec, factor: Spec, *, axis: Axes, centred: bool) -> Spec:
    rules.require(x.shape == y.shape and factor.shape == rules.reduced_shape(x.shape, axis, True))
    return rules.real(x, y, factor)


def _projected(x: Any, y: Any, factor: Any, axis: Axes, centred: bool) -> Any:
    xp = namespace(x)
    direct = x - xp.mean(x, axis, keepdims=True) if centred else x
    return (direct - y * xp.mean(x * y, axis, keepdims=True)) * factor


def _numpy_projection(x: Any, y: Any, factor: Any, *, axis: Axes, centred: bool) -> Any:
    if (slices := _as_slices(x, axis)) is None:
        return _projected(x, y, factor, axis, centred)
    return vectors_for(x).projected(slices, y, factor, centred).reshape(x.shape)


@op(
    "NormalizeGradient",
    joint=_projection_gradient,
    form=families.custom(
        _projection_spec, _numpy_projection, passes=_PASSES, batched=families.shifted_axis
    ),
    mixes="axis",
    smooth=True,
)
def _projection(x: Any, y: Any, factor: Any, *, axis: Axes, centred: bool) -> Any:
    """`x` without its part along the normalised `y`, and its mean, times each slice's factor."""
    return _projected(x, y, factor, axis, centred)


def _batch_norm_gradient(g: Any, x: Tensor, scale: Tensor, out: Sequence[Tensor]) -> Any:
    of_y, of_mean, of_variance, of_saved_mean, of_inverse = (
        None if each is None else widened(each) for each in g
    )
    axes, inverse = tuple(range(x.ndim - 1)), out[4]
    share = 1 / max(count(x, axes), 1)
    centred = deviations(x, axes)
    scores = centred * inverse
    factor = with_shape(scale * inverse, (1,) * len(axes) + inverse.shape)
    of_x = _projection(of_y, scores, factor, axis=axes, centred=True)
    for of_a_mean in (of_mean, of_saved_mean):
        if of_a_mean is not None:
            of_x += of_a_mean * share
    if of_variance is not None:
        of_x += centred * (of_variance * (2 * share))
    if of_inverse is not None:
        of_x -= scores * (of_inverse * inverse * inverse * share)
    return of_x, of_y * scores, of_y


def _batch_norm_specs(x: Spec, scale: Spec, offset: Spec, *, epsilon: float) -> tuple[Spec, ...]:
    rules.require(scale.shape == offset.shape == x.shape[-1:] and x.ndim > 1)
    return rules.real(x, scale, offset), *[rules.real(x, shape=scale.shape)] * 4


def _numpy_batch_norm(x: Any, scale: Any, offset: Any, *, epsilon: float = 1e-5) -> Any:
    if not (vectors := vectors_for(x)):
        return _batch_norm(x, scale, offset, epsilon)
    y, moments = vectors.normalized(x.reshape(1, -1, len(scale), 1), epsilon, True)
    y, (inverse, centre, variance) = y.reshape(x.shape), moments
    # NumPy is slow along short rows, so these take the last two axes as one.
    rows, copies = y.reshape(-1, math.prod(x.shape[-2:])), x.shape[-2]
    rows *= np.tile(scale, copies)
    rows += np.tile(offset, copies)
    return y, centre.copy(), variance, centre, inverse


@op(
    "FusedBatchNorm",
    joint=_batch_norm_gradient,
    none_indices=[1, 2, 3, 4],
    form=families.custom(_batch_norm_specs, _numpy_batch_norm, passes=2 + 2 * _PASSES),
    smooth=True,
)
def _fused_batch_norm(x: Any, scale: Any, offset: Any, *, epsilon: float = 1e-5) -> Any:
    return _batch_norm(x, scale, offset, epsilon)


def _batch_norm(x: Any, scale: Any, offset: Any, epsilon: float) -> Any:
    xp = namespace(x)
    axes = tuple(range(x.ndim - 1))
    wide = at_least_float32(x)
    centre, variance = xp.mean(wide, axes), xp.var(wide, axes)
    inverse = _inverse_root_mean_square(wide - centre, xp.asarray(epsilon), axes)
    inverse = inverse.reshape(centre.shape)
    y = ((wide - centre) * inverse * scale + offset).astype(xp.result_type(x, scale, offset))
    return y, centre.astype(x.dtype), variance.astype(x.dtype), centre, inverse


def fused_batch_norm(
    x: Any, scale: Any, offset: Any, *, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises each channel (the last axis) over the other axes: `(y, mean, variance)`.

    The variance divides by the number of values, with no correction.

    Args:
        x: Of shape `(batch, ..., channels)`.
        scale, offset: A value for each channel, applied after normalising.
        epsilon: Added to the variance under the square root.

    >>> y, mean, variance = at.nn.fused_batch_norm([[1.0], [5.0]], [1.0], [0.0])
    >>> mean.tolist(), variance.tolist()
    ([3.0], [4.0])
    """
    x, scale, offset = floating(x), to_tensor(scale), to_tensor(offset)
    if x.ndim == 0 or not scale.shape == offset.shape == x.shape[-1:] or spec_of(x).is_complex:
        raise InvalidArgumentError(
            f"FusedBatchNorm got {x.dtype} x of shape {x.shape}, scale of shape {scale.shape} and "
            f"offset of shape {offset.shape}. Pass a real x with channels last, and one scale and "
            "one offset for each channel."
        )
    return _fused_batch_norm(x, scale, offset, epsilon=float(epsilon))[:3]


def _normalize_gradient(
    g: Any, out: Sequence[Tensor], axis: Axes, centred: bool, wanted: Sequence[bool]
) -> Any:
    (of_y, of_inverse), (y, inverse) = g, out
    of_x, of_epsilon = _projection(of_y, y, inverse, axis=axis, centred=centred), None
    if of_inverse is not None:
        of_x -= y * (of_inverse * inverse * inverse / max(count(y, axis), 1))
    if wanted[1]:
        along_y = sum_over(of_y * y, axis, True)
        if of_inverse is not None:
            along_y += of_inverse * inverse
        of_epsilon = along_y * inverse * inverse * -0.5
    return of_x, of_epsilon


def _normalized_specs(x: Spec, epsilon: Spec, *, axis: Axes, centred: bool) -> tuple[Spec, Spec]:
    rules.require(not epsilon.is_complex)
    return rules.real(x), families.kept(x, axis=axis)


def _scores(x: Any, epsilon: Any, axis: Axes, centred: bool) -> Any:
    x = deviations_kernel(x, axis) if centred else x
    inverse = _inverse_root_mean_square(x, epsilon, axis)
    return x * inverse, inverse


def _numpy_normalize(x: Any, epsilon: Any, *, axis: Axes, centred: bool) -> Any:
    if (slices := _as_slices(x, axis)) is None or epsilon < 0:
        return _scores(x, epsilon, axis, centred)
    y, moments = vectors_for(x).normalized(slices, epsilon, centred)
    return y.reshape(x.shape), moments[0].reshape(rules.reduced_shape(x.shape, axis, True))


@op(
    "Normalize",
    joint=_normalize_gradient,
    none_indices=[1],
    form=families.custom(_normalized_specs, _numpy_normalize, passes=_PASSES),
    mixes="axis",
    smooth=True,
)
def _normalize(x: Any, epsilon: Any, *, axis: Axes, centred: bool) -> Any:
    return _scores(x, epsilon, axis, centred)


def _inverse_root_mean_square(x: Any, epsilon: Any, axis: Axes) -> Any:
    """Scaled on the way, so that the squares neither overflow nor underflow."""
    xp = namespace(x)
    floor = xp.sqrt(epsilon.astype(x.dtype))
    largest = xp.maximum(xp.max(xp.abs(x), axis, keepdims=True, initial=0), floor)
    limits = jnp.finfo(x.dtype)
    shrink = 1 / xp.clip(largest, limits.tiny, 0.5 / limits.tiny)
    # The barrier stops XLA from squaring `shrink` alone when epsilon is a constant.
    least = xp.square(barrier(floor * shrink))
    power = xp.mean(xp.square(x * shrink), axis, keepdims=True) + least
    return inverse_root(power) * shrink


def _checked_epsilon(name: str, epsilon: Any) -> Tensor:
    tensor = real_floats(name, epsilon)
    if tensor.ndim or (isinstance(epsilon, int | float) and epsilon < 0):
        raise InvalidArgumentError(f"{name} got a bad epsilon. Pass one number, at least 0.")
    return tensor


def normalized(name: str, x: Tensor, axis: Any, epsilon: Any, *, centred: bool) -> Tensor:
    """`x`, or its deviations, over their root mean square, in at least float32."""
    axes, epsilon = reduced_axes(name, x, axis), _checked_epsilon(name, epsilon)
    return _normalize(widened(x), epsilon, axis=axes, centred=centred)[0]


def _affine(name: str, x: Tensor, y: Tensor, scale: Any, offset: Any) -> Tensor:
    """Scales and shifts `y`, which is `x` normalised, and only then rounds to half precision."""
    if scale is not None:
        scale = to_tensor(scale)
        check_fits(f"The scale of {name}", scale, y.shape)
        y = y * scale
    if offset is not None:
        offset = to_tensor(offset)
        check_fits(f"The offset of {name}", offset, y.shape)
        y = y + offset
    return narrowed(y, x, scale, offset)


def layer_norm(
    x: Any, scale: Any = None, offset: Any = None, *, axis: Any = -1, epsilon: Any = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset`.

    Args:
        x, axis: The values, and the axis or axes of the mean and the variance.
        scale, offset: They broadcast against `x`; None leaves one out.
        epsilon: Keeps the divisor above 0.

    >>> at.nn.layer_norm([1.0, 2.0, 3.0]).tolist()
    [-1.224..., 0.0, 1.224...]
    """
    x = real_floats("layer_norm", x)
    y = normalized("layer_norm", x, axis, epsilon, centred=True)
    return _affine("layer_norm", x, y, scale, offset)


def rms_norm(x: Any, scale: Any = None, *, axis: Any = -1, epsilon: Any = 1e-5) -> Tensor:
    """`x / sqrt(mean(x**2) + epsilon) * scale`, with the mean over `axis`.

    Args:
        x, scale, axis, epsilon: As for `layer_norm`.

    >>> at.nn.rms_norm([3.0, 4.0]).tolist()
    [0.848..., 1.131...]
    """
    x = real_floats("rms_norm", x)
    y = normalized("rms_norm", x, axis, epsilon, centred=False)
    return _affine("rms_norm", x, y, scale, None)


def group_norm(
    x: Any, num_groups: int, scale: Any = None, offset: Any = None, *, epsilon: Any = 1e-5
) -> Tensor:
    """`layer_norm` over groups of adjacent channels, for each example of (batch, ..., channels)."""
    x, groups = real_floats("group_norm", x), integer("group_norm", num_groups)
    if x.ndim < 2 or groups < 1 or x.shape[-1] % groups:
        raise InvalidArgumentError(
            f"group_norm got {groups} groups for x of shape {x.shape}. Pass x as (batch, ..., "
            "channels), and a number of groups that divides the channels."
        )
    grouped = with_shape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    y = normalized("group_norm", grouped, (*range(1, x.ndim - 1), -1), epsilon, centred=True)
    return _affine("group_norm", x, with_shape(y, x.shape), scale, offset)


def _masked_mean(x: Tensor, axes: Axes, mask: Tensor) -> Tensor:
    kept = selection.maximum(sum_over(mask, axes, True), 1)
    return sum_over(selection.where(mask, x, 0), axes, True) / kept


def standardize(
    x: Any,
    /,
    axis: Any = -1,
    mean: Any = None,
    variance: Any = None,
    epsilon: Any = 1e-5,
    where: Any = None,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)`.

    A moment that is not given is taken over `axis`, from the elements that `where` keeps; the
    variance is taken about `mean`.
    """
    x = real_floats("standardize", x)
    if mean is None and variance is None and where is None:
        return like(normalized("standardize", x, axis, epsilon, centred=True), x)
    axes, wide = reduced_axes("standardize", x, axis), widened(x)
    mask = broadcast_to(mask_for("standardize", True if where is None else where, x.shape), x.shape)
    centred = wide - (_masked_mean(wide, axes, mask) if mean is None else mean)
    epsilon = _checked_epsilon("standardize", epsilon)
    if variance is None:
        # The result does not depend on this unit, in which the squares stay in range.
        kept = selection.where(mask, centred, 0)
        unit = norm_scale(selection.maximum(abs(kept), sqrt(epsilon)), axis=axes, p=2.0)
        centred, epsilon = centred / unit, epsilon / unit / unit
        variance = _masked_mean((kept / unit) ** 2, axes, mask)
    return like(ignorable_product(centred, rsqrt(widened(to_tensor(variance)) + epsilon)), x)
