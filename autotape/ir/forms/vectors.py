"""Reaches the compiled core's kernels for float32 from a NumPy form."""

from typing import Any

import numpy as np

from autotape import core


def vectors_for(x: Any) -> Any:
    """The core's kernels, if it has them and they can take this array."""
    return core.vectors if type(x) is np.ndarray and x.dtype == np.float32 and x.size else None


def product(x: Any, y: Any) -> Any:
    """`x @ y`, for matrices. BLAS would wake threads that compete with the core's."""
    return vectors.matmul(x, y) if (vectors := vectors_for(x)) and vectors_for(y) else x @ y
