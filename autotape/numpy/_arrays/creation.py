"""The functions that make a new array, or that ask only about an array's layout."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.array import Array, ndarray, of_numpy, scalar
from autotape.numpy._arrays.conversion import array, asarray, numpys_asarray
from autotape.numpy._arrays.functions import as_op, replaces, version_of
from autotape.numpy._arrays.host import adopted, is_plain, run_numpy, substituted, values_of
from autotape.runtime.tensor import Operand, spec_of

Function = Callable[..., Any]

replaces(np.asarray)(numpys_asarray)


@replaces(np.array)
def _array(object: Any, *args: Any, **kwargs: Any) -> Any:
    if "ndmax" in kwargs:
        if is_plain(object):
            return run_numpy(np.array, (object, *args), kwargs)
        np.array(layouts_of(object), **{"ndmax": kwargs.pop("ndmax")})  # For its error
    return array(object, *args, **kwargs)


@replaces(np.asanyarray)
def _asanyarray(a: Any, *args: Any, **kwargs: Any) -> Any:
    is_subclass = issubclass(type(a), np.ndarray) and type(a) is not np.ndarray
    return np.asanyarray(a, *args, **kwargs) if is_subclass else numpys_asarray(a, *args, **kwargs)


replaces(np.iterable)(np.iterable)


def layouts_of(nest: Any) -> Any:
    def layout(x: Operand) -> Any:
        if type(x) is ndarray:
            return x._layout()
        if not x.shape:
            return x.dtype.type(0).item() if spec_of(x).weak else x.dtype.type(0)
        return np.broadcast_to(x.dtype.type(0), x.shape)

    return substituted(nest, layout)


def _on_layouts(real: Function) -> Function:
    return lambda *args, **kwargs: adopted(real(*layouts_of(args), **layouts_of(kwargs)))


for _real in (
    np.can_cast, np.common_type, np.diag_indices_from, np.iscomplexobj, np.isfortran, np.isrealobj,
    np.may_share_memory, np.ndim, np.ones_like, np.result_type, np.shape, np.shares_memory, np.size,
    np.tril_indices_from, np.triu_indices_from,
):  # fmt: skip
    replaces(_real)(_on_layouts(_real))


def _known_to_be_zero(made: Any) -> Any:
    if type(made) is ndarray:
        made._storage.is_zero = True
    return made


# `empty` is zeros too: a NaN left in memory would reach gradients through a product with 0.
@replaces(np.zeros, np.empty)
def _zeros(*args: Any, **kwargs: Any) -> Any:
    kwargs.pop("like", None)
    return _known_to_be_zero(of_numpy(np.zeros(*values_of(args), **values_of(kwargs))))


@replaces(np.zeros_like, np.empty_like)
def _zeros_like(a: Any, *args: Any, **kwargs: Any) -> Any:
    return _known_to_be_zero(of_numpy(np.zeros_like(layouts_of(a), *args, **kwargs)))


def _filled(made: Any, value: Any) -> Any:
    made[...] = value
    return made


@version_of(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **_: Any) -> Any:
    dtype = asarray(fill_value).dtype if dtype is None else dtype
    return _filled(_zeros(shape, dtype, order), fill_value)


@replaces(np.full_like)
def _full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    return _filled(_zeros_like(a, *args, **kwargs), fill_value)


@replaces(np.copy)
def _copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return array(a, order=order)


@replaces(np.astype)
def _astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return (x if isinstance(x, Array) else asarray(x)).astype(dtype, copy=copy)


@replaces(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@replaces(np.asfortranarray)
def _asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@replaces(np.asarray_chkfinite)
def _asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = asarray(a, dtype, order)
    np.asarray_chkfinite(values_of(a))
    return a


@replaces(np.require)
def _require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    a = asarray(a, dtype)
    needed = np.require(layouts_of(a), None, requirements)
    return a if needed is layouts_of(a) else array(a, order="F" if needed.flags.fnc else "C")


@replaces(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(itertools.islice(iter, None if count < 0 else count))
    return (
        of_numpy(np.fromiter(values_of(items), dtype, count))
        if is_plain(items) or len(items) < count  # NumPy refuses too few.
        else array(items, dtype)
    )


@replaces(np.fromfunction)
def _fromfunction(function: Function, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return adopted(function(*of_numpy(np.indices(values_of(shape), dtype)), **kwargs))


@replaces(np.isscalar)
def _isscalar(element: Any) -> bool:
    return type(element) is scalar or np.isscalar(element)


_meshgrid = as_op(np.meshgrid)


@version_of(np.meshgrid)
def _meshgrid_of_any(*xi: Any, copy: bool = True, **options: Any) -> tuple:
    if copy:
        return tuple(_meshgrid(*(asarray(x).ravel() for x in xi), **options))
    vectors = list(map(asarray, xi))
    lines = np.meshgrid(*layouts_of(vectors), sparse=True, indexing=options.get("indexing", "xy"))
    views = tuple(x.reshape(line.shape) for x, line in zip(vectors, lines, strict=True))
    return views if options.get("sparse") else np.broadcast_arrays(*views)


@version_of(np.arange)
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(*values_of((start, stop, step)), dtype=dtype)
    if values.dtype.kind not in "fc":
        return of_numpy(values)
    return (start + step * of_numpy(np.arange(len(values)))).astype(values.dtype)
