"""Whether a program gave what the interpreter gave, up to rounding."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

# Rounding grows in a long step, and a needless refusal would leave a training run slow for good.
_OF_ITS_ARRAY = 1e-2
# An array that is 0 in theory, such as the gradient of a key's bias, holds nothing but rounding.
_OF_ALL_ARRAYS = 1e-3
# Rounding can tip a comparison, and so change a few elements altogether.
_TIPPED_SHARE = 1e-2


def disagreement(interpreted: Sequence[Any], compiled: Sequence[Any]) -> str | None:
    """What differs between two runs' results, if anything does."""
    pairs = [(np.asarray(a), np.asarray(b)) for a, b in zip(interpreted, compiled, strict=True)]
    with np.errstate(all="ignore"):
        sizes = [_magnitude(a) for a, _ in pairs]
        floor = _OF_ALL_ARRAYS * max(sizes, default=0)
        for (a, b), size in zip(pairs, sizes, strict=True):
            if not jnp.issubdtype(a.dtype, jnp.inexact):
                apart = a != b
            elif _same_specials(a, b):
                share = max(_OF_ITS_ARRAY, 8 * float(jnp.finfo(a.dtype).eps))
                apart = abs(a - b) > share * size + floor
            else:
                return f"NaNs or infinities in a result of shape {a.shape}"
            if np.count_nonzero(apart) > _TIPPED_SHARE * a.size:
                return f"values in a result of shape {a.shape}"
    return None


def _magnitude(x: np.ndarray) -> float:
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return 0
    return float(np.max(abs(x), where=np.isfinite(x), initial=0))


def _same_specials(a: np.ndarray, b: np.ndarray) -> bool:
    special = ~np.isfinite(a)
    if np.any(special == np.isfinite(b)):
        return False
    a, b = a[special], b[special]
    return a.dtype.kind == "c" or bool(np.all((a == b) | (np.isnan(a) & np.isnan(b))))
