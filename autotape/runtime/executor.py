"""Decides how a graph runs: as one cached program, or op by op. It counts, and never times."""

import collections
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from autotape.errors import AutotapeError, InternalError, ResourceExhaustedError
from autotape.runtime import compile_log
from autotape.runtime.cache import BoundedCache
from autotape.runtime.collector import RareCollections
from autotape.runtime.graph import Graph
from autotape.runtime.loops.rolling import roll
from autotape.runtime.op import Call
from autotape.runtime.program import Program
from autotape.runtime.reuse import Handover

# XLA's compile time is superlinear in longer graphs, so they run in pieces.
MAX_PROGRAM_STEPS = 4000
# A new kernel takes as long to compile as about this many steps of a whole program.
STEPS_PER_KERNEL = 15
MIN_NEW_KERNELS = 12
# A loop's first logs differ from the rest, since they also hold its setup or an evaluation.
SIGHTS_WHILE_NEW = 3
OP_RUNS_PER_COMPILED_STEP = 200

Runner = Callable[[Sequence[Any], Handover | None], list[Any]]
_RUNNER_WEIGHT = 4000  # In steps
# XLA refuses the largest shapes before it tries to allocate them.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Number of elements in shape .* is too large")

programs: BoundedCache[Program] = BoundedCache(256)
# By the graph as it was logged. Logs that differ only in their loops' lengths share a program.
_runners: BoundedCache[Runner] = BoundedCache(256 * _RUNNER_WEIGHT)
_kernels: BoundedCache[Program] = BoundedCache(1024)
_sighted: BoundedCache[bool] = BoundedCache(1024)
counts: collections.Counter[str] = collections.Counter()


class Failure:
    """Takes the place of a value that could not be computed."""

    def __init__(self, call: Call, cause: Exception) -> None:
        self._call = call
        self._cause = cause if call.op.on_host else cause.with_traceback(None)

    def error(self) -> Exception:
        if self._call.op.on_host or isinstance(self._cause, AutotapeError):
            return self._cause
        error: Exception
        if isinstance(self._cause, MemoryError) or _OUT_OF_MEMORY.search(str(self._cause)):
            error = ResourceExhaustedError(
                f"{self._call} ran out of memory making {list(self._call.outputs)}. Use smaller "
                f"tensors, or drop some that are alive. {self._cause}"
            )
        else:
            error = InternalError(
                f"The kernel of {self._call} failed: {self._cause}\nTensors that do not depend on "
                'it are valid. Under at.execution_mode("eager") it raises at the call.'
            )
        error.__cause__ = self._cause
        return error


def run_graph(
    graph: Graph, inputs: Sequence[Any], compile_now: bool = False, handover: Handover | None = None
) -> list[Any]:
    """The values of the graph's outputs, with a `Failure` for each that could not be computed."""
    runner = _runners.get(graph)
    if runner is None:
        with RareCollections(sum(len(c.graph.steps) if c.graph else 1 for c in graph.calls())):
            flat = graph.flattened()
            runner = _new_runner(flat, compile_now)
        if runner is None:
            return flat.evaluate(inputs, _run_or_fail)
        _runners.put(graph, runner, _RUNNER_WEIGHT + len(graph.steps))
    try:
        return runner(inputs, handover)
    except Exception as error:
        if compile_log.is_on():
            compile_log.report("Running op by op", f"the program failed with {error!r}")
        # Op by op finds the culprit, and saves every value that does not depend on it.
        return graph.flattened().evaluate(inputs, _run_or_fail)


def _new_runner(flat: Graph, compile_now: bool) -> Runner | None:
    """How to run a flat graph from now on, or None to run it op by op this time."""
    rolled = roll(flat)
    graph = flat if rolled is None else rolled.graph
    # So many ops take as long to run one by one as their loop does to compile.
    compile_now |= len(flat.steps) > OP_RUNS_PER_COMPILED_STEP * sum(
        c.weight for c in graph.calls()
    )
    run: Runner
    if starts := _piece_starts(graph):
        run = functools.partial(_run_pieces, graph, list(graph.pieces(starts)), compile_now)
    else:
        program = programs.get(graph)
        if program is None:
            if not (compile_now or _worth_compiling(graph, flat)):
                return None
            counts["compilations"] += 1
            if compile_log.is_on():
                compile_log.report_program(graph, programs.keys())
            program = programs.put(graph, _new_program(graph))
        run = functools.partial(_run_program, program)
    return run if rolled is None else lambda inputs, given: run(rolled.inputs(inputs), given)


def _run_program(program: Program, inputs: Sequence[Any], handover: Handover | None) -> list[Any]:
    results = program(inputs) if handover is None else program.reusing(inputs, handover)
    counts["program_runs"] += 1
    return results


def run_call(call: Call, values: Sequence[Any], compiled: bool) -> list[Any]:
    """Runs one call now. A composite one runs as one program if `compiled`, or else op by op."""
    if call.graph is None:
        results = _run_or_fail(call, *values)
    elif compiled:
        results = run_graph(_single_step(call), values, compile_now=True)
    else:
        results = call.graph.flattened().evaluate(values, _run_or_fail)
    for result in results:
        if type(result) is Failure:
            raise result.error()
    return results


def _new_program(graph: Graph) -> Program:
    across = next((call.across for call in graph.calls() if call.across), None)
    return Program(graph) if across is None else across.program(graph)


def _single_step(call: Call) -> Graph:
    step = (call, *range(-1, -1 - len(call.inputs), -1))
    return Graph((step, *call.padding), tuple(range(len(call.outputs))))


def _run_or_fail(call: Call, *values: Any) -> list[Any]:
    for value in values:
        if type(value) is Failure:
            return [value] * len(call.outputs)
    kernel: Any = _kernels.get(call)
    if call.op.on_host and call.across is None:
        kernel = functools.partial(call.op.run_on_host, call)  # type: ignore[attr-defined]
    elif kernel is None:
        if compile_log.is_on():
            compile_log.report_kernel(call, _kernels.keys())
        kernel = _kernels.put(call, _new_program(_single_step(call)))
        call.sights = SIGHTS_WHILE_NEW
    try:
        return kernel(values)
    except Exception as error:
        return [Failure(call, error)] * len(call.outputs)


def _worth_compiling(graph: Graph, flat: Graph) -> bool:
    calls = list(flat.calls())
    if len(calls) < 2:
        return False
    fingerprint = hash(graph)  # A collision only compiles early, and a whole log is not kept.
    if _sighted.get(fingerprint):
        return True
    _sighted.put(fingerprint, True)
    # At first sight, one program is cheaper than many new kernels. Each kernel is this excuse
    # only a few times, so that structure which never repeats soon stops being compiled.
    new = {call for call in calls if call.sights < SIGHTS_WHILE_NEW}
    for call in new:
        call.sights += 1
    steps = sum(call.weight for call in graph.calls())
    return len(new) >= MIN_NEW_KERNELS and len(new) * STEPS_PER_KERNEL > steps


def _piece_starts(graph: Graph) -> list[int]:
    """Where to cut so that no piece is too long to compile, or spans two devices."""
    starts = [0]
    device, alone = None, False
    for at, step in enumerate(graph.steps):
        if step is not None:
            wanted = step[0].across or step[0].device
            moves = alone or step[0].op.runs_alone or (device and wanted and wanted != device)
            if at - starts[-1] >= MAX_PROGRAM_STEPS or (at and moves):
                starts.append(at)
                device = None
            device, alone = wanted or device, step[0].op.runs_alone
    return starts[1:]


def _run_pieces(
    graph: Graph, pieces: list[Any], compile_now: bool, inputs: Sequence[Any], _: Handover | None
) -> list[Any]:
    last_reader = {slot: number for number, (_, reads, _) in enumerate(pieces) for slot in reads}
    last_reader.update(dict.fromkeys(graph.outputs, -1))
    values = [None] * len(graph.steps) + list(reversed(inputs))
    for number, (piece, reads, fills) in enumerate(pieces):
        results = run_graph(piece, [values[slot] for slot in reads], compile_now)
        for slot, value in zip(fills, results, strict=True):
            values[slot] = value
        for slot in reads:
            if last_reader[slot] == number:
                values[slot] = None
    return [values[slot] for slot in graph.outputs]
