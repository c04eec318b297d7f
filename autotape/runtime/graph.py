"""A straight-line program of op calls: what a log or a trace becomes.

A step is `(call, *operands)`. An operand is a slot: `i >= 0` is the result at position `i` of the
steps, and `~i` is input `i`. A call with several outputs is followed by one `None` for each
output after the first, so that positions and slots coincide.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from autotape.runtime.op import Call, Op
from autotape.runtime.settings import Settings
from autotape.runtime.spec import Spec

Step = tuple[Any, ...] | None


class Graph(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def calls(self) -> Iterator[Call]:
        return (step[0] for step in self.steps if step is not None)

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
        outputs = self._splice(steps, lambda slot: slot)
        return Graph(tuple(steps), tuple(outputs)).pruned()

    def _splice(self, steps: list[Step], input_slot: Callable[[int], int]) -> list[int]:
        moved: list[int] = []
        for step in self.steps:
            if step is None:
                continue
            call = step[0]
            operands = [moved[slot] if slot >= 0 else input_slot(slot) for slot in step[1:]]
            if call.graph is not None:
                moved += call.graph._splice(steps, operands[::-1].__getitem__)
            else:
                moved += range(len(steps), len(steps) + len(call.outputs))
                steps += ((call, *operands), *call.padding)
        return [moved[slot] if slot >= 0 else input_slot(slot) for slot in self.outputs]

    def pruned(self, checks_from: int = 0) -> "Graph":
        """Without the steps that no output, and no check from that position on, depends on."""
        needed = set(self.outputs)
        kept = []
        for at in reversed(range(len(self.steps))):
            step = self.steps[at]
            if step is not None and (
                not needed.isdisjoint(range(at, at + len(step[0].outputs)))
                or (step[0].has_checks and at >= checks_from)
            ):
                needed.update(step[1:])
                kept.append((at, step))
        steps: list[Step] = []
        moved: dict[int, int] = {}
        for at, step in reversed(kept):
            for offset in range(len(step[0].outputs)):
                moved[at + offset] = len(steps) + offset
            steps += ((step[0], *[moved.get(slot, slot) for slot in step[1:]]), *step[0].padding)
        return Graph(tuple(steps), tuple(moved.get(slot, slot) for slot in self.outputs))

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

        def renumbered(slots: Sequence[int]) -> list[int]:
            return [slot if slot >= 0 else moved[slot] for slot in slots]

        steps = tuple(step and (step[0], *renumbered(step[1:])) for step in self.steps)
        return Graph(steps, tuple(renumbered(self.outputs)))

    def as_call(self, name: str, inputs: Sequence[Spec], settings: Settings) -> Call:
        """One composite call that stands for all the steps."""
        outputs = tuple(
            self.result_spec(slot) if slot >= 0 else inputs[~slot] for slot in self.outputs
        )
        op = Op(name, lambda *arrays: self.evaluate(arrays))
        call = Call(op, {}, tuple(inputs), outputs, True, settings)
        call.graph = self
        return call.containing(self.calls())
