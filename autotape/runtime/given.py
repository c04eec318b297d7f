"""The inputs of a history that no segment made, such as NumPy's data. They must be kept.

A loop often gives the same data again, and the positions that a mask picks are very regular. So
equal arrays become one, and integers and booleans can be packed.
"""

import functools
import weakref
import zlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from autotape.runtime.cells import Cell

_SAMPLES = 64  # Of an array's elements, by which its like is looked up
_MIN_GAIN = 2  # From packing


class Given:
    """It refers to the arrays weakly. Segments and tapes keep them alive."""

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[weakref.ref, int]] = {}  # By id, with when each was last read
        self._alike: dict[Hashable, weakref.ref] = {}  # Arrays, or the cells of packed ones

    def note(self, array: Any, time: int) -> bool:
        """Gives whether it is new."""
        known = self._arrays.get(id(array))
        self._arrays[id(array)] = weakref.ref(array), time
        return known is None or known[0]() is not array

    def sizes_since(self, time: int) -> dict[Hashable, int]:
        self._arrays = {key: pair for key, pair in self._arrays.items() if pair[0]() is not None}
        self._alike = {key: like for key, like in self._alike.items() if like() is not None}
        recent = [reference() for reference, read_at in self._arrays.values() if read_at >= time]
        return {id(array): array.nbytes for array in recent if array is not None}

    def shared(self, array: np.ndarray, as_cell: Callable[..., Cell]) -> Any:
        """An earlier array or cell with the same bits, or else itself or its packed form.

        `as_cell(array, packed, unpack)` makes the cell.
        """
        flat = array.reshape(-1)
        key = array.shape, array.dtype, flat[:: -(-flat.size // _SAMPLES)].tobytes()
        like = self._alike[key]() if key in self._alike else None
        values = like.value if type(like) is Cell else like
        if values is array or (values is not None and values.tobytes() == array.tobytes()):
            return like
        like = array
        if array.dtype.kind in "biu":
            packed, dtype = _packed(flat)
            if _MIN_GAIN * packed.nbytes <= array.nbytes:
                unpack = functools.partial(_unpacked, dtype, array.shape, array.dtype)
                like = as_cell(array, packed, unpack)
        self._alike[key] = weakref.ref(like)
        return like


def _packed(flat: np.ndarray) -> tuple[np.ndarray, np.dtype]:
    """Its differences in the narrowest dtype, compressed. Sums undo any wrapping around."""
    steps = np.diff(flat.astype(np.int64), prepend=0)
    dtype = np.min_scalar_type(min(int(steps.min()), ~int(steps.max()), -1))
    return np.frombuffer(zlib.compress(steps.astype(dtype).tobytes(), 1), np.uint8), dtype


def _unpacked(narrow: np.dtype, shape: Any, dtype: np.dtype, inputs: list[Any]) -> list[Any]:
    steps = np.frombuffer(zlib.decompress(inputs[0]), narrow)
    return [np.cumsum(steps, dtype=np.int64).astype(dtype).reshape(shape)]
