"""Turns a log, or a call that runs at once, into a segment of the thread's history."""

import functools
from collections.abc import Sequence
from typing import Any

from autotape.backends.in_flight import unconfirmed
from autotape.backends.interpreter.backend import Code
from autotape.backends.policy import run_call, run_graph
from autotape.backends.xla.meshes import Meshes
from autotape.ir.call import Call
from autotape.ir.graph import Graph, single_step
from autotape.ir.settings import Settings
from autotape.runtime.history import History, Run
from autotape.support.jax_trace import outside_traces


def run_log(log: Any, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """It never switches to a program, so that a second run gives the bits that the first gave."""
    computed = Graph(graph.steps, tuple([slot for slot in graph.outputs if slot >= 0]))
    interprets = log.interprets and not (Meshes.in_use or unconfirmed)
    key = computed, log.steps_settings, "compiled" if log.mode == "compiled" else "interpreted"
    if (known := log.history.runs.get(key)) is None:
        run: Run = functools.partial(run_graph, computed, mode=key[2])
        if interprets and not (code := Code(computed)).is_placed:
            run = code.consuming
        known = log.history.runs[key] = functools.partial(_under, log.steps_settings, run)
    results = iter(log.history.run(computed, inputs, known))
    return [next(results) if slot >= 0 else inputs[~slot] for slot in graph.outputs]


def run_at_once(history: History, call: Call, inputs: Sequence[Any], mode: str) -> list[Any]:
    run = functools.partial(_under, call.settings, functools.partial(run_call, call, mode=mode))
    return history.run(single_step(call), inputs, run)


def _under(settings: Settings, run: Run, values: list[Any]) -> list[Any]:
    with settings.applied(), outside_traces():
        return list(run(values))
