"""How large a pattern this machine can hold."""

import contextlib
import os
from pathlib import Path

from autotape.ir.caches import memoized

_BYTES_PER_ENTRY = 64  # At the peak, while a pattern is coloured and its entries are located


class TooLarge(Exception):
    """Its argument is roughly how many entries were needed."""


@memoized("room for sparsity patterns", 1)
def max_entries() -> int:
    memory = 16 * 2**30  # Where the system does not say
    with contextlib.suppress(AttributeError, ValueError, OSError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            memory = min(memory, int(Path("/sys/fs/cgroup", container_limit).read_text()))
    return min(memory // _BYTES_PER_ENTRY, 2**30)  # Positions are 32-bit.


def require_room(entries: float) -> None:
    if entries > max_entries():
        raise TooLarge(entries)
