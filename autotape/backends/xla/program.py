"""A graph compiled by XLA."""

import contextvars
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autotape.backends import background, compile_log, costs
from autotape.backends.forking import refuse_if_forked
from autotape.backends.interface import Runner
from autotape.backends.platforms import platform_of
from autotape.backends.reuse import Handover
from autotape.backends.xla import placement, range_flag
from autotape.backends.xla.cpu_tuning import jit_for_cpu
from autotape.backends.xla.faithful import faithful
from autotape.backends.xla.host_arrays import as_argument
from autotape.backends.xla.meshes import Meshes, MeshProgram, is_on_mesh
from autotape.backends.xla.numbers import Numbers, PackedNumbers
from autotape.ir.graph import Graph
from autotape.ir.ranges import error_inside
from autotape.ir.settings import default_device, in_64_bits

# Overwriting inputs takes a second compilation, which a short run should not pay for.
RUNS_BEFORE_REUSE = 20
# Whether a program has ended when its call returns. Only `in_flight.py` turns this off.
waits = contextvars.ContextVar("waits", default=True)


def new_program(graph: Graph) -> Runner:
    refuse_if_forked()
    across = next((call.across for call in graph.calls() if call.across), None)
    program = Program(graph) if across is None else across.program(graph)
    if not any(call.settings.x64 for call in graph.calls()):
        return program
    # Traced code may have turned x64 on for a while. Without it, JAX narrows arguments.
    return lambda inputs, handover=None: in_64_bits(program, inputs, handover)


class Program:
    """Runs a flat graph whose steps all belong on one device, or on none in particular."""

    def __init__(self, graph: Graph) -> None:
        specs = self._specs = graph.input_specs()
        self._arrays = [number for number, spec in specs.items() if not spec.host_scalar]
        self._outputs = graph.outputs
        self._passes_inputs_on = any(slot < 0 for slot in graph.outputs)
        computed = graph._replace(outputs=tuple(slot for slot in graph.outputs if slot >= 0))

        self._is_parallel = any(call.across for call in graph.calls())
        devices = (call.device for call in graph.calls() if call.device and not self._is_parallel)
        self._device = next(devices, None)
        self._takes_placed_inputs = any(spec.device for spec in specs.values())
        self._unplaced = [
            position
            for position, slot in enumerate(computed.outputs)
            if self._device is not None and graph.result_spec(slot).device is None
        ]
        self._has_flag = range_flag.checks_range(computed)
        if self._has_flag:
            computed = range_flag.with_flag(computed)
        self._platform = platform_of(self._device)
        self._numbers = (PackedNumbers if self._platform.packs_numbers else Numbers)(specs)
        self._function = _as_function(computed, self._arrays, self._numbers)
        if (self._device or default_device()).platform == "cpu":
            self._function = faithful(self._function)
        self._compiled = self._compile(self._function, computed)
        self._graph = computed
        self._on_mesh: MeshProgram | None = None
        self._runs_with_spares = 0
        self._overwriting: tuple[tuple[int, ...], Any] = ((), None)
        self._flag_alone: Any = None  # A program for no more than the flag, if this one overwrites

    def _compile(self, function: Any, graph: Graph, on_mesh: bool = False, **options: Any) -> Any:
        if self._device:  # Otherwise one that uses no argument would run on the default device.
            options["out_shardings"] = jax.sharding.make_single_device_sharding(self._device)
        if (self._device or default_device()).platform != "cpu":
            return jax.jit(function, **options)
        may_inline = not (on_mesh or self._platform.runs_ahead)
        return jit_for_cpu(function, graph, may_inline, **options)

    def _arguments(self, inputs: Sequence[Any]) -> list[Any]:
        arguments = [inputs[number] for number in self._arrays]
        if np.ndarray in map(type, arguments):
            for position, number in enumerate(self._arrays):
                if type(arguments[position]) is np.ndarray:
                    arguments[position] = as_argument(arguments[position], self._specs[number])
        if self._numbers.count:
            arguments += self._numbers.arguments(inputs)
        return arguments

    def __call__(self, inputs: Sequence[Any], handover: Handover | None = None) -> list[Any]:
        arguments = self._arguments(inputs)
        if self._is_parallel:
            results, handover = self._compiled(*arguments), None
        elif Meshes.in_use and self._is_for_a_mesh(arguments):
            results, handover = self._mesh_program()(arguments), None
        else:
            if self._device or self._takes_placed_inputs or placement.homes:
                arguments = self._moved(arguments)
            if handover is not None and not self._passes_inputs_on:
                results = self._reusing(arguments, handover)
            else:
                results = self._compiled(*arguments)
            if self._unplaced:
                self._bring_home(results)
        if self._has_flag:
            self._heed(results.pop())
        elif results and waits.get():
            # A failure fails all outputs, and must be known before any is handed out.
            results[0].block_until_ready()
        if self._passes_inputs_on:
            computed = iter(results)
            return [next(computed) if slot >= 0 else inputs[~slot] for slot in self._outputs]
        if handover is not None:
            handover.owns_results = True
        return results

    def _heed(self, flag: Any) -> None:
        if not waits.get():
            range_flag.unread_flags.get().append(flag)
        elif range_flag.is_set(flag):
            names = {c.op.name: None for c in self._graph.calls() if c.effects.checks_range}
            raise error_inside(f"compiled code ({', '.join(names)})")

    def _is_for_a_mesh(self, arguments: list[Any]) -> bool:
        return not (self._device or self._takes_placed_inputs) and any(map(is_on_mesh, arguments))

    def _mesh_program(self) -> MeshProgram:
        if self._on_mesh is None:
            compiled = self._compile(self._function, self._graph, on_mesh=True)
            self._on_mesh = MeshProgram(compiled, self._graph, self._arrays)
        return self._on_mesh

    def _moved(self, arguments: list[Any]) -> list[Any]:
        """JAX runs a program where its arguments are committed."""
        if self._device or self._takes_placed_inputs:
            return placement.committed(arguments, self._device or placement.home())
        return placement.without_strays(arguments)

    def _bring_home(self, results: list[Any]) -> None:
        for position in self._unplaced:
            (results[position],) = placement.committed([results[position]], placement.home())

    def _reusing(self, arguments: list[Any], handover: Handover) -> list[Any]:
        """A call that writes over the spare inputs, once the program has shown that it works."""
        spare = tuple(i for i, x in enumerate(arguments) if id(x) in handover.spare)
        positions, overwrite = self._overwriting
        results = None
        if overwrite is not None and spare == positions:
            if self._has_flag and waits.get():  # The old values must survive a bad index.
                self._heed(*self._flag_alone(*arguments))
            # No Python runs between the call and the append, so no interrupt loses the results.
            handover.results.extend(itertools.starmap(overwrite, [arguments]))
            results = handover.results[0]
        elif spare:
            self._runs_with_spares += 1
            if self._runs_with_spares == RUNS_BEFORE_REUSE:
                if compile_log.is_on():
                    compile_log.report(
                        f"Compiling a program of {len(list(self._graph.calls()))} ops again",
                        f"after {RUNS_BEFORE_REUSE} runs, it will update Variables in place",
                    )
                copies = [x.copy() if i in spare else x for i, x in enumerate(arguments)]
                start = functools.partial(self._start_overwriting, spare, copies, waits.get())
                if costs.of_compiling(self._graph) < background.MIN_PRICE:
                    results = start()
                else:  # Overwriting changes no result, so it may begin at any run.
                    background.start(lambda: bool(start()))
        return results or self._compiled(*arguments)

    def _start_overwriting(
        self, spare: tuple[int, ...], arguments: list[Any], is_awaited: bool
    ) -> list[Any] | None:
        """The results of a run on these copies, or None if this program must never overwrite.

        JAX runs Python around a jitted function's first call, and around every call of one that was
        compiled ahead of time. An interrupt there would lose both the old values and the new.
        """
        # A call to the host can fail on any run, and then the old values are needed.
        if "callback" in jax.jit(self._function).lower(*arguments).as_text():
            return None
        if self._has_flag:
            numbers = {self._arrays[position] for position in spare}
            if is_awaited and range_flag.flag_depends_on(self._graph, numbers):
                return None  # Finding the flag first would repeat much of the program.
            whole = self._function
            self._flag_alone = jax.jit(lambda *arguments: whole(*arguments)[-1:])
        function = self._compile(self._function, self._graph, donate_argnums=spare)
        results = function(*arguments)
        results[0].block_until_ready()
        self._overwriting = spare, function
        return results


def _as_function(graph: Graph, arrays: list[int], numbers: Numbers) -> Any:
    evaluate = range_flag.evaluate_with_flag if range_flag.checks_range(graph) else Graph.evaluate

    def autotape_program(*arguments: Any) -> list[Any]:
        inputs: dict[int, Any] = dict(zip(arrays, arguments, strict=False))
        inputs |= numbers.inputs(arguments[len(arrays) :])
        return evaluate(graph, [inputs.get(number) for number in range(max(inputs, default=0) + 1)])

    return autotape_program
