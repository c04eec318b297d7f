"""The shape rules and NumPy versions of `slices.py`'s ops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.ir.call import Call
from autotape.ir.forms import rules
from autotape.ir.forms.conversion import caster
from autotape.ir.forms.recipes import moving
from autotape.ir.op import Attrs, Form
from autotape.ir.spec import Spec
from autotape.ops.indexing.box import Box


def _along(low: int, last: int, extent: int, step: int) -> int | slice:
    low = max(0, min(low, last))  # As XLA moves a box that sticks out
    if extent == 1:
        return low
    if step > 0:
        return slice(low, low + extent, step)
    return slice(low + extent - 1, low - 1 if low else None, step)


class _Region:
    """A box as NumPy indexes it most quickly: with an integer for each axis of size 1."""

    def __init__(self, box: Box, shape: tuple[int, ...]) -> None:
        self.shape = tuple([count for count in box.counts if count != 1])
        fixed, moving = [], []
        for axis, extent in enumerate(box.extents):
            low, limits = box.corner[axis], (shape[axis] - extent, extent, box.steps[axis])
            fixed.append(_along(low or 0, limits[0], extent, limits[2]))
            if low is None:
                moving.append((axis, *limits))
        self._fixed, self._moving = tuple(fixed), tuple(moving)
        self._is_row = len(moving) == 1 and moving[0][0] == 0 and box.counts[1:] == shape[1:]
        self._is_row = self._is_row and 1 not in shape[1:] and set(box.steps[1:]) <= {1}

    def index(self, offsets: tuple) -> Any:
        if self._is_row:
            place = self._moving[0]
            return _along(int(offsets[0]), place[1], place[2], place[3])
        if not offsets:
            return self._fixed
        items = list(self._fixed)
        for at in range(len(offsets)):
            place = self._moving[at]
            items[place[0]] = _along(int(offsets[at]), place[1], place[2], place[3])
        return tuple(items)


def _read_spec(x: Spec, *offsets: Spec, box: Box) -> Spec:
    rules.require(len(box.corner) == x.ndim and len(offsets) == box.corner.count(None))
    rules.require(all([offset.dtype.kind == "i" and not offset.ndim for offset in offsets]))
    return rules.moved(x, box.shape)


def _numpy_read(call: Call) -> Callable[..., Any]:
    x, box = call.inputs[0], call.attrs["box"]
    region, shape = _Region(box, x.shape), box.shape
    index, reshapes = region.index, region.shape != shape
    # While a view of `x` lives, a write to `x` cannot be made in place.
    copies = bool(region.shape) and 2 * call.outputs[0].size <= x.size

    def read(x: Any, *offsets: Any) -> Any:
        block = x[index(offsets)].copy() if copies else x[index(offsets)]
        return block.reshape(shape) if reshapes else block

    return read


def _in_batches(attrs: Attrs, batch: tuple[int, ...]) -> Attrs:
    corner, counts, steps, shape = attrs["box"]
    rank = len(batch)
    return {"box": Box((0,) * rank + corner, batch + counts, (1,) * rank + steps, batch + shape)}


def _written_spec(x: Spec, values: Spec, *offsets: Spec, box: Box) -> Spec:
    rules.require(_read_spec(x, *offsets, box=box).shape == values.shape)
    return rules.strong(x, kinds="iufc")


def _numpy_write(call: Call, adds: bool) -> Callable[..., Any]:
    (x, values), box = call.inputs[:2], call.attrs["box"]
    region, cast = _Region(box, x.shape), caster(values.dtype, x.dtype)
    index, shape = region.index, region.shape
    fits = values.dtype == x.dtype and values.shape == shape

    def write(x: Any, values: Any, *offsets: Any) -> Any:
        at, block = index(offsets), values if fits else cast(values).reshape(shape)
        if not adds:
            x[at] = block
        elif shape:
            view = x[at]
            view += block
        else:
            x[at] += block
        return x

    return write


READ = Form(
    _read_spec,
    _numpy_read,
    1,
    _in_batches,
    reads_a_part=True,
    native=moving("slice", data=slice(1)),
)
ADD = Form(
    _written_spec,
    functools.partial(_numpy_write, adds=True),
    0,
    in_place=True,
    native=moving("slice_add", np.add, data=slice(2)),
)
SET = Form(
    _written_spec,
    functools.partial(_numpy_write, adds=False),
    0,
    in_place=True,
    native=moving("slice_set", data=slice(2)),
)
