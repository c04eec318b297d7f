"""Where NumPy's sorts differ from the ops: they put NaN last in either direction."""

import inspect
from typing import Any

import numpy as np

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function, as_op, version_of


def _reversed_keys(a: Any) -> Any:
    """Values that ascend where `a` descends, and are NaN where it is."""
    return -a if a.dtype.kind in "fc" else ~a


def _either_way(real: Function) -> None:
    op, order_at = as_op(real), 3 if real in (np.partition, np.argpartition) else 2
    left_out = getattr(inspect.signature(real).parameters.get("descending"), "default", None)

    @version_of(real)
    def version(a: Any, *args: Any, descending: Any = None, **kwargs: Any) -> Any:
        if (args[order_at] if len(args) > order_at else kwargs.get("order")) is not None:
            raise ValueError("Cannot specify order when the array has no fields.")
        if descending is left_out or not descending:
            return op(a, *args, **kwargs)
        result = op(_reversed_keys(asarray(a)), *args, **kwargs)
        return result if real in (np.argsort, np.argpartition) else _reversed_keys(result)


for _sort in (np.sort, np.argsort, np.partition, np.argpartition):
    _either_way(_sort)


def _top_k(
    a: Any, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple:
    a = asarray(a)
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    size = a.shape[np.lib.array_utils.normalize_axis_index(axis, a.ndim)]
    if mode not in ("largest", "smallest") or not 0 <= k <= size:
        raise ValueError(
            f'top_k got k={k} and mode={mode!r}. Use 0 to {size}, and "largest" or "smallest".'
        )
    order = np.argsort(_reversed_keys(a) if mode == "largest" else a, axis, stable=True)
    indices = np.take(order, np.arange(k), axis)
    return np.take_along_axis(a, indices, axis), indices


if hasattr(np, "top_k"):
    version_of(np.top_k)(_top_k)
