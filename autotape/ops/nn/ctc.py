"""The loss of connectionist temporal classification."""

import math
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError, OutOfRangeError
from autotape.ops.arguments import in_range, integer, on_host
from autotape.ops.elementwise.casts import astype, like, real_floats, widened
from autotape.ops.elementwise.selection import where
from autotape.ops.indexing.taking import gather_along_axis
from autotape.ops.nn.softmax import log_softmax
from autotape.ops.reductions.logsumexp import logsumexp
from autotape.ops.shaping.creation import full
from autotape.ops.shaping.joining import concat, stack
from autotape.ops.shaping.ranges import iota
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, host_value


def _integers(name: str, values: Any, batch: int, ndim: int) -> Tensor:
    x = to_tensor(values)
    if x.ndim != ndim or len(x) != batch or (x.size and x.dtype.kind not in "iu"):
        each = "one integer" if ndim == 1 else "a row of integers"
        raise InvalidArgumentError(
            f"ctc_loss got {x.dtype} {name} of shape {x.shape}. Pass {each} "
            f"for each of the {batch} examples in logits, which is (batch, frames, classes)."
        )
    return x


def _lengths(name: str, given: Any, batch: int, longest: int) -> Tensor:
    lengths = _integers(name, np.full(batch, longest) if given is None else given, batch, 1)
    return in_range(lengths, 0, longest + 1, f"In {name}, the length")


def _padded(rows: Any) -> tuple[list[list[Any]], list[int]]:
    lengths = [len(row) for row in rows]
    return [[*row, *[0] * (max(lengths) - len(row))] for row in rows], lengths


def _check_host_labels(labels: Tensor, lengths: Tensor, classes: int, blank: int) -> bool:
    """Whether they were on the host, and so could be checked."""
    if is_known := on_host(labels) and on_host(lengths):
        used = host_value(labels)[np.arange(labels.shape[1]) < host_value(lengths)[:, None]]
        if (bad := used[(used < 0) | (used >= classes) | (used == blank)]).size:
            raise OutOfRangeError(
                f"ctc_loss got the label {bad[0]}. Use classes from 0 to {classes - 1} other than "
                f"the blank, {blank}. If it is padding, pass label_lengths."
            )
    return is_known


def _checked_labels(labels: Tensor, is_label: Tensor, classes: int, blank: int) -> Tensor:
    labels = in_range(where(is_label, labels, blank), 0, classes, "In ctc_loss, the label")
    blanks = astype(is_label & (labels == blank), labels.dtype)
    return labels + in_range(blanks, 0, 1, "ctc_loss got the blank as a label: the count")


def _log_likelihood(log_p: Tensor, labels: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Sums over the paths through the states: blank, first label, blank, ..., last label, blank."""
    batch, count = len(labels), 2 * labels.shape[1] + 1
    pairs = stack([full(labels.shape, blank, labels.dtype), labels], -1).reshape(batch, count - 1)
    states = concat([pairs, full((batch, 1), blank, labels.dtype)], 1)
    # A path stays, moves on by one, or skips the blank between two labels that differ.
    steps = np.arange(3)[:, None]
    origins = np.maximum(np.arange(count) - steps, 0)
    may_skip = (states != states[:, origins[2]])[:, None]
    allowed = (may_skip | (steps < 2)) & (np.arange(count) >= steps)
    barriers, origin_indices = like(where(allowed, 0.0, -math.inf), log_p), to_tensor(origins)

    paths = like(where(iota(count) == 0, full((batch, 1), 0.0), -math.inf), log_p)
    for emitted in gather_along_axis(log_p, states[:, None], 2).swapaxes(0, 1):
        paths = logsumexp(paths[:, origin_indices] + barriers, 1) + emitted
    from_end = 2 * lengths[:, None] - iota(count)
    return logsumexp(where((from_end == 0) | (from_end == 1), paths, -math.inf), 1)


def ctc_loss(
    *,
    labels: Any,
    logits: Any,
    label_lengths: Any = None,
    logit_lengths: Any = None,
    blank: int = 0,
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of each example's labels, summed over their alignments.

    If no alignment is possible, the loss is inf and its gradient is 0.

    Args:
        labels: Integers (batch, labels), or a list of sequences of any lengths.
        logits: (batch, frames, classes). Log-probabilities give the same loss.
        label_lengths: How many of each example's labels count; the others may be anything.
        logit_lengths: Likewise for its frames.
        blank: The class that stands for no label. It may count from the end.
        zero_infinity: Gives 0 in place of a loss of inf.

    Example:
        >>> loss = at.nn.ctc_loss(labels=[[1]], logits=at.zeros((1, 2, 2)))
        >>> round(at.exp(-loss).item(), 4)  # Three of the four paths spell [1].
        0.75
    """
    logits, blank = real_floats("ctc_loss", logits), integer("ctc_loss", blank)
    if logits.ndim != 3 or not -logits.shape[2] <= blank < logits.shape[2]:
        raise InvalidArgumentError(
            f"ctc_loss got logits of shape {logits.shape} and blank={blank}. Pass (batch, frames, "
            "classes), with the blank among the classes."
        )
    batch, frames, classes = logits.shape
    blank %= classes
    if isinstance(labels, list | tuple) and all(np.ndim(row) == 1 for row in labels):
        labels, whole = _padded(labels)
        label_lengths = whole if label_lengths is None else label_lengths
    labels = _integers("labels", labels, batch, 2)
    label_lengths = _lengths("label_lengths", label_lengths, batch, labels.shape[1])
    logit_lengths = astype(_lengths("logit_lengths", logit_lengths, batch, frames), int)
    is_checked = _check_host_labels(labels, label_lengths, classes, blank)
    labels, label_lengths = astype(labels, int), astype(label_lengths, int)

    is_label = iota(labels.shape[1]) < label_lengths[:, None]
    if not is_checked:
        labels = _checked_labels(labels, is_label, classes, blank)
    # A frame of padding is a certain blank, which changes no labelling's probability.
    is_frame = (iota(frames) < logit_lengths[:, None])[..., None]
    scores = where(is_frame, widened(logits), where(iota(classes) == blank, 0.0, -math.inf))
    labels = where(is_label, labels, blank)
    loss = -_log_likelihood(log_softmax(scores), labels, label_lengths, blank)
    if zero_infinity:
        loss = where(loss == math.inf, 0, loss)
    return like(loss, logits)
