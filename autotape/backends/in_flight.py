"""Runs that were started and not waited for, so that Python can record the next step meanwhile.

XLA reports a failure when a result is awaited, and does not say which op it was. So a run keeps its
inputs until it has ended. If it failed, it is repeated kernel by kernel, and what that gives takes
the place of its results: a `Failure` that names the op, or a value that did not depend on that op.
"""

import collections
import contextvars
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.backends.failure import Failure, failure_of_program
from autotape.backends.xla import kernel_by_kernel
from autotape.backends.xla.program import waits
from autotape.backends.xla.range_flag import is_set, unread_flags
from autotape.ir.graph import Graph
from autotape.ir.ranges import error_inside
from autotape.ir.settings import current_settings
from autotape.support.jax_trace import outside_traces

# For each thread. Its latest run is never waited for, and does not count towards the bytes.
MAX_RUNS = 8
MAX_KEPT_BYTES = 256 * 2**20

# By id: each result whose run has not been seen to succeed, with that run and its place in it
unconfirmed: dict[int, tuple[weakref.ref, "_Run", int]] = {}

Start = Callable[[Sequence[Any]], list[Any]]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.runs: collections.deque[_Run] = collections.deque()


_thread = _Thread()


def can_run_ahead(graph: Graph) -> bool:
    """Checks and host ops raise at their call, and a parallel device runs one program at a time."""
    return not any(c.across or c.effects.has_checks or c.effects.calls_host for c in graph.calls())


def run_ahead(graph: Graph, inputs: Sequence[Any], start: Start) -> list[Any]:
    """`start(inputs)`, whose programs may still be running when this returns."""
    inputs = [_if_known(x) for x in inputs]
    if Failure in map(type, inputs):
        return run_and_wait(graph, inputs, start)
    flags: list[Any] = []
    results = contextvars.copy_context().run(_without_waiting, start, inputs, flags)
    for result in results:
        if type(result) is Failure:  # The kernel that raised may only have met an earlier failure.
            return _repeated(graph, [outcome(x) for x in inputs], result.cause)
    runs = _thread.runs
    runs.append(_Run(graph, inputs, results, flags))
    while len(runs) > 1 and (
        len(runs) > MAX_RUNS
        or sum(run.kept_bytes for run in runs) - runs[-1].kept_bytes > MAX_KEPT_BYTES
        or runs[0].has_ended()
    ):
        runs[0].settle()
        if runs.popleft().replacements:  # Every later run would take the failure on, unseen.
            _settle_all()
            return [_if_known(result) for result in results]
    return results


def run_and_wait(graph: Graph, inputs: Sequence[Any], start: Start) -> list[Any]:
    """`start(inputs)`, once the runs that they come from have ended."""
    inputs = [outcome(x) for x in inputs]
    if Failure in map(type, inputs):
        return kernel_by_kernel.prepare(graph.flattened())(inputs)
    return start(inputs)


def _without_waiting(start: Start, inputs: Sequence[Any], flags: list[Any]) -> list[Any]:
    waits.set(False)
    unread_flags.set(flags)
    return start(inputs)


def outcome(value: Any) -> Any:
    """Waits for a value's run. Gives the value, or what takes its place if the run failed."""
    if (known := unconfirmed.get(id(value))) is not None:
        known[1].settle()
    return _if_known(value)


def confirmed(value: Any) -> Any:
    """`outcome`, which raises if that is a failure."""
    value = outcome(value)
    if type(value) is Failure:
        raise value.error()
    return value


def _if_known(value: Any) -> Any:
    known = unconfirmed.get(id(value))
    return value if known is None else known[1].replacements.get(known[2], value)


def wait_for_all() -> Failure | None:
    """Waits for this thread's runs. Gives a failure of a live result that nothing has raised."""
    _settle_all()
    for _, run, position in unconfirmed.copy().values():
        result = run.replacements.get(position)
        if type(result) is Failure and not result.is_reported:
            if run.thread == threading.get_ident():
                return result
    return None


def _settle_all() -> None:
    runs = _thread.runs
    while runs:
        runs[0].settle()
        runs.popleft()


class _Run:
    def __init__(
        self, graph: Graph, inputs: list[Any], results: list[Any], flags: list[Any]
    ) -> None:
        self._flags = flags  # Of its programs that check indices
        self.thread = threading.get_ident()
        self.kept_bytes = sum(getattr(x, "nbytes", 0) for x in inputs)
        self.replacements: dict[int, Any] = {}  # For its results by position, once it has failed
        self._graph, self._settings = graph, current_settings()
        self._inputs: list[Any] | None = inputs  # None once it is settled
        self._results: dict[int, weakref.ref] = {}
        passed_on = set(map(id, inputs))
        for position, result in enumerate(results):
            if id(result) not in passed_on and isinstance(result, jax.Array):
                self._watch(position, result)

    def _watch(self, position: int, result: Any) -> None:
        key = id(result)
        self._results[position] = weakref.ref(result, lambda _: unconfirmed.pop(key, None))
        unconfirmed[key] = self._results[position], self, position

    def _live_results(self) -> dict[int, Any]:
        return {at: x for at, ref in self._results.items() if (x := ref()) is not None}

    def has_ended(self) -> bool:
        if self._inputs is None:
            return True
        # A result that a later run has overwritten cannot be asked. That run fails if this one did.
        try:
            return all(x.is_deleted() or x.is_ready() for x in self._live_results().values())
        except RuntimeError:
            return True

    def settle(self) -> None:
        """Waits for it. It takes no lock: after an interrupt, or in two threads, it runs twice."""
        inputs = self._inputs
        if inputs is None:
            return
        sound, results = [outcome(x) for x in inputs], self._live_results()
        error = _error_of([*results.values(), *self._flags])
        if error is None and any(map(is_set, self._flags)):
            error = error_inside("compiled code")
        if results and (error or any(x is not y for x, y in zip(inputs, sound, strict=True))):
            with self._settings.applied(), outside_traces():
                repeated = _repeated(self._graph, sound, error)
            self.replacements = {position: repeated[position] for position in results}
        elif not self.replacements:
            for result in results.values():
                unconfirmed.pop(id(result), None)
        self._inputs, self.kept_bytes = None, 0


def _error_of(arrays: Any) -> Exception | None:
    for array in arrays:
        try:
            array.block_until_ready()
        except Exception as error:
            if not array.is_deleted():
                return error.with_traceback(None)
    return None


def _repeated(graph: Graph, inputs: list[Any], error: Exception | None) -> list[Any]:
    """The outputs of a graph whose run failed, from a second run that waits for each kernel."""
    flat = graph.flattened()
    lost = [isinstance(x, jax.Array) and x.is_deleted() for x in inputs]
    if not any(lost):
        return kernel_by_kernel.prepare(flat)(inputs)
    # It had overwritten inputs. On zeros the op at fault may fail again, but no value is right.
    inputs = [np.zeros(x.shape, x.dtype) if lost[i] else x for i, x in enumerate(inputs)]
    failures = [x for x in kernel_by_kernel.prepare(flat)(inputs) if type(x) is Failure]
    return [failures[0] if failures else failure_of_program(flat, error)] * len(flat.outputs)
