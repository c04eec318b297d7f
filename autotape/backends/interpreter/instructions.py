"""How Python runs one call: by the op's NumPy form, its jaxpr, or its compiled kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.backends import costs
from autotape.backends.interpreter.batches import over_batches
from autotape.backends.interpreter.jaxprs import translated
from autotape.backends.xla.kernel_by_kernel import run_compiled
from autotape.ir.caches import Cache
from autotape.ir.call import Call
from autotape.ir.settings import MAX_CALLS
from autotape.support.jax_trace import outside_traces


class Instruction:
    """`function` takes NumPy arrays of the inputs' dtypes, and gives a list if `multiple`."""

    __slots__ = ("function", "saving", "multiple", "in_place", "is_compiled")

    def __init__(
        self,
        call: Call,
        function: Callable[..., Any],
        saving: float,
        in_place: bool = False,
        is_compiled: bool = False,
    ) -> None:
        self.function = function
        self.multiple = call.multiple
        self.in_place = in_place  # Whether it writes into its first argument, and returns that
        self.is_compiled = is_compiled
        self.saving = saving + costs.PYTHON_STEP  # The microseconds that a program would save on it

    def results(self, values: Sequence[Any]) -> Sequence[Any]:
        """Its outputs, with the arguments left as they are."""
        if self.in_place:
            values = [np.array(values[0], order="C"), *values[1:]]
        results = self.function(*values)
        return results if self.multiple else [results]


_instructions: Cache[Instruction] = Cache("instructions", MAX_CALLS)


def instruction_for(call: Call) -> Instruction:
    return _instructions.get(call) or _instructions.put(call, _new_instruction(call))


def _new_instruction(call: Call) -> Instruction:
    form = call.op.form
    has_form = form.numpy is not None and call.jaxpr is None
    if has_form and not call.axes:
        saving = costs.of_numpy_calls(form.passes, call)
        return Instruction(call, form.numpy(call), saving, form.in_place)  # type: ignore[misc]
    with call.settings.applied(), outside_traces():
        found = has_form and over_batches(call, instruction_for) or translated(call)
    if found:
        return Instruction(call, *found)
    saving = costs.KERNEL_CALL + costs.of_numpy_calls(1, call)
    return Instruction(call, _compiled(call), saving, is_compiled=True)


def _compiled(call: Call) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        with outside_traces():
            results = list(map(np.asarray, run_compiled(call, list(map(np.asarray, values)))))
        return results if call.multiple else results[0]

    return function
