"""What only compiled code can ask of CPython. `cpython.pxd` has those versions."""

import weakref


def hide_from_gc(container: object) -> None:
    """Makes the cycle collector skip an object, which must be in no cycle.

    Each recorded op makes about seven containers. Scanning them, and the rest of the heap whenever
    they had grown by a quarter, took two thirds of the time of a 60,000-op step.
    """


def check_signals() -> None:
    """Lets Ctrl-C into a long loop, as the bytecode interpreter does by itself."""


# Compiled, it skips the call of a class.
weak_reference = weakref.ref
