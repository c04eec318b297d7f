"""Losses of each example. Labels may broadcast to the predictions, but never enlarge them.

A loss that gets a gradient of exactly 0, such as that of padding, passes on 0 even if it is NaN.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to
from autotape.gradients.declare import elementwise
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops.either_library import log1p_exp, logistic
from autotape.ops.elementwise.absorbing import ignorable_product, spoiler, weighted
from autotape.ops.elementwise.arithmetic import abs, sign
from autotape.ops.elementwise.casts import floating, like, real_floats, stop_gradient, widened
from autotape.ops.elementwise.comparison import isfinite
from autotape.ops.elementwise.complex_parts import imag, real
from autotape.ops.elementwise.exponential import log
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import real_kernel
from autotape.ops.half_precision import narrowed
from autotape.ops.nn.activations import relu, sigmoid_slope
from autotape.ops.nn.normalization import normalized
from autotape.ops.nn.softmax import check_fits
from autotape.ops.reductions import basic as reductions
from autotape.ops.reductions.covariance import within_unit
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of


def _pair(
    name: str, labels: Any, predictions: Any, real_only: bool = True
) -> tuple[Tensor, Tensor]:
    predictions = real_floats(name, predictions) if real_only else floating(predictions)
    labels = to_tensor(labels)
    check_fits(f"The labels argument of {name}", labels, predictions.shape)
    if not spec_of(labels).inexact:
        return like(labels, predictions), predictions
    return real_floats(name, labels) if real_only else labels, predictions


def _weighted_tail(weight: Any, loss: Any) -> Any:
    xp = namespace(weight)
    return xp.where((weight == 0) & xp.isinf(loss), 0, weight * loss)


@elementwise(
    "SigmoidResidual",
    lambda g, x: weighted(g, sigmoid_slope(x)),
    lambda g: -g,
    form=families.floating(),
)
@real_kernel
def _sigmoid_residual(x: Any, y: Any, /) -> Any:
    """`sigmoid(x) - y`, in a form that keeps both tails."""
    return (1 - y) * logistic(x) - y * logistic(-x)


@elementwise(
    "SigmoidCrossEntropyWithLogits",
    lambda g, x, y: weighted(g, _sigmoid_residual(x, y)),
    lambda g, x: weighted(-g, x),
    form=families.floating(),
    smooth=True,
)
@real_kernel
def _sigmoid_cross_entropy(x: Any, y: Any, /) -> Any:
    xp = namespace(x)
    return _weighted_tail(xp.where(x > 0, 1 - y, y), xp.abs(x)) + log1p_exp(-xp.abs(x))


def sigmoid_cross_entropy_with_logits(*, labels: Any, logits: Any) -> Tensor:
    """Elementwise `-labels * log_sigmoid(logits) - (1 - labels) * log_sigmoid(-logits)`.

    Args:
        labels, logits: Probabilities from 0 to 1, and a logit for each.

    >>> at.nn.sigmoid_cross_entropy_with_logits(labels=[1.0], logits=[0.0]).tolist()
    [0.693...]
    """
    labels, logits = _pair("sigmoid_cross_entropy_with_logits", labels, logits)
    return _sigmoid_cross_entropy(logits, labels)


@elementwise(
    "SquaredError",
    lambda g, x: weighted(g, x) * 2,
    form=families.arithmetic(np.square, "f"),
    smooth=True,
)
def _squared(x: Any, /) -> Any:
    return jnp.square(x)


def squared_error(*, labels: Any, predictions: Any) -> Tensor:
    """Elementwise `abs(predictions - labels)**2`."""
    labels, predictions = _pair("squared_error", labels, predictions, real_only=False)
    error = predictions - labels
    if spec_of(error).is_complex:
        return _squared(real(error)) + _squared(imag(error))
    return _squared(error)


@elementwise(
    "AbsoluteError",
    lambda g, x: weighted(g, sign(x)),
    form=families.arithmetic(np.abs, "f"),
    smooth=True,
)
def _absolute(x: Any, /) -> Any:
    return jnp.abs(x)


def absolute_error(*, labels: Any, predictions: Any) -> Tensor:
    """Elementwise `abs(predictions - labels)`. Its gradient is 0 where they are equal."""
    labels, predictions = _pair("absolute_error", labels, predictions, real_only=False)
    error = predictions - labels
    if not spec_of(error).is_complex:
        return _absolute(error)
    bad = ~isfinite(error)
    size = where(bad, abs(stop_gradient(error)), 0)
    return abs(where(bad, 0, error)) + spoiler(real(error), size) + spoiler(imag(error), size)


@elementwise(
    "Huber",
    lambda g, x, y: weighted(g, where(x > y, y, where(x < -y, -y, x))),
    lambda g, x, y: weighted(g, relu(_absolute(x) - y)),
    form=families.floating(),
    smooth=True,
)
@real_kernel
def _huber(x: Any, y: Any, /) -> Any:
    xp = namespace(x)
    return xp.where(xp.abs(x) > y, y * (xp.abs(x) - y / 2), x * x / 2)


def huber_loss(*, labels: Any, predictions: Any, delta: Any = 1.0) -> Tensor:
    """Half the squared error up to an error of `delta`, and linear beyond; elementwise."""
    labels, predictions = _pair("huber_loss", labels, predictions)
    if isinstance(delta, int | float) and not delta > 0:
        raise InvalidArgumentError(f"huber_loss got delta={delta}. Pass a positive number.")
    return _huber(predictions - labels, delta)


def hinge_loss(*, labels: Any, predictions: Any) -> Tensor:
    """Elementwise `relu(1 - labels * predictions)`, for labels of -1 and 1."""
    labels, predictions = _pair("hinge_loss", labels, predictions)
    return relu(1 - ignorable_product(labels, predictions))


def kl_divergence(*, labels: Any, log_predictions: Any, axis: Any = -1) -> Tensor:
    """`sum(labels * (log(labels) - log_predictions))` over `axis`.

    A class whose label is 0 adds nothing, and gets a gradient of 0.
    """
    labels, log_predictions = _pair("kl_divergence", labels, log_predictions)
    shares, absent = widened(labels), labels == 0
    bad = labels != labels
    log_shares = log(where(absent | bad, 1, shares)) + spoiler(shares, where(bad, shares, 0))
    log_ratio = where(absent, 0, log_shares - widened(log_predictions))
    total = reductions.sum(ignorable_product(shares, log_ratio), axis)
    return narrowed(total, labels, log_predictions)


def _direction(x: Tensor, axis: Any) -> Tensor:
    """`x` scaled to a mean square of 1, or 0 if it is 0."""
    nonzero = reductions.any(x, axis, keepdims=True)
    scaled = normalized("cosine_similarity", where(nonzero, x, 1), axis, 0.0, centred=False)
    return where(nonzero, scaled, 0)


def cosine_similarity(*, labels: Any, predictions: Any, axis: Any = -1) -> Tensor:
    """The cosine of the angle between vectors along `axis`. A zero vector gives 0, and no slope."""
    labels, predictions = _pair("cosine_similarity", labels, predictions)
    pair = broadcast_to(widened(labels), predictions.shape), widened(predictions)
    good = reductions.all(isfinite(pair[0]) & isfinite(pair[1]), axis, keepdims=True)
    first, second = (_direction(where(good, x, 0), axis) for x in pair)
    nans = where(good, 0.0, math.nan)
    terms = first * second + spoiler(pair[0], nans) + spoiler(pair[1], nans)
    return narrowed(within_unit(reductions.mean(terms, axis)), labels, predictions)
