"""Rounding to decimal places in a twin.

Coarse rounding has a slope of 0, as finite differences find. But a library rounds to many places
only to clear away noise, and then they find the slope of what it rounds.
"""

import numbers
from collections.abc import Callable
from typing import Any

from autotape.errors import CutGradientError
from autotape.libraries.classes import type_of
from autotape.libraries.texts import FINE_PLACES
from autotape.libraries.values import is_recorded
from autotape.numpy._arrays.array import ndarray, unproxied
from autotape.numpy._arrays.python_numbers import as_float
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.scipy._scientific.rules import refusing, with_rule
from autotape.support.location import user_location

_COARSE = 4  # Up to as many places, the usual finite differences fall within one step.


def rounding(real: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that takes a value, and then the number of places."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = real(*args, **kwargs)
        places = args[1] if len(args) > 1 else kwargs.get("decimals", kwargs.get("ndigits"))
        if not (args and isinstance(places, numbers.Integral) and int(places) > _COARSE):
            return result
        if len(args) > 2 or "out" in kwargs or isinstance(result, StandIn):
            return result
        if not (hasattr(result, "dtype") and is_recorded(args[0])):
            return result
        array = _with_slope(args[0], result, int(places))
        if result.ndim or type(unproxied(result)) is ndarray:
            return array
        return as_float(array[()]) if type_of(result) is float else array[()]

    return call


def _with_slope(x: Any, result: Any, places: int) -> Any:
    if places >= FINE_PLACES:
        return with_rule("round", [x], [result], lambda gradients, *_: gradients)[0]
    error = CutGradientError(
        f"At {user_location()}, a recorded value is rounded to {places} decimal places, so its "
        f"slope may be meant as 0 or as 1. Use a result that the library does not round, or ask "
        f"it for {FINE_PLACES} places or more. If no gradient is meant, pass x.numpy()."
    )
    return refusing("round", [x], result, error)
