"""How the interpreter runs one call: by the op's NumPy form, its jaxpr, or its compiled kernel."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.backends import costs
from autotape.backends.interpreter.batches import over_batches
from autotape.backends.interpreter.jaxprs import translated
from autotape.backends.xla.kernel_by_kernel import run_compiled
from autotape.ir.caches import IdentityTable
from autotape.ir.call import Call
from autotape.ir.settings import MAX_CALLS

_is_number = operator.attrgetter("host_scalar")


class Instruction:
    """`function` takes NumPy arrays of the inputs' dtypes, and gives a list if `multiple`."""

    __slots__ = (
        "function", "loss", "multiple", "in_place", "is_plain", "is_compiled", "numbers",
        "__weakref__",
    )  # fmt: skip

    def __init__(
        self,
        call: Call,
        function: Callable[..., Any],
        loss: float,
        in_place: bool = False,
        is_compiled: bool = False,
    ) -> None:
        self.function = function
        self.multiple = call.multiple
        self.in_place = in_place  # Whether it writes into its first argument, and returns that
        self.is_compiled = is_compiled
        # The positions of Python numbers in a step, with the dtypes to give them
        self.numbers: Sequence[tuple[int, np.dtype]] = ()
        if any(map(_is_number, call.inputs)):
            self.numbers = [(i, s.dtype) for i, s in enumerate(call.inputs, 1) if s.host_scalar]
        self.is_plain = 0 < len(call.inputs) < 3 and not (call.multiple or in_place or is_compiled)
        # The microseconds that a compiled program would save on it
        self.loss = loss if self.is_plain else loss + costs.GATHERING_OPERANDS

    def results(self, values: Sequence[Any]) -> Sequence[Any]:
        """Its outputs, with the arguments left as they are."""
        if self.in_place:
            values = [np.array(values[0], order="C"), *values[1:]]
        results = self.function(*values)
        return results if self.multiple else [results]


instructions: IdentityTable[Instruction] = IdentityTable("instructions", MAX_CALLS)


def instruction_for(call: Call) -> Instruction:
    return instructions.get(call) or instructions.put(call, _new_instruction(call))


def _new_instruction(call: Call) -> Instruction:
    form = call.op.form
    has_form = form.numpy is not None and call.jaxpr is None
    if has_form and not call.axes:
        loss = costs.of_numpy_calls(form.passes, call.inputs + call.outputs)
        return Instruction(call, form.numpy(call), loss, form.in_place)  # type: ignore[misc]
    with call.settings.applied():
        found = has_form and over_batches(call, instruction_for) or translated(call)
    if found:
        return Instruction(call, *found)
    loss = costs.KERNEL_CALL + costs.of_numpy_calls(1, call.inputs + call.outputs)
    return Instruction(call, _compiled(call), loss, is_compiled=True)


def _compiled(call: Call) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        results = list(map(np.asarray, run_compiled(call, list(map(np.asarray, values)))))
        return results if call.multiple else results[0]

    return function
