"""The backward pass: a loop over a tape's nodes, from the last to the first."""

from collections.abc import Sequence
from typing import NamedTuple

from autotape.gradients.conform import on_device_of
from autotape.gradients.core_ops import ones_for
from autotape.gradients.differentiate import Given, differentiate
from autotape.gradients.plan import LEAF, Mask, Output, PassOptions
from autotape.gradients.reach import reached_from
from autotape.gradients.sums import Sums
from autotape.ir.spec import Spec
from autotape.runtime.hot_path import Node, keys_of
from autotape.runtime.tensor import Tensor


class Request(NamedTuple):
    """Which gradients to compute, in terms of node indices."""

    targets: tuple[tuple[int, Spec], ...]
    sources: tuple[tuple[int, ...], ...]  # A Variable has one node for each read.
    options: PassOptions


class BackwardPass:
    """The plain pass. Subclasses add to it by overriding the parts that `run` calls."""

    differentiate = staticmethod(differentiate)

    def __init__(self, nodes: Sequence[Node], request: Request) -> None:
        self.nodes = nodes
        self.request = request
        self.source_indices = {index for indices in request.sources for index in indices}
        self.sums = Sums()
        self.found: dict[int, Tensor] = {}  # By the index of a source's node
        self._of_outputs: dict[int, Given] = {}  # For the ops whose outputs have nodes of their own

    def run(self, seeds: Sequence[Tensor | None], consume: bool) -> list[Tensor | None]:
        """The gradient of each source. With `consume`, saved values are freed as it goes."""
        self.needed = reached_from(self.starts(), keys_of(self.nodes))
        for (index, spec), seed in zip(self.request.targets, seeds, strict=True):
            if index in self.needed:
                self.sums.add(index, on_device_of(spec, ones_for(spec) if seed is None else seed))

        self.visit(self.nodes, consume)
        for number, indices in enumerate(self.request.sources):
            for index in filter(self.found.__contains__, indices):
                self.sums.add(("source", number), self.found[index])
        return [self.sums.take(("source", number)) for number in range(len(self.request.sources))]

    def visit(self, nodes: Sequence[Node], consume: bool) -> None:
        """From the last of these nodes to the first."""
        needed, of_outputs = self.needed, self._of_outputs
        for node in reversed(nodes):
            plan, index, *parents = node.key
            gradient = self.gradient_of(node)
            if gradient is not None and index in self.source_indices:
                self.found[index] = gradient
            given = of_outputs.pop(index, None) if gradient is None else {0: gradient}
            if given and type(plan) is Output:
                of_outputs.setdefault(parents[0], {})[plan.position] = given[0]
            elif given and plan is not LEAF:
                self.pass_on(node, given, [parent in needed for parent in parents])
            if consume:
                node.keep(())

    def starts(self) -> set[int]:
        """The nodes that a gradient must reach."""
        return self.source_indices

    def gradient_of(self, node: Node) -> Tensor | None:
        """Every later node has added its term by now."""
        return self.sums.take(node.index)

    def pass_on(self, node: Node, given: Given, wanted: Mask) -> None:
        """Adds an op's terms to the gradients of its wanted inputs."""
        if any(wanted):
            plan, _, *parents = node.key
            terms = self.differentiate(plan, node.saved, given, wanted, self.request.options)
            for position, term in terms:
                self.sums.add(parents[position], term)
