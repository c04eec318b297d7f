"""A kernel that failed, as a value, so that the rest of its graph can still run."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from autotape.errors import AutotapeError, InternalError, ResourceExhaustedError
from autotape.ir.call import Call

# XLA refuses the largest shapes before it tries to allocate them.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Number of elements in shape .* is too large")


class Failure:
    """Takes the place of a value that could not be computed."""

    def __init__(self, call: Call, cause: Exception) -> None:
        self._call = call
        self._is_users_own = call.op.run_on_host is not None
        self._cause = cause if self._is_users_own else cause.with_traceback(None)

    def error(self) -> Exception:
        if self._is_users_own or isinstance(self._cause, AutotapeError):
            return self._cause
        error: Exception
        if isinstance(self._cause, MemoryError) or _OUT_OF_MEMORY.search(str(self._cause)):
            error = ResourceExhaustedError(
                f"{self._call} ran out of memory making {list(self._call.outputs)}. Use smaller "
                f"tensors, or drop some that are alive. {self._cause}"
            )
        else:
            error = InternalError(
                f"The kernel of {self._call} failed: {self._cause}\nTensors that do not depend on "
                'it are valid. Under at.execution_mode("eager") it raises at the call.'
            )
        error.__cause__ = self._cause
        return error


def results_or_failures(
    call: Call, run: Callable[[Sequence[Any]], list[Any]], values: Sequence[Any]
) -> list[Any]:
    """`run(values)`, or a `Failure` for each output if that raises or an input is a failure."""
    for value in values:
        if type(value) is Failure:
            return [value] * len(call.outputs)
    try:
        return run(values)
    except Exception as error:
        return [Failure(call, error)] * len(call.outputs)
