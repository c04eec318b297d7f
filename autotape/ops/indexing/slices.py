"""Reading and writing a strided box of a tensor, whose position is a run-time value."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from autotape.gradients.core_ops import zeros_for
from autotape.gradients.declare import declare
from autotape.gradients.rule import Patch
from autotape.ir.caches import memoized
from autotape.ir.spec import Spec
from autotape.ops.fence import fence
from autotape.ops.indexing import slice_forms
from autotape.ops.indexing.box import Box
from autotape.runtime.dispatch import apply_keyed, fast_function
from autotape.runtime.hot_path import ABSENT
from autotape.runtime.tensor import Tensor


def _slice(x: Any, *offsets: Any, box: Box) -> Any:
    block = lax.slice(box.read(x, offsets), [0] * x.ndim, box.extents, [*map(abs, box.steps)])
    return box.flipped(block).reshape(box.shape)


def _slice_gradient(g: Tensor, x_spec: Spec, offsets: Sequence[Tensor], box: Box) -> Patch:
    return Patch(lambda total: slice_add(total, g, *offsets, box=box), lambda: zeros_for(x_spec))


_SLICE = declare(
    "Slice", _slice, _slice_gradient, holomorphic=False, ignores_padding=True, form=slice_forms.READ
)
_fast_slice = fast_function(_SLICE, keyed=True)


def read_slice(x: Any, offsets: Sequence[Any], box: Box) -> Tensor:
    if len(offsets) > 1:
        return apply_keyed(_SLICE, (x, *offsets), {"box": box}, box)
    return slice_reader(box)(x, offsets[0] if offsets else ABSENT)


@memoized("readers of boxes", 4096)
def slice_reader(box: Box) -> Callable[[Any, Any], Tensor]:
    """`read_slice` with one offset or `ABSENT`, and with the rest of its work done beforehand."""
    # A string keeps its hash, where a box would be hashed anew at each call.
    attrs, key = {"box": box}, repr(tuple(box))
    return lambda x, offset: _fast_slice(x, offset, attrs, key)


def _slice_add(x: Any, values: Any, *offsets: Any, box: Box) -> Any:
    # XLA would turn a write at a constant position into a pad, which on a CPU runs unvectorised,
    # along with all that is fused into it.
    start = list(map(fence, box.start(offsets)))
    box = box._replace(corner=(None,) * len(start))
    return box.write(x, box.read(x, start) + box.with_gaps(values.astype(x.dtype)), start)


def _slice_set(x: Any, values: Any, *offsets: Any, box: Box) -> Any:
    block = box.with_gaps(values.astype(x.dtype))
    if box.has_gaps:
        block = jnp.where(box.with_gaps(jnp.ones(box.shape, bool)), block, box.read(x, offsets))
    return box.write(x, block, offsets)


def _set_gradient(
    g: Tensor, values_spec: Spec, offsets: Sequence[Tensor], box: Box, wanted: Sequence[bool]
) -> list[Any]:
    # The read comes first, so that the write is the last use of `g`, and can be made in place.
    of_values = read_slice(g, offsets, box) if wanted[1] else None
    of_x = slice_set(g, zeros_for(values_spec), *offsets, box=box) if wanted[0] else None
    return [of_x, of_values, *[None] * len(offsets)]


_ADD = declare(
    "SliceAdd",
    _slice_add,
    lambda g: g,
    lambda g, offsets, box: read_slice(g, offsets, box),
    holomorphic=False,
    form=slice_forms.ADD,
)
_SET = declare("SliceSet", _slice_set, joint=_set_gradient, holomorphic=False, form=slice_forms.SET)


def slice_add(x: Any, values: Any, *offsets: Any, box: Box) -> Tensor:
    return apply_keyed(_ADD, (x, values, *offsets), {"box": box}, box)


def slice_set(x: Any, values: Any, *offsets: Any, box: Box) -> Tensor:
    return apply_keyed(_SET, (x, values, *offsets), {"box": box}, box)
