"""What each thread is doing: its execution mode, pending log, open trace and active recorders.

`local.state` is for `runtime/` alone. The other rooms use the functions at the end of this file.
"""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from autotape import core
from autotape.errors import InvalidArgumentError
from autotape.ir.call import Call
from autotape.ir.spec import Axis
from autotape.runtime.history import History
from autotape.runtime.log import Log
from autotape.runtime.observer import NO_SCOPE, Observer, Scope
from autotape.support.contexts import Context, context, overriding


def checked_mode(mode: str, source: str) -> str:
    if mode not in ("deferred", "compiled", "eager"):
        raise InvalidArgumentError(f'{source} is {mode!r}; use "deferred", "compiled" or "eager".')
    return mode


_DEFAULT_MODE = checked_mode(
    os.environ.get("AUTOTAPE_EXECUTION") or "deferred", "AUTOTAPE_EXECUTION"
)


class ThreadState(core.ThreadFields):
    __slots__ = ("mode", "general_calls", "entered_modes", "entered_observers")

    def __init__(self) -> None:
        self.log = Log()
        self.trace: Any = None
        self.open_axes: tuple[Axis, ...] = ()  # Of the `vmap`s that are running
        self.paused: tuple[Any, ...] = ()  # The recorders whose `stop_recording` is open
        self.observer: Observer | None = None
        self.earlier_values: dict[int, Any] = {}  # See `variable.read_as`.
        self.general_calls = 0  # Counts the ops that the core did not log by itself.
        # By context, in order of entry. Those of asyncio's tasks may be left in any order.
        self.entered_modes: dict[object, str] = {None: _DEFAULT_MODE}
        self.entered_observers: dict[object, Observer] = {}
        self.set_mode(_DEFAULT_MODE)
        self.set_recorders(())

    def set_mode(self, mode: str) -> None:
        """A public mode, or "interpreted", which never compiles a log."""
        self.mode, self.defers = mode, mode != "eager"
        if self.log.mode != mode:
            self.log.settings = None  # The next op then starts the log afresh.
            self.log.flush()

    def log_for(self, call: Call) -> Log:
        """The log, with room for this call, after running it if need be."""
        log = self.log
        if log.is_running:  # In another thread, or further up this one's stack
            history, log = log.history, Log()
            log.history, self.log = history, log
        if log.settings is not call.settings or log.wants_cut(call, bool(self.recorders)):
            log.flush()
            log.start(call.settings, self.mode)
        return log

    def add_recorder(self, recorder: Any) -> None:
        self.set_recorders((*self.recorders, recorder))

    def remove_recorder(self, recorder: Any) -> None:
        self.set_recorders(tuple([other for other in self.recorders if other is not recorder]))

    def switch_to(self, trace: Any, recorders: tuple[Any, ...]) -> None:
        self.trace = trace
        self.set_recorders(recorders)


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


local = core.hooks.local = _Local()


def active_recorders() -> tuple[Any, ...]:
    """From the outermost to the innermost."""
    return local.state.recorders


def highest_order() -> int:
    """Of a derivative that the open tapes and accumulators can take, if each takes one."""
    return sum(recorder.differentiates for recorder in active_recorders())


def recorders_elsewhere() -> list[Any]:
    """Those that are active in other threads."""
    return local.state.recorders_elsewhere()


def paused_recorders() -> tuple[Any, ...]:
    return local.state.paused


def current_trace() -> Any:
    return local.state.trace


def thread_observer() -> Any:
    return local.state.observer


def open_axes() -> tuple[Axis, ...]:
    return local.state.open_axes


def set_open_axes(axes: tuple[Axis, ...]) -> None:
    local.state.open_axes = axes


def op_clock() -> tuple[int, int]:
    """A value that differs once an op has been called, at no cost to the core."""
    state = local.state
    return state.general_calls, state.log.calls


def run_pending() -> Any:
    """Runs this thread's log. Gives its first `Failure`, if it had one."""
    return local.state.log.flush()


def thread_history() -> History:
    """This thread's, which begins now if it has none."""
    state = local.state
    if state.log.history is not None:
        state.log.history.is_recording()  # That ends it if its tapes have gone.
    if state.log.history is None:
        state.log.history = History(state)
    return state.log.history


def restart_log() -> None:
    """Runs this thread's log, and has the next op start it afresh."""
    log = local.state.log
    log.flush()
    log.settings = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=run_pending)  # The child might not be able to compile it.


def expect_program() -> None:
    """Says that this thread's log holds, or will get, a kernel for which it probably compiles."""
    if local.state.trace is None:
        local.state.log.expect_program()


def note_derivative() -> None:
    """Marks this thread's log as a whole training step's."""
    log = local.state.log
    if log.length:
        log.holds_derivative = log.ends_before_a_tape = True


def only_tapes_listen() -> bool:
    """Whether ops go to the log, and are told to nothing but tapes."""
    state = local.state
    return state.has_only_tapes and state.defers and not (state.trace or state.observer)


def ops_are_unseen() -> bool:
    """Whether several ops may be logged as one call: nothing needs to see them one by one."""
    state = local.state
    return not (state.recorders or state.observer) and state.mode != "eager"


@context
def recording_only(recorders: Sequence[Any]) -> Iterator[Any]:
    state = local.state
    yield functools.partial(state.set_recorders, state.recorders)
    state.set_recorders(tuple(recorders))


@context
def outside_transforms() -> Iterator[Any]:
    """For code that has nothing to do with the open tapes and trace, such as an import."""
    state = local.state
    yield functools.partial(state.switch_to, state.trace, state.recorders)
    state.switch_to(None, ())


@context
def in_kernel(watcher: Any) -> Iterator[Any]:
    """For a user's JAX code, whose ops are no part of the open trace or tapes."""
    state = local.state
    yield functools.partial(state.switch_to, state.trace, state.recorders)
    state.switch_to(None, (watcher,))


def observed_by(observer: Observer) -> Context:
    """For a thread's observer, to put another in its place for a while."""
    return overriding(local.state, observer=observer)


def unobserved() -> Scope:
    """For code whose values are stand-ins, or are masked before anyone sees them."""
    observer = local.state.observer
    return NO_SCOPE if observer is None else observer.looking_away()
