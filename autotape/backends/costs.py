"""Estimates of time, in microseconds, from counts and bytes alone.

They were fitted on a 2-core x86-64 CPU. `benchmarks/switching.py` holds them against the clock.
"""

import itertools
from typing import Any

from autotape import core
from autotape.ir.call import Call
from autotape.ir.graph import Graph

KERNEL_CALL = 30.0
COMPILING_A_KERNEL = 40_000.0
PER_COMPILED_STEP = 6_000.0
_PER_FUSED_STEP = 1_500.0  # Elementwise steps share a kernel, and so compile more quickly.
_PER_RESULT = 25_000.0  # Of a lifted function
_PER_WRITE = 16_000.0  # A write to a part of an array compiles slowly.
NATIVE_STEP = 0.15  # What the core's loop takes for a step, besides its arithmetic
PYTHON_STEP = 2.0  # Leaving the core's loop for a step that has no native kernel
EXPORTING_A_STEP = 0.5  # Writing a log's step into a graph, and finding that graph's program
_NUMPY_CALL = 1.0
_PER_BYTE = 8e-5  # What fusing and threads save on one pass over a result
_PER_NATIVE_BYTE = 3e-5  # Likewise, against a native kernel, which has threads of its own
_MAX_REUSED_BYTES = (
    2**25
)  # malloc returns a larger block to the system after each run of a program.
_PER_FRESH_BYTE = 3e-4  # Faulting its pages in again
_CACHED_BYTES = 2**16  # On fewer than this, NumPy's loops are as quick as XLA's.
# Two thirds of what a program takes for each byte of its results, with reading its operands
_LEAST_SAVING_PER_BYTE = 2e-4
_PER_PRODUCT = 3e-6  # What XLA loses on each multiplication of a matrix product

core.hooks.loss_per_product = _PER_PRODUCT
core.hooks.saving_per_byte, core.hooks.cached_bytes = _PER_NATIVE_BYTE, _CACHED_BYTES
core.hooks.saving_per_log = 3 * KERNEL_CALL
core.hooks.saving_per_step = EXPORTING_A_STEP - NATIVE_STEP


def _of_pass(size: int) -> float:
    return _PER_BYTE * max(0, size - _CACHED_BYTES)


def of_numpy_calls(passes: float, call: Call) -> float:
    """What a program saves on a NumPy form that goes over its data `passes` times."""
    if call.op.form.in_place:
        return _NUMPY_CALL - _of_pass(call.outputs[0].nbytes)  # XLA may copy the whole array.
    specs = call.outputs if call.op.form.reads_a_part else call.inputs + call.outputs
    return passes * (_NUMPY_CALL + _of_pass(max([spec.nbytes for spec in specs])))


def of_primitive(equation: Any) -> float:
    out = equation.outvars[0].aval
    return 1.5 * _NUMPY_CALL + _of_pass(out.size * out.dtype.itemsize)


def of_calling_a_program(arrays: int) -> float:
    return KERNEL_CALL + 0.5 * arrays


def of_fresh_memory(graph: Graph) -> float:
    """What a program loses on its temporaries, which the interpreter would take from its pool."""
    last_use = {slot: at for at, step in enumerate(graph.steps) if step for slot in step[1:]}
    changes, outputs = [0] * (len(graph.steps) + 1), set(graph.outputs)
    for slot, end in last_use.items():
        if slot >= 0 and slot not in outputs:
            changes[slot] += (size := graph.result_spec(slot).nbytes)
            changes[end] -= size
    peak = max(itertools.accumulate(changes))
    return _PER_FRESH_BYTE * peak if peak > _MAX_REUSED_BYTES else 0


def least_worthwhile_saving(graph: Graph) -> float:
    """A program that saves less is bound by memory, as an optimiser's update is.

    That gain does not justify a long compilation, which also takes over 100 MiB.
    """
    sizes = [graph.result_spec(slot).nbytes for slot in set(graph.outputs) if slot >= 0]
    return _LEAST_SAVING_PER_BYTE * sum([max(0, size - _CACHED_BYTES) for size in sizes])


def of_finding_loops(steps: int) -> float:
    return 500 + 5.0 * steps


def of_compiling(graph: Graph) -> float:
    """For a flat graph with its loops rolled."""
    return 100_000 + sum(map(of_compiling_a_step, graph.calls()))


def of_compiling_a_step(call: Call) -> float:
    if call.op.traits.traced_once:
        # Each result takes a kernel or so of its own, and equations that share one add less.
        results = min(len(call.outputs), len(call.jaxpr.eqns))
        return _PER_RESULT * results + _PER_FUSED_STEP * len(call.jaxpr.eqns)
    if call.op.traits.elementwise:
        return _PER_FUSED_STEP
    return _PER_WRITE if call.op.form.in_place else PER_COMPILED_STEP * call.weight
