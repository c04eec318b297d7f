"""NumPy versions of XLA's gather and scatter, which address one window for each index vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from autotape.ir.forms.conversion import Function
from autotape.ir.forms.rules import Shape

_PER_CALL, _PER_ELEMENT = 20.0, 0.005  # The microseconds that a program would save


def saving(equation: Any) -> float:
    windows = equation.outvars[0] if equation.primitive.name == "gather" else equation.invars[2]
    return _PER_CALL + _PER_ELEMENT * windows.aval.size


class _Windows:
    """Where an array of windows, of shape `shape`, lies in an operand of shape `whole`."""

    def __init__(self, whole: Shape, shape: Shape, numbers: Sequence[Shape], mode: Any) -> None:
        # The fields of a gather's dimension numbers are in the same order as a scatter's.
        window_axes, collapsed, self._indexed, batched, index_batches = numbers
        self._whole, self._shape, self._drops = whole, shape, mode == GatherScatterMode.FILL_OR_DROP
        outer = [axis for axis in range(len(shape)) if axis not in window_axes]
        self._aligned = [size if axis in outer else 1 for axis, size in enumerate(shape)]
        kept = [axis for axis in range(len(whole)) if axis not in (*collapsed, *batched)]
        self._sizes = {own: shape[axis] for own, axis in zip(kept, window_axes, strict=True)}
        self._along = dict(zip(kept, window_axes, strict=True))
        self._along |= {own: outer[i] for own, i in zip(batched, index_batches, strict=True)}

    def find(self, indices: Any) -> tuple[tuple[Any, ...], Any]:
        """Index arrays into the operand, and which windows count. None stands for all."""
        grids = np.indices(self._shape, sparse=True)
        places = [grids[self._along[i]] if i in self._along else 0 for i in range(len(self._whole))]
        inside: Any = np.True_
        for position, axis in enumerate(self._indexed):
            start = indices[..., position].astype(np.int64).reshape(self._aligned)
            fitted = np.clip(start, 0, self._whole[axis] - self._sizes.get(axis, 1))
            places[axis], inside = places[axis] + fitted, inside & (fitted == start)
        return tuple(places), inside if self._drops and not inside.all() else None


def gather(inputs: list[Any], out: Any, **params: Any) -> Function:
    windows = _Windows(inputs[0].shape, out.shape, params["dimension_numbers"], params["mode"])

    def function(x: Any, indices: Any) -> Any:
        places, inside = windows.find(indices)
        result = np.reshape(x[places], out.shape)
        if inside is None:
            return result
        return np.where(inside, result, np.asarray(params["fill_value"], out.dtype))

    return function


def scatter(ufunc: np.ufunc | None, inputs: list[Any], out: Any, **params: Any) -> Function:
    """Combines the updates with the operand by `ufunc`, or else writes them over it."""
    # XLA drops a window that sticks out, also if it was promised that none does.
    clips = params["mode"] == GatherScatterMode.CLIP
    mode = params["mode"] if clips else GatherScatterMode.FILL_OR_DROP
    windows = _Windows(out.shape, inputs[2].shape, params["dimension_numbers"], mode)

    def function(x: Any, indices: Any, updates: Any) -> Any:
        places, inside = windows.find(indices)
        elements = np.broadcast_to(np.ravel_multi_index(places, out.shape), updates.shape).ravel()
        values, result = updates.ravel(), np.array(x, order="C")
        if inside is not None:
            kept = np.broadcast_to(inside, updates.shape).ravel()
            elements, values = elements[kept], values[kept]
        if ufunc is None:
            result.reshape(-1)[elements] = values
        else:
            ufunc.at(result.reshape(-1), elements, values)
        return result

    return function
