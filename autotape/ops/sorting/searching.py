"""Functions that find positions. Positions have no gradient."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.spec import Spec
from autotape.ops.elementwise import selection
from autotape.ops.elementwise.casts import asarray
from autotape.ops.indexing.taking import take
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of


def _positions_spec(ordered: Spec, values: Spec, *, side: str) -> Spec:
    rules.require(ordered.ndim == 1 and side in ("left", "right"))
    rules.require(ordered.dtype == values.dtype and ordered.dtype.kind in "iuf")
    return rules.indices(values.shape)


@op("SearchSorted", form=families.custom(_positions_spec, passes=0))
def _searchsorted(ordered: Any, values: Any, *, side: str) -> Any:
    return namespace(ordered).searchsorted(ordered, values, side).astype(int)


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`: before equal elements, or after."""
    return _searchsorted(x1 if sorter is None else take(x1, sorter), x2, side=side)


@op("Digitize")
def _digitize(x: Any, bins: Any, *, right: bool) -> Any:
    return jnp.digitize(x, bins, right).astype(int)


def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """The bin of each element, given edges that only rise or only fall."""
    return _digitize(x, bins, right=bool(right))


def _found(name: str, x: Any, finder: Any) -> Any:
    x = to_tensor(x)
    return asarray(finder(x._data_for_shape(name) != 0), device=spec_of(x).device)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the non-zero elements."""
    x = to_tensor(x)
    if x.ndim == 0:
        raise InvalidArgumentError("nonzero needs at least one axis. Use at.atleast_1d first.")
    positions = np.nonzero(x._data_for_shape("nonzero") != 0)
    return tuple(asarray(indices, device=spec_of(x).device) for indices in positions)


def argwhere(x: Any, /) -> Tensor:
    """A row of indices for each non-zero element."""
    return _found("argwhere", x, np.argwhere)


def flatnonzero(x: Any, /) -> Tensor:
    """The indices of the non-zero elements of the flattened tensor."""
    return _found("flatnonzero", x, np.flatnonzero)


def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    """`x` where `condition` holds, and `y` elsewhere. With neither, `nonzero(condition)`.

    Args:
        condition, x, y: Broadcast together.

    >>> at.where([True, False], [1.0, 2.0], 0)
    Tensor([1., 0.], shape=(2,), dtype=float32)
    """
    if x is not None and y is not None:
        return selection.where(condition, x, y)
    if x is None and y is None:
        return nonzero(condition)
    raise InvalidArgumentError("where got only one of x and y. Pass both, or neither.")
