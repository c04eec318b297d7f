"""A set of devices as a hidden axis: ops are mapped over it, and tapes see one component."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.backends.interface import Runner
from autotape.backends.pieces import in_pieces
from autotape.backends.xla import whole_graph
from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.ir.caches import UNBOUNDED, Cache
from autotape.ir.graph import Graph
from autotape.ir.spec import DeviceAxis
from autotape.parallel import collectives
from autotape.parallel.layout import Layout
from autotape.parallel.program import MappedProgram, run_on_host
from autotape.runtime.state import open_axes
from autotape.runtime.tensor import Tensor, can_be_computed, spec_of


class ParallelAxis(DeviceAxis):
    draws_differ = True  # If not, the devices are replicas of one run.

    def __init__(self, device: Any, devices: Sequence[Any]) -> None:
        self.device = device
        self.layout = Layout(devices)
        self.size = len(devices)
        self.spans_processes = len(self.layout.local_devices) < self.size
        # Never evicted: JAX does not free a dropped pmap's executable, so a second one would leak.
        self._programs: Cache[Runner] = Cache("parallel programs", UNBOUNDED)

    def sum(self, tensor: Tensor) -> Tensor:
        """Of a gradient. Inside a branch that some devices skip, `cond` sums it later."""
        return tensor if self in open_axes() else collectives.all_sum(tensor, self)

    def spread(self, tensor: Tensor) -> Tensor:
        return tensor if spec_of(tensor).across is self else collectives.replicate(tensor, self)

    def check_operand(self, name: str, tensor: Tensor) -> None:
        if spec_of(tensor).across not in (None, self):
            raise InvalidArgumentError(
                f"{name} got operands of two parallel devices. Move one with unpack and pack."
            )

    def unreadable(self) -> Exception:
        return UnimplementedError(
            "This tensor has one value on each device of a parallel device. Read them with the "
            "device's unpack, or combine them with all_sum, all_mean or all_gather."
        )

    def local_components(self) -> Sequence[int]:
        return self.layout.local_indices

    def component_index(self) -> Any:
        return self.layout.component_index()

    def describe(self, tensor: Tensor) -> str:
        if not can_be_computed(tensor):
            return "<no value>"
        components = self.layout.components(tensor._stored())
        values = (np.array2string(np.asarray(x), separator=", ") for x in components)
        pairs = zip(self.layout.names(), values, strict=True)
        return "{" + ", ".join(f'"{name}": {value}' for name, value in pairs) + "}"

    def program(self, graph: Graph) -> Runner:
        call, *others = graph.calls()
        if not others and call.op.run_on_host:
            return _directly(graph, functools.partial(run_on_host, self.layout, call))
        if not others and (mover := collectives.mover_for(call)):
            return _directly(graph, mover)
        if others and (starts := _around_host_ops(graph)):
            return in_pieces(graph, starts, _piece)
        known = self._programs.get(graph)
        return known or self._programs.put(graph, MappedProgram(graph, self.layout))


def _around_host_ops(graph: Graph) -> list[int]:
    """Where to cut so that they run alone, since a `pmap` keeps no order among its callbacks.

    A program that joins processes stays whole, so that the others learn of a host op's failure.
    """
    if any(call.effects.collectives for call in graph.calls()):
        return []
    acts = [(at, step[0].effects.acts) for at, step in enumerate(graph.steps) if step is not None]
    return [at for (_, before), (at, own) in itertools.pairwise(acts) if before or own]


def _piece(graph: Graph) -> Runner:
    call, *others = graph.calls()
    if not others and call.op.run_on_host and call.across is None:
        return _directly(graph, functools.partial(call.op.run_on_host, call))
    return whole_graph.prepare(graph)


def _directly(graph: Graph, run: Callable[[Sequence[Any]], list[Any]]) -> Runner:
    return lambda inputs, handover=None: graph.evaluate(inputs, lambda _, *values: run(values))
