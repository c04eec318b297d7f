"""The backend that runs a graph one compiled kernel at a time."""

import functools
from typing import Any

import numpy as np

from autotape.backends import compile_log
from autotape.backends.failure import results_or_failures
from autotape.backends.interface import Runner, counts
from autotape.backends.xla.program import new_program, waits
from autotape.ir.caches import Cache
from autotape.ir.call import Call
from autotape.ir.graph import Graph, single_step
from autotape.ir.ranges import IN_RANGE, numpy_in_range

kernels: Cache[Runner] = Cache("compiled kernels", 1024)


def prepare(graph: Graph) -> Runner:
    """What its runner could not compute is a `Failure`. Only a user's host op makes it raise."""
    return lambda inputs, handover=None: graph.evaluate(inputs, run_kernel)


def run_kernel(call: Call, *values: Any) -> list[Any]:
    return results_or_failures(call, functools.partial(run_compiled, call), values)


def _is_at_hand(value: Any) -> bool:
    return type(value) is np.ndarray or getattr(value, "is_fully_addressable", False)


def run_compiled(call: Call, values: Any) -> list[Any]:
    if call.op.run_on_host and call.across is None:
        return call.op.run_on_host(call, values)
    if call.op is IN_RANGE and waits.get() and _is_at_hand(values[0]):
        # This compiles nothing, and its error has the value.
        return [numpy_in_range(*values, **call.attrs)]
    kernel = kernels.get(call)
    if kernel is None:
        counts["kernel_compilations"] += 1
        if compile_log.is_on():
            compile_log.report_kernel(call, kernels.keys())
        kernel = kernels.put(call, new_program(single_step(call)))
    return kernel(values)
