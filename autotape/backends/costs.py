"""Estimates of time, in microseconds, from counts and bytes alone.

They were fitted to the benchmark's workloads on a 2-core x86-64 CPU. They only have to be right
within a small factor: an error moves the moment at which a step compiles, and nothing else.
"""

import operator
from collections.abc import Sequence
from typing import Any

from autotape.ir.graph import Graph
from autotape.ir.spec import Spec

KERNEL_CALL = 30.0
COMPILING_A_KERNEL = 40_000.0
PER_COMPILED_STEP = 5_000.0
GATHERING_OPERANDS = 3.0  # For a step that is not one result of one or two operands
_NUMPY_CALL = 1.0
_PER_BYTE = 6e-5  # What fusing and threads save on one pass over memory
_bytes_of = operator.attrgetter("nbytes")


def of_numpy_calls(passes: float, specs: Sequence[Spec]) -> float:
    """What a program saves on a NumPy form that goes over these arrays `passes` times."""
    return passes * (_NUMPY_CALL + _PER_BYTE * sum(map(_bytes_of, specs))) or _NUMPY_CALL / 2


def of_primitive(equation: Any) -> float:
    out = equation.outvars[0].aval
    return 1.5 * _NUMPY_CALL + 2 * _PER_BYTE * out.size * out.dtype.itemsize


def of_calling_a_program(arrays: int) -> float:
    return KERNEL_CALL + 0.5 * arrays


def of_finding_loops(steps: int) -> float:
    return 500 + 5.0 * steps


def of_compiling(graph: Graph) -> float:
    """For a flat graph with its loops rolled."""
    return 150_000 + PER_COMPILED_STEP * sum(call.weight for call in graph.calls())
