"""Finds the ways from a source to a target in an outline, looking inside traced functions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autotape.debug.notes import Exit
from autotape.debug.origins import Origin
from autotape.debug.outline import End, Outline, outline_inside
from autotape.gradients.plan import LEAF, Output, Plan

Id = tuple[int, ...]  # The indices of the traced calls around a node, then its own


class Vertex(NamedTuple):
    plan: Plan | None  # None if it is no op
    passes: Sequence[Id] = ()  # The inputs that it can give a gradient
    blocks: Sequence[Id] = ()
    origin: Origin | None = None


class Paths:
    def __init__(self, outline: Outline, targets: Sequence[End], source: End) -> None:
        self._vertices: dict[Id, Vertex] = {}  # Each after its inputs
        self._exits: list[tuple[Id, Exit]] = []
        self._outline, self._source = outline, source
        self._add(outline, (), {})
        self._starts: set[Id] = {(index,) for index in source.nodes}
        self._ends: set[Id] = {(index,) for target in targets for index in target.nodes}
        self._downstream = self._descendants(through_cuts=True)
        self._upstream = set(self._ends)
        for name, vertex in reversed(self._vertices.items()):
            if name in self._upstream:
                self._upstream.update(vertex.passes, vertex.blocks)
        self._flowing = self._descendants(through_cuts=False)

    def _add(self, outline: Outline, scope: Id, given: dict[int, Id]) -> None:
        self._exits += [(scope, exit) for exit in outline.notes.exits]
        bodies: dict[int, Outline] = {}
        freed = outline.notes.parents
        for index in sorted(outline.by_index.keys() | freed.keys()):
            plan, _, *parents = outline.by_index.get(index) or (None, index, *freed[index])
            inputs = {
                place: (*scope, parent) for place, parent in enumerate(parents) if parent >= 0
            }
            if plan is LEAF and freed.get(index):  # `delete_trace` made it one.
                vertex = Vertex(None, (), [(*scope, i) for i in freed[index] if i >= 0])
            elif plan is LEAF:
                vertex = Vertex(None, [given[index]] if index in given else ())
            elif type(plan) is Output and parents[0] in bodies:
                inner = bodies[parents[0]].results[plan.position : plan.position + 1]
                vertex = Vertex(None, [(*inputs[0], result) for result in inner if result >= 0])
            elif plan is None or type(plan) is Output or plan.is_read:
                vertex = Vertex(None, [*inputs.values()])
            elif (body := outline_inside(plan, outline.registry)) is not None:
                bodies[index] = body
                self._add(body, (*scope, index), {body.parameters[i]: x for i, x in inputs.items()})
                continue
            else:
                passes = [x for place, x in inputs.items() if not plan.ignores(place)]
                blocks = [x for place, x in inputs.items() if plan.ignores(place)]
                vertex = Vertex(plan, passes, blocks, outline.origins.get(index))
            self._vertices[(*scope, index)] = vertex

    def _descendants(self, through_cuts: bool) -> set[Id]:
        found = set(self._starts)
        for name, vertex in self._vertices.items():
            if not found.isdisjoint(vertex.passes) or (
                through_cuts and not found.isdisjoint(vertex.blocks)
            ):
                found.add(name)
        return found

    def path(self) -> list[Vertex] | None:
        """The ops on one way that a gradient can take, from the source on."""
        name = min(self._ends & self._flowing, default=None)
        if name is None:
            return None
        vertices = []
        while name not in self._starts:
            vertices.append(self._vertices[name])
            name = next(x for x in vertices[-1].passes if x in self._flowing)
        return [vertex for vertex in reversed(vertices) if vertex.plan is not None]

    def between(self) -> Iterator[Vertex]:
        """The ops that are computed from the source, and go into the target."""
        for name, vertex in self._vertices.items():
            if vertex.plan and name in self._upstream and name in self._downstream:
                if name not in self._starts:
                    yield vertex

    def cuts(self) -> list[Vertex]:
        return [v for v in self.between() if not self._downstream.isdisjoint(v.blocks)]

    def source_is_used(self) -> bool:
        return self._downstream != self._starts

    def made_beside_the_target(self) -> Plan | None:
        """The op of one input that made the source, if the target uses that input."""
        for name in self._starts & self._vertices.keys():
            plan, passes, *_ = self._vertices[name]
            if plan is not None and len(passes) == 1 and passes[0] in self._upstream:
                return plan
        return None

    def target_uses(self, reads: Sequence[int]) -> bool:
        return any((index,) in self._upstream for index in reads)

    def exits(self) -> Iterator[tuple[Exit, bool]]:
        """Those that may lie between the two, and whether each surely came from the source."""
        unsure = self._possible_descendants()
        last = max(self._ends, default=None)
        for scope, exit in self._exits:
            names = [(*scope, index) for index in exit.nodes]
            if last is not None and (scope[0] if scope else exit.time) > last[0]:
                continue  # The target was made first.
            exported = not names and exit.variable == self._source.variable
            if exported or not self._downstream.isdisjoint(names):
                yield exit, True
            elif not unsure.isdisjoint(names):
                yield exit, False

    def _possible_descendants(self) -> set[Id]:
        """What comes from a node that was freed unnoted, and was made after the source."""
        first = min(self._starts, default=None)
        reads = {(i,) for _, _, indices in self._outline.variables.values() for i in indices}
        found: set[Id] = set()
        for name, vertex in self._vertices.items() if first else ():
            for x in (*vertex.passes, *vertex.blocks):
                if x in found or (x not in self._vertices and x not in reads and x > (first or x)):
                    found.add(name)
        return found
