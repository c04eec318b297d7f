"""Proves that nothing can see a Variable's old buffer, so that its new value may overwrite it.

The buffer must have come out of a program as that Variable's value, have been handed to nothing
since, and be referenced by the log that replaces it alone. Overwriting spares the allocation,
which for an 80 MB array on a CPU takes several times as long as the update.
"""

import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

MIN_BYTES = 2**18

# By id: the arrays whose buffer no other array can share
unshared: dict[int, weakref.ref] = {}


class Handover:
    """The buffers that one run of a log may overwrite, and what became of that run."""

    def __init__(self, replaced: Mapping[int, tuple[Any, Any]], inputs: Sequence[Any]) -> None:
        """`replaced` has each assigned Variable with its old tensor."""
        probe = [object()]
        one_owner = sys.getrefcount(probe[0])
        olds = {id(pair[1]._value) for pair in replaced.values() if _count(pair, 1) == one_owner}
        self.spare = {
            key
            for number, key in enumerate(list(map(id, inputs)))
            if key in olds and key in unshared and _count(inputs, number) == one_owner + 1
        }
        self.owns_results = False  # Whether they are the outputs of one program, as it made them
        self.results: list[list[Any]] = []  # Filled the moment that buffers are overwritten


def _count(holder: Sequence[Any], index: int) -> int:
    return sys.getrefcount(holder[index])


def note_unshared(array: Any) -> None:
    key = id(array)
    unshared[key] = weakref.ref(array, lambda _: unshared.pop(key, None))
