"""The C standard's values for complex inputs with infinite, NaN or -0 parts, which XLA lacks."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import Kernel

Adapted = TypeVar("Adapted", bound=Kernel)
_EXAMPLES = [0.0, 1.0, np.inf, -0.0, -1.0, -np.inf, np.nan]
_GRID = np.array([[complex(real, imag) for imag in _EXAMPLES] for real in _EXAMPLES])


def _kind(part: Any) -> Any:
    """The position in `_EXAMPLES` of the value that stands for `part`."""
    magnitude = jnp.where(jnp.isinf(part), 2, part != 0)
    return jnp.where(jnp.isnan(part), 6, magnitude + 3 * jnp.signbit(part))


def complex_limits(reference: Callable[[np.ndarray], np.ndarray]) -> Callable[[Adapted], Adapted]:
    """Gives a kernel NumPy's `reference` values where the real part is NaN or the other not finite.

    There, an exponential, hyperbolic or root function depends only on the kind of each part.
    """
    with np.errstate(all="ignore"):
        table = reference(_GRID)

    def decorate(kernel: Adapted) -> Adapted:
        @functools.wraps(kernel)
        def corrected(x: Any, /) -> Any:
            out = kernel(x)
            if not jnp.iscomplexobj(x):
                return out
            limit = jnp.asarray(table.astype(out.dtype))[_kind(x.real), _kind(x.imag)]
            return jnp.where(jnp.isnan(x.real) | ~jnp.isfinite(x.imag), limit, out)

        return cast(Adapted, corrected)

    return decorate


def on_its_side(function: Callable[[Any], Any], x: Any) -> Any:
    """For a function with a branch cut on the real axis, where XLA takes -0 for +0."""
    if not jnp.iscomplexobj(x):
        return function(x)
    is_below = jnp.signbit(x.imag)
    out = function(jnp.where(is_below, x.conj(), x))
    return jnp.where(is_below, out.conj(), out)
