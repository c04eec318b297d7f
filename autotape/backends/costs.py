"""Estimates of time, in microseconds, from counts and bytes alone.

They were fitted on a 2-core x86-64 CPU. What compiling saves is estimated low and what it costs
high, since compiling too soon is the error that makes a whole run slower.
"""

from typing import Any

from autotape import core
from autotape.ir.call import Call
from autotape.ir.graph import Graph

KERNEL_CALL = 30.0
COMPILING_A_KERNEL = 40_000.0
PER_COMPILED_STEP = 5_000.0
PYTHON_STEP = 2.0  # Leaving the core's loop for a step that has no native kernel
EXPORTING_A_STEP = 0.5  # Writing a log's step into a graph, and finding that graph's program
_NUMPY_CALL = 1.0
_PER_BYTE = 3e-5  # What fusing and threads save on one pass over a result
_CACHED_BYTES = 2**16  # On fewer than this, NumPy's loops are as quick as XLA's.

core.hooks.saving_per_byte, core.hooks.cached_bytes = _PER_BYTE, _CACHED_BYTES
core.hooks.saving_per_log, core.hooks.saving_per_step = 3 * KERNEL_CALL, EXPORTING_A_STEP


def _of_pass(size: int) -> float:
    return _PER_BYTE * max(0, size - _CACHED_BYTES)


def of_numpy_calls(passes: float, call: Call) -> float:
    """What a program saves on a NumPy form that goes over its data `passes` times."""
    specs = call.outputs if call.op.form.reads_a_part else call.inputs + call.outputs
    return passes * (_NUMPY_CALL + _of_pass(max([spec.nbytes for spec in specs])))


def of_primitive(equation: Any) -> float:
    out = equation.outvars[0].aval
    return 1.5 * _NUMPY_CALL + _of_pass(out.size * out.dtype.itemsize)


def of_calling_a_program(arrays: int) -> float:
    return KERNEL_CALL + 0.5 * arrays


def of_finding_loops(steps: int) -> float:
    return 500 + 5.0 * steps


def of_compiling(graph: Graph) -> float:
    """For a flat graph with its loops rolled."""
    return 150_000 + PER_COMPILED_STEP * sum(call.weight for call in graph.calls())
