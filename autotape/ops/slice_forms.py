"""The shape rules and NumPy versions of `slices.py`'s ops."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.ir.call import Call
from autotape.ir.forms import rules
from autotape.ir.forms.conversion import caster
from autotape.ir.op import Attrs, Form
from autotape.ir.spec import Spec
from autotape.ops.box import Box


def _numpy_index(box: Box, shape: tuple[int, ...]) -> Callable[[Sequence[Any]], tuple]:
    """From the run-time offsets to NumPy's index of the box, which keeps every axis."""
    extents = box.extents

    def along(axis: int, low: int) -> slice:
        extent, step = extents[axis], box.steps[axis]
        low = max(0, min(low, shape[axis] - extent))  # As XLA moves a box that sticks out
        if step > 0:
            return slice(low, low + extent, step)
        return slice(low + extent - 1, low - 1 if low else None, step)

    fixed = [along(axis, low or 0) for axis, low in enumerate(box.corner)]
    moving = [axis for axis, low in enumerate(box.corner) if low is None]
    whole = (*fixed, ...)
    if moving == [0] and box.steps[0] == 1:  # A row or a batch of rows, at a third of the cost
        rest, extent, last = whole[1:], extents[0], shape[0] - extents[0]

        def rows(offsets: Sequence[Any]) -> tuple:
            low = int(offsets[0])
            low = low if 0 <= low <= last else max(0, min(low, last))
            return slice(low, low + extent), *rest

        return rows

    def index(offsets: Sequence[Any]) -> tuple:
        if not offsets:
            return whole
        for_axes = fixed.copy()
        for axis, offset in zip(moving, offsets, strict=True):
            for_axes[axis] = along(axis, int(offset))
        return tuple(for_axes)

    return index


def _read_spec(x: Spec, *offsets: Spec, box: Box) -> Spec:
    rules.require(len(box.corner) == x.ndim and len(offsets) == box.corner.count(None))
    rules.require(all([offset.dtype.kind == "i" and not offset.ndim for offset in offsets]))
    return rules.moved(x, box.shape)


def _numpy_read(call: Call) -> Callable[..., Any]:
    x, box = call.inputs[0], call.attrs["box"]
    index, shape = _numpy_index(box, x.shape), box.shape
    if 2 * call.outputs[0].size > x.size:
        return lambda x, *offsets: x[index(offsets)].reshape(shape)
    # While a view of `x` lives, a write to `x` cannot be made in place.
    return lambda x, *offsets: x[index(offsets)].copy().reshape(shape)


def _in_batches(attrs: Attrs, batch: tuple[int, ...]) -> Attrs:
    corner, counts, steps, shape = attrs["box"]
    rank = len(batch)
    return {"box": Box((0,) * rank + corner, batch + counts, (1,) * rank + steps, batch + shape)}


def _written_spec(x: Spec, values: Spec, *offsets: Spec, box: Box) -> Spec:
    rules.require(_read_spec(x, *offsets, box=box).shape == values.shape)
    return rules.strong(x, kinds="iufc")


def _numpy_write(call: Call, write: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    x, values, box = *call.inputs[:2], call.attrs["box"]
    index, cast = _numpy_index(box, x.shape), caster(values.dtype, x.dtype)

    def function(x: Any, values: Any, *offsets: Any) -> Any:
        write(x[index(offsets)], cast(values).reshape(box.counts))
        return x

    return function


READ = Form(_read_spec, _numpy_read, 1, _in_batches)
ADD = Form(_written_spec, functools.partial(_numpy_write, write=operator.iadd), 0, in_place=True)
SET = Form(_written_spec, functools.partial(_numpy_write, write=np.copyto), 0, in_place=True)
