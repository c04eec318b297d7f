"""Finds the tensors and Variables that a user's JAX code closes over, which tracing freezes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.runtime.op import Attrs, Op
from autotape.runtime.spec import Spec
from autotape.runtime.state import Recorder, local
from autotape.runtime.tensor import Tensor


class ClosureWatcher(Recorder):
    """Reports each Variable that is read, and each tensor used that JAX is not tracing."""

    def __init__(self, report: Callable[[Any], None]) -> None:
        self._report = report

    def note_export(self, operand: Any) -> None:
        if not isinstance(operand, Tensor) or not (
            operand._spec.host_scalar or isinstance(operand._value, jax.core.Tracer)
        ):
            self._report(operand)

    def check_jax_trace(self, operands: Sequence[Any]) -> None:
        for operand in operands:
            self.note_export(operand)

    def read_variable(self, variable: Any, value: Tensor) -> None:
        self._report(variable)

    def record(self, call: Any, inputs: Sequence[Tensor], outputs: Any) -> None:
        self.check_jax_trace(inputs)

    def record_function(self, plan: Any, inputs: Any, outputs: Any, saved: Any) -> None:
        self.check_jax_trace(inputs)


class UserOp(Op):
    """An op from `define_op`. Its calls are cached, so its kernel may close over no operand."""

    def infer(self, specs: Sequence[Spec], attrs: Attrs) -> Spec | tuple[Spec, ...]:
        with local.state.in_kernel(ClosureWatcher(self._refuse)):
            return super().infer(specs, attrs)

    def _refuse(self, operand: Any) -> None:
        label = f"a tensor {operand._spec}" if isinstance(operand, Tensor) else operand._label()
        raise InvalidArgumentError(
            f"The kernel of {self.name} uses {label} that is not among its arguments, so it would "
            "keep its present value and get no gradient. Pass it as a positional argument. For a "
            "constant, use a NumPy or JAX array."
        )
