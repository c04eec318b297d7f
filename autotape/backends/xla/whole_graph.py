"""The backend that compiles a whole graph into one program."""

from collections.abc import Sequence
from typing import Any

from autotape.backends import compile_log
from autotape.backends.background import is_compiler_thread
from autotape.backends.interface import Runner, counts
from autotape.backends.reuse import Handover
from autotape.backends.xla.program import new_program
from autotape.ir.caches import Cache
from autotape.ir.graph import Graph

programs: Cache[Runner] = Cache("compiled programs", 256)


def prepare(graph: Graph) -> Runner:
    """Its runner raises if any step fails."""
    program = programs.get(graph) or _compiled(graph)

    def run(inputs: Sequence[Any], handover: Handover | None = None) -> list[Any]:
        results = program(inputs, handover)
        counts["program_runs"] += not is_compiler_thread()
        return results

    return run


def _compiled(graph: Graph) -> Runner:
    counts["compilations"] += 1
    if compile_log.is_on():
        compile_log.report_program(graph, programs.keys())
    return programs.put(graph, new_program(graph))
