"""Runs an op's NumPy form on operands that have hidden batch axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.ir.call import Call
from autotape.ir.forms.rules import Shape
from autotape.ir.resolve import resolve, resolve_by_rule
from autotape.ir.spec import Spec, make_spec

MAX_LOOPED_ELEMENTS = 64  # Beyond this, tracing the mapped kernel once is cheaper than a loop.
Mapped = tuple[Callable[..., Any], float]  # With its saving; see `Instruction`
InstructionFor = Callable[[Call], Any]


def over_batches(call: Call, instruction_for: InstructionFor) -> Mapped | None:
    if any(axis not in call.axes for spec in call.inputs + call.outputs for axis in spec.axes):
        return None
    batch = tuple(axis.size for axis in call.axes)
    at_once = call.op.form.batched and _at_once(call, batch, instruction_for)
    if at_once or not 0 < math.prod(batch) <= MAX_LOOPED_ELEMENTS:
        return at_once or None
    return _in_a_loop(call, batch, instruction_for)


def _leading(call: Call, spec: Spec) -> Shape:
    return tuple(axis.size if axis in spec.axes else 1 for axis in call.axes)


def _at_once(call: Call, batch: Shape, instruction_for: InstructionFor) -> Mapped | None:
    """The same op on operands of one rank whose first axes are the batches, if that is the same."""
    if call.op.traits.multiplies_matrices and min(spec.ndim for spec in call.inputs) < 2:
        return None
    rank = max(spec.ndim for spec in call.inputs)
    if call.op.traits.broadcasts_input:
        rank = call.outputs[0].ndim
    shapes = [(*_leading(call, s), *[1] * (rank - s.ndim), *s.shape) for s in call.inputs]
    specs = [
        make_spec(shape, s.dtype, s.weak) for shape, s in zip(shapes, call.inputs, strict=True)
    ]
    try:
        attrs = call.op.form.batched(call.attrs, batch)  # type: ignore[misc]
    except TypeError:  # An axis of None stands for all, and cannot be shifted.
        return None
    whole = resolve_by_rule(call.op, specs, attrs, call.settings)
    if whole is None or [y.shape for y in whole.outputs] != [batch + y.shape for y in call.outputs]:
        return None
    instruction = instruction_for(whole)

    def function(*values: Any) -> Any:
        results = instruction.results([x.reshape(s) for x, s in zip(values, shapes, strict=True)])
        return results if call.multiple else results[0]

    return function, instruction.saving + len(shapes)


def _in_a_loop(call: Call, batch: Shape, instruction_for: InstructionFor) -> Mapped:
    specs = [spec.replace(axes=()) for spec in call.inputs]
    instruction = instruction_for(resolve(call.op, specs, call.attrs, call.settings))
    shapes = [_leading(call, spec) + spec.shape for spec in call.inputs]

    def function(*values: Any) -> Any:
        operands = [
            np.broadcast_to(x.reshape(shape), batch + shape[len(batch) :])
            for x, shape in zip(values, shapes, strict=True)
        ]
        results = [np.empty(batch + spec.shape, spec.dtype) for spec in call.outputs]
        for index in np.ndindex(batch):
            parts = instruction.results([x[index] for x in operands])
            for result, part in zip(results, parts, strict=True):
                result[index] = part
        return results if call.multiple else results[0]

    return function, (instruction.saving + 2) * math.prod(batch)
