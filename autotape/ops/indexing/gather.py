"""Reading and writing at integer arrays of indices, which address a tensor's leading axes.

Here an index that is out of range reads NaN, or the lowest integer, and writes nothing. Users'
indices go through `arguments.in_range` first.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from autotape.gradients.core_ops import cast, zeros_for
from autotape.gradients.declare import op
from autotape.gradients.rule import Patch
from autotape.ir.forms.rules import FLOAT32, HALF_PRECISION
from autotape.ir.spec import Spec
from autotape.ops.elementwise.casts import like
from autotape.ops.elementwise.selection import where
from autotape.ops.indexing import gather_forms
from autotape.runtime.rows import MIN_TABLE_BYTES, read_rows, reads_few_rows
from autotape.runtime.tensor import Tensor, spec_of


def _positions(shape: Sequence[int], indices: Sequence[Any]) -> tuple[Any, ...]:
    """Broadcast, non-negative indices, with the axis's size for any that is out of range."""
    positions = []
    for size, index in zip(shape, jnp.broadcast_arrays(*indices), strict=False):
        wide = index.astype(int)
        unsigned = index.dtype.kind == "u"
        valid = (wide < size) & (wide >= (0 if unsigned else -size))
        positions.append(jnp.where(valid, jnp.where(wide < 0, wide + size, wide), size))
    return tuple(positions)


def _gather_gradient(g: Tensor, x_spec: Spec, indices: Sequence[Tensor]) -> Patch:
    rows = (indices[0], g) if len(indices) == 1 else None
    return Patch(lambda total: scatter_add(total, g, *indices), lambda: zeros_for(x_spec), rows)


@op("Gather", _gather_gradient, holomorphic=False, form=gather_forms.GATHER, selects=True)
def gather(x: Any, *indices: Any, zero_fill: bool = False) -> Any:
    positions = _positions(x.shape, indices)
    fill = 0 if zero_fill else gather_forms.missing(x.dtype)
    if x.size == 0:
        return jnp.full(positions[0].shape + x.shape[len(indices) :], fill, x.dtype)
    return x.at[positions].get(mode="fill", fill_value=fill)


def look_up(x: Any, *indices: Tensor) -> Tensor:
    """`gather` for a user's index, where `x` may be an embedding table."""
    spec = spec_of(x)
    if spec.nbytes >= MIN_TABLE_BYTES and len(indices) == 1:
        if reads_few_rows(spec, indices[0].size):
            return read_rows(gather, x, indices[0])
    return gather(x, *indices)


@op(
    "ScatterAdd",
    lambda g: g,
    lambda g, indices: gather(g, *indices, zero_fill=True),
    holomorphic=False,
    form=gather_forms.SCATTER_ADD,
)
def scatter_add(x: Any, values: Any, *indices: Any) -> Any:
    wide = FLOAT32 if x.dtype in HALF_PRECISION else x.dtype
    target = x.astype(wide).at[_positions(x.shape, indices)]
    return target.add(values.astype(wide), mode="drop").astype(x.dtype) if x.size else x


@op("LastWrites", form=gather_forms.LAST_WRITES)
def _last_writes(*indices: Any, shape: tuple[int, ...]) -> Any:
    """The first index array, out of range wherever a later entry addresses the same element."""
    positions = _positions(shape, indices)
    if 0 in shape:
        return positions[0]
    order = jnp.arange(positions[0].size).reshape(positions[0].shape)
    latest = jnp.full(shape, -1).at[positions].max(order, mode="drop")
    return jnp.where(latest.at[positions].get(mode="clip") == order, positions[0], shape[0])


def _set_gradient(
    g: Tensor, values_spec: Spec, indices: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Any]:
    # The read comes first, so that the write is the last use of `g`, and can be made in place.
    of_values = gather(g, *indices, zero_fill=True) if wanted[1] else None
    of_x = _scatter_distinct(g, zeros_for(values_spec), *indices) if wanted[0] else None
    return [of_x, of_values, *[None] * len(indices)]


@op(
    "ScatterSet",
    joint=_set_gradient,
    holomorphic=False,
    form=gather_forms.SCATTER_SET,
    selects=True,
)
def _scatter_distinct(x: Any, values: Any, *indices: Any) -> Any:
    target = x.at[_positions(x.shape, indices)]
    return target.set(values.astype(x.dtype), mode="drop") if x.size else x


def scatter_set(x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    """Of several writes to one element the last wins, on every backend."""
    first = _last_writes(*indices, shape=x.shape[: len(indices)])
    return _scatter_distinct(x, values, first, *indices[1:])


def _extreme_gradients(
    g: Tensor, x: Tensor, values: Tensor, indices: Sequence[Tensor], out: Tensor, seeded: bool
) -> list[Any]:
    """Equal shares for the ties. Elements of a `seeded` x only stand for "nothing yet"."""
    kept = ((x == out) | (x != x)) & (not seeded)
    won = (values == gather(out, *indices)) | (values != values)
    ties = scatter_add(cast(kept, FLOAT32), cast(won, FLOAT32), *indices)
    share = like(g / where(ties == 0, 1, ties), g)
    theirs = where(won, gather(share, *indices, zero_fill=True), 0)
    return [where(kept, share, 0), theirs, *[None] * len(indices)]


@op(
    "ScatterExtreme",
    joint=_extreme_gradients,
    holomorphic=False,
    form=gather_forms.SCATTER_EXTREME,
    selects=True,
)
def scatter_extreme(x: Any, values: Any, *indices: Any, kind: str, seeded: bool = False) -> Any:
    update = getattr(x.at[_positions(x.shape, indices)], kind)
    return update(values.astype(x.dtype), mode="drop") if x.size else x
