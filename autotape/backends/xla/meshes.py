"""Runs a program on arrays that are sharded over a mesh.

As under `jax.jit`, a sharding belongs to a value and not to its spec, and XLA lays out the results.
On a mesh with explicit axes, which `jax.make_mesh` gives, JAX would ask each kernel to do that. So
the program sees the same buffers on a mesh with automatic axes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from autotape.backends.xla import placement
from autotape.errors import InvalidArgumentError
from autotape.ir.graph import Graph


class Meshes:
    in_use = False  # Until a tensor is made of such an array, nothing looks for one.


def is_on_mesh(value: Any) -> bool:
    return (
        isinstance(value, jax.Array)
        and not isinstance(value, jax.core.Tracer)
        and isinstance(value.sharding, NamedSharding)
    )


def reads_mesh(graph: Graph, inputs: Sequence[Any]) -> bool:
    """A parallel device's components do not count."""
    numbers = [number for number, value in enumerate(inputs) if is_on_mesh(value)]
    specs = graph.input_specs() if numbers else {}
    return any(n in specs and not (specs[n].across or specs[n].device) for n in numbers)


def automatic(mesh: Any) -> Mesh:
    """The same devices, with axes that are not part of an array's type."""
    return Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def padded_on_mesh(array: Any, rows: int) -> Any:
    """With zeros added to its first axis."""
    mesh = automatic(array.sharding.mesh)
    widths = [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1)
    with jax.set_mesh(mesh):
        padded = jax.numpy.pad(_on(mesh, array), widths)
    return _on(array.sharding.mesh, padded)


class MeshProgram:
    """Takes the arguments of a `Program`, of which the first are the graph's inputs `numbers`."""

    def __init__(self, compiled: Callable[..., list[Any]], graph: Graph, numbers: list[int]):
        self._compiled, self._graph, self._numbers = compiled, graph, numbers
        self._reached: dict[tuple[int, ...], list[bool]] = {}

    def __call__(self, arguments: list[Any]) -> list[Any]:
        sharded = tuple(position for position, x in enumerate(arguments) if is_on_mesh(x))
        first = arguments[sharded[0]].sharding
        for position in sharded:
            if arguments[position].sharding.mesh != first.mesh:
                raise InvalidArgumentError(
                    f"One op got arrays on {first.mesh} and on {arguments[position].sharding.mesh}"
                    ". Move them to one mesh with jax.device_put."
                )
        mesh, arguments = automatic(first.mesh), list(arguments)
        for position, x in enumerate(arguments):
            if position in sharded:
                arguments[position] = _on(mesh, x)
            elif placement.is_committed(x):
                arguments[position] = jax.device_put(x, NamedSharding(mesh, PartitionSpec()))
        with jax.set_mesh(mesh):
            results = self._compiled(*arguments)
        # A result that only shares the program with sharded arrays does not belong on their mesh.
        return [
            _on(first.mesh, y) if is_reached else placement.committed([y], placement.home())[0]
            for y, is_reached in zip(results, self._reached_from(sharded), strict=True)
        ]

    def _reached_from(self, positions: tuple[int, ...]) -> list[bool]:
        """For each output, whether it depends on one of these arguments."""
        if positions not in self._reached:
            sources = {self._numbers[position] for position in positions}
            inputs = [number in sources for number in range(max(self._graph.input_specs()) + 1)]
            self._reached[positions] = self._graph.evaluate(
                inputs, lambda call, *operands: [any(operands)] * len(call.outputs)
            )
        return self._reached[positions]


def _on(mesh: Any, array: Any) -> Any:
    sharding = array.sharding
    if not isinstance(sharding, NamedSharding):  # XLA chose a layout that the axes cannot describe.
        return jax.device_put(array, NamedSharding(mesh, PartitionSpec()))
    return array if sharding.mesh == mesh else jax.device_put(array, sharding.update(mesh=mesh))
