"""Distinct elements. Each one's gradient goes to its first occurrence."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import op
from autotape.ops.elementwise.casts import asarray
from autotape.ops.indexing.taking import take
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique(
    x: Any,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The sorted distinct elements, or slices along `axis`, and what else is asked for."""
    x = to_tensor(x)
    data = x._data_for_shape("unique")
    data = data.astype(np.float32) if data.dtype.kind == "V" else data
    _, *extras = np.unique(data, True, True, True, axis, equal_nan=equal_nan)
    values, wanted = take(x, extras[0], axis), (return_index, return_inverse, return_counts)
    chosen = [asarray(extra) for extra, want in zip(extras, wanted, strict=True) if want]
    return (values, *chosen) if chosen else values


def unique_all(x: Any, /) -> UniqueAll:
    """The distinct elements, first indices, inverse indices and counts. NaNs are distinct."""
    return UniqueAll(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct elements and their counts. NaNs are distinct."""
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct elements, and the indices that rebuild `x`. NaNs are distinct."""
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any, /) -> Tensor:
    """The distinct elements, sorted. NaNs are distinct."""
    return unique(x, equal_nan=False)


@op("IsIn")
def _isin(x: Any, among: Any, *, invert: bool) -> Any:
    return jnp.isin(x, among, invert=invert)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is somewhere in `x2`."""
    return _isin(x1, x2, invert=bool(invert))
