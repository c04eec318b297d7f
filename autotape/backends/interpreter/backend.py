"""The backend that runs a graph in the core's loop, on NumPy, with nothing to compile.

A step with no native kernel comes back here, to be run by its `Instruction`.
"""

import collections
import contextvars
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape import core
from autotape.backends import costs
from autotape.backends.failure import Failure, passed_on, results_or_failures
from autotape.backends.interface import counts
from autotape.backends.interpreter.fusion import NUMPY_OPS
from autotape.backends.interpreter.instructions import instruction_for
from autotape.backends.reuse import Handover, unshared
from autotape.backends.xla.kernel_by_kernel import run_compiled
from autotape.errors import InternalError, OutOfRangeError
from autotape.ir.caches import Cache
from autotape.ir.call import Call
from autotape.ir.graph import Composite, Graph
from autotape.ir.spec import Spec
from autotape.support.jax_trace import outside_traces
from autotape.support.machine import thread_count

_of_composites: Cache["Code"] = Cache("interpreted composite calls", 400_000)  # In steps

# NumPy keeps its error state in a context variable. This is several times as quick as `errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


class Code:
    """A graph's runner. Unlike other backends, it takes composite calls as they are."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.steps = 0  # With those inside composite calls
        self.saving = 0.0  # The microseconds that its steps would take less in a program
        self.compiled_calls: set[Call] = set()  # That only a compiled kernel can run
        self.is_placed = False  # If so, it cannot run here.
        for call, count in collections.Counter(graph.calls()).items():
            if call.is_placed:
                self.is_placed = True
            else:
                self._count(call, count)

    def _count(self, call: Call, count: int) -> None:
        if type(call) is Composite:
            inner = code_of(call)
            steps, saving = inner.steps, inner.saving
            self.compiled_calls |= inner.compiled_calls
        elif core.has_kernel(call):
            steps, saving = 1, core.saving(call) + costs.NATIVE_STEP
        else:
            instruction = instruction_for(call)
            steps, saving = 1, instruction.saving
            if instruction.is_compiled:
                self.compiled_calls.add(call)
        self.steps += count * steps
        self.saving += count * saving

    @functools.cached_property
    def _inputs(self) -> int:
        numbers = [*self.graph.input_specs(), *(~slot for slot in self.graph.outputs)]
        return max(0, max(numbers, default=-1) + 1)

    @functools.cached_property
    def saving_per_run(self) -> float:
        return self.saving - costs.of_calling_a_program(self._inputs + len(self.graph.outputs))

    @functools.cached_property
    def _template(self) -> core.Template:
        # The core skips what no output needs, and a user's host op must run in any case.
        steps = self.graph.steps
        acting = [at for at, step in enumerate(steps) if step and step[0].effects.acts]
        return core.Template(steps, (*self.graph.outputs, *acting), self._inputs)

    def __call__(self, inputs: Sequence[Any], handover: Handover | None = None) -> list[Any]:
        """What could not be computed is a `Failure`."""
        return self._template.run(inputs)[: len(self.graph.outputs)]

    def consuming(self, inputs: list[Any]) -> list[Any]:
        """Empties the list, so that an input can be overwritten. None may be an output."""
        return self._template.run(inputs, True)[: len(self.graph.outputs)]


def prepare(graph: Graph) -> Code:
    return Code(graph)


def code_of(call: Composite) -> Code:
    code = _of_composites.get(call)
    if code is None:
        code = Code(call.graph)
        _of_composites.put(call, code, code.steps + 100)
    return code


def _saving_of(call: Call) -> float:
    """Infinite for a call that the policy must see, since XLA has to run it in any case."""
    if call.is_placed:
        return math.inf
    if type(call) is Composite:
        code = code_of(call)
        return math.inf if code.compiled_calls else code.saving
    instruction = instruction_for(call)
    return math.inf if instruction.is_compiled else instruction.saving


def _run_form(call: Call, arguments: list[Any], may_overwrite: bool) -> Any:
    """The call's result, a sequence of them if it has several, or a `Failure`."""
    if type(call) is Composite:
        return code_of(call)(arguments)
    if call.op in NUMPY_OPS:  # A part of an instruction, which has seen to the settings
        try:
            return call.op.kernel(*arguments, **call.attrs)
        except Exception as error:
            return Failure(call, error)
    return call.settings.run(_QUIET.copy().run, _run_instruction, call, arguments, may_overwrite)


def _run_instruction(call: Call, arguments: list[Any], may_overwrite: bool) -> Any:
    instruction = instruction_for(call)
    try:
        if instruction.in_place and not may_overwrite:
            result = instruction.function(np.array(arguments[0], order="C"), *arguments[1:])
        else:
            result = instruction.function(*arguments)
        counts["interpreted_ops"] += not instruction.is_compiled
        return result
    except Exception as error:
        if instruction.is_compiled or may_overwrite or type(error) is OutOfRangeError:
            return passed_on(call, Failure(call, error))
    # A form may raise on unusual values. The kernel then gives the result, or the error.
    counts["careful_runs"] += 1
    with outside_traces():
        run = functools.partial(run_compiled, call)
        results = results_or_failures(call, run, list(map(np.asarray, arguments)))
    return results if call.multiple else results[0]


def _to_host(value: Any, spec: Spec) -> np.ndarray:
    unshared.pop(id(value), None)  # NumPy's view of a JAX array may outlive this step.
    if isinstance(value, float | complex):
        return _QUIET.copy().run(np.asarray, value, spec.dtype)
    return np.asarray(value, spec.dtype if spec.host_scalar or isinstance(value, int) else None)


def _lost_value(call: Call) -> Failure:
    cause = InternalError(
        f"{call} was interrupted while it wrote over its operand, so its result is lost. Compute "
        "it again."
    )
    return Failure(call, cause)


core.set_threads(thread_count())
core.hooks.failure_type, core.hooks.lost_value = Failure, _lost_value
core.hooks.run_form, core.hooks.to_host, core.hooks.saving_of = _run_form, _to_host, _saving_of
