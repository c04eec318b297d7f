"""Softmax, and the cross-entropies built on it."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, reshape, sum_over
from autotape.gradients.declare import elementwise, op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.forms.vectors import vectors_for
from autotape.ir.spec import Spec
from autotape.ops.arguments import in_range, integer, on_host
from autotape.ops.either_library import log_normalized_exp, normalized_exp
from autotape.ops.elementwise.absorbing import ignorable_product, weighted
from autotape.ops.elementwise.casts import astype, like, real_floats, widened
from autotape.ops.elementwise.selection import where
from autotape.ops.half_precision import narrowed
from autotape.ops.reductions import basic as reductions
from autotape.ops.reductions.basic import Axes, reduced_axes
from autotape.ops.shaping.shapes import expand_dims
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, host_value

_DOMINANT = 0.75
_FEW_CLASSES = 32
_ALONG_AXES = families.custom(
    lambda x, *, axis: rules.real(x), is_formula=True, batched=families.shifted_axis
)


def _rebalance(terms: Any, p: Any, axis: Axes) -> Any:
    """Terms that sum to 0, with a dominant class's term recomputed as minus the others' sum.

    Computed directly, it is a difference of nearly equal numbers, and rounds to 0.
    """
    xp = namespace(terms)
    dominant = p > _DOMINANT
    if type(dominant) is np.ndarray and not np.count_nonzero(dominant):
        return terms
    others = xp.where(dominant, 0, terms).sum(axis, keepdims=True)
    return xp.where(dominant, -others, terms)


def _balanced_gradient(g: Tensor, p: Tensor, axis: Axes) -> Tensor:
    return where(p > _DOMINANT, 0, g - sum_over(where(p > _DOMINANT, g, 0), axis, True))


def _balanced_spec(terms: Spec, p: Spec, *, axis: Axes) -> Spec:
    return rules.real(terms, p, shape=rules.broadcast_shape(terms.shape, p.shape))


@op(
    "SoftmaxBalance",
    _balanced_gradient,
    form=families.custom(_balanced_spec, is_formula=True, batched=families.shifted_axis),
    smooth=True,
    mixes="axis",
)
def balanced(terms: Any, p: Any, *, axis: Axes) -> Any:
    return _rebalance(terms, p, axis)


def _softmax_gradient(g: Tensor, out: Tensor, axis: Axes) -> Tensor:
    centred = g - sum_over(weighted(g, out), axis, True)
    return balanced(weighted(centred, out), out, axis=axis)


@op("Softmax", _softmax_gradient, form=_ALONG_AXES, mixes="axis", smooth=True)
def _softmax(x: Any, *, axis: Axes) -> Any:
    return normalized_exp(x, axis)


@elementwise(
    "Probabilities",
    lambda g, out: weighted(g, out),
    form=families.floating(np.exp, "f"),
    smooth=True,
)
def _probabilities(x: Any, /) -> Any:
    """`exp`, whose gradient stays 0 in a row that is ignored."""
    return jnp.exp(x)


def _log_softmax_gradient(g: Tensor, out: Tensor, axis: Axes) -> Tensor:
    p = _probabilities(out)
    return balanced(g - weighted(sum_over(g, axis, True), p), p, axis=axis)


@op("LogSoftmax", _log_softmax_gradient, form=_ALONG_AXES, mixes="axis", smooth=True)
def _log_softmax(x: Any, *, axis: Axes) -> Any:
    return log_normalized_exp(x, axis)


@op("SoftmaxOrZero", _softmax_gradient, form=_ALONG_AXES, mixes="axis", smooth=True)
def _softmax_or_zero(x: Any, *, axis: Axes) -> Any:
    xp = namespace(x)
    largest = x.max(axis, keepdims=True, initial=-np.inf)
    weights = xp.exp(x - xp.where(largest == -np.inf, 0, largest))
    total = weights.sum(axis, keepdims=True)
    return weights / xp.where(total == 0, 1, total)


def _along(kernel: Any, name: str, x: Any, axis: Any) -> Tensor:
    if type(x) is not Tensor or x.dtype.char not in "fd":
        x = real_floats(name, x)
        return like(kernel(widened(x), axis=reduced_axes(name, x, axis)), x)
    return kernel(x, axis=reduced_axes(name, x, axis))


def check_fits(subject: str, x: Tensor, shape: tuple[int, ...]) -> None:
    """Raises unless `x` broadcasts to `shape`."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or not all(size in (1, full) for size, full in pairs):
        raise InvalidArgumentError(
            f"{subject} has shape {x.shape}. Give it a shape that broadcasts to {shape}."
        )


def mask_for(name: str, mask: Any, shape: tuple[int, ...]) -> Tensor:
    """A boolean tensor that broadcasts to `shape`."""
    mask = to_tensor(mask)
    if mask.dtype != bool:
        raise InvalidArgumentError(
            f"The mask of {name} is {mask.dtype}. Pass booleans, True for the elements to keep."
        )
    check_fits(f"The mask of {name}", mask, shape)
    return mask


def softmax_or_zero(x: Tensor, axis: Any = -1) -> Tensor:
    """`softmax`, but 0 in a row that is all -inf."""
    return _along(_softmax_or_zero, "softmax", x, axis)


def _masked_softmax(x: Tensor, axis: Any, mask: Any) -> Tensor:
    mask = mask_for("softmax", mask, x.shape)
    return where(mask, softmax_or_zero(where(mask, x, -math.inf), axis), 0)


def _masked_log_softmax(x: Tensor, axis: Any, mask: Any) -> Tensor:
    mask = broadcast_to(mask_for("log_softmax", mask, x.shape), x.shape)
    occupied = reductions.any(mask, reduced_axes("log_softmax", x, axis), keepdims=True)
    filled = where(occupied, where(mask, x, -math.inf), 0)
    return where(mask, log_softmax(filled, axis), -math.inf)


def softmax(x: Any, /, axis: Any = -1, where: Any = None) -> Tensor:
    """`exp(x)`, scaled to sum to 1 over `axis`.

    Args:
        x, axis: Logits, and the axis or axes of the classes.
        where: A mask that broadcasts to `x`. Elements that it leaves out give 0.

    >>> at.nn.softmax([1.0, 1.0, 5.0], where=[True, True, False])
    Tensor([0.5, 0.5, 0. ], shape=(3,), dtype=float32)
    """
    if where is None:
        return _along(_softmax, "softmax", x, axis)
    return _masked_softmax(real_floats("softmax", x), axis, where)


def log_softmax(x: Any, /, axis: Any = -1, where: Any = None) -> Tensor:
    """The logarithm of `softmax`, without overflow. Elements that `where` leaves out give -inf.

    Args:
        x, axis, where: As for `softmax`.

    >>> at.nn.log_softmax([0.0, 1000.0]).tolist()
    [-1000.0, 0.0]
    """
    if where is None:
        return _along(_log_softmax, "log_softmax", x, axis)
    return _masked_log_softmax(real_floats("log_softmax", x), axis, where)


def _with_residual_gradient(total: Tensor, g: Tensor | None, logits: Tensor) -> Tensor:
    """Adds what reaches the logits through the second output, softmax minus labels."""
    return total if g is None else total + _softmax_gradient(g, softmax(logits), (logits.ndim - 1,))


def _dense_gradient(g: Any, logits: Tensor, labels: Tensor, wanted: Sequence[bool]) -> Any:
    weight, last = expand_dims(g[0], -1), (logits.ndim - 1,)
    of_logits = of_labels = None
    if wanted[0]:
        p = softmax(logits)
        slope = balanced(ignorable_product(p, sum_over(labels, last, True)) - labels, p, axis=last)
        of_logits = _with_residual_gradient(weighted(weight, slope), g[1], logits)
    if wanted[1]:
        of_labels = weighted(-weight, log_softmax(logits))
        of_labels = of_labels if g[1] is None else of_labels - g[1]
    return of_logits, of_labels


def _dense_specs(logits: Spec, labels: Spec) -> tuple[Spec, Spec]:
    rules.require(logits.ndim and logits.shape == labels.shape)
    return rules.real(logits, labels, shape=logits.shape[:-1]), rules.real(logits)


@op(
    "SoftmaxCrossEntropyWithLogits",
    mixes="last axis",
    joint=_dense_gradient,
    none_indices=[1],
    form=families.custom(_dense_specs, batched=families.same_attrs),
    smooth=True,
)
def _dense_cross_entropy(logits: Any, labels: Any) -> Any:
    xp = namespace(logits)
    log_p = log_normalized_exp(logits, -1)
    # A class with no weight may have a logit of -inf.
    terms = xp.where((labels == 0) & (log_p == -np.inf), 0, labels * log_p)
    return -xp.sum(terms, -1), xp.exp(log_p) - labels


def softmax_cross_entropy_with_logits(*, labels: Any, logits: Any) -> Tensor:
    """`-sum(labels * log_softmax(logits))` over the last axis: the loss of each example.

    Args:
        labels, logits: Each class's probability and its logit, of shape `(..., classes)`.

    >>> at.nn.softmax_cross_entropy_with_logits(labels=[1.0, 0.0], logits=[3.0, 3.0]).item()
    0.693...
    """
    logits, labels = real_floats("SoftmaxCrossEntropyWithLogits", logits), to_tensor(labels)
    if logits.ndim == 0 or labels.shape != logits.shape:
        raise InvalidArgumentError(
            f"SoftmaxCrossEntropyWithLogits got labels of shape {labels.shape} and logits of shape "
            f"{logits.shape}. Give both the same shape, with classes last, or pass class numbers "
            "to sparse_softmax_cross_entropy_with_logits."
        )
    return narrowed(_dense_cross_entropy(widened(logits), widened(labels))[0], logits, labels)


def _sparse_gradient(g: Any, logits: Tensor, out: Sequence[Tensor]) -> Tensor:
    return _with_residual_gradient(weighted(reshape(g[0], (*g[0].shape, 1)), out[1]), g[1], logits)


def _sparse_specs(logits: Spec, labels: Spec) -> tuple[Spec, Spec]:
    rules.require(logits.ndim and labels.shape == logits.shape[:-1] and labels.dtype.kind in "iu")
    return rules.real(logits, shape=labels.shape), rules.real(logits)


def _order(classes: int) -> Any:
    return "C" if classes <= _FEW_CLASSES else "K"


def _vectorized_cross_entropy(vectors: Any, logits: Any, chosen: Any) -> Any:
    residual, largest, total = vectors.softmax(logits, None)
    if not total.min() > 0:  # A row has a NaN or inf, or only -inf.
        return None
    elements = np.arange(len(chosen)), chosen
    p = residual[elements]
    residual[elements] = 0
    # As in `_rebalance`, a dominant class gets minus the sum of the others.
    residual[elements] = np.where(p > _DOMINANT, -np.einsum("ij->i", residual), p - 1)
    return np.log(total) - (logits[elements] - largest), residual


def _numpy_sparse_cross_entropy(logits: Any, labels: Any) -> Any:
    classes, chosen = logits.shape[-1], labels.astype(np.intp).ravel()
    if vectors := vectors_for(logits):
        if found := _vectorized_cross_entropy(vectors, logits.reshape(-1, classes), chosen):
            return found[0].reshape(labels.shape), found[1].reshape(logits.shape)
    # NumPy reduces along short rows one row at a time, but down columns all at once.
    log_p = log_normalized_exp(np.asarray(logits.reshape(-1, classes).T, order=_order(classes)), 0)
    elements = chosen, np.arange(len(chosen))
    p = np.exp(log_p)
    loss, residual = -log_p[elements], p.copy("K")
    residual[elements] -= 1
    residual = np.ascontiguousarray(_rebalance(residual, p, (0,)).T).reshape(logits.shape)
    return loss.reshape(labels.shape), residual


@op(
    "SparseSoftmaxCrossEntropyWithLogits",
    _sparse_gradient,
    none_indices=[1],
    form=families.custom(_sparse_specs, _numpy_sparse_cross_entropy, passes=4),
    mixes="last axis",
    smooth=True,
)
def _sparse_cross_entropy(logits: Any, labels: Any) -> Any:
    log_p = log_normalized_exp(logits, -1)
    p = jnp.exp(log_p)
    labels = labels.astype(int)
    chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    loss = -jnp.sum(jnp.where(chosen, log_p, 0), -1)
    residual = _rebalance(p - chosen.astype(p.dtype), p, (-1,))
    return loss, residual


def _without_ignored(labels: Tensor, index: int) -> tuple[Tensor, Any]:
    """The labels with class 0 in place of `index`, and where that was."""
    if on_host(labels):  # They stay there, where their range is checked.
        values = np.asarray(host_value(labels))
        return to_tensor(np.where(values == index, 0, values)), values == index
    ignored = astype(labels, int) == index
    return where(ignored, 0, labels), ignored


def sparse_softmax_cross_entropy_with_logits(
    *, labels: Any, logits: Any, ignore_index: int | None = None
) -> Tensor:
    """`-log_softmax(logits)[label]` over the last axis: the loss of each example.

    Args:
        labels: An integer class for each row of `logits`.
        logits: (..., classes).
        ignore_index: A label, such as -100, whose rows get a loss and a gradient of 0 whatever
            their logits. For a mean over the other rows, divide the sum by their number.

    Example:
        >>> at.nn.sparse_softmax_cross_entropy_with_logits(
        ...     labels=[0, -100], logits=[[0.0, 50.0], [1.0, 2.0]], ignore_index=-100
        ... ).tolist()
        [50.0, 0.0]
    """
    logits, labels = real_floats("SparseSoftmaxCrossEntropyWithLogits", logits), to_tensor(labels)
    if logits.ndim == 0 or labels.shape != logits.shape[:-1] or labels.dtype.kind not in "iu":
        raise InvalidArgumentError(
            f"SparseSoftmaxCrossEntropyWithLogits got {labels.dtype} labels of shape "
            f"{labels.shape} and logits of shape {logits.shape}. Pass one integer class for each "
            "row of logits."
        )
    if ignore_index is not None:
        labels, ignored = _without_ignored(labels, integer("ignore_index", ignore_index))
    labels = in_range(labels, 0, logits.shape[-1], "Class label")
    losses = like(_sparse_cross_entropy(widened(logits), labels)[0], logits)
    return losses if ignore_index is None else where(ignored, 0, losses)
