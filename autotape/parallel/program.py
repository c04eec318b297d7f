"""Runs a graph on all the devices of a parallel device."""

import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

from autotape.backends.xla import placement
from autotape.backends.xla.program import Program
from autotape.errors import UnimplementedError
from autotape.ir.call import Call
from autotape.ir.graph import Graph
from autotape.ir.weak_types import typed_as
from autotape.parallel import cluster
from autotape.parallel.layout import AXIS_NAME, Layout
from autotape.runtime.host_op import callback_guard
from autotape.support.jax_trace import current_jax_trace

# Devices that were given two programs in different orders would wait for each other for ever.
_one_at_a_time = threading.RLock()
_callback_failures: list[tuple[int, str, Exception]] = []  # Of the program that is running


class MappedProgram(Program):
    """One `jax.pmap`, over this process's devices alone unless the graph holds a collective."""

    def __init__(self, graph: Graph, layout: Layout) -> None:
        self._layout = layout
        self._joins_processes = any(call.effects.collectives for call in graph.calls())
        refuse_plain_host_ops(list(graph.calls()), layout)
        super().__init__(graph)

    def _compile(self, function: Any, graph: Graph, on_mesh: bool = False, **_: Any) -> Any:
        layout, specs = self._layout, graph.input_specs()
        inputs = [specs[number] for number in self._arrays]
        outputs = [graph.result_spec(slot) for slot in graph.outputs]
        is_parallel = [spec.across is not None for spec in inputs] + [False] * self._numbers.count

        def autotape_parallel_program(_: Any, *arguments: Any) -> tuple[Any, ...]:
            token = callback_guard.set(functools.partial(_guarded_callback, layout, []))
            try:
                arrays = map(typed_as, inputs, arguments)  # Moving an array loses its weak type.
                return tuple(function(*arrays, *arguments[len(inputs) :]))
            finally:
                callback_guard.reset(token)

        mapped = jax.pmap(
            autotape_parallel_program,
            AXIS_NAME,
            in_axes=(0, *(0 if parallel else None for parallel in is_parallel)),
            out_axes=tuple(None if spec.across is None else 0 for spec in outputs),
            devices=layout.devices if self._joins_processes else layout.local_devices,
        )
        # pmap needs one mapped argument.
        anchor = layout.rows(np.zeros(len(layout.devices), np.int32))
        signature = _signature(graph) if self._joins_processes else None
        may_fail = any(call.effects.calls_host for call in graph.calls())

        def finished(results: Any) -> Any:
            jax.block_until_ready(results)
            if may_fail:
                jax.effects_barrier()  # No result may depend on a host op.
                _raise_lowest(_callback_failures)
            return results

        def run(*arguments: Any) -> list[Any]:
            pairs = zip(arguments, is_parallel, strict=True)
            placed = [x if parallel else layout.repeated(x) for x, parallel in pairs]
            with _one_at_a_time:
                _callback_failures.clear()
                if signature is None:
                    results = finished(mapped(anchor, *placed))
                else:
                    with cluster.collective(*signature, confirm=may_fail):
                        results = finished(mapped(anchor, *placed))
            return [
                result if spec.across else layout.plain(result, spec.device or placement.home())
                for result, spec in zip(results, outputs, strict=True)
            ]

        return run


def refuse_plain_host_ops(calls: Sequence[Call], layout: Layout) -> None:
    """For calls that run as one program on every device."""
    for call in calls if len(layout.local_devices) > 1 else ():
        if call.effects.acts and call.across is None:
            raise UnimplementedError(
                f"{call.op.name} calls a host op on plain tensors inside a parallel program, where "
                "every device would repeat the call. Call it outside the traced code, or "
                "replicate its operands to have one call for each device."
            )


def _signature(graph: Graph) -> tuple[bytes, str]:
    """What must be equal in every process that runs the graph, and a summary for people."""

    def described(call: Call) -> str:
        plain = {k: v for k, v in call.attrs.items() if k != "across" and call.op.traits.collective}
        return f"{call}{plain or ''}"

    steps = [
        (described(s[0]), s[0].effects.calls_host, s[1:]) for s in graph.steps if s is not None
    ]
    joining = [call for call in graph.calls() if call.effects.collectives]
    devices = [device.id for device in joining[0].across.layout.devices]  # type: ignore[union-attr]
    inner = [described(call) for outer in joining for call in outer.effects.collectives]
    digest = hashlib.sha256(repr((steps, devices, inner)).encode()).digest()
    summary = ", ".join(inner)
    return digest, summary if len(steps) == 1 else f"a program of {len(steps)} ops with {summary}"


def _guarded_callback(
    layout: Layout,
    latest: list[tuple[Any, Any]],
    function: Callable[..., Any],
    results: Any,
    *arrays: Any,
    acts: bool,
) -> Any:
    """A callback that raised would leave the other devices waiting at the next collective.

    One that `acts` passes the device's index on, and the next waits for that. `latest` has those
    indices, each with the JAX trace in which it can be used.
    """

    def guarded(index: Any, *values: Any) -> Any:
        try:
            if not (acts and any(failure[0] == index for failure in _callback_failures)):
                return index, function(*values)
        except Exception as error:
            name = layout.names()[layout.local_indices.index(int(index))]
            _callback_failures.append((int(index), name, error))
        return index, [np.zeros(result.shape, result.dtype) for result in results]

    trace, index = current_jax_trace(), layout.component_index()
    shapes = jax.ShapeDtypeStruct((), np.int32), results
    if not acts:
        index = index.astype(np.int32)
        return jax.pure_callback(guarded, shapes, index, *arrays, vmap_method="sequential")[1]
    index = next((x for place, x in reversed(latest) if place == trace), index.astype(np.int32))
    index, values = io_callback(guarded, shapes, index, *arrays)
    latest.append((trace, index))
    return values


def run_on_host(layout: Layout, call: Call, values: Sequence[Any]) -> list[Any]:
    """Runs a host op on every local component, even if one fails."""
    inputs, outputs = (
        tuple(spec.replace(axes=spec.axes[1:]) if spec.across else spec for spec in specs)
        for specs in (call.inputs, call.outputs)
    )
    single = Call(
        call.op, call.attrs, inputs, outputs, call.multiple, call.settings, None, call.axes[1:]
    )
    count = len(layout.local_devices)
    columns = [
        layout.components(value) if spec.across else [value] * count
        for value, spec in zip(values, call.inputs, strict=True)
    ]
    results, failures = [], []
    for index, name, *operands in zip(layout.local_indices, layout.names(), *columns, strict=True):
        try:
            results.append(call.op.run_on_host(single, operands))  # type: ignore[misc]
        except Exception as error:
            failures.append((index, name, error))
    _raise_lowest(failures)
    return [layout.stacked(components) for components in zip(*results, strict=True)]


def _raise_lowest(failures: Sequence[tuple[int, str, Exception]]) -> None:
    """Raises the failure of the lowest-numbered component, with its own type and traceback."""
    if not failures:
        return
    index, name, error = min(failures, key=lambda failure: failure[0])
    place = f"(in component {index} of a parallel device, on {name})"
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0].removesuffix(f' {place}')} {place}",)
    else:
        error.add_note(place)
    raise error
