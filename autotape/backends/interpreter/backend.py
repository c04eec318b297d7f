"""The backend that runs a graph one NumPy call after another.

Preparing takes one pass over the steps, from the last to the first. It drops the steps that no
output needs, and gives each value a register that is reused once the value is dead. An input's
register is its slot, which counts from the end: one that took a shared register would keep it from
the values that should overwrite a dead one.
"""

import contextvars
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.backends import costs
from autotape.backends.failure import results_or_failures
from autotape.backends.interface import counts
from autotape.backends.interpreter.instructions import Instruction, instruction_for, instructions
from autotape.backends.reuse import Handover
from autotape.backends.xla.kernel_by_kernel import run_compiled
from autotape.ir.caches import Cache
from autotape.ir.call import Call
from autotape.ir.graph import Composite, Graph
from autotape.support import cpython

_asarray = np.asarray
# The code of composite calls, such as backward passes, that have run more than once
_nested: Cache["Code"] = Cache("interpreted composite calls", 400_000)  # In steps

# NumPy keeps its error state in a context variable. This is several times as quick as `errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
_quiet_context = _QUIET.copy


class NotOnHost(Exception):
    """The graph has an op that is placed on a device."""


class Code:
    """A graph's runner. Unlike other backends, it takes composite calls as they are."""

    def __init__(self, graph: Graph, lasting: bool = False) -> None:
        """If it is `lasting`, the code of composite calls is cached too."""
        self.graph = graph
        self.steps = 0  # That NumPy runs, with those inside composite calls
        self.loss = 0.0  # The microseconds that its steps would take less in a program
        self.compiled_calls: set[Call] = set()  # That only a compiled kernel can run
        self._lasting = lasting
        self._allocate(graph)

    def _allocate(self, graph: Graph) -> None:
        """`_code` gets four items for each step, from the last: function, result and operands."""
        steps, known = graph.steps, instructions.recent
        registers: list[Any] = [None] * len(steps)
        code: list[Any] = []
        self._registers, self._code, self._register_count = registers, code, 0
        self._free: list[int] = []
        self._inputs: dict[int, Any] = {}  # By slot: for a Python number, the dtype to give it
        self._outputs = [self._register(output) for output in graph.outputs]
        for at in range(len(steps) - 1, -1, -1):
            step = steps[at]
            if step is None:
                continue
            call = step[0]
            if registers[at] is None:
                if registers[at : at + len(call.outputs)].count(None) == len(call.outputs):
                    continue
            instruction = known.get(call) or self._instruction(call)
            # The result's register is free before this step, so the result replaces an operand.
            if instruction.is_plain:
                code.append(instruction.function)
                code.append(self._release(at))
                code.append(self._register(step[1]))
                code.append(self._register(step[2]) if len(step) == 3 else None)
            else:
                outs, ins, dying = [], [], []
                for slot in range(at + len(call.outputs) - 1, at - 1, -1):
                    outs.append(self._release(slot))
                for slot in range(1, len(step)):
                    is_last_use = not self._is_live(step[slot])
                    ins.append(self._register(step[slot]))
                    if is_last_use:
                        dying.append(ins[-1])
                outs.reverse()
                code.extend((instruction, tuple(outs), None, (tuple(ins), tuple(dying))))
                if instruction.is_compiled:
                    self.steps -= 1
                    self.compiled_calls.add(call)
            self.loss += instruction.loss
            if instruction.numbers:
                for position, dtype in instruction.numbers:
                    if step[position] < 0:
                        self._inputs[step[position]] = dtype
        self.steps += len(code) // 4
        self._registers = []

    def _is_live(self, slot: int) -> bool:
        return slot in self._inputs if slot < 0 else self._registers[slot] is not None

    def _register(self, slot: int) -> int:
        if slot < 0:
            self._inputs.setdefault(slot, None)
            return slot
        register = self._registers[slot]
        if register is None:
            if not self._free:
                self._free.append(self._register_count)
                self._register_count += 1
            register = self._registers[slot] = self._free.pop()
        return register

    def _release(self, slot: int) -> int | None:
        register = self._registers[slot]
        if register is not None:
            self._free.append(register)
        return register

    def _instruction(self, call: Call) -> Instruction:
        if type(call) is Composite:
            inner = _nested.get(call) or Code(call.graph, self._lasting)
            if self._lasting and call not in _nested:
                _nested.put(call, inner, inner.steps + 100)
            self.steps += inner.steps - 1
            self.compiled_calls |= inner.compiled_calls
            return Instruction(call, inner, inner.loss)
        if call.is_placed:
            raise NotOnHost
        return instruction_for(call)

    @property
    def loss_per_run(self) -> float:
        return self.loss - costs.of_calling_a_program(len(self._inputs) + len(self._outputs))

    def __call__(self, inputs: Sequence[Any], handover: Handover | None = None) -> list[Any]:
        """It never raises: what could not be computed is a `Failure`."""
        results = _quiet_context().run(self._results, inputs)
        counts["interpreted_ops"] += self.steps
        return [_to_keep(result) for result in results]

    def _results(self, inputs: Sequence[Any]) -> list[Any]:
        try:
            return self._run(list(inputs))
        except Exception:
            pass  # Outside this block, the exception no longer holds any array.
        counts["careful_runs"] += 1
        return self.graph.flattened().evaluate(inputs, _run_carefully)

    def _run(self, inputs: list[Any]) -> list[Any]:
        """It empties `inputs`, so that a value which only they held can be written in place."""
        values: list[Any] = [None] * (self._register_count + len(inputs))
        for slot, dtype in self._inputs.items():
            value = inputs[~slot]
            # Arithmetic on NumPy's scalars is ten times as quick as on arrays with no axes.
            if dtype is not None and type(value) in (float, int):
                value = dtype.type(value)
            elif not (value := _asarray(value, dtype)).ndim:
                value = value[()]
            values[slot] = value
        inputs.clear()
        value, code = None, self._code
        for at in range(len(code) - 4, -1, -4):
            function, out, a, b = code[at], code[at + 1], code[at + 2], code[at + 3]
            cpython.check_signals()
            if b is None:
                values[out] = function(values[a])
            elif a is not None:
                values[out] = function(values[a], values[b])
            else:
                _run_instruction(function, values, out, b[0], b[1])
        return [values[register] for register in self._outputs]


def prepare(graph: Graph) -> Code:
    return Code(graph, lasting=True)


def _run_instruction(
    instruction: Instruction, values: list[Any], outs: tuple, ins: tuple, dying: tuple
) -> None:
    arguments = [values[register] for register in ins]
    for register in dying:
        values[register] = None
    if instruction.in_place and not _is_private(arguments):
        arguments[0] = np.array(arguments[0], order="C")
    if type(instruction.function) is Code:
        inner = instruction.function
        results = inner._run(arguments)
    else:
        results = instruction.function(*arguments)
    if not instruction.multiple:
        values[outs[0]] = results
        return
    for register, result in zip(outs, results, strict=True):
        if register is not None:
            values[register] = result


def _references(arguments: list[Any]) -> int:
    return sys.getrefcount(arguments[0])


_ONE_HOLDER = _references([object()])


def _is_private(arguments: list[Any]) -> bool:
    """Whether nothing else sees the first argument's memory. A view counts as a reference to it."""
    if type(arguments[0]) is not np.ndarray or _references(arguments) != _ONE_HOLDER:
        return False
    owner = [arguments[0].base]
    if owner[0] is not None:  # As after a reshape
        if type(owner[0]) is not np.ndarray or not owner[0].flags.owndata:
            return False
        if _references(owner) != _ONE_HOLDER + 1:
            return False
    return arguments[0].flags.carray


def _run_carefully(call: Call, *values: Any) -> list[Any]:
    """A form may raise on unusual values. The kernel then gives the result, or the error."""

    def run(values: Sequence[Any]) -> list[Any]:
        arrays = [np.asarray(x, spec.dtype) for x, spec in zip(values, call.inputs, strict=True)]
        instruction = instruction_for(call)
        try:
            return list(instruction.results(arrays))
        except Exception:
            if instruction.is_compiled:
                raise
        return run_compiled(call, arrays)

    return results_or_failures(call, run, values)


def _to_keep(value: Any) -> Any:
    """A result that keeps no larger array alive, and is laid out as users and XLA expect."""
    if type(value) is not np.ndarray:
        return np.asarray(value) if isinstance(value, np.generic) else value
    if value.flags.c_contiguous and getattr(value.base, "nbytes", 0) <= 2 * value.nbytes:
        return value
    return value.copy()
