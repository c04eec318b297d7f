"""Checks that a solver's function has the derivative that its recorded ops say it has.

Solving turns a jump, whose slope is 0 on both sides, into a smooth dependence on where it lies.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.gradients.dependence import Dependence, Tensors, has_gradient
from autotape.gradients.plan import default_plan
from autotape.ir.call import Call
from autotape.numpy._arrays.array import of_tensor
from autotape.runtime.state import recording_only
from autotape.scipy._scientific.rules import as_tensor, numbers
from autotape.scipy._scientific.solvers.calling import own_copy
from autotape.transforms.functional import vjp

CUT = (
    "its function turns its argument into plain numbers, as x.numpy() does, and so hides its "
    "slope. Use autotape.numpy's functions on the argument itself."
)
_MAX_SWITCHES = 50
_HALVINGS = 40


def _decisions(
    call: Call, dependent: tuple[bool, ...], inputs: Tensors, outputs: Tensors
) -> Tensors:
    """The outputs of a comparison or a rounding, or of an op that masks, as `relu`'s rule does."""
    if call.op.name == "StopGradient" or not any(dependent):
        return ()
    masks = any(flag and default_plan(call).ignores(i) for i, flag in enumerate(dependent))
    return outputs if masks or not has_gradient(call) else ()


class Look(NamedTuple):
    """One call of a function."""

    value: np.ndarray
    decisions: list[bytes]
    was_cut: bool  # Whether a value that depends on the sources left for Python or NumPy


def look_at(f: Callable[[Any], Any], x: np.ndarray, others: Sequence[Any] = ()) -> Look:
    record = Dependence([tensor := as_tensor(x), *others], keeps=_decisions)
    try:
        with recording_only((record,)):
            value = as_tensor(f(of_tensor(tensor)))
    finally:
        record.release()
    # An op that has a gradient only decides which of its elements are 0.
    decisions = [
        np.asarray(numbers(y) == 0 if has_gradient(call) else numbers(y)).tobytes()
        for call, _, outputs in record.steps
        for y in outputs
        if y._is_readable()
    ]
    return Look(np.array(numbers(value)), decisions, record.was_exported)


def hides_its_slope(f: Callable[[Any], Any], x: np.ndarray) -> bool:
    """For a function that read a value, which it may only have printed."""
    rng = np.random.default_rng(0)
    step = 1e-4 * np.maximum(abs(x), 1e-2) * rng.uniform(0.5, 1, np.shape(x))
    with recording_only(()):
        value, pullback = vjp(f, own_copy(x))
        weights = rng.uniform(0.5, 1, value.shape)
        claimed = np.sum(numbers(pullback(own_copy(weights))[0]) * step)
        low, middle, high = (
            np.sum(weights * numbers(f(own_copy(x + k * step)))) for k in (-1, 0, 1)
        )
    doubt = 1e-3 * abs(claimed) + abs(high - 2 * middle + low) + 1e-7 * abs(middle)
    return bool(abs((high - low) / 2 - claimed) > doubt)


def place_of_a_jump(
    look: Callable[[float], Look], times: Sequence[float], looks: Sequence[Look]
) -> float | None:
    """A time at which a decision changes and the value jumps with it. `looks` are at `times`."""
    values = np.abs([each.value for each in looks])
    least = 1e-5 * np.where(np.isfinite(values), values, 0).max(axis=0, initial=0)
    spans = zip(times, times[1:], looks, looks[1:], strict=False)
    switches = [(0, *span) for span in spans if span[2].decisions != span[3].decisions]
    switches = switches[:: 1 + len(switches) // _MAX_SWITCHES]
    budget = 2 * _HALVINGS * _MAX_SWITCHES
    while switches and (budget := budget - 1):
        depth, a, b, before, after = switches.pop()
        if before.decisions != after.decisions and np.any(abs(after.value - before.value) > least):
            if depth == _HALVINGS:
                return a
            middle = look(t := (a + b) / 2)
            switches += [(depth + 1, a, t, before, middle), (depth + 1, t, b, middle, after)]
    return None
