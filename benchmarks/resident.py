"""The memory that this process has resident, as Linux reports it."""

import pathlib
import re

STATUS = pathlib.Path("/proc/self/status")


def resident_mib() -> float:
    """The resident memory now."""
    return _field("VmRSS")


def peak_mib() -> float:
    """The most so far. getrusage's peak would not do: a child process inherits its parent's."""
    return _field("VmHWM")


def _field(name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+) kB", STATUS.read_text())[0]) / 1024
