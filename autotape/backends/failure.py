"""A kernel that failed, as a value, so that the rest of its graph can still run."""

import collections
import re
from collections.abc import Callable, Sequence
from typing import Any

from autotape.backends.compile_log import listed
from autotape.backends.xla.callbacks import claim_host_error
from autotape.errors import AutotapeError, InternalError, OutOfRangeError, ResourceExhaustedError
from autotape.ir.call import Call
from autotape.ir.graph import Graph

# XLA refuses the largest shapes before it tries to allocate them.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Number of elements in shape .* is too large")


class Failure:
    """Takes the place of a value that could not be computed."""

    def __init__(self, call: Call, cause: Exception) -> None:
        self.is_reported = False
        self._call = call
        of_host = claim_host_error(cause)
        self._is_users_own = call.op.run_on_host is not None or of_host is not None
        cause = cause if of_host is None else of_host
        self.cause = cause if self._is_users_own else cause.with_traceback(None)

    def error(self) -> Exception:
        self.is_reported = True
        if self._is_users_own or isinstance(self.cause, AutotapeError):
            return self.cause
        error: Exception
        if isinstance(self.cause, MemoryError) or _OUT_OF_MEMORY.search(str(self.cause)):
            error = ResourceExhaustedError(
                f"{self._call} ran out of memory making {list(self._call.outputs)}. Use smaller "
                f"tensors, or drop some that are alive. {self.cause}"
            )
        else:
            error = InternalError(
                f"The kernel of {self._call} failed: {self.cause}\nTensors that do not depend on "
                'it are valid. Under at.execution_mode("eager") it raises at the call.'
            )
        error.__cause__ = self.cause
        return error


def failure_of_program(graph: Graph, cause: Exception | None) -> Failure:
    """For a program that overwrote its inputs and failed, where no single op can be blamed."""
    names = collections.Counter(call.op.name for call in graph.calls())
    kind = ResourceExhaustedError if _OUT_OF_MEMORY.search(str(cause)) else InternalError
    error = (OutOfRangeError if type(cause) is OutOfRangeError else kind)(
        f"A program of {names.total()} ops ({listed(names)}) failed while it updated Variables in "
        f"place, so their values are lost. Assign to them again. {cause or ''}"
    )
    error.__cause__ = cause
    return Failure(next(graph.calls()), error)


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
        failure = Failure(call, error)
    return [passed_on(call, failure)] * len(call.outputs)


def passed_on(call: Call, failure: Failure) -> Failure:
    """Raises for a user's host op: its result may be unused, and later ones must not run."""
    if call.effects.acts:
        raise failure.error()
    return failure
