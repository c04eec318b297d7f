"""Finds a Jacobian's pattern, by taking marks through a tape's ops."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from autotape.errors import ResourceExhaustedError
from autotape.gradients.plan import LEAF, BuiltinPlan, NotDifferentiablePlan, Output
from autotape.ir.spec import Axis, Spec
from autotape.transforms.sparsity import sliding  # noqa: F401 (It declares rules.)
from autotape.transforms.sparsity.capacity import TooLarge, max_entries
from autotape.transforms.sparsity.closure import pattern_of
from autotape.transforms.sparsity.elements import MARK, ElementGraph, Marks
from autotape.transforms.sparsity.mixing import elementwise
from autotape.transforms.sparsity.moving import WRITES, spread
from autotape.transforms.sparsity.site import PatternRule, Site, rules
from autotape.transforms.sparsity.structure import Opaque, Structure


def detect(structure: Structure) -> csr_array:
    """A boolean matrix, with sorted indices, that has every entry which could be other than 0."""
    sources, count = [], 0
    for _, spec in structure.sources:
        sources.append(np.arange(count + 1, count + 1 + spec.size, dtype=MARK).reshape(spec.shape))
        count += spec.size
    graph = ElementGraph(count)
    opaque: dict[str, None] = {}
    try:
        results = _Walk(structure, graph, opaque).results(sources)
        return pattern_of(graph, np.concatenate([np.zeros(0, MARK), *map(np.ravel, results)]))
    except TooLarge as error:
        cause = (
            f"It cannot see into {', '.join(opaque)}, so all results of such a call depend "
            "on all its inputs: write that part in plain ops."
            if opaque
            else "A sum, cumsum or matrix product over a long axis joins all its elements, even if "
            "a factor is mostly zeros: use slices, indices or segment_sum."
        )
        raise ResourceExhaustedError(
            f"This sparsity pattern needs about {error.args[0]:.1e} entries, and memory has room "
            f"for {max_entries():.1e}. {cause} Or use at.jvp, at.vjp or at.hvp."
        ) from None


class _Walk:
    def __init__(self, structure: Structure, graph: ElementGraph, opaque: dict[str, None]) -> None:
        self._structure, self._graph = structure, graph
        self._opaque = opaque  # Gets the names of the ops that are taken as dense
        # By node, the marks of each output with their hidden axes. Absent if all are 0.
        self._marks: dict[int, list[Marks]] = {}
        self._unshared: set[int] = set()  # The nodes whose marks no other node has a view of

    def results(self, sources: list[Marks]) -> list[Marks]:
        structure = self._structure
        for (index, _), marks in zip(structure.sources, sources, strict=True):
            known = self._marks.get(index)
            self._marks[index] = [self._graph.union(known[0][None], marks)[0] if known else marks]
        last_use = {index: -1 for index, _ in structure.targets}
        for _, index, *parents in reversed(structure.keys):
            for parent in parents if index in last_use else ():
                last_use.setdefault(parent, index)
        for plan, index, *parents in structure.keys:
            if index in last_use and plan is not LEAF:
                dying = {parent for parent in parents if last_use[parent] == index}
                self._visit(plan, index, parents, dying)
                for parent in dying:
                    self._marks.pop(parent, None)
        return [
            self._marks[index][0] if index in self._marks else _none(spec)
            for index, spec in structure.targets
        ]

    def _visit(self, plan: Any, index: int, parents: list[int], dying: set[int]) -> None:
        if type(plan) is Output:
            if parents[0] in self._marks:
                self._marks[index] = [self._marks[parents[0]][plan.position]]
            return
        marks = {
            position: self._marks[parent][0]
            for position, parent in enumerate(parents)
            if parent in self._marks and (type(plan) is Opaque or not plan.ignores(position))
        }
        if type(plan) is NotDifferentiablePlan or not any([each.size for each in marks.values()]):
            return
        if not any([spec.size for spec in plan.outputs]):
            return
        function = _rule_for(plan)
        if type(plan) is BuiltinPlan and plan.name in ("EnterBatch", "LeaveBatch"):
            outputs = [_across_boundary(plan, marks[0])]
        elif type(plan) is Opaque and plan.inside is not None:
            tracked = [i for i, parent in enumerate(parents) if parent >= 0]
            sources = [marks[i] if i in marks else _none(plan.inputs[i]) for i in tracked]
            outputs = _Walk(plan.inside, self._graph, self._opaque).results(sources)
        elif type(plan) is Opaque and plan.is_barrier:
            outputs = [marks[i] if i in marks else _none(x) for i, x in enumerate(plan.inputs)]
        elif function is None:
            outputs = self._dense(plan, marks)
        else:
            own = 0 in marks and parents[0] in dying and parents[0] in self._unshared
            outputs = self._by_rule(
                function, plan, index, marks, own and parents.count(parents[0]) == 1
            )
        self._marks[index] = outputs
        for position, given in marks.items():
            if parents[position] in self._unshared:
                if any([np.may_share_memory(given, output) for output in outputs]):
                    self._unshared.discard(parents[position])
        if function is not None and plan.name in WRITES:
            self._unshared.add(index)

    def _by_rule(
        self, function: PatternRule, plan: Any, index: int, marks: dict[int, Marks], own: bool
    ) -> list[Marks]:
        axes, specs = plan.axes, plan.inputs
        batch = math.prod([axis.size for axis in axes])
        marks = {i: _in_batch(each, specs[i], axes) for i, each in marks.items()}
        indices = self._structure.indices(index, plan)
        varying = {i: _in_batch(x, specs[i], axes) for i, x in indices.items() if specs[i].axes}
        if not varying:
            own = own and specs[0].axes == axes
            outputs = _applied(function, Site(self._graph, plan.call, marks, indices, batch, own))
        else:  # Each element of the batch has a pattern of its own.
            each = []
            for b in range(batch):
                its_marks = {i: x[b : b + 1] for i, x in marks.items()}
                its_indices = indices | {i: x[b] for i, x in varying.items()}
                site = Site(self._graph, plan.call, its_marks, its_indices, 1, False)
                each.append(_applied(function, site))
            outputs = list(map(np.concatenate, zip(*each, strict=True)))
        return [y.reshape(s.stored_shape) for y, s in zip(outputs, plan.outputs, strict=True)]

    def _dense(self, plan: Any, marks: dict[int, Marks]) -> list[Marks]:
        """Every output depends on every input, within one element of a batch."""
        self._opaque[plan.name] = None
        axes = plan.axes if _is_mapped(plan) else ()
        rows = [_in_batch(x, plan.inputs[i], axes) if axes else x[None] for i, x in marks.items()]
        flat = np.concatenate([x.reshape(len(x), -1) for x in rows], 1)
        merged = self._graph.merged(flat, [1]).reshape([axis.size for axis in axes])
        return [
            np.broadcast_to(merged[..., *[None] * (len(shape) - merged.ndim)], shape)
            for shape in (spec.stored_shape for spec in plan.outputs)
        ]


def _none(spec: Spec) -> Marks:
    return np.broadcast_to(MARK(0), spec.stored_shape)


def _is_mapped(plan: Any) -> bool:
    """Whether its hidden axes are all batches, each element of which it computes alone."""
    axes = plan.axes
    return (
        not any([axis.across_devices for axis in axes])
        and all([spec.axes == axes for spec in plan.outputs])
        and all([axis in axes for spec in plan.inputs for axis in spec.axes])
    )


def _rule_for(plan: Any) -> PatternRule | None:
    """A user's gradient may mix elements in any way, whichever op it is for."""
    if type(plan) is not BuiltinPlan or not _is_mapped(plan):
        return None
    return elementwise if plan.elementwise else rules.get(plan.name)


def _applied(function: PatternRule, site: Site) -> list[Marks]:
    results = function(site)
    pairs = zip(results if type(results) is list else [results], site.call.outputs, strict=True)
    return [spread(marks, (site.batch, *spec.shape)) for marks, spec in pairs]


def _in_batch(array: np.ndarray, spec: Spec, axes: tuple[Axis, ...]) -> np.ndarray:
    """With one leading axis for all of `axes`."""
    if spec.axes == axes:
        return array.reshape(math.prod(array.shape[: len(axes)]), *spec.shape)
    array = array.reshape(*[axis.size if axis in spec.axes else 1 for axis in axes], *spec.shape)
    sizes = [axis.size for axis in axes]
    return np.broadcast_to(array, (*sizes, *spec.shape)).reshape(math.prod(sizes), *spec.shape)


def _across_boundary(plan: BuiltinPlan, marks: Marks) -> Marks:
    """A batch's axis goes between its place among the hidden axes and the first visible one."""
    axis, (x,), (y,) = plan.call.attrs["axis"], plan.inputs, plan.outputs
    places = (spec.axes.index(axis) if axis in spec.axes else len(spec.axes) for spec in (x, y))
    return np.moveaxis(marks, *places)
