"""A backward pass in which a source may be one result of a traced function.

A tape sees such a function as one op. If the function computes another result from that source,
part of the source's gradient flows inside the op, and only the op's plan can find it.
"""

from collections.abc import Sequence

from autotape.gradients.backward import BackwardPass, Request
from autotape.gradients.differentiate import Given
from autotape.gradients.plan import Mask, Output
from autotape.runtime.hot_path import Node


class InnerResultsPass(BackwardPass):
    def __init__(self, nodes: Sequence[Node], request: Request) -> None:
        super().__init__(nodes, request)
        # The sources' indices, by the op's index and then the output's position
        self._asked: dict[int, dict[int, int]] = {}
        composite: set[int] = set()
        for node in nodes:
            plan = node.key[0]
            if type(plan) is Output:
                if node.index in self.source_indices and node.key[2] in composite:
                    self._asked.setdefault(node.key[2], {})[plan.position] = node.index
            elif plan.output_gradients is not None:
                composite.add(node.index)

    def starts(self) -> set[int]:
        return self.source_indices | self._asked.keys()

    def pass_on(self, node: Node, given: Given, wanted: Mask) -> None:
        asked = self._asked.get(node.index)
        if asked and len(given.keys() | asked.keys()) > 1:
            plan, _, *parents = node.key
            outputs = list(map(given.get, range(len(plan.outputs))))
            tracked = [parent >= 0 for parent in parents]
            options = self.request.options
            whole = plan.output_gradients(node.saved, outputs, tracked, [*asked], options)
            pairs = zip(asked.values(), whole, strict=True)
            self.found.update({source: g for source, g in pairs if g is not None})
        super().pass_on(node, given, wanted)
