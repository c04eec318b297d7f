"""The functions that give views. NumPy runs them on an array's layout, whoever has the values."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from autotape.numpy._arrays.array import Array, ndarray, of_numpy, scalar
from autotape.numpy._arrays.buffer import address
from autotape.numpy._arrays.conversion import array, asarray, unwrapped
from autotape.numpy._arrays.functions import as_op, function_for, replaces, version_of
from autotape.numpy._arrays.host import adopted, is_view_of, run_numpy, values_of

Function = Callable[..., Any]


def _is_view(result: Any, source: Array) -> bool:
    return result is source._layout() or (type(result) is np.ndarray and is_view_of(result, source))


def viewing(real: Function, otherwise: Function | None = None) -> Function:
    """`otherwise` takes over where NumPy would copy values that a tensor holds."""

    def function(*args: Any, **kwargs: Any) -> Any:
        given, *rest = args or [kwargs.pop(next(iter(inspect.signature(real).parameters)))]
        source = asarray(given)
        if type(source) is not ndarray:
            return run_numpy(real, (source, *rest), kwargs)
        in_numpy = source._storage.tensor is None
        layout = source._values() if in_numpy else source._layout()
        result = real(layout, *values_of(rest), **values_of(kwargs))
        if not in_numpy and isinstance(result, np.generic):  # As from flipping no axes
            return source.reshape(())[()]
        if not in_numpy and otherwise is not None and not _is_view(result, source):
            return otherwise(source, *rest, **kwargs)
        result = adopted(result, [(source, layout)])
        stays_scalar = type(given) is scalar and type(result) is ndarray
        return unwrapped(result) if stays_scalar else result

    return function


def _reshaped_copy(a: Array, shape: Any = None, order: Any = "C", **options: Any) -> Any:
    order = ("F" if a._layout().flags.fnc else "C") if order == "A" else order or "C"
    return array(a, order=order).reshape(options.get("newshape", shape), order=order)


def _ravelled_copy(a: Array, order: Any = "C") -> Any:
    return array(a, order=order or "C").ravel(order)


def _no_imaginary_part(a: Array) -> Any:
    zeros = of_numpy(np.zeros_like(a._layout(), order="A"))
    zeros.setflags(write=False)
    return zeros


for _real in (
    np.array_split, np.broadcast_to, np.diagonal, np.dsplit, np.expand_dims, np.flip, np.fliplr,
    np.flipud, np.hsplit, np.linalg.diagonal, np.linalg.matrix_transpose, np.matrix_transpose,
    np.moveaxis, np.real, np.rollaxis, np.rot90, np.split, np.squeeze, np.swapaxes, np.transpose,
    np.vsplit, stride_tricks.sliding_window_view,
):  # fmt: skip
    replaces(_real)(viewing(_real))
replaces(np.reshape)(viewing(np.reshape, _reshaped_copy))
replaces(np.ravel)(viewing(np.ravel, _ravelled_copy))
replaces(np.imag)(viewing(np.imag, _no_imaginary_part))
_diagonal_of = viewing(np.diag)
_diagonal_matrix, _diff, _einsum, _repeat = map(as_op, (np.diag, np.diff, np.einsum, np.repeat))


@version_of(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    v = asarray(v)
    return _diagonal_of(v, k) if v.ndim == 2 else _diagonal_matrix(v, k)


@version_of(np.diff)
def _diff_or_itself(a: Any, n: int = 1, *args: Any, **kwargs: Any) -> Any:
    return a if n == 0 else _diff(a, n, *args, **kwargs)


@version_of(np.repeat)
def _repeat_of_any(a: Any, repeats: Any, axis: int | None = None) -> Any:
    return _repeat(atleast_1d(a), repeats, axis)


@version_of(np.einsum)
def _einsum_or_view(*args: Any, **kwargs: Any) -> Any:
    kwargs.pop("optimize", None)
    if len(args) == 2 and isinstance(args[0], str) and type(args[1]) is ndarray and not kwargs:
        with np.errstate(all="ignore"):
            result = np.einsum(args[0], args[1]._layout())
        if _is_view(result, args[1]):
            return args[1]._viewed(result)
    return _einsum(*args, **kwargs)


@replaces(stride_tricks.as_strided)
def _as_strided(x: Any, *args: Any, **kwargs: Any) -> Any:
    x = asarray(x)
    view = stride_tricks.as_strided(x._layout(), *values_of(args), **values_of(kwargs))
    (low, high), (first, last) = map(np.lib.array_utils.byte_bounds, (view, x._storage.memory()))
    if view.size and (low < first or high > last or any(s % x.itemsize for s in view.strides)):
        raise ValueError("These strides leave the array's elements. Check them against its shape.")
    return x._viewed(view)


@replaces(np.unstack)
def _unstack(x: Any, /, *, axis: int = 0) -> tuple:
    return tuple(np.moveaxis(asarray(x), axis, 0))


def _for_each(real: Function) -> None:
    one = viewing(real)

    @replaces(real)
    def function(*arrays: Any) -> Any:
        return one(*arrays) if len(arrays) == 1 else tuple(map(one, arrays))


for _real in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _for_each(_real)
# For versions to call, since NumPy's two give its own arrays while nothing records.
atleast_1d, atleast_2d = function_for(np.atleast_1d), function_for(np.atleast_2d)


@replaces(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple:
    arrays = list(map(asarray, args))
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


@version_of(np.trim_zeros)
def _trim_zeros(filt: Any, *args: Any, **kwargs: Any) -> Any:
    filt = asarray(filt)
    marks = np.array(values_of(filt) != 0, order="C")
    kept = np.trim_zeros(marks, *args, **kwargs)
    offset = (address(kept) - address(marks)) if kept.size else 0
    corner = np.unravel_index(offset, filt.shape) if filt.size else [0] * filt.ndim
    return filt[tuple(slice(low, low + n) for low, n in zip(corner, kept.shape, strict=True))]


@version_of(np.real_if_close)
def _real_if_close(a: Any, tol: float = 100) -> Any:
    a = asarray(a)
    return a if np.iscomplexobj(np.real_if_close(values_of(a), tol)) else a.real
