"""Finds what switched between the calls of a function on the two sides of a switch.

A cause is an op whose inputs are continuous there, while its result or its decision is not. Those
inputs give a *margin*, which is constant on the switch.
"""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.gradients.dependence import has_gradient
from autotape.ir.call import Call
from autotape.numpy._arrays.array import of_tensor
from autotape.numpy._arrays.conversion import asarray
from autotape.runtime.dispatch import apply
from autotape.runtime.tensor import Tensor
from autotape.scipy._scientific.rules import as_tensor
from autotape.scipy._scientific.solvers.runs import Run, Step, decision_of, decisions


class Margin(NamedTuple):
    elements: Sequence[tuple[int, int]]  # An input's position, or a read's, and a flat index
    formula: Callable[..., Any] = lambda x: x


class Cause(NamedTuple):
    margin: Margin | None  # None if it is not known
    steps: tuple[int, int] | None = None  # In the calls before and after. None for Python's own.
    element: int | None = None  # Of an elementwise op's result

    def margin_in(self, run: Run) -> Any:
        """For a call that took the same steps as the one before the switch."""
        assert self.margin is not None
        tensors = run.reads if self.steps is None else run.steps[self.steps[0]].inputs
        arrays = [asarray(of_tensor(tensors[at])).ravel()[i] for at, i in self.margin.elements]
        return asarray(self.margin.formula(*arrays), float)


def jumps(around: Iterable[Any], precision: float) -> np.ndarray:
    """Which elements are not continuous, from values well before, before, after and well after.

    To become NaN is a jump, so its cause is the op that left its domain, and not one that noticed.
    """
    far, before, after, beyond = (x + 0.0 for x in around)
    with np.errstate(all="ignore"):
        usual = 0.1 * (abs(before - far) + abs(beyond - after)) + 30 * precision * abs(before)
        is_far = ~(abs(after - before) <= usual) & (before != after)
    return is_far & ~(np.isnan(before) & np.isnan(after))


def causes(runs: Sequence[Run], precision: float) -> Iterator[Cause]:
    """`runs` are at the four points that `jumps` takes."""
    if runs[0].calls != runs[1].calls or runs[2].calls != runs[3].calls:
        yield Cause(None)
        return
    for i, j in _pairs(runs[1].calls, runs[2].calls):
        steps = [run.steps[at] for run, at in zip(runs, (i, i, j, j), strict=True)]
        for margin, element in _of_a_step(steps, precision):
            yield Cause(margin, (i, j), element)
    for at, (before, after) in enumerate(zip(runs[1].reads, runs[2].reads, strict=False)):
        if before.dtype.kind == after.dtype.kind == "f" and before.size == after.size == 1:
            a, b = 2 * before.item(), 2 * after.item()
            # Python's int, round, floor and ceil switch at multiples of a half.
            if np.floor(a) != np.floor(b) and abs(a - b) < 1e-6 * max(abs(a), 1):
                yield Cause(Margin([(at, 0)]))


def _pairs(before: list[Call], after: list[Call]) -> list[tuple[int, int]]:
    """Steps that may be the same on both sides. A wrong pair has other inputs, and is ignored."""
    same = [a is b for a, b in zip(before, after, strict=False)]
    start = [*same, False].index(False)  # Where Python took another branch
    matcher = difflib.SequenceMatcher(None, before[start:], after[start:], autojunk=False)
    later = {(i + k, j + k) for i, j, count in matcher.get_matching_blocks() for k in range(count)}
    for i, call in enumerate(before[start:]):
        if decision_of(call) is not None:
            later.update((i, j) for j, other in enumerate(after[start:]) if other is call)
    return [(i, i) for i in range(start)] + [(start + i, start + j) for i, j in sorted(later)]


def _of_a_step(steps: Sequence[Step], precision: float) -> Iterator[tuple[Margin | None, Any]]:
    def jumped(tensors: Sequence[Tensor]) -> np.ndarray:
        return jumps([x.numpy() for x in tensors], precision)

    call, sides = steps[1].call, steps[1:3]
    made = [decisions(step, lambda x: x.numpy()[None]) for step in sides]
    switched = [(a != b)[0] for a, b in zip(*made, strict=True)]
    switched = switched or list(map(jumped, zip(*(step.outputs for step in steps), strict=True)))
    if not any(each.any() for each in switched):
        return
    inherited = list(map(jumped, zip(*(step.inputs for step in steps), strict=True)))
    before, after = ([x.numpy().ravel() for x in step.inputs] for step in sides)
    if call.op.traits.elementwise or call.op.name == "Cast":
        nowhere = np.zeros(shape := call.outputs[0].shape, bool)
        is_new = np.any(np.broadcast_arrays(nowhere, *switched), axis=0)
        is_new &= ~np.any(np.broadcast_arrays(nowhere, *inherited), axis=0)
        indices = [np.broadcast_to(np.arange(x.size).reshape(x.shape), shape) for x in call.inputs]
        for element in np.flatnonzero(is_new):
            elements = [(k, int(index.flat[element])) for k, index in enumerate(indices)]
            a, b = ([side[k][i] for k, i in elements] for side in (before, after))
            yield _of_elements(call, elements, a, b), element
    elif not any(each.any() for each in inherited):
        found: list[Any] = [] if has_gradient(call) and not made[0] else _of_an_order(before, after)
        yield from ((margin, None) for margin in found or [None])


def _of_elements(call: Call, elements: list[Any], before: Any, after: Any) -> Margin | None:
    if any(map(np.iscomplexobj, before)):  # Branch cuts lie on the axes.
        for part in (np.imag, np.real):
            if np.sign(part(before[0])) != np.sign(part(after[0])):
                return Margin(elements[:1], part)
        return None
    if len(elements) != 2:
        return Margin(elements) if len(elements) == 1 else None
    if not call.outputs[0].inexact or call.op.traits.selects:
        return Margin(elements, lambda x, y: x - y)
    for at in (1, 0):
        if np.sign(before[at]) != np.sign(after[at]):
            return Margin([elements[at]])
    return Margin(elements, lambda x, y: x / y) if all(before) else None  # As for a remainder


def _of_an_order(before: list[Any], after: list[Any]) -> list[Margin]:
    """For an op that sorts or searches: the pairs of its inputs' elements that change places."""
    elements = [(k, i) for k, x in enumerate(before) for i in range(len(x))]
    a, b = np.concatenate(before).real, np.concatenate(after).real
    order = np.lexsort((b, a))
    swaps = np.flatnonzero(b[order][1:] < b[order][:-1])
    return [Margin([elements[k] for k in order[i : i + 2]], lambda x, y: x - y) for i in swaps]


def switched_alone(runs: Sequence[Run], side: int, some: Sequence[Cause]) -> np.ndarray | None:
    """The function's value on one side of a switch, had only these causes switched. Needs x64.

    Gives None if that cannot be computed, since Python would have taken another branch.
    """
    run, other = runs[side], runs[1 - side]
    if run.is_opaque or any(cause.steps is None for cause in some):
        return None
    values: dict[int, Any] = {}
    for at, (call, inputs, outputs) in enumerate(run.steps):
        results = apply(call.op, [values.get(id(x), x) for x in inputs], call.attrs)
        results = list(results) if call.multiple else [results]
        for cause in some:
            if cause.steps and cause.steps[side] == at:
                taken = other.steps[cause.steps[1 - side]].outputs
                if cause.element is not None:
                    mixed = np.array(results[0].numpy())
                    mixed.flat[cause.element] = taken[0].numpy().flat[cause.element]
                    taken = [as_tensor(mixed)]
                results = list(taken)
        values.update(zip(map(id, outputs), results, strict=True))
    if any(not np.allclose(values.get(id(x), x).numpy(), x.numpy(), 1e-8, 0) for x in run.reads):
        return None
    return values.get(id(run.result), run.result).numpy().ravel()
