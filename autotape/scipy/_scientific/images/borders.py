"""How `scipy.ndimage` continues an array past its ends."""

from typing import Any

import numpy as np

from autotape.numpy._arrays.conversion import asarray


def folded(index: np.ndarray, length: int, mode: str) -> np.ndarray:
    """The index in the array of what a filter reads at `index`."""
    match mode:
        case "nearest":
            return np.clip(index, 0, length - 1)
        case "wrap" | "grid-wrap":
            return index % length
        case "reflect" | "grid-mirror":
            index = index % (2 * length)
            return np.minimum(index, 2 * length - 1 - index)
        case "mirror":
            period = max(2 * length - 2, 1)
            index = index % period
            return np.minimum(index, period - index)
    raise RuntimeError("boundary mode not supported")


def extended(x: Any, axis: int, before: int, after: int, mode: str, cval: Any) -> Any:
    """`x` with that many more elements at each end of an axis."""
    length = x.shape[axis]

    def margin(index: np.ndarray) -> Any:
        if mode not in ("constant", "grid-constant"):
            return np.take(x, folded(index, length, mode), axis)
        shape = list(x.shape)
        shape[axis] = len(index)
        return np.broadcast_to(asarray(cval, x.dtype), shape)

    if not (before or after):
        return x
    ends = margin(np.arange(-before, 0)), margin(np.arange(length, length + after))
    return np.concatenate([ends[0], x, ends[1]], axis)
