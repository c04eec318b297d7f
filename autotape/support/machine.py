"""What this machine has."""

import contextlib
import os
from pathlib import Path


def memory_bytes() -> int:
    """The host's memory, or its container's limit if that is less."""
    memory = 16 * 2**30  # Where the system does not say
    with contextlib.suppress(AttributeError, ValueError, OSError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            memory = min(memory, int(Path("/sys/fs/cgroup", container_limit).read_text()))
    return memory


def thread_count() -> int:
    """OpenMP's usual setting, or else the number of processors that this process may use."""
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
