"""Masks that keep NaN out of gradients, and that cost nothing when constants decide them.

NumPy's functions and SciPy's ufuncs, here and in this folder, dispatch to `autotape.numpy`'s.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import special

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import is_plain
from autotape.ops.elementwise.casts import stop_gradient
from autotape.runtime.mutable import on_mutables

Power = tuple[Any, Any, bool]  # (k, p, False) is p**k, and (k, p, True) is (1 - p)**k.


def floats(x: Any) -> Any:
    return asarray(x, np.float64)


def constant(x: Any) -> Any:
    return x if is_plain(x) else on_mutables(stop_gradient, (x,), {})


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of tensors, as one of arrays."""
    return lambda *args, **kwargs: on_mutables(function, tuple(map(asarray, args)), kwargs)


def never(mask: Any) -> bool:
    """Whether it is known to be false everywhere, without running any pending op."""
    return is_plain(mask) and not np.any(mask)


def replaced(x: Any, mask: Any, value: Any) -> Any:
    """`x`, with `value` where `mask` holds. The mask need not be broadcast into the result."""
    return x if never(mask) else np.where(mask, value, x)


def or_nan(x: Any, valid: Any) -> Any:
    """A product, so that gradients are NaN too, and invalid parameters do not look optimal."""
    return x if never(np.logical_not(valid)) else x * np.where(valid, 1.0, np.nan)


def beyond_support(x: Any, below: Any, above: Any, upper: bool, logged: bool) -> Any:
    """`x` with the values that a distribution function has outside the support."""
    empty, full = (above, below) if upper else (below, above)
    return replaced(replaced(x, empty, -np.inf if logged else 0.0), full, 0.0 if logged else 1.0)


def log_powers(powers: Iterable[Power], outside: Any) -> Any:
    terms = ((k, replaced(p, outside, 0.5), flipped) for k, p, flipped in powers)
    return sum(
        special.xlog1py(k, -p) if flipped else special.xlogy(k, p) for k, p, flipped in terms
    )


def without_zeros(powers: Iterable[Power]) -> tuple[list[Power], Any]:
    """The powers without those of 0, whose logarithms have no slope, and the product of those."""
    others, product = [], 1.0
    for k, p, flipped in powers:
        zero = p == float(flipped)
        others.append((replaced(k, zero, 0.0), replaced(p, zero, 0.5), flipped))
        if not never(zero):
            product = product * np.where(zero, 1 - p if flipped else p, 1.0) ** k
    return others, product


def mass_from(log_mass: Any, zeros: Any) -> Any:
    # Only where `zeros` is 0 can the rest exceed 1, and overflow.
    return np.exp(np.minimum(log_mass, 700.0)) * zeros
