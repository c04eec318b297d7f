"""Reading and writing a strided box of a tensor, whose position is a run-time value."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from autotape.gradients.core_ops import zeros_for
from autotape.gradients.declare import op
from autotape.gradients.rule import Patch
from autotape.ir.spec import Spec
from autotape.ops.fence import fence
from autotape.ops.indexing import slice_forms
from autotape.ops.indexing.box import Box
from autotape.runtime.tensor import Tensor


def _slice_gradient(g: Tensor, x_spec: Spec, offsets: Sequence[Tensor], box: Box) -> Patch:
    return Patch(lambda total: slice_add(total, g, *offsets, box=box), lambda: zeros_for(x_spec))


@op(
    "Slice",
    _slice_gradient,
    holomorphic=False,
    ignores_padding=True,
    form=slice_forms.READ,
    selects=True,
)
def read_slice(x: Any, *offsets: Any, box: Box) -> Any:
    block = lax.slice(box.read(x, offsets), [0] * x.ndim, box.extents, [*map(abs, box.steps)])
    return box.flipped(block).reshape(box.shape)


@op(
    "SliceAdd",
    lambda g: g,
    lambda g, offsets, box: read_slice(g, *offsets, box=box),
    holomorphic=False,
    form=slice_forms.ADD,
)
def slice_add(x: Any, values: Any, *offsets: Any, box: Box) -> Any:
    # XLA would turn a write at a constant position into a pad, which on a CPU runs unvectorised,
    # along with all that is fused into it.
    start = list(map(fence, box.start(offsets)))
    box = box._replace(corner=(None,) * len(start))
    return box.write(x, box.read(x, start) + box.with_gaps(values.astype(x.dtype)), start)


def _set_gradient(
    g: Tensor, values_spec: Spec, offsets: Sequence[Tensor], box: Box, wanted: Sequence[bool]
) -> list[Any]:
    # The read comes first, so that the write is the last use of `g`, and can be made in place.
    of_values = read_slice(g, *offsets, box=box) if wanted[1] else None
    of_x = slice_set(g, zeros_for(values_spec), *offsets, box=box) if wanted[0] else None
    return [of_x, of_values, *[None] * len(offsets)]


@op("SliceSet", joint=_set_gradient, holomorphic=False, form=slice_forms.SET, selects=True)
def slice_set(x: Any, values: Any, *offsets: Any, box: Box) -> Any:
    block = box.with_gaps(values.astype(x.dtype))
    if box.has_gaps:
        block = jnp.where(box.with_gaps(jnp.ones(box.shape, bool)), block, box.read(x, offsets))
    return box.write(x, block, offsets)
