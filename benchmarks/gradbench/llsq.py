"""The squared error of a polynomial that fits the sign function, and its gradient."""

from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Functions, Problem, gradient_problem


def _objective(xp: Functions, t: Any, signs: Any, coefficients: Any) -> Any:
    residuals, power = signs, xp.ones_like(t)
    for j in range(len(coefficients)):
        residuals = residuals - coefficients[j] * power
        power = power * t
    return xp.sum(residuals**2) / 2


def llsq(*, points: int = 1024, terms: int = 128) -> Problem:
    """GradBench has no PyTorch entry. This loops over the terms, on all points at once."""
    t, coefficients = np.linspace(-1, 1, points), np.random.default_rng(0).random(terms)
    return gradient_problem(_objective, {"coefficients": coefficients}, t, np.sign(t))
