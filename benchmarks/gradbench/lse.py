"""The log of a sum of exponentials, written out, and its gradient."""

from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Functions, Problem, gradient_problem


def _objective(xp: Functions, x: Any) -> Any:
    top = xp.max(x)
    return top + xp.log(xp.sum(xp.exp(x - top)))


def lse(*, size: int = 640_000) -> Problem:
    """Of one long vector."""
    return gradient_problem(_objective, {"x": np.random.default_rng(0).random(size)})
