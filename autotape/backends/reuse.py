"""Proves that nothing can see a Variable's old buffer, so that its new value may overwrite it.

The buffer must have come out of a program as that Variable's value, have been handed to nothing
since, and be referenced by the log that replaces it alone. Overwriting spares the allocation,
which for an 80 MB array on a CPU takes several times as long as the update.
"""

import sys
import weakref
from collections.abc import Collection, Sequence
from typing import Any

MIN_BYTES = 2**18

# By id: the arrays that came out of a program, and have been handed to nothing since
unshared: dict[int, weakref.ref] = {}


class Handover:
    """What a log hands to a runner: the input buffers that it may overwrite, by id, in `spare`.

    The runner reports back through `owns_results` and `results`.
    """

    def __init__(self, unseen: Collection[int]) -> None:
        """`unseen` has the ids of old values that nothing but the log refers to."""
        self.spare = {key for key in unseen if key in unshared}
        self.owns_results = False  # Whether they are the outputs of one program, as it made them
        self.results: list[list[Any]] = []  # Filled the moment that buffers are overwritten


def holders(container: Sequence[Any], index: int) -> int:
    """How many references there are to an item, the container's included."""
    probe = [object()]
    return 1 + sys.getrefcount(container[index]) - sys.getrefcount(probe[0])


def note_unshared(array: Any) -> None:
    key = id(array)
    unshared[key] = weakref.ref(array, lambda _: unshared.pop(key, None))
