"""Interrupts code at each place inside autotape, and checks that the engine is at rest."""

import collections
import itertools
import linecache
import os
import re
import sys
import traceback

import jax

import autotape as at
from autotape.backends import compile_log
from autotape.gradients.plan import running_factory
from autotape.ir import caches
from autotape.runtime import checks
from autotape.runtime.state import local
from autotape.support import contexts
from autotape.support.jax_trace import current_jax_trace

_IN_WEAK_CALLBACK = re.compile(r"(note_unshared|as_argument)\.<locals>")
_PACKAGE = os.path.dirname(at.__file__) + os.sep


def _traced(action, visit, wanted):
    """Runs `action`, calling `visit(frame, place)` before each line of `wanted` code."""

    def on_line(frame, event, _):
        if event == "line":
            visit(frame, (frame.f_code, frame.f_lineno))
        return on_line

    previous = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if wanted(frame.f_code) else None)
    try:
        action()
    finally:
        sys.settrace(previous)


def _can_be_interrupted(frame):
    # Python visits these lines outside the enclosing block's protection, but handles no signal
    # there. The lines of a Python `__enter__` or `__exit__` are interrupted like any others.
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
    if line.startswith(("with ", "try:")):
        return False
    # Python discards what a finalizer raises.
    names = (outer.f_code.co_qualname for outer, _ in traceback.walk_stack(frame))
    return not any("__del__" in name or _IN_WEAK_CALLBACK.search(name) for name in names)


def interruptions(action, prepare=lambda: None, stride=1):
    """Runs `prepare()` and an interrupted `action()` for each line of autotape that it reaches.

    A line is interrupted on its first visit and on its last; in `contexts.py`, which all context
    managers share, on every visit. Only each `stride`th of these is tried, unless
    AUTOTAPE_EVERY_LINE is set. Yields each interrupt with its traceback alive, as at a prompt.
    """
    visits = collections.Counter()
    prepare()
    _traced(action, lambda _, place: visits.update([place]), _is_autotape)
    targets = [
        (place, number)
        for place, last in visits.items()
        for number in range(1, last + 1)
        if number in (1, last) or place[0].co_filename == contexts.__file__
    ]
    for target, number in targets[:: 1 if os.environ.get("AUTOTAPE_EVERY_LINE") else stride]:
        prepare()
        try:
            _interrupt(action, target, number)
        except KeyboardInterrupt as interrupt:
            yield interrupt


def _is_autotape(code):
    return code.co_filename.startswith(_PACKAGE)


def _interrupt(action, target, number):
    count = itertools.count(1)

    def visit(frame, place):
        if place == target and next(count) == number and _can_be_interrupted(frame):
            raise KeyboardInterrupt(f"visit {number} of {place[0].co_filename}:{place[1]}")

    _traced(action, visit, lambda code: code is target[0])


def engine_state():
    """All that a context manager may change. It is the same before and after any fault."""
    state = local.state
    return {
        "mode": state.mode,
        "eager with a log": state.mode == "eager" and bool(state.log.pending_calls()),
        "running log": state.log.is_running,
        "trace": state.trace,
        "recorders": (state.recorders, state.has_only_tapes),
        "axes": state.open_axes,
        "flags": (running_factory.active, compile_log.is_on()),
        "observer": (state.observer, checks._Listener.failures),
        "jax": (current_jax_trace(), jax.enable_x64.value, jax.default_device.value),
        "held locks": _held_locks(),
    }


def _held_locks():
    locks = [local.state.log.lock, checks._one_listener]
    locks += [cache._lock for cache in caches._registry]
    return [lock for lock in locks if repr(lock).startswith("<locked")]
