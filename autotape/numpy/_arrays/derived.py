"""NumPy's functions that are no op of autotape's, or that take more than the op does."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.array import Array, of_numpy
from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.functions import as_op, function_for, replaces, version_of
from autotape.numpy._arrays.host import can_be_read, is_plain, run_numpy, values_of

Function = Callable[..., Any]


def _without_gradient(real: Function) -> None:
    version_of(real)(lambda *args, **kwargs: run_numpy(real, args, kwargs))


# Their results are integers, booleans or text, or are meant to leave the program.
for _real in (
    np.array2string, np.array_equiv, np.array_repr, np.array_str, np.lexsort,
    np.min_scalar_type, np.packbits, np.ravel_multi_index, np.save, np.savetxt, np.savez,
    np.savez_compressed, np.unpackbits, np.unravel_index, np.testing.assert_allclose,
    np.testing.assert_almost_equal, np.testing.assert_array_almost_equal,
    np.testing.assert_array_equal, np.testing.assert_array_less, np.testing.assert_equal,
):  # fmt: skip
    _without_gradient(_real)


@version_of(np.ix_)
def _ix(*args: Any) -> tuple:
    layouts = np.ix_(*values_of(args))
    vectors = list(map(asarray, args))
    return tuple(
        x.reshape(y.shape) if x.dtype == y.dtype else of_numpy(y)
        for x, y in zip(vectors, layouts, strict=True)
    )


@version_of(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    a = asarray(a).ravel()
    positions = np.resize(np.arange(a.size), values_of(new_shape))
    return asarray(a[positions]) if a.size else of_numpy(positions.astype(a.dtype))


@version_of(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return asarray(arr).ravel()[np.flatnonzero(values_of(condition))]


@version_of(np.sort_complex)
def _sort_complex(a: Any) -> Any:
    a = asarray(a)
    return np.sort(a).astype(
        np.result_type(a.dtype, np.complex64 if a.dtype.kind == "c" else complex)
    )


@version_of(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = np.moveaxis(asarray(p), axis, -1)
    steps = np.diff(p)
    turns = np.floor(steps / period + 0.5)
    turns = np.where((steps - turns * period == -period / 2) & (steps > 0), turns - 1, turns)
    turns = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, turns)
    result = array(p)
    result[..., 1:] -= (np.cumsum(turns, -1) * period).astype(p.dtype)
    return np.moveaxis(result, -1, axis)


def _picking(real: Function) -> None:
    """For a set operation: each value of the result is the first equal one among the operands."""

    @version_of(real)
    def version(ar1: Any, ar2: Any, *args: Any, **kwargs: Any) -> Any:
        both = np.concatenate([asarray(ar1).ravel(), asarray(ar2).ravel()])
        found = real(*values_of((ar1, ar2)), *args, **kwargs)
        chosen, *indices = found if isinstance(found, tuple) else (found,)
        distinct, firsts = np.unique(values_of(both), return_index=True)
        result = both[firsts[np.searchsorted(distinct, chosen)]]
        return (result, *map(of_numpy, indices)) if indices else result


for _set_operation in (np.intersect1d, np.setdiff1d, np.setxor1d, np.union1d):
    _picking(_set_operation)


def _with_mean(real: Function, total: Function, is_root: bool) -> None:
    op, signature = as_op(real), inspect.signature(real)

    @version_of(real)
    def version(*args: Any, mean: Any = None, **kwargs: Any) -> Any:
        if mean is None or mean is signature.parameters["mean"].default:
            result, dtype = op(*args, **kwargs), args[2] if len(args) > 2 else kwargs.get("dtype")
            return result if dtype is None else result.astype(dtype, copy=False)
        given = signature.bind(*args, **kwargs).arguments
        deviations = asarray(given.pop("a")) - mean
        squares = (deviations * deviations.conj()).real
        correction = given.pop("correction", given.pop("ddof", 0))
        counted = np.ones_like(squares) if total is np.sum else ~np.isnan(squares)
        variance = total(squares, **given) / np.maximum(np.sum(counted, **given) - correction, 0)
        variance = variance.astype(given.get("dtype") or squares.dtype)
        return np.sqrt(variance) if is_root else variance


for _spread in (np.var, np.std, np.nanvar, np.nanstd):
    _with_mean(
        _spread, np.nansum if "nan" in _spread.__name__ else np.sum, "std" in _spread.__name__
    )


if hasattr(np, "row_stack"):  # NumPy is phasing it out.
    version_of(np.row_stack)(as_op(np.vstack))


if hasattr(np, "minmax"):  # Only the newest releases have it.

    @replaces(np.minmax)
    def _minmax(a: Any, axis: Any = None, out: Any = None, *args: Any, **kwargs: Any) -> tuple:
        """`out` is a pair, and `initial` may be one."""
        options = dict(zip(("keepdims", "initial", "where"), args, strict=False)) | kwargs
        results = []
        for at, real in enumerate((np.min, np.max)):
            is_pair = isinstance(options.get("initial"), tuple)
            own = options | {"initial": options["initial"][at]} if is_pair else options
            results.append(function_for(real)(a, axis, None if out is None else out[at], **own))
        return tuple(results)


def _may_be_numbers(x: Any) -> bool:
    """A setting may be compared with one that is None, text or a dict."""
    return not is_plain(x) or np.asarray(values_of(x)).dtype.kind not in "OSU"


def _verdict(real: Any) -> None:
    """For a function that gives Python's own bool."""
    op = as_op(real)

    @version_of(real)
    def version(*args: Any, **kwargs: Any) -> Any:
        if not all(map(_may_be_numbers, args[:2])):
            return run_numpy(real, args, kwargs)
        result = op(*args, **kwargs)
        return bool(result) if isinstance(result, Array) and can_be_read(result) else result


for _comparison in (np.allclose, np.array_equal):
    _verdict(_comparison)
