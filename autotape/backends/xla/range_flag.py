"""Gives a program that checks indices a last output, which says whether one was out of range."""

import contextvars
from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.ir.call import Call
from autotape.ir.graph import Graph
from autotape.ir.op import Op
from autotape.ir.ranges import flagged
from autotape.ir.spec import make_spec

# Takes the flags of the programs that are not waited for; see `in_flight.py`.
unread_flags: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("unread_flags")
_FLAG = Op("RangeFlag", lambda: np.False_)


def checks_range(graph: Graph) -> bool:
    return any(call.effects.checks_range for call in graph.calls())


def with_flag(graph: Graph) -> Graph:
    """The graph as its program's caller sees it. `evaluate_with_flag` gives the flag's value."""
    across = next((call.across for call in graph.calls() if call.across), None)
    spec = make_spec((), np.dtype(bool), axes=(across,) if across else ())
    call = Call(_FLAG, {}, (), (spec,), False, next(graph.calls()).settings)
    return Graph((*graph.steps, (call,)), (*graph.outputs, len(graph.steps)))


def evaluate_with_flag(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    flags: list[Any] = []

    def apply(call: Call, *operands: Any) -> Sequence[Any]:
        if call.op is _FLAG:
            return [jnp.stack(flags).any()]
        results, failed = flagged(call, *operands)
        if call.effects.checks_range:
            flags.append(failed)
        return results

    return graph.evaluate(inputs, apply)


def is_set(flag: Any) -> bool:
    """Waits for it. A process reads only its own devices' flags."""
    if flag.is_fully_addressable:
        return bool(np.count_nonzero(np.asarray(flag)))
    return any(np.asarray(shard.data).any() for shard in flag.addressable_shards)


def flag_depends_on(graph: Graph, numbers: Collection[int]) -> bool:
    """Whether the checked indices are computed from one of these inputs."""
    found = []

    def apply(call: Call, *operands: bool) -> list[bool]:
        found.append(call.effects.checks_range and any(operands))
        return [any(operands)] * len(call.outputs)

    graph.evaluate([n in numbers for n in range(max(graph.input_specs()) + 1)], apply)
    return any(found)
