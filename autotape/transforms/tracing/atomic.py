"""Makes traced code's update of a Variable one step for other threads, as an untraced one is."""

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

from autotape.transforms.tracing.subgraph import Subgraph

Result = TypeVar("Result")


def atomically(body: Subgraph, run: Callable[[], Result]) -> Result:
    """`run` reads the Variables of `body`, applies it, and stores what it assigns."""
    if not body.assigned or threading.active_count() == 1:
        return run()
    with contextlib.ExitStack() as held:
        # All threads take them in one order, so none waits for another that waits for it.
        for use in sorted(body.assigned, key=lambda use: use.variable._identity):
            held.enter_context(use.variable._lock)
        return run()
