"""Compiles a large program on another thread, while its graph goes on running as before."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from typing import Any

from autotape.ir.settings import current_settings

# In microseconds. A shorter wait is hardly noticed, and keeps compiling out of other threads' way.
MIN_PRICE = 600_000
_NAME = "autotape-compiler"
# Python waits for this thread at exit, where XLA would crash if it were still compiling.
_compiler = concurrent.futures.ThreadPoolExecutor(1, _NAME)


def start(first_run: Callable[[], Any]) -> concurrent.futures.Future:
    """Its result is None if that raises. The program's own runs then meet the error."""
    settings = current_settings()

    def run() -> Any:
        with settings.applied(), contextlib.suppress(Exception):
            return first_run()

    return _compiler.submit(run)


def is_compiler_thread() -> bool:
    return threading.current_thread().name.startswith(_NAME)
