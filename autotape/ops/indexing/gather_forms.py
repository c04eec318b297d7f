"""The shape rules and NumPy versions of `gather.py`'s ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from autotape.ir.forms import families, rules
from autotape.ir.forms.conversion import caster, working_dtype
from autotape.ir.forms.recipes import moving
from autotape.ir.forms.rules import Shape, require
from autotape.ir.spec import Spec

_MIN_SPARSE_ELEMENTS = (
    2**14
)  # From here on, a sparse product repays the 40 µs that it takes to set up.


def missing(dtype: np.dtype) -> Any:
    """What an index that is out of range reads."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min
    return False if dtype.kind == "b" else math.nan


def _index_shape(shape: Shape, indices: Sequence[Spec]) -> Shape:
    require(0 < len(indices) <= len(shape) and 0 not in shape)
    require(all([index.dtype.kind in "iu" and index.dtype != np.uint64 for index in indices]))
    return rules.broadcast_shape(*[index.shape for index in indices])


def _gathered(x: Spec, *indices: Spec, zero_fill: bool) -> Spec:
    return rules.moved(x, _index_shape(x.shape, indices) + x.shape[len(indices) :])


def _in_range(shape: Shape, indices: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
    """Which of the broadcast entries are in range, and those entries, made non-negative."""
    wide = np.broadcast_arrays(*[index.astype(np.intp) for index in indices])
    valid = np.logical_and.reduce([(i >= -n) & (i < n) for i, n in zip(wide, shape, strict=False)])
    return valid, tuple(i[valid] % n for i, n in zip(wide, shape, strict=False))


def _gather(x: Any, *indices: Any, zero_fill: bool) -> Any:
    try:
        return x.take(indices[0], 0) if len(indices) == 1 else x[indices]
    except IndexError:
        valid, positions = _in_range(x.shape, indices)
    fill = 0 if zero_fill else missing(x.dtype)
    result = np.full(valid.shape + x.shape[len(indices) :], fill, x.dtype)
    result[valid] = x[positions]
    return result


def _scattered(x: Spec, values: Spec, *indices: Spec, **attrs: Any) -> Spec:
    require(values.shape == _index_shape(x.shape, indices) + x.shape[len(indices) :])
    require(not attrs or not x.is_complex)
    return rules.strong(x, kinds="iufc")


def _as_rows(x: Any, values: Any, indices: Sequence[Any]) -> tuple[Any, Any, Any]:
    """A view of `x` as a matrix, the rows that are written, and a row of values for each."""
    leading, values = x.shape[: len(indices)], caster(values.dtype, x.dtype)(values)
    matrix = x.reshape(math.prod(leading), -1)
    try:
        rows = np.ravel_multi_index(tuple(indices), leading)
    except ValueError:  # An index is negative, or out of range.
        valid, positions = _in_range(leading, indices)
        rows, values = np.ravel_multi_index(positions, leading), values[valid]
    return matrix, rows.ravel(), values.reshape(-1, matrix.shape[1])


def _at_rows(ufunc: np.ufunc, matrix: Any, rows: Any, values: Any) -> None:
    """`ufunc.at` is quick only on vectors."""
    width = matrix.shape[1]
    elements = rows if width == 1 else (rows[:, None] * width + np.arange(width)).ravel()
    ufunc.at(matrix.reshape(-1), elements, values.ravel())


def _scatter_add(x: Any, values: Any, *indices: Any) -> Any:
    x = x.astype(working_dtype(x.dtype), copy=False)
    matrix, rows, values = _as_rows(x, values, indices)
    count = len(rows)
    if values.size >= max(_MIN_SPARSE_ELEMENTS, x.size // 4, 4 * count) and x.dtype.kind == "f":
        columns = np.ones(count, x.dtype), rows, np.arange(count + 1)
        matrix += scipy.sparse.csc_array(columns, (len(matrix), count)) @ values
    else:
        _at_rows(np.add, matrix, rows, values)
    return x


def _scatter_set(x: Any, values: Any, *indices: Any) -> Any:
    matrix, rows, values = _as_rows(x, values, indices)
    matrix[rows] = values
    return x


def _scatter_extreme(x: Any, values: Any, *indices: Any, kind: str, seeded: bool) -> Any:
    _at_rows(np.maximum if kind == "max" else np.minimum, *_as_rows(x, values, indices))
    return x


def _last_writes(*indices: Any, shape: Shape) -> Any:
    valid, positions = _in_range(shape, indices)
    elements = np.ravel_multi_index(positions, shape)
    last = len(elements) - 1 - np.unique(elements[::-1], return_index=True)[1]
    firsts, result = np.full(len(elements), shape[0]), np.full(valid.shape, shape[0])
    firsts[last] = positions[0][last]
    result[valid] = firsts
    return result


GATHER = families.custom(
    _gathered, _gather, passes=1, reads_a_part=True, native=moving("gather", data=slice(1))
)
SCATTER_ADD = families.custom(
    _scattered,
    _scatter_add,
    passes=0,
    in_place=True,
    native=moving("scatter_add", np.add, data=slice(2)),
)
SCATTER_SET = families.custom(
    _scattered, _scatter_set, passes=0, in_place=True, native=moving("scatter_set", data=slice(2))
)
SCATTER_EXTREME = families.custom(_scattered, _scatter_extreme, passes=0, in_place=True)
LAST_WRITES = families.custom(
    lambda *indices, shape: rules.indices(_index_shape(shape, indices)), _last_writes
)
