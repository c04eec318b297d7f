"""Derivatives by a time: a limit of integration, an output's time, or that of a switch."""

from typing import Any

from autotape.runtime.state import highest_order
from autotape.scipy._scientific.rules import is_recorded, numbers, remainder
from autotape.scipy._scientific.solvers.function import Function, Points


def change(x: Any) -> Any:
    """Zeros with the derivatives of `x`."""
    return x - numbers(x)


def advance(function: Function, points: Points, dy: Any, start: Any, end: Any) -> Any:
    """The integral of the function from `start` to `end`, for each point.

    Those times and `dy` are recorded zeros, and are counted from the point. So a Runge-Kutta step
    stays on the point's piece and changes no value, and its derivatives are exact up to its order.
    """
    h = (end - start)[:, None]
    if highest_order() <= 1:  # This spares the function a time that is being recorded.
        return h * points.value + remainder(function.name, h, 1)

    def slope(fraction: float, previous: Any) -> Any:
        moved = dy + fraction * h * previous if points.y.size else None
        time = start + fraction * h[:, 0]
        return function.recorded(points, time if is_recorded(time) else None, moved)

    slopes = [slope(0.0, 0.0)]
    for fraction in (0.5, 0.5, 1.0):
        slopes.append(slope(fraction, slopes[-1]))
    mean = (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]) / 6
    return h * mean + remainder(function.name, h, 4)
