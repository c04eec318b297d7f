"""The functions that call a user's function, which may close over what is being recorded."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.functions import replaces
from autotape.numpy._arrays.host import require_only_data

Function = Callable[..., Any]


@replaces(np.apply_along_axis)
def _apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(asarray(arr), axis, -1)
    outer, axis = rows.shape[:-1], axis % rows.ndim
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = array([func1d(rows[index], *args, **kwargs) for index in np.ndindex(outer)])
    count = results.ndim - 1
    results = results.reshape(outer + results.shape[1:])
    return np.moveaxis(results, range(len(outer), results.ndim), range(axis, axis + count))


@replaces(np.apply_over_axes)
def _apply_over_axes(func: Function, a: Any, axes: Any) -> Any:
    a = asarray(a)
    for axis in np.atleast_1d(axes).tolist():
        result = asarray(func(a, axis % a.ndim))
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


@replaces(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x = asarray(x)
    masks = asarray(condlist, bool).reshape(-1, *x.shape)
    if len(funclist) not in (len(masks), len(masks) + 1):
        raise ValueError(
            f"With {len(masks)} conditions, give {len(masks)} or {len(masks) + 1} functions."
        )
    result = np.zeros_like(x)
    for mask, piece in zip([*masks, ~masks.any(0)], funclist, strict=False):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kwargs)
    return result


class vectorize:
    """NumPy's `vectorize`: a Python loop over the elements, or the core blocks of a signature."""

    __module__ = "autotape.numpy"

    def __init__(
        self,
        pyfunc: Any = None,
        otypes: Any = None,
        doc: str | None = None,
        excluded: Any = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        self.pyfunc, self.otypes, self.signature = pyfunc, otypes, signature
        self.excluded = set(excluded or ())
        if pyfunc is not None:
            functools.update_wrapper(self, pyfunc, updated=())
        self.__doc__ = doc or self.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.pyfunc is None:  # As a decorator with options
            return vectorize(args[0], self.otypes, None, self.excluded, False, self.signature)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        require_only_data([x for key, x in given.items() if key not in self.excluded])
        arrays = {key: asarray(x) for key, x in given.items() if key not in self.excluded}
        cores = (
            re.findall(r"\((.*?)\)", self.signature.split("->")[0])
            if self.signature
            else [""] * len(arrays)
        )
        splits = [
            x.ndim - len(re.findall(r"\w+", core))
            for x, core in zip(arrays.values(), cores, strict=True)
        ]
        loop = np.broadcast_shapes(
            *(x.shape[:at] for x, at in zip(arrays.values(), splits, strict=True))
        )
        if 0 in loop:
            if self.otypes is None or self.signature:
                raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
            empties = tuple(of_numpy(np.zeros(loop, dtype)) for dtype in self.otypes)
            return empties if len(empties) > 1 else empties[0]
        spread = {
            key: np.broadcast_to(x, loop + x.shape[at:])
            for (key, x), at in zip(arrays.items(), splits, strict=True)
        }
        results = []
        for index in np.ndindex(loop):
            one = given | {key: x[index] for key, x in spread.items()}
            results.append(self.pyfunc(*[one.pop(i) for i in range(len(args))], **one))
        is_tuple = isinstance(results[0], tuple)
        columns = list(zip(*results, strict=True)) if is_tuple else [results]
        # As in NumPy, the first result sets the dtype.
        dtypes = self.otypes or [asarray(column[0]).dtype for column in columns]
        stacks = [array(column, dtype) for column, dtype in zip(columns, dtypes, strict=True)]
        outputs = tuple(stack.reshape(loop + stack.shape[1:]) for stack in stacks)
        return outputs if is_tuple else outputs[0]


@replaces(np.frompyfunc)
def _frompyfunc(func: Function, nin: int, nout: int, *, identity: Any = None) -> Any:
    """Its results are arrays of numbers, where NumPy's are of objects."""
    return vectorize(func)
