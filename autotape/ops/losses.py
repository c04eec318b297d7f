"""Losses of each example. Labels may broadcast to the predictions, but never enlarge them."""

from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, cast
from autotape.gradients.declare import binary, conj
from autotape.ir.forms import families
from autotape.ir.forms.families import namespace
from autotape.ops import reductions
from autotape.ops.activations import relu, sigmoid
from autotape.ops.arithmetic import abs, square
from autotape.ops.casts import floating, like, real_floats
from autotape.ops.either_library import log1p_exp
from autotape.ops.exponential import log
from autotape.ops.float_kernels import real_kernel
from autotape.ops.normalization import normalized
from autotape.ops.selection import where
from autotape.ops.softmax import check_fits
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of


def _pair(name: str, labels: Any, predictions: Any, real: bool = True) -> tuple[Tensor, Tensor]:
    predictions = real_floats(name, predictions) if real else floating(predictions)
    labels = to_tensor(labels)
    check_fits(f"The labels argument of {name}", labels, predictions.shape)
    if not spec_of(labels).inexact:
        return like(labels, predictions), predictions
    return real_floats(name, labels) if real else labels, predictions


def _weighted(weight: Any, loss: Any) -> Any:
    xp = namespace(weight)
    return xp.where((weight == 0) & xp.isinf(loss), 0, weight * loss)


@binary(
    "SigmoidCrossEntropyWithLogits",
    # sigmoid(x) - y, in a form that keeps both tails
    lambda g, x, y: g * ((1 - y) * sigmoid(x) - y * sigmoid(-x)),
    lambda g, x: -g * x,
    form=families.floating(),
)
@real_kernel
def _sigmoid_cross_entropy(x: Any, y: Any, /) -> Any:
    xp = namespace(x)
    return _weighted(xp.where(x > 0, 1 - y, y), xp.abs(x)) + log1p_exp(-xp.abs(x))


def sigmoid_cross_entropy_with_logits(*, labels: Any, logits: Any) -> Tensor:
    """Elementwise `-labels * log_sigmoid(logits) - (1 - labels) * log_sigmoid(-logits)`."""
    labels, logits = _pair("sigmoid_cross_entropy_with_logits", labels, logits)
    return _sigmoid_cross_entropy(logits, labels)


def squared_error(*, labels: Any, predictions: Any) -> Tensor:
    """Elementwise `abs(predictions - labels)**2`."""
    labels, predictions = _pair("squared_error", labels, predictions, real=False)
    error = predictions - labels
    if spec_of(error).is_complex:
        return cast(error * conj(error), np.finfo(error.dtype).dtype)
    return square(error)


def absolute_error(*, labels: Any, predictions: Any) -> Tensor:
    """Elementwise `abs(predictions - labels)`. Its gradient is 0 where they are equal."""
    labels, predictions = _pair("absolute_error", labels, predictions, real=False)
    return abs(predictions - labels)


@binary(
    "Huber",
    lambda g, x, y: g * where(x > y, y, where(x < -y, -y, x)),
    lambda g, x, y: g * relu(abs(x) - y),
    form=families.floating(),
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
    return relu(1 - labels * predictions)


def kl_divergence(*, labels: Any, log_predictions: Any, axis: Any = -1) -> Tensor:
    """`sum(labels * (log(labels) - log_predictions))` over `axis`.

    A class whose label is 0 adds nothing, and gets a gradient of 0.
    """
    labels, log_predictions = _pair("kl_divergence", labels, log_predictions)
    absent = labels == 0
    log_ratio = where(absent, 0, log(where(absent, 1, labels)) - log_predictions)
    return reductions.sum(labels * log_ratio, axis)


def _direction(x: Tensor, axis: Any) -> Tensor:
    """`x` scaled to a mean square of 1, or 0 if it is 0."""
    nonzero = reductions.any(x, axis, keepdims=True)
    scaled = normalized("cosine_similarity", where(nonzero, x, 1), axis, 0.0, centred=False)
    return where(nonzero, scaled, 0)


def cosine_similarity(*, labels: Any, predictions: Any, axis: Any = -1) -> Tensor:
    """The cosine of the angle between vectors along `axis`. A zero vector gives 0, and no slope."""
    labels, predictions = _pair("cosine_similarity", labels, predictions)
    labels = broadcast_to(labels, predictions.shape)
    return reductions.mean(_direction(labels, axis) * _direction(predictions, axis), axis)
