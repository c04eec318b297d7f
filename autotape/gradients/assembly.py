"""Writes the graph of a whole backward pass from cached pieces, without running any rule.

Tracing `BackwardPass` costs tens of microseconds for each op, which a tape of new structure would
pay on every step. So what it does for one node is traced once, as a template: from the saved values
and the sums so far to the new sums. This loop visits the nodes in the same order, and only copies
each template's steps. `tests/gradients/test_assembly.py` checks that the two give the same graph.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from autotape.gradients.backward import Request
from autotape.gradients.conform import on_device_of
from autotape.gradients.core_ops import ones_for
from autotape.gradients.differentiate import differentiate
from autotape.gradients.plan import LEAF, Output, Plan
from autotape.gradients.reach import reached_from
from autotape.gradients.sums import Sums
from autotape.ir.caches import Cache, IdentityTable
from autotape.ir.graph import Graph, Step
from autotape.ir.settings import MAX_CALLS
from autotape.ir.spec import Spec
from autotape.runtime.tensor import spec_of
from autotape.runtime.trace import ClosedTrace
from autotape.runtime.trace_cache import context_key
from autotape.support import cpython

# A running sum's spec, or for one that was widened, its spec and the dtype to give it in the end
Kind = Any
Total = tuple[int, Kind]  # A running sum's slot, and its kind


class _Template:
    """Its inputs are its arguments, then `integers`. `totals` has each sum's key, slot and kind."""

    __slots__ = ("steps", "integers", "totals", "__weakref__")

    def __init__(self, trace: ClosedTrace, sums: Sums, keys: Sequence[int]) -> None:
        self.totals = []
        for key in keys:
            total, narrow = sums.peek(key)
            kind = spec_of(total) if narrow is None else (spec_of(total), narrow)
            self.totals.append((key, trace.slot_of(total), kind))
        self.steps, self.integers = trace.restart()


def _first_positions(parents: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Nothing if they all differ, or else where each first occurs."""
    if len(set(parents)) == len(parents):
        return []
    firsts = {parent: at for at, parent in reversed([*enumerate(parents)])}
    return [tuple([firsts[parent] for parent in parents])]


_tables: Cache[IdentityTable[_Template]] = Cache("tables of gradient templates", 64)


class Assembly:
    """The graph's inputs are the nodes' saved values, the given seeds, and then `integers`."""

    def __init__(self, request: Request, inputs: int) -> None:
        self._request = request
        self._inputs = inputs
        self._steps: list[Step] = []
        self._integer_slots: dict[int, int] = {}
        self._trace = ClosedTrace()
        context = request.options, context_key()
        self._templates = _tables.get(context) or _tables.put(
            context, IdentityTable("gradient templates", MAX_CALLS)
        )

    @property
    def integers(self) -> list[int]:
        return list(self._integer_slots)

    def graph(
        self, keys: Sequence[tuple], seeds: Sequence[Spec | None]
    ) -> tuple[Graph, list[bool]]:
        """The graph, and for each source whether it has an output there."""
        sources = {index for indices in self._request.sources for index in indices}
        needed = reached_from(sources, keys)
        totals: dict[int, Total] = {}
        saved = given = self._inputs - sum(seed is not None for seed in seeds)
        with self._trace.active():
            for (index, spec), seed in zip(self._request.targets, seeds, strict=True):
                if index in needed:
                    start = None if seed is None else (~given, seed)
                    totals[index] = self._seeded(spec, start, totals.get(index))
                given += seed is not None
            found = self._visit(tuple(keys), saved, totals, sources, needed)
            parts = [[found[i] for i in reads if i in found] for reads in self._request.sources]
            outputs = tuple([self._summed(part) for part in parts if part])
        return Graph(tuple(self._steps), outputs), list(map(bool, parts))

    def stretch(
        self, keys: tuple, totals: dict[int, Total], sources: set[int], needed: set[int]
    ) -> tuple[tuple[Step, ...], dict[int, Total]]:
        """The steps for a part of a pass, and the gradients of its sources. It updates `totals`,
        which are the inputs in place of the seeds."""
        with self._trace.active():
            found = self._visit(keys, self._inputs - len(totals), totals, sources, needed)
        return tuple(self._steps), found

    def _visit(
        self,
        keys: tuple[tuple, ...],
        saved: int,
        totals: dict[int, Total],
        sources: set[int],
        needed: set[int],
    ) -> dict[int, Total]:
        """`BackwardPass.run`'s loop. `saved` is the number of saved values."""
        found: dict[int, Total] = {}
        of_outputs: dict[int, dict[int, Total]] = {}
        known = self._templates.recent
        for key in reversed(keys):
            plan, index = key[0], key[1]
            end, saved = saved, saved - len(plan.saves)
            if (total := totals.pop(index, None)) is not None:
                if index in sources:
                    found[index] = total
                if plan is LEAF:
                    continue
                if type(plan) is Output:
                    of_outputs.setdefault(key[2], {})[plan.position] = total
                    continue
            elif not of_outputs or index not in of_outputs:
                continue
            arguments = []
            for at in range(saved, end):
                arguments.append(~at)
            if total is not None:
                arguments.append(total[0])
                signature = [plan, None, total[1]]
            else:
                given = of_outputs.pop(index)
                arguments += [slot for slot, _ in given.values()]
                signature = [plan, tuple(given), *[kind for _, kind in given.values()]]
            for at in range(2, len(key)):
                if (total := totals.get(key[at])) is None:
                    signature.append(key[at] in needed)
                else:
                    arguments.append(total[0])
                    signature.append(total[1])
            if (len(key) == 4 and key[2] == key[3]) or len(key) > 4:
                signature += _first_positions(key[2:])
            template = known.get(tuple(signature)) or self._template(self._node_work, *signature)
            slots = self._copy(template, arguments)
            for update in template.totals:
                totals[key[2 + update[0]]] = slots[update[1]], update[2]
        return found

    def _copy(self, template: _Template, arguments: list[int]) -> list[int]:
        """Appends the template's steps. Gives the graph's slot for each slot of the template."""
        for number in template.integers:
            fresh = ~(self._inputs + len(self._integer_slots))
            arguments.append(self._integer_slots.setdefault(number, fresh))
        steps, slots = self._steps, []
        for at in range(len(steps), len(steps) + len(template.steps)):
            slots.append(at)
        arguments.reverse()
        slots.extend(arguments)
        for step in template.steps:
            if step is not None:
                call = step[0]
                if len(step) == 3:
                    step = (call, slots[step[1]], slots[step[2]])
                elif len(step) == 2:
                    step = (call, slots[step[1]])
                else:
                    step = (call, *[slots[slot] for slot in step[1:]])
                if call.is_inert:
                    cpython.hide_from_gc(step)
            steps.append(step)
        return slots

    def _seeded(self, target: Spec, seed: Total | None, total: Total | None) -> Total:
        template = self._template(self._seed_work, target, seed and seed[1], total and total[1])
        slots = self._copy(template, [each[0] for each in (seed, total) if each])
        return slots[template.totals[0][1]], template.totals[0][2]

    def _summed(self, reads: Sequence[Total]) -> int:
        if len(reads) == 1 and type(reads[0][1]) is Spec:
            return reads[0][0]
        template = self._template(self._source_work, *[kind for _, kind in reads], "source")
        return self._copy(template, [slot for slot, _ in reads])[template.totals[0][1]]

    # Tracing a template, from its signature

    def _template(self, work: Callable[..., tuple[Sums, list[int]]], *signature: Any) -> _Template:
        return self._templates.get(signature) or self._templates.put(
            signature, _Template(self._trace, *work(*signature))
        )

    def _resume(self, sums: Sums, key: Hashable, kind: Kind) -> None:
        spec, narrow = (kind, None) if type(kind) is Spec else kind
        sums.resume(key, self._trace.placeholder(spec), narrow)

    def _seed_work(self, target: Spec, seed: Spec | None, total: Kind) -> tuple[Sums, list[int]]:
        sums, given = Sums(), None if seed is None else self._trace.placeholder(seed)
        if total is not None:
            self._resume(sums, 0, total)
        sums.add(0, on_device_of(target, ones_for(target) if given is None else given))
        return sums, [0]

    def _source_work(self, *kinds: Kind) -> tuple[Sums, list[int]]:
        parts, sums, whole = Sums(), Sums(), Sums()
        for number, kind in enumerate(kinds[:-1]):
            self._resume(parts, number, kind)
        for number in range(len(kinds) - 1):
            sums.add(0, parts.take(number))  # type: ignore[arg-type]
        whole.add(0, sums.take(0))  # type: ignore[arg-type]
        return whole, [0]

    def _node_work(self, plan: Plan, outputs: tuple | None, *rest: Any) -> tuple[Sums, list[int]]:
        """`rest` has each output's kind, each input's kind or whether it is wanted, and, if an
        input is repeated, the first position of each."""
        outputs, count = outputs or (0,), len(plan.inputs)
        states = rest[len(outputs) : len(outputs) + count]
        firsts = rest[-1] if len(rest) > len(outputs) + count else range(count)
        specs = (*plan.inputs, *plan.outputs)
        saved = [self._trace.placeholder(specs[position]) for position in plan.saves]
        arriving, sums = Sums(), Sums()
        for position, kind in zip(outputs, rest, strict=False):
            self._resume(arriving, position, kind)
        for first, state in zip(firsts, states, strict=True):
            if type(state) is not bool:
                self._resume(sums, first, state)
        wanted = [state is not False for state in states]
        if not any(wanted):
            return sums, []
        given: Any = {position: arriving.take(position) for position in outputs}
        terms = differentiate(plan, saved, given, wanted, self._request.options)
        for position, term in terms:
            sums.add(firsts[position], term)
        return sums, list(dict.fromkeys([firsts[position] for position, _ in terms]))
