"""A graph compiled by XLA."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autotape.backends.forking import refuse_if_forked
from autotape.backends.interface import Runner
from autotape.backends.reuse import Handover
from autotape.backends.xla.cpu_tuning import jit_for_cpu
from autotape.backends.xla.host_arrays import as_argument
from autotape.ir.graph import Graph
from autotape.ir.spec import Spec
from autotape.ir.weak_types import typed_as

# Overwriting inputs takes a second compilation, which a short run should not pay for.
RUNS_BEFORE_REUSE = 20


def new_program(graph: Graph) -> Runner:
    refuse_if_forked()
    across = next((call.across for call in graph.calls() if call.across), None)
    program = Program(graph) if across is None else across.program(graph)
    if not any(call.settings.x64 for call in graph.calls()):
        return program

    def in_64_bits(inputs: Sequence[Any], handover: Handover | None = None) -> list[Any]:
        """Traced code may have turned x64 on for a while. Without it, JAX narrows arguments."""
        if jax.enable_x64.value:
            return program(inputs, handover)
        with jax.enable_x64(True):
            return program(inputs, handover)

    return in_64_bits


class Program:
    """Runs a flat graph whose steps all belong on one device, or on none in particular."""

    def __init__(self, graph: Graph) -> None:
        specs = self._specs = graph.input_specs()
        self._arrays = [number for number, spec in specs.items() if not spec.host_scalar]
        # A Python number costs 4 µs as an argument of its own, so each dtype shares one array.
        scalars: dict[Spec, list[int]] = {}
        for number, spec in specs.items():
            if spec.host_scalar:
                scalars.setdefault(spec, []).append(number)
        self._scalars = list(scalars.items())
        self._outputs = graph.outputs
        self._passes_inputs_on = any(slot < 0 for slot in graph.outputs)
        computed = graph._replace(outputs=tuple(slot for slot in graph.outputs if slot >= 0))

        self._device = next((call.device for call in graph.calls() if call.device), None)
        self._takes_placed_inputs = any(spec.device for spec in specs.values())
        self._unplaced = [
            position
            for position, slot in enumerate(computed.outputs)
            if self._device is not None and graph.result_spec(slot).device is None
        ]
        self._function = _as_function(computed, self._arrays, self._scalars)
        self._compiled = self._compile(self._function, computed)
        self._graph = graph
        self._stays_put = not (self._device or self._takes_placed_inputs or self._passes_inputs_on)
        self._stays_put &= not any(call.across for call in graph.calls())
        self._runs_with_spares = 0
        self._overwriting: tuple[tuple[int, ...], Any] = ((), None)

    def _compile(self, function: Any, graph: Graph, **jit_options: Any) -> Any:
        platform = self._device.platform if self._device else jax.default_backend()
        if platform == "cpu":
            return jit_for_cpu(function, graph, **jit_options)
        return jax.jit(function, **jit_options)

    def _arguments(self, inputs: Sequence[Any]) -> list[Any]:
        arguments = [inputs[number] for number in self._arrays]
        if np.ndarray in map(type, arguments):
            for position, number in enumerate(self._arrays):
                if type(arguments[position]) is np.ndarray:
                    arguments[position] = as_argument(arguments[position], self._specs[number])
        for spec, numbers in self._scalars:
            arguments.append(np.array([inputs[number] for number in numbers], spec.dtype))
        return arguments

    def __call__(self, inputs: Sequence[Any], handover: Handover | None = None) -> list[Any]:
        if handover is not None:
            return self._reusing(inputs, handover)
        arguments = self._arguments(inputs)
        if self._device is None:
            if self._takes_placed_inputs:
                arguments = jax.device_put(arguments, jax.local_devices()[0])
            results = self._compiled(*arguments)
        else:
            results = self._run_placed(arguments)
        if results:
            # A failure fails all outputs, and must be known before any is handed out.
            results[0].block_until_ready()
        if self._passes_inputs_on:
            computed = iter(results)
            return [next(computed) if slot >= 0 else inputs[~slot] for slot in self._outputs]
        return results

    def _reusing(self, inputs: Sequence[Any], handover: Handover) -> list[Any]:
        """A call that writes over the spare inputs, once the program has shown that it works."""
        arguments = self._arguments(inputs)
        spare = tuple(i for i, x in enumerate(arguments) if id(x) in handover.spare)
        positions, overwrite = self._overwriting
        if overwrite is not None and spare == positions:
            # No Python runs between the call and the append, so no interrupt loses the results.
            handover.results.extend(itertools.starmap(overwrite, [arguments]))
            results = handover.results[0]
            results[0].block_until_ready()
        else:
            self._runs_with_spares += bool(spare and self._stays_put)
            if spare and self._runs_with_spares == RUNS_BEFORE_REUSE:
                results = self._start_overwriting(spare, arguments) or self(inputs)
            else:
                results = self(inputs)
        handover.owns_results = self._stays_put
        return results

    def _start_overwriting(self, spare: tuple[int, ...], arguments: list[Any]) -> list[Any] | None:
        """The results of a run on copies, or None if this program must never overwrite.

        JAX runs Python around a jitted function's first call, and around every call of one that was
        compiled ahead of time. An interrupt there would lose both the old values and the new.
        """
        # A call to the host can fail on any run, and then the old values are needed.
        if "callback" in jax.jit(self._function).lower(*arguments).as_text():
            return None
        function = self._compile(self._function, self._graph, donate_argnums=spare)
        results = function(*(x.copy() if i in spare else x for i, x in enumerate(arguments)))
        results[0].block_until_ready()
        self._overwriting = spare, function
        return results

    def _run_placed(self, arguments: list[Any]) -> list[Any]:
        with jax.default_device(self._device):
            results = self._compiled(*jax.device_put(arguments, self._device))
            results = jax.device_put(results, self._device)
        for position in self._unplaced:
            if self._device != jax.local_devices()[0]:
                results[position] = jax.device_put(results[position], jax.local_devices()[0])
        return results


def _as_function(graph: Graph, arrays: list[int], scalars: list[tuple[Spec, list[int]]]) -> Any:
    def autotape_program(*arguments: Any) -> list[Any]:
        inputs: dict[int, Any] = dict(zip(arrays, arguments, strict=False))
        for (spec, numbers), packed in zip(scalars, arguments[len(arrays) :], strict=True):
            for position, number in enumerate(numbers):
                inputs[number] = typed_as(spec, jax.lax.index_in_dim(packed, position, 0, False))
        return graph.evaluate([inputs.get(number) for number in range(max(inputs, default=0) + 1)])

    return autotape_program
