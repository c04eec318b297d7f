"""What a pattern rule is, and what it is told of an op. `declare_links` adds one from outside."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autotape.ir.call import Call
from autotape.transforms.sparsity.elements import MARK, ElementGraph, Marks


@dataclasses.dataclass
class Site:
    """One recorded call. All marks have one more leading axis, for the batches that it is in."""

    graph: ElementGraph
    call: Call
    marks: dict[int, Marks]  # By position, for the inputs that get a gradient; never empty
    indices: dict[int, np.ndarray]  # By position, the integer inputs that the tape saved
    batch: int
    may_overwrite: bool  # The marks of the first input

    @property
    def attrs(self) -> dict[str, Any]:
        return self.call.op.default_attrs | self.call.attrs

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first output's marks."""
        return (self.batch, *self.call.outputs[0].shape)

    def input(self, position: int) -> Marks:
        """Its marks, which are zeros if it gets no gradient."""
        if position in self.marks:
            return self.marks[position]
        return np.broadcast_to(MARK(0), (self.batch, *self.call.inputs[position].shape))

    def union(self, terms: Iterable[Marks]) -> Marks:
        return functools.reduce(self.graph.union, terms)


# Gives marks that broadcast to the output's, or a list of those for several outputs
PatternRule = Callable[[Site], Any]
rules: dict[str, PatternRule] = {}
indexed: set[str] = set()  # The ops whose patterns depend on the values of their integer inputs


def rule(names: str, reads_indices: bool = False) -> Callable[[PatternRule], PatternRule]:
    """Declares the pattern of the built-in rules of these ops. Too many entries do no harm."""

    def declare(function: PatternRule) -> PatternRule:
        rules.update(dict.fromkeys(names.split(), function))
        indexed.update(names.split() if reads_indices else ())
        return function

    return declare


def declare_links(
    name: str, links: Callable[[Call, int, dict[int, np.ndarray]], Sequence[np.ndarray]]
) -> None:
    """Declares the pattern of a built-in op with one output.

    `links(call, position, indices)` gives two equally long vectors: flat places in the output, and
    those in input `position` that they depend on. `indices` has, by position, the values of the
    integer inputs that the op's gradient saves. A pattern is found anew when they change.
    """

    @rule(name, reads_indices=True)
    def linked(site: Site) -> Marks:
        size, terms = site.call.outputs[0].size, []
        for position, marks in site.marks.items():
            places, origins = links(site.call, position, site.indices)
            terms.append(site.graph.linked(marks.reshape(site.batch, -1), 1, origins, places, size))
        return site.union(terms).reshape(site.shape)
