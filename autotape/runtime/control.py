"""The user's controls over execution."""

import functools
from collections.abc import Iterator
from typing import Any

from autotape.runtime import executor
from autotape.runtime.contexts import Context, context
from autotape.runtime.state import ThreadState, checked_mode, local


def execution_mode(mode: str) -> Context:
    """A context in which this thread's ops are "deferred" (logged) or "eager" (run at once)."""
    return _in_mode(checked_mode(mode, "The execution mode"))


@context
def _in_mode(mode: str) -> Iterator[Any]:
    state = local.state
    yield functools.partial(_switch, state, state.mode)
    _switch(state, mode)


def _switch(state: ThreadState, mode: str) -> None:
    state.mode = mode
    if mode == "eager":
        state.log.flush()


def sync() -> None:
    """Runs this thread's pending ops and waits for them. Raises if one of them fails."""
    failure = local.state.log.flush()
    if failure is not None:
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
    began. `cached_programs` is the cache's size, and `pending_ops` the length of this thread's log.
    """
    return Stats(
        compilations=executor.counts["compilations"],
        program_runs=executor.counts["program_runs"],
        cached_programs=len(executor.programs),
        pending_ops=sum(step is not None for step in local.state.log.steps),
    )
