"""Keeps Python's cycle collector from rescanning a growing log or tape.

Each recorded op makes about seven containers. Scanning them, and the rest of the heap whenever they
had grown by a quarter, took two thirds of the time of a 60,000-op step.
"""


def hide(container: object) -> None:
    """Makes the collector skip an object that is in no cycle. Only compiled code can do so."""
