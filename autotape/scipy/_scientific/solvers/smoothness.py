"""Checks that a function has the derivative that its recorded ops say it has."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.array import of_tensor
from autotape.numpy._arrays.conversion import asarray
from autotape.runtime.state import recording_only
from autotape.scipy._scientific.rules import as_tensor, numbers
from autotape.scipy._scientific.solvers.calling import own_copy
from autotape.scipy._scientific.solvers.function import Function
from autotape.transforms.functional import vjp

CUT = (
    "its function turns its argument into plain numbers, as x.numpy() does, and so hides its "
    "slope. Use autotape.numpy's functions on the argument itself."
)


def _looked_at(f: Callable[[Any], Any], *points: Any) -> tuple[Function, np.ndarray]:
    """With the piece of each point."""
    shape = np.shape(points[0])
    function = Function("", lambda _, x: asarray(f(x.reshape(shape)[()])).sum(), 1, False)
    with recording_only(()):
        rows = np.array(points, float).reshape(len(points), -1)
        return function, function.at(np.zeros(len(points)), rows).piece


def is_cut(f: Callable[[Any], Any], x: np.ndarray) -> bool:
    return _looked_at(f, x)[0].reads_state and hides_its_slope(f, x)


def switches_between(f: Callable[[Any], Any], a: np.ndarray, b: np.ndarray) -> bool:
    return len(set(_looked_at(f, a, b)[1])) > 1


def is_at_a_switch(f: Callable[[Any], Any], x: np.ndarray) -> bool:
    """Only to explain a refusal."""
    step = 1e-3 * np.maximum(abs(x), 0.1) * np.random.default_rng(0).uniform(0.5, 1, np.shape(x))
    try:
        return switches_between(f, x - step, x + step)
    except Exception:  # It need not be defined there.
        return False


def deciding_inputs(f: Callable[[Any], Any], x: Any) -> list[Any]:
    """The recorded values that `f(x)` uses, if any has a part in its decisions.

    Those can place a jump, and so a solution, though no gradient of `f(x)` reaches them.
    """
    function = Function("", lambda *_: asarray(f(own_copy(x))).real.sum(), 1)
    run = function.run(0.0, np.zeros(0))
    inputs = run.parameters.values() if run.can_move or run.is_opaque else ()
    return [of_tensor(as_tensor(each)) for each in inputs]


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
