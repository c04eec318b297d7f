"""The last element of a Runge-Kutta solution of a chain of ODEs, and its gradient."""

from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Functions, Problem, gradient_problem


def _slope(xp: Functions, rates: Any, y: Any) -> Any:
    slope = xp.set_item(xp.zeros_like(y), 0, rates[0])
    return xp.set_item(slope, np.s_[1:], rates[1:] * y[:-1])


def ode(*, size: int = 10_000, steps: int = 10) -> Problem:
    """GradBench has no PyTorch entry. This loops over the steps, on all elements at once."""
    h = 2 / steps

    def objective(xp: Functions, y: Any, rates: Any) -> Any:
        for _ in range(steps):
            k1 = _slope(xp, rates, y)
            k2 = _slope(xp, rates, y + h / 2 * k1)
            k3 = _slope(xp, rates, y + h / 2 * k2)
            k4 = _slope(xp, rates, y + h * k3)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y[-1]

    rng = np.random.default_rng(0)
    # From GradBench's start of zeros, the value and the gradient would be 0, and check nothing.
    return gradient_problem(objective, {"rates": rng.random(size)}, rng.random(size))
