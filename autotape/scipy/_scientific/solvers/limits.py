"""Derivatives by a limit of integration."""

from typing import Any

import numpy as np

from autotape.scipy._scientific.rules import (
    highest_order,
    is_recorded,
    numbers,
    refusing,
    remainder,
)
from autotape.scipy._scientific.solvers.closure import Slope


def carried(name: str, f: Slope, y: Any, start: Any, end: Any) -> Any:
    """The state at `end`, given that it is `y` at `start`. The two times have one value.

    So a Runge-Kutta step changes no value, and its derivatives are exact up to its order.
    """
    if not is_recorded(start, end) or np.isinf(t := float(numbers(start))):
        return y
    h = end - start
    try:
        with np.errstate(all="ignore"):
            is_finite = np.isfinite(numbers(slope := f(t, y.copy()))).all()
    except (ZeroDivisionError, OverflowError):
        is_finite = False
    if not is_finite:
        reason = (
            "the function is not finite at a limit that is being differentiated. Substitute a "
            "variable whose limits are constant."
        )
        return y + refusing(name, [h], np.zeros(()), reason)
    if highest_order() == 1:  # This spares `f` a time that is being recorded.
        return y + h * slope + remainder(name, h, 1)
    slopes = [f(start, y.copy())]
    for fraction in (0.5, 0.5, 1.0):
        slopes.append(f(start + fraction * h, y + fraction * h * slopes[-1]))
    mean = (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]) / 6
    return y + h * mean + remainder(name, h, 4)
