"""A program's Python numbers, as few arguments. One of its own costs each 4 µs on a CPU."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from autotape.ir.spec import Spec
from autotape.ir.weak_types import typed_as

_WORD, _DOUBLE = np.dtype(np.uint32), np.dtype(np.float64)


class Numbers:
    """One array for each type."""

    def __init__(self, specs: dict[int, Spec]) -> None:
        """`specs` are those of a graph's inputs, by number."""
        groups: dict[Spec, list[int]] = {}
        for number, spec in specs.items():
            if spec.host_scalar:
                groups.setdefault(spec, []).append(number)
        self._groups = list(groups.items())
        self.count = len(groups)  # Of arguments

    def arguments(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        arrays = []
        for spec, numbers in self._groups:
            arrays.append(np.array([inputs[number] for number in numbers], spec.dtype))
        return arrays

    def inputs(self, arguments: Sequence[Any]) -> dict[int, Any]:
        """Inside the program: each input, by its number."""
        return {
            number: typed_as(spec, lax.index_in_dim(array, position, 0, False))
            for (spec, numbers), array in zip(self._groups, arguments, strict=True)
            for position, number in enumerate(numbers)
        }


class PackedNumbers(Numbers):
    """One array of 32-bit words. 64-bit floats take a second: a TPU cannot make them of words."""

    def __init__(self, specs: dict[int, Spec]) -> None:
        super().__init__(specs)
        self._carriers = list(dict.fromkeys(_carrier(spec.dtype) for spec, _ in self._groups))
        self.count = len(self._carriers)

    def arguments(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        parts: dict[np.dtype, list[np.ndarray]] = {carrier: [] for carrier in self._carriers}
        for array in super().arguments(inputs):
            carrier, flat = _carrier(array.dtype), array.ravel()
            parts[carrier].append(flat.astype(_WORD) if flat.dtype == bool else flat.view(carrier))
        return [np.concatenate(arrays) for arrays in parts.values()]

    def inputs(self, arguments: Sequence[Any]) -> dict[int, Any]:
        rest, arrays = dict(zip(self._carriers, arguments, strict=True)), []
        for spec, numbers in self._groups:
            carrier = _carrier(spec.dtype)
            width = max(1, spec.dtype.itemsize // carrier.itemsize)
            size = len(numbers) * spec.size * width
            own, rest[carrier] = rest[carrier][:size], rest[carrier][size:]
            arrays.append(_decoded(own.reshape(len(numbers), *spec.shape, width), spec.dtype))
        return super().inputs(arrays)


def _carrier(dtype: np.dtype) -> np.dtype:
    return _DOUBLE if dtype in (np.float64, np.complex128) else _WORD


def _decoded(parts: Any, dtype: np.dtype) -> Any:
    """The last axis of `parts` has the words, or the floats, of one number."""
    if dtype.kind in "fc":
        floats = lax.bitcast_convert_type(parts, np.float32) if parts.dtype == _WORD else parts
        return floats[..., 0] if dtype.kind == "f" else lax.complex(floats[..., 0], floats[..., 1])
    if dtype.kind == "b":
        return parts[..., 0] != 0
    if jax.dtypes.canonicalize_dtype(dtype).itemsize == 4:
        return lax.bitcast_convert_type(parts[..., 0], np.int32)
    high = lax.bitcast_convert_type(parts[..., 1], np.int32)
    return (high.astype(dtype) << 32) | parts[..., 0].astype(dtype)
