"""Picks the backend for a graph. It counts and never times, so a rerun makes the same choices."""

import functools
from collections.abc import Sequence
from typing import Any

from autotape.backends import compile_log
from autotape.backends.failure import Failure
from autotape.backends.interface import Backend, Runner
from autotape.backends.pieces import in_pieces, piece_starts
from autotape.backends.reuse import Handover
from autotape.backends.xla import kernel_by_kernel, whole_graph
from autotape.backends.xla.loops.rolling import roll
from autotape.ir.caches import Cache
from autotape.ir.call import Call
from autotape.ir.graph import Composite, Graph, single_step
from autotape.support.collector import RareCollections

# A new kernel takes as long to compile as about this many steps of a whole program.
STEPS_PER_KERNEL = 15
MIN_NEW_KERNELS = 12
# A training loop's first logs differ from the rest, since they also hold its setup or an
# evaluation. So a kernel counts as new in this many logs.
LOGS_WHILE_NEW = 3
OP_RUNS_PER_COMPILED_STEP = 200
_RUNNER_WEIGHT = 4000  # In steps

_FALLBACK: Backend = kernel_by_kernel
# By the graph as it was logged. Logs that differ only in their loops' lengths share a program.
_runners: Cache[Runner] = Cache("runners", 256 * _RUNNER_WEIGHT)
_seen_graphs: Cache[bool] = Cache("graphs seen once", 1024)
_logs_with_call: Cache[int] = Cache("uses of new kernels", 8192)


def run_graph(
    graph: Graph, inputs: Sequence[Any], compile_now: bool = False, handover: Handover | None = None
) -> list[Any]:
    """The values of the graph's outputs, with a `Failure` for each that could not be computed."""
    runner = _runners.get(graph)
    if runner is None:
        with RareCollections(sum(call.weight for call in graph.calls())):
            flat = graph.flattened()
            runner = _compiled_runner(flat, compile_now)
        if runner is None:
            return _FALLBACK.prepare(flat)(inputs)
        _runners.put(graph, runner, _RUNNER_WEIGHT + len(graph.steps))
    try:
        return runner(inputs, handover)
    except Exception as error:
        if compile_log.is_on():
            compile_log.report("Running op by op", f"the program failed with {error!r}")
        # This finds the op at fault, and saves every value that does not depend on it.
        return _FALLBACK.prepare(graph.flattened())(inputs)


def run_call(call: Call, values: Sequence[Any], compiled: bool) -> list[Any]:
    """Runs one call now. A composite one runs as one program if `compiled`, or else op by op."""
    if type(call) is not Composite:
        results = kernel_by_kernel.run_kernel(call, *values)
    elif compiled:
        results = run_graph(single_step(call), values, compile_now=True)
    else:
        results = _FALLBACK.prepare(call.graph.flattened())(values)
    for result in results:
        if type(result) is Failure:
            raise result.error()
    return results


def _compiled_runner(flat: Graph, compile_now: bool) -> Runner | None:
    """How to run a flat graph from now on, or None to run it op by op this time."""
    rolled = roll(flat)
    graph = flat if rolled is None else rolled.graph
    steps = sum(call.weight for call in graph.calls())
    # So many ops take as long to run one by one as their loop does to compile.
    compile_now |= len(flat.steps) > OP_RUNS_PER_COMPILED_STEP * steps
    if starts := piece_starts(graph):
        run = in_pieces(graph, starts, functools.partial(run_graph, compile_now=compile_now))
    elif compile_now or graph in whole_graph.programs or _worth_compiling(graph, flat, steps):
        run = whole_graph.prepare(graph)
    else:
        return None
    if rolled is None:
        return run
    return lambda inputs, handover=None: run(rolled.inputs(inputs), handover)


def _worth_compiling(graph: Graph, flat: Graph, steps: int) -> bool:
    calls = list(flat.calls())
    if len(calls) < 2:
        return False
    fingerprint = hash(graph)  # A collision only compiles early, and a whole log is not kept.
    if _seen_graphs.get(fingerprint):
        return True
    _seen_graphs.put(fingerprint, True)
    # At first sight, one program is cheaper than many new kernels. A kernel soon stops counting as
    # new, so that structure which never repeats is not compiled for ever.
    new = 0
    for call in set(calls):
        logs = _logs_with_call.get(call) or 0
        if call not in kernel_by_kernel.kernels and logs < LOGS_WHILE_NEW:
            _logs_with_call.put(call, logs + 1)
            new += 1
    return new >= MIN_NEW_KERNELS and new * STEPS_PER_KERNEL > steps
