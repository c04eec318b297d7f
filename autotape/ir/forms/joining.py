"""The forms of the ops that join tensors. The engine uses those ops, so they lie below `ops/`."""

import numpy as np

from autotape.ir.call import Call
from autotape.ir.forms.conversion import Function
from autotape.ir.forms.families import shifted_axis
from autotape.ir.forms.recipes import moving
from autotape.ir.forms.rules import promoted, require
from autotape.ir.op import Form
from autotape.ir.spec import Spec, make_spec


def _concatenated(*parts: Spec, axis: int) -> Spec:
    distinct = set(parts)
    (others,) = {part.shape[:axis] + part.shape[axis + 1 :] for part in distinct}
    length = sum([part.shape[axis] for part in parts])
    require(axis >= 0 and (all([part.size for part in distinct]) or not _any_weak(distinct)))
    return make_spec((*others[:axis], length, *others[axis:]), *promoted(list(distinct)))


def _any_weak(specs: set[Spec]) -> bool:
    return any(spec.weak for spec in specs)


def _concatenate(call: Call) -> Function:
    axis, dtype = call.attrs["axis"], call.outputs[0].dtype
    return lambda *parts: np.concatenate(parts, axis, dtype=dtype, casting="unsafe")


def _stacked(*parts: Spec, axis: int) -> Spec:
    distinct = set(parts)
    (shape,) = {part.shape for part in distinct}
    require(0 <= axis <= len(shape))
    return make_spec((*shape[:axis], len(parts), *shape[axis:]), *promoted(list(distinct)))


def _stack(call: Call) -> Function:
    axis, (out,) = call.attrs["axis"], call.outputs
    order = (*range(1, axis + 1), 0, *range(axis + 1, out.ndim))
    return lambda *parts: np.array(parts, out.dtype).transpose(order)


CONCATENATION = Form(_concatenated, _concatenate, 1, shifted_axis, native=moving("concat"))
STACKING = Form(_stacked, _stack, 1, shifted_axis, native=moving("stack"))
