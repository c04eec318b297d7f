"""The user's controls over execution."""

from collections.abc import Iterator
from typing import Any

from autotape import core
from autotape.backends.in_flight import wait_for_all
from autotape.backends.interface import counts
from autotape.backends.xla.whole_graph import programs
from autotape.runtime.observer import Observer
from autotape.runtime.state import checked_mode, local, run_pending
from autotape.support.contexts import Context, context


def execution_mode(mode: str) -> Context:
    """A context that sets how this thread's ops run.

    "deferred" logs them, interprets each log, and compiles those that repeat often enough to pay
    for it. "compiled" compiles every log at once. "eager" runs each op's JAX kernel at the call.
    """
    return in_mode(checked_mode(mode, "The execution mode"))


@context
def in_mode(mode: str) -> Iterator[Any]:
    state, entry = local.state, object()

    def undo() -> None:
        state.entered_modes.pop(entry, None)
        state.set_mode([*state.entered_modes.values()][-1])

    yield undo
    state.entered_modes[entry] = mode
    state.set_mode(mode)


@context
def observing(observer: Observer) -> Iterator[Any]:
    """A context in which this thread has an observer: this one, unless it has one already."""
    state, entry = local.state, object()
    state.log.flush()

    def undo() -> None:
        state.entered_observers.pop(entry, None)
        if state.observer is observer or not state.entered_observers:
            state.observer = next(iter(state.entered_observers.values()), None)

    yield undo
    state.entered_observers[entry] = observer
    state.observer = state.observer or observer


def sync() -> None:
    """Runs this thread's pending ops and waits for them. Raises if one of them fails."""
    failures = run_pending(), wait_for_all()
    for failure in filter(None, failures):
        raise failure.error()


class Stats(dict[str, int]):
    """Counters, readable as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def stats() -> Stats:
    """Counters of deferred execution.

    `compilations` and `program_runs` count whole programs, not single kernels, since the process
    began, and `interpreted_ops` the ops that NumPy ran, those of backward passes included.
    `cached_programs` is the cache's size, and `pending_ops` the length of this thread's log.
    `native` is 1 if the core was compiled when autotape was installed, and 0 if not.
    """
    return Stats(
        native=int(core.IS_NATIVE),
        compilations=counts["compilations"],
        program_runs=counts["program_runs"],
        interpreted_ops=counts["interpreted_ops"] + core.interpreted_ops(),
        cached_programs=len(programs),
        pending_ops=len(local.state.log.pending_calls()),
    )
