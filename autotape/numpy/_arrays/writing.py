"""The functions that write into their first argument."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.array import Array
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.creation import layouts_of
from autotape.numpy._arrays.fidelity import like_numpy
from autotape.numpy._arrays.functions import as_op, replaces
from autotape.numpy._arrays.host import is_plain, require_unrecorded, values_of
from autotape.runtime.tensor import Operand

Function = Callable[..., Any]


def _writing(real: Function, version: Function) -> None:
    signature = inspect.signature(version)

    @replaces(real)
    def function(*args: Any, **kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()  # Or `args` would end at the first one that was left out.
        target, *rest = bound.args
        if not isinstance(target, Operand):
            require_unrecorded(
                f"{real.__name__}, into an array that is not autotape.numpy's,", rest
            )
        elif not (isinstance(target, Array) and is_plain(bound.args)):
            return version(*bound.args)
        rest = values_of(rest)
        return real(target._for_numpy_to_write() if isinstance(target, Array) else target, *rest)


def _by_positions(
    target: Any, values: Any, write: Callable[[np.ndarray, np.ndarray], None]
) -> None:
    """NumPy's function writes the values' positions, which tells where each value goes."""
    values = asarray(values)
    sources = np.full(target.shape, -1)
    write(sources, np.arange(values.size).reshape(values.shape))
    target[sources >= 0] = values.ravel()[sources[sources >= 0]]


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    np.copyto(
        np.zeros(0, dst.dtype),
        layouts_of(src) if np.isscalar(src) else np.zeros(0, asarray(src).dtype),
        casting,
    )
    dst[...] = src if where is True else np.where(where, asarray(src, dst.dtype), dst)


def _put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    _by_positions(a, v, lambda into, values: np.put(into, values_of(ind), values, mode))


def _place(arr: Any, mask: Any, vals: Any) -> None:
    _by_positions(arr, vals, lambda into, values: np.place(into, values_of(mask), values))


def _putmask(a: Any, mask: Any, values: Any) -> None:
    np.copyto(
        a, np.resize(asarray(values), a.shape), "unsafe", asarray(mask, bool).reshape(a.shape)
    )


def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        arr.flat[indices] = values
        return
    index: list[Any] = list(np.ix_(*map(range, arr.shape)))
    index[axis] = indices
    arr[tuple(index)] = values


def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    _by_positions(a, val, lambda into, values: np.fill_diagonal(into, values, wrap))


for _version in (_copyto, _put, _place, _putmask, _put_along_axis, _fill_diagonal):
    _writing(getattr(np, _version.__name__[1:]), _version)
_finite = as_op(np.nan_to_num)


@replaces(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, *args: Any, **kwargs: Any) -> Any:
    result = like_numpy(np.nan_to_num, _finite, (x, True, *args), kwargs)
    if copy or not isinstance(x, Array | np.ndarray) or not x.ndim:
        return result
    x[...] = result
    return x
