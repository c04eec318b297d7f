"""A straight-line program of op calls: what a log or a trace becomes.

A step is `(call, *operands)`. An operand is a slot: `i >= 0` is the result at position `i` of the
steps, and `~i` is input `i`. A call with several outputs is followed by one `None` for each
output after the first, so that positions and slots coincide.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.core import subjaxprs

from autotape.ir.call import Call
from autotape.ir.op import Op
from autotape.ir.settings import Settings, widest
from autotape.ir.spec import Spec

Step = tuple[Any, ...] | None


class Graph(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def calls(self) -> Iterator[Call]:
        return (step[0] for step in self.steps if step is not None)

    def fingerprint(self) -> tuple:
        """Seldom equal for different graphs, and the same on every run, which a hash is not."""
        serials = [step[0].serial for step in self.steps if step is not None]
        return len(self.steps), sum(serials), self.outputs

    def input_specs(self) -> dict[int, Spec]:
        """The spec of each input that a step reads, by input number, in order of first use."""
        return {
            ~slot: spec
            for step in self.steps
            if step is not None
            for slot, spec in zip(step[1:], step[0].inputs, strict=True)
            if slot < 0
        }

    def result_spec(self, slot: int) -> Spec:
        start = slot
        while (step := self.steps[start]) is None:
            start -= 1
        return step[0].outputs[slot - start]

    def evaluate(
        self, inputs: Sequence[Any], apply: Callable[..., Sequence[Any]] = Call.emit
    ) -> list[Any]:
        """Runs `apply(call, *operands)` for each step, dropping each value after its last use."""
        last_use = {slot: at for at, step in enumerate(self.steps) if step for slot in step[1:]}
        last_use.update(dict.fromkeys(self.outputs, -1))
        values = [None] * len(self.steps) + list(reversed(inputs))
        for at, step in enumerate(self.steps):
            if step is not None:
                results = apply(step[0], *[values[slot] for slot in step[1:]])
                values[at : at + len(results)] = results
                for slot in step[1:]:
                    if last_use[slot] == at:
                        values[slot] = None
        return [values[slot] for slot in self.outputs]

    def flattened(self) -> "Graph":
        """The same computation with composite calls spliced in and unused steps dropped."""
        steps: list[Step] = []
        outputs = self._splice(steps)
        return Graph(tuple(steps), tuple(outputs)).pruned()

    def _splice(self, steps: list[Step], inputs: Sequence[int] = ()) -> list[int]:
        moved: dict[Any, Any] = {~number: slot for number, slot in enumerate(inputs)}
        for at, step in enumerate(self.steps):
            if step is None:
                continue
            step = _moved(step, moved.get)
            call = step[0]
            if type(call) is Composite:
                moved.update(enumerate(call.graph._splice(steps, step[1:]), at))
            elif call.padding:
                moved.update(enumerate(range(len(steps), len(steps) + len(call.outputs)), at))
                steps += (step, *call.padding)
            else:
                moved[at] = len(steps)
                steps.append(step)
        return [moved.get(slot, slot) for slot in self.outputs]

    def pruned(self, checks_from: int = 0) -> "Graph":
        """Without the steps that no output, and no check or host op from there on, depends on."""
        needed: set[Any] = set(self.outputs)
        kept: list[int] = []
        for at, step in zip(reversed(range(len(self.steps))), reversed(self.steps), strict=True):
            if step is None:
                if at in needed:
                    needed.add(at - 1)
            elif at in needed or (step[0].effects.must_run and at >= checks_from):
                needed.update(step)
                kept += range(at + len(step[0].padding), at - 1, -1)
        if len(kept) == len(self.steps):
            return self
        # `moved(x, x)` renumbers a result's slot, and leaves an input's as it is.
        moved = dict(zip(reversed(kept), itertools.count())).get
        old = map(self.steps.__getitem__, reversed(kept))
        steps = tuple([step and _moved(step, moved) for step in old])
        return Graph(steps, tuple(map(moved, self.outputs, self.outputs)))

    def pieces(self, starts: Sequence[int]) -> Iterator[tuple["Graph", list[int], list[int]]]:
        """Cuts before each of `starts`. Yields each piece, and the slots it reads and fills."""
        last_use = {slot: at for at, step in enumerate(self.steps) if step for slot in step[1:]}
        last_use.update(dict.fromkeys(self.outputs, len(self.steps)))
        for start, stop in zip([0, *starts], [*starts, len(self.steps)], strict=True):
            reads: dict[int, int] = {}
            steps: list[Step] = []
            for step in self.steps[start:stop]:
                if step is not None:
                    operands = [
                        slot - start if slot >= start else reads.setdefault(slot, ~len(reads))
                        for slot in step[1:]
                    ]
                    steps += ((step[0], *operands), *step[0].padding)
            fills = [slot for slot in range(start, stop) if last_use.get(slot, -1) >= stop]
            yield Graph(tuple(steps), tuple(slot - start for slot in fills)), list(reads), fills

    def with_inputs(self, numbers: Sequence[int]) -> "Graph":
        """The same graph, whose inputs are now the old inputs `numbers`, in that order."""
        moved = {~old: ~new for new, old in enumerate(numbers)}

        def renumbered(slot: Any, _: Any) -> int:
            return slot if slot >= 0 else moved[slot]

        steps = tuple([step and _moved(step, renumbered) for step in self.steps])
        return Graph(steps, tuple(map(renumbered, self.outputs, self.outputs)))


def _moved(step: tuple, new_slot: Callable[[int, int], int]) -> tuple:
    """`new_slot` gets each operand twice, as a dict's `get` takes its default."""
    return (step[0], *[new_slot(slot, slot) for slot in step[1:]])


def distinct_calls(steps: tuple[Step, ...]) -> list[Call]:
    """In order of first use. A call that communicates is listed each time."""
    calls, seen = [], set()
    for step in steps:
        if step is not None:
            call = step[0]
            if call not in seen or (call.is_placed and call.effects.collectives):
                seen.add(call)
                calls.append(call)
    return calls


def weight_of(steps: tuple[Step, ...]) -> int:
    """How many steps they compile to."""
    return sum([step[0].weight for step in steps if step is not None])


def single_step(call: Call) -> Graph:
    step = (call, *range(-1, -1 - len(call.inputs), -1))
    return Graph((step, *call.padding), tuple(range(len(call.outputs))))


class Composite(Call):
    """One call that stands for all the steps of a graph."""

    __slots__ = ("graph",)

    def __init__(self, name: str, graph: Graph, inputs: Sequence[Spec], settings: Settings) -> None:
        self.graph = graph
        outputs = tuple(graph.result_spec(s) if s >= 0 else inputs[~s] for s in graph.outputs)
        op = Op(name, lambda *arrays: graph.evaluate(arrays))
        weight, inner = len(graph.steps), distinct_calls(graph.steps)
        settings = widest(settings, inner, [s for s in outputs if not s.host_scalar])
        super().__init__(op, {}, tuple(inputs), outputs, True, settings, weight=weight, inner=inner)


def can_run_again(call: Call) -> bool:
    """Whether nobody could tell a second run from the first."""
    if call.effects.are_noticed or (call.jaxpr is not None and _has_effect(call.jaxpr.jaxpr)):
        return False
    return type(call) is not Composite or all(map(can_run_again, set(call.graph.calls())))


def _has_effect(jaxpr: Any) -> bool:
    """JAX takes `pure_callback` for pure, but it runs the user's Python all the same."""
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return (
        bool(jaxpr.effects) or "pure_callback" in names or any(map(_has_effect, subjaxprs(jaxpr)))
    )
