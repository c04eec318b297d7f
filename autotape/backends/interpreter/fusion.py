"""Turns a list of primitives into a graph for the core, with each elementwise run as one step.

The kernels of the two ops here are NumPy functions. No tensor, tape or program ever sees them.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape import core
from autotape.backends import costs
from autotape.backends.interpreter.primitives import elementwise_function
from autotape.ir.call import Call
from autotape.ir.forms import families, rules
from autotape.ir.graph import Graph
from autotape.ir.op import Op
from autotape.ir.resolve import resolve
from autotape.ir.settings import Settings
from autotape.ir.spec import Spec, make_spec

# What fits in one of the core's formulas. A primitive may take several of its instructions.
_MAX_OPERANDS, _MAX_PRIMITIVES = 6, 16


class Value:
    """Of a jaxpr's variable. Hashes by identity."""

    __slots__ = ("spec", "constant")

    def __init__(self, spec: Spec, constant: np.ndarray | None = None) -> None:
        self.spec, self.constant = spec, constant

    @property
    def is_number(self) -> bool:
        return self.constant is not None and not self.spec.ndim


class Node(NamedTuple):
    """A primitive: a NumPy function, or the arguments of `elementwise_function`."""

    action: Callable[..., Any] | tuple
    operands: Sequence[Value]
    results: Sequence[Value]
    saving: float
    multiple: bool = False


def _evaluated(*operands: Any, formula: tuple) -> Any:
    """Each line of `formula` adds a register: a number, or a primitive of earlier registers."""
    registers = list(operands)
    for action, *reads in formula:
        if reads:
            registers.append(elementwise_function(*action)(*[registers[at] for at in reads]))
        else:
            registers.append(np.frombuffer(bytes.fromhex(action[0]), action[-1])[0])
    return registers[-1]


def _formula_spec(*operands: Spec, formula: tuple) -> Spec:
    shape = rules.broadcast_shape(*[x.shape for x in operands])
    return make_spec(shape, np.dtype(formula[-1][0][-1]))


_FORMULA = Op("Formula", _evaluated, families.custom(_formula_spec, is_formula=True, is_final=True))
_PRIMITIVE = Op("Primitive", lambda *operands, function: function(*operands))
NUMPY_OPS = frozenset({_FORMULA, _PRIMITIVE})


class Fused(NamedTuple):
    graph: Graph
    constants: list[Any]  # Its further inputs
    saving: float


def fused(
    nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value], settings: Settings
) -> Fused:
    slots = {value: ~number for number, value in enumerate(inputs)}
    steps: list[Any] = []
    constants: list[Any] = []
    saving = 0.0

    def slot_of(value: Value) -> int:
        if value not in slots:
            slots[value] = ~(len(inputs) + len(constants))
            constants.append(value.constant)
        return slots[value]

    for run in _runs(nodes, outputs):
        last = run[-1]
        if isinstance(last.action, tuple):
            call, operands = _formula(run, settings)
        else:
            operands = last.operands
            read, made = (tuple([x.spec for x in xs]) for xs in (operands, last.results))
            call = Call(_PRIMITIVE, {"function": last.action}, read, made, last.multiple, settings)
        if core.has_kernel(call):
            saving += core.saving(call) + costs.NATIVE_STEP * len(run)
        else:
            saving += sum([node.saving for node in run]) + costs.PYTHON_STEP
        step = (call, *map(slot_of, operands))
        slots.update({value: at for at, value in enumerate(last.results, len(steps))})
        steps += (step, *call.padding)
    return Fused(Graph(tuple(steps), tuple(map(slot_of, outputs))), constants, saving)


class _Run:
    """Nodes of which only the last has a result that others read. It grows towards the inputs."""

    def __init__(self, last: Node) -> None:
        self.nodes, self._operands = [last], {x for x in last.operands if not x.is_number}

    def takes(self, node: Node) -> bool:
        last = self.nodes[0]
        if not (isinstance(node.action, tuple) and isinstance(last.action, tuple)):
            return False
        (result,) = node.results
        operands = self._operands - {result} | {x for x in node.operands if not x.is_number}
        if len(operands) > _MAX_OPERANDS or len(self.nodes) == _MAX_PRIMITIVES:
            return False
        if result.spec.shape != last.results[0].spec.shape:  # Each block would compute it again.
            return False
        self.nodes.append(node)
        self._operands = operands
        return True


def _runs(nodes: Sequence[Node], outputs: Sequence[Value]) -> list[list[Node]]:
    """In an order in which they can run, and without the nodes that no output needs."""
    readers: dict[Value, set[_Run | None]] = collections.defaultdict(set)
    readers.update({value: {None} for value in outputs})
    runs: list[_Run] = []
    for node in reversed(nodes):
        if not (later := {run for value in node.results for run in readers[value]}):
            continue
        run = later.pop()
        if later or run is None or not run.takes(node):
            runs.append(run := _Run(node))
        for value in node.operands:
            readers[value].add(run)
    return [run.nodes[::-1] for run in reversed(runs)]


def _formula(run: Sequence[Node], settings: Settings) -> tuple[Call, Sequence[Value]]:
    """Equal runs share a native kernel, whatever their sizes."""
    made = {node.results[0] for node in run}
    read = dict.fromkeys(x for node in run for x in node.operands if x not in made)
    operands = [x for x in read if not x.is_number]
    numbers = {x: x.constant for x in read if x.constant is not None and x.is_number}
    order = [*operands, *numbers, *(node.results[0] for node in run)]
    registers = {value: at for at, value in enumerate(order)}
    lines: list[tuple] = [((x.tobytes().hex(), x.dtype.str),) for x in numbers.values()]
    lines += [(node.action, *map(registers.__getitem__, node.operands)) for node in run]
    specs = [x.spec for x in operands]
    return resolve(_FORMULA, specs, {"formula": tuple(lines)}, settings), operands
