"""A backward pass that runs users' rules, and replays each stretch of built-in ops between them."""

from collections.abc import Sequence
from typing import Any, Self

from autotape.gradients.assembly import Assembly, Total
from autotape.gradients.inner_results import InnerResultsPass
from autotape.gradients.reach import built_in_stretches, mentioned
from autotape.ir.caches import Sightings
from autotape.ir.graph import Graph
from autotape.ir.spec import Spec
from autotape.runtime.hot_path import Node, keys_of, saved_by
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.runtime.trace import NeedsValues
from autotape.runtime.trace_cache import Replay, TraceCache, Traced

MAX_NODES = 200_000
passes: TraceCache[Traced] = TraceCache("backward passes", 2 * MAX_NODES)
_sightings = Sightings("tapes seen once")


class NotPure(Traced):
    """A pass whose rules must run. It is not cached, since its key may hold a user's tensors."""

    def for_later_calls(self) -> None:
        return None


class Pass(Replay):
    """A backward pass over `nodes` nodes, as one call."""

    def __init__(
        self,
        graph: Graph,
        specs: Sequence[Spec],
        integers: list[int],
        present: Sequence[bool],
        nodes: int,
    ) -> None:
        super().__init__("Backward", graph, specs, integers, present)
        self._is_repeat = nodes <= MAX_NODES and _sightings.is_repeat(graph.fingerprint())
        self.weight = nodes + 100

    def for_later_calls(self) -> Self | None:
        """Keeping every tape that never comes again would only give the cycle collector work."""
        return self if self._is_repeat else None


class _Stretch(Pass):
    # For each result: a node's index, whether its gradient is complete, and a dtype to narrow it to
    results: list[tuple[int, bool, Any]]


class StretchPass(InnerResultsPass):
    """Only for when nothing needs to see the ops one by one."""

    def visit(self, nodes: Sequence[Node], consume: bool) -> None:
        end = len(nodes)
        for start, stop in reversed(built_in_stretches(keys_of(nodes))):
            super().visit(nodes[stop:end], consume)
            end = start if self._replay(nodes[start:stop], consume) else stop
        super().visit(nodes[:end], consume)

    def _replay(self, nodes: Sequence[Node], consume: bool) -> bool:
        keys, inputs = keys_of(nodes), saved_by(nodes)
        begun, unwanted, sources = mentioned(
            keys, self.sums.keys(), self.needed, self.source_indices
        )
        if not begun:
            return True
        totals: dict[int, Total] = {}
        for index in begun:
            total, narrow = self.sums.peek(index)
            totals[index] = (
                ~len(inputs),
                spec_of(total) if narrow is None else (spec_of(total), narrow),
            )
            inputs.append(total)
        key = keys, *totals.items(), unwanted, sources, self.request.options
        stretch = passes.get(key, lambda: self._assemble(keys, inputs, totals))
        if not isinstance(stretch, _Stretch):
            return False
        for index in begun:
            self.sums.drop(index)
        results: list[Any] = stretch(inputs)
        for (index, is_complete, narrow), result in zip(stretch.results, results, strict=True):
            self.sums.resume(index, result, narrow)
            if is_complete:
                self.found[index] = self.sums.take(index)  # type: ignore[assignment]
        for node in nodes if consume else ():
            node.keep(())
        return True

    def _assemble(self, keys: tuple, inputs: Sequence[Tensor], totals: dict[int, Total]) -> Traced:
        assembly = Assembly(self.request, len(inputs))
        try:
            steps, found = assembly.stretch(keys, totals, self.source_indices, self.needed)
        except NeedsValues:
            return NotPure()
        ends = [(i, each is found, *total) for each in (found, totals) for i, total in each.items()]
        graph = Graph(steps, tuple([slot for _, _, slot, _ in ends]))
        stretch = _Stretch(
            graph, specs_of(inputs), assembly.integers, [True] * len(ends), len(keys)
        )
        stretch.results = [
            (index, is_complete, None if type(kind) is Spec else kind[1])
            for index, is_complete, _, kind in ends
        ]
        return stretch
