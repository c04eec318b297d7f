"""The shape rules and NumPy versions of `sorting.py`'s ops.

NumPy's unstable sorts use vector instructions, and are ten times as fast as its stable ones.
"""

from typing import Any

import numpy as np

from autotape.ir.forms import families, rules
from autotape.ir.spec import Spec

# With fewer elements in all or in a row, a stable sort ends before a faster one is set up.
_MIN_SIZE, _MIN_LENGTH = 1024, 16
# `top_k` looks for candidates when they should be at most one in this many elements.
_SPARSITY = 8


def _order_spec(x: Spec, *, axis: int, descending: bool = True) -> Spec:
    rules.require(x.ndim > axis and x.dtype.kind in "biuf")
    return rules.indices(x.shape)


def _stable_order(x: Any, axis: int, descending: bool) -> Any:
    if not descending:
        return x.argsort(axis, "stable")
    # Reversing twice keeps equal elements in their order.
    return x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, "stable"), axis)


def _ranks(x: Any) -> Any:
    """Signed 32-bit integers that compare as `x` does, with every NaN as the largest."""
    if x.dtype.kind != "f":
        return x if x.dtype.kind == "i" else (x ^ np.uint32(2**31)).view(np.int32)
    bits = x.astype(np.float32, copy=False).view(np.int32)
    ranks = bits & np.int32(2**31 - 1)
    ranks *= (bits >> 31) | 1
    ranks[np.isnan(x)] = 2**31 - 1
    return ranks


def _packed_order(x: Any, descending: bool) -> Any:
    """Sorts each rank with its position in the low bits, so that no two keys are equal."""
    ranks = _ranks(x)
    keys = (~ranks if descending else ranks).astype(np.int64, order="C")
    keys <<= 32
    keys |= np.arange(x.shape[-1])
    keys.sort()
    return keys.astype(np.int32)


def _repaired_order(x: Any, descending: bool) -> Any:
    """An unstable sort, and if there are ties, a second one that puts their positions in order."""
    order = x.argsort()[..., :: -1 if descending else 1]
    values = np.take_along_axis(x, order, -1)
    is_nan = values != values
    differs = (values[..., 1:] != values[..., :-1]) & ~(is_nan[..., 1:] & is_nan[..., :-1])
    if differs.all():
        return order
    order[..., 1:] |= differs.cumsum(-1) << 32
    return np.sort(order).astype(np.int32)


def _order(x: Any, *, axis: int, descending: bool) -> Any:
    has_radix_sort = x.dtype.kind != "f" and x.itemsize <= 2
    if x.size < _MIN_SIZE or not _MIN_LENGTH <= x.shape[axis] < 2**31 or has_radix_sort:
        return _stable_order(x, axis, descending)
    of_rows = _packed_order if x.itemsize <= 4 else _repaired_order
    return of_rows(x.swapaxes(axis, -1), descending).swapaxes(axis, -1)


def _top_spec(x: Spec, *, k: int, axis: int) -> Spec:
    rules.require(0 <= k <= _order_spec(x, axis=axis).shape[axis])
    return rules.indices((*x.shape[:axis], k, *x.shape[axis + 1 :]))


def _candidates(rows: Any, k: int) -> Any:
    """Flat positions that include each row's top `k`, found in two passes over the rows.

    The largest values of disjoint groups are distinct elements, so the `k`th of those is no
    larger than the row's own `k`th.
    """
    count, length = rows.shape
    groups = min(max(_SPARSITY * k, 512), length)
    largest = rows[:, : length - length % groups].reshape(count, -1, groups).max(1)
    return np.flatnonzero(~(rows < np.partition(largest, -k)[:, -k, None]))


def _top_of_rows(rows: Any, k: int) -> Any:
    found = _candidates(rows, k)
    if len(found) * _SPARSITY > rows.size:  # Many ties
        return _order(rows, axis=1, descending=True)[:, :k]
    row, column = np.divmod(found, rows.shape[1])
    order = _order(rows[row, column], axis=0, descending=True)
    order = order[_order(row[order], axis=0, descending=False)]
    starts = row.searchsorted(np.arange(len(rows)))
    return column[order[starts[:, None] + np.arange(k)]]


def _top(x: Any, *, k: int, axis: int) -> Any:
    if x.size < 4 * _MIN_SIZE or not 0 < 2 * _SPARSITY * k <= x.shape[axis]:
        return _order(x, axis=axis, descending=True)[(*[slice(None)] * axis, slice(k))]
    x = x.swapaxes(axis, -1)
    top = _top_of_rows(x.reshape(-1, x.shape[-1]), k)
    return top.reshape(*x.shape[:-1], k).swapaxes(axis, -1)


# Negative passes count against compiling. XLA's sort takes about 0.2 µs for each element.
ORDER = families.custom(_order_spec, _order, passes=0, batched=families.shifted_axis)
LARGE_ORDER = ORDER._replace(passes=-200)
TOP = families.custom(_top_spec, _top, passes=-2, batched=families.shifted_axis)
