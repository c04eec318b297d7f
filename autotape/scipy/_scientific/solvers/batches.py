"""Replays one call of a function on a batch of points."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autotape.gradients.batching import BatchAxis, open_batch
from autotape.gradients.core_ops import broadcast_to, with_shape
from autotape.ir.call import Call
from autotape.ir.settings import in_64_bits
from autotape.runtime.dispatch import apply
from autotape.runtime.tensor import Tensor, spec_of
from autotape.scipy._scientific.rules import as_tensor
from autotape.scipy._scientific.solvers.runs import Run

_BATCH_ELEMENTS = 2**23
_QUERIES = {"Digitize": 0, "InterpolationKnots": 0, "SearchSorted": 1}  # An input of any shape


def batches(run: Run, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Parts of `rows`, each also padded to one of a few sizes, since a new size may trace ops."""
    weight = sum([step.outputs[0].size for step in run.steps], 1)
    weight += sum([spec_of(x).size for x in run.parameters.values()])
    limit = 1 << max(_BATCH_ELEMENTS // weight, 1).bit_length() - 1
    is_light = weight < 1000
    for start in range(0, len(rows), limit):
        chunk = rows[start : start + limit]
        bits = max((len(chunk) - 1).bit_length(), 3)
        size = min(1 << (bits | 1 if is_light else bits), limit)
        yield chunk, np.concatenate([chunk, np.full(size - len(chunk), chunk[-1])])


def replayed(
    run: Run, point: Sequence[Tensor], parameters: dict[int, Tensor], wanted: Sequence[Tensor]
) -> list[Tensor]:
    """The time, the state, `parameters` (by id) and the results have the batch as a first axis."""
    given = {id(run.time): point[0], id(run.state): point[1], **parameters}
    return in_64_bits(_replayed, run, given, len(point[0]), wanted)


def _replayed(
    run: Run, batched: dict[int, Tensor], count: int, wanted: Sequence[Tensor]
) -> list[Tensor]:
    shared: dict[int, Tensor] = {}
    for key, (_, variable) in run.variables.items():
        if id(variable) in batched:
            batched[key] = batched[id(variable)]
        else:
            shared[key] = variable.read()
    with open_batch(count) as axis:
        for call, inputs, outputs in run.steps:
            keys = list(map(id, inputs))
            flags = [key in batched for key in keys]
            operands = [
                batched[key] if flag else shared.get(key, x)
                for key, flag, x in zip(keys, flags, inputs, strict=True)
            ]
            if True in flags:
                results, values = _mapped(call, operands, flags, axis), batched
            else:
                results, values = apply(call.op, operands, call.attrs), shared
            values.update(
                zip(map(id, outputs), results if call.multiple else [results], strict=True)
            )
    return [
        batched[id(x)]
        if id(x) in batched
        else broadcast_to(shared.get(id(x), x), (count, *x.shape))
        for x in wanted
    ]


def _padded(x: Tensor, rank: int) -> Tensor:
    """With `rank` axes after the batch, as broadcasting would add them."""
    return with_shape(x, (len(x), *[1] * (rank + 1 - x.ndim), *x.shape[1:]))


def _mapped(call: Call, operands: list[Tensor], flags: list[bool], axis: BatchAxis) -> Any:
    """The commonest ops take the batch as an ordinary axis, with which the core runs them alone."""
    op, attrs, count = call.op, call.attrs, axis.size
    pairs = zip(operands, flags, strict=True)
    if op.traits.elementwise or op.name in ("Where", "Cast"):
        if rank := call.outputs[0].ndim:
            operands = [_padded(x, rank) if flag else x for x, flag in pairs]
        return apply(op, operands, attrs)
    if op.traits.stacks_inputs:
        operands = [x if flag else broadcast_to(x, (count, *x.shape)) for x, flag in pairs]
        return apply(op, operands, {"axis": attrs.get("axis", 0) % call.outputs[0].ndim + 1})
    if op.name == "Reshape":
        return with_shape(operands[0], (count, *call.outputs[0].shape))
    if op.name == "Slice" and True not in flags[1:]:
        corner, counts, steps, shape = box = attrs["box"]
        box = type(box)((0, *corner), (count, *counts), (1, *steps), (count, *shape))
        return apply(op, operands, attrs | {"box": box})
    if op.name == "Gather":
        table, *indices = operands
        rank = max(spec.ndim for spec in call.inputs[1:])
        indices = [
            _padded(x, rank) if flag else x for x, flag in zip(indices, flags[1:], strict=True)
        ]
        rows = [_padded(as_tensor(np.arange(count)), rank)] if flags[0] else []
        return apply(op, [table, *rows, *indices], attrs)
    if flags.count(True) == 1 and flags.index(True) == _QUERIES.get(op.name):
        return apply(op, operands, attrs)
    results = apply(op, [axis.enter(x) if flag else x for x, flag in pairs], attrs)
    return list(map(axis.leave, results)) if call.multiple else axis.leave(results)
