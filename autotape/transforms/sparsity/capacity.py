"""How large a pattern this machine can hold."""

from autotape.ir.caches import memoized
from autotape.support.machine import memory_bytes

_BYTES_PER_ENTRY = 64  # At the peak, while a pattern is coloured and its entries are located


class TooLarge(Exception):
    """Its argument is roughly how many entries were needed."""


@memoized("room for sparsity patterns", 1)
def max_entries() -> int:
    return min(memory_bytes() // _BYTES_PER_ENTRY, 2**30)  # Positions are 32-bit.


def require_room(entries: float) -> None:
    if entries > max_entries():
        raise TooLarge(entries)
