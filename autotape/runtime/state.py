"""What each thread is doing: its execution mode, pending log, open trace and active recorders.

`local.state` is for `runtime/` alone. The other rooms use the functions at the end of this file.
"""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.ir.spec import Axis
from autotape.runtime.observer import NO_SCOPE, Observer, Scope
from autotape.support.contexts import Context, context, overriding


class _NoLog:
    """Stands in while no log is open. Its settings match none, so an op call opens a new one."""

    flag_values = x64 = mode = None
    steps = ()
    ends_before_a_tape = False

    def flush(self) -> None:
        pass

    def abandon(self) -> None:
        pass


NO_LOG: Any = _NoLog()


def checked_mode(mode: str, source: str) -> str:
    if mode not in ("deferred", "compiled", "eager"):
        raise InvalidArgumentError(f'{source} is {mode!r}; use "deferred", "compiled" or "eager".')
    return mode


_DEFAULT_MODE = checked_mode(
    os.environ.get("AUTOTAPE_EXECUTION") or "deferred", "AUTOTAPE_EXECUTION"
)


class ThreadState:
    __slots__ = (
        "mode", "log", "trace", "recorders", "lone_recorder", "epoch", "open_axes",
        "observer", "general_calls", "entered_modes", "entered_observers", "earlier_values",
    )  # fmt: skip

    def __init__(self) -> None:
        self.mode = _DEFAULT_MODE  # A public mode, or "interpreted", which never compiles a log
        self.log: Any = NO_LOG
        self.trace: Any = None
        self.open_axes: tuple[Axis, ...] = ()  # Of the `vmap`s that are running
        self.observer: Observer | None = None
        self.earlier_values: dict[int, Any] = {}  # See `variable.read_as`.
        self.general_calls = 0  # Counts the ops that did not take the hot path.
        # By context, in order of entry. Those of asyncio's tasks may be left in any order.
        self.entered_modes: dict[object, str] = {None: _DEFAULT_MODE}
        self.entered_observers: dict[object, Observer] = {}
        self.set_recorders(())

    def set_recorders(self, recorders: tuple[Any, ...]) -> None:
        self.recorders = recorders
        self.lone_recorder = recorders[0] if len(recorders) == 1 else None
        self.epoch = object()  # A Variable's last read can be reused until this changes.

    def add_recorder(self, recorder: Any) -> None:
        self.set_recorders((*self.recorders, recorder))

    def remove_recorder(self, recorder: Any) -> None:
        self.set_recorders(tuple(other for other in self.recorders if other is not recorder))

    def switch_to(self, trace: Any, log: Any, recorders: tuple[Any, ...]) -> None:
        self.trace, self.log = trace, log
        self.set_recorders(recorders)


class _ThreadEnd:
    """Only its thread refers to it, so it dies with the thread. The state may live on."""

    def __init__(self, state: ThreadState) -> None:
        self._state = state

    def __del__(self) -> None:
        self._state.log.abandon()
        self._state.log = NO_LOG


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()
        self._end = _ThreadEnd(self.state)


local = _Local()


def active_recorders() -> tuple[Any, ...]:
    """From the outermost to the innermost."""
    return local.state.recorders


def current_trace() -> Any:
    return local.state.trace


def thread_observer() -> Any:
    return local.state.observer


def open_axes() -> tuple[Axis, ...]:
    return local.state.open_axes


def set_open_axes(axes: tuple[Axis, ...]) -> None:
    local.state.open_axes = axes


def op_clock() -> tuple[int, int]:
    """A value that differs once an op has been called, at no cost to the hot path."""
    state = local.state
    return state.general_calls, len(state.log.steps)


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
def in_kernel(watcher: Any) -> Iterator[Any]:
    """For a user's JAX code, whose ops are no part of the open trace, log or tapes."""
    state = local.state
    yield functools.partial(state.switch_to, state.trace, state.log, state.recorders)
    state.switch_to(None, NO_LOG, (watcher,))


def observed_by(observer: Observer) -> Context:
    """For a thread's observer, to put another in its place for a while."""
    return overriding(local.state, observer=observer)


def unobserved() -> Scope:
    """For code whose values are stand-ins, or are masked before anyone sees them."""
    observer = local.state.observer
    return NO_SCOPE if observer is None else observer.looking_away()
