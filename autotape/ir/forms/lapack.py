"""The LAPACK routines that JAX's kernels call on a CPU, so that signs and pivots agree.

On a matrix that is not finite, or that a routine refuses, these raise, and the kernel gives the
result.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from autotape.ir.forms.rules import require

_MAX_MATRICES = 4096  # Each costs a Python call, so a larger batch is quicker compiled.
_ONE_THREAD = 1023  # OpenBLAS solves for this many elements without waking its threads.
_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def takes(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    is_few = len(shape) >= 2 and math.prod(shape[:-2]) <= _MAX_MATRICES
    return is_few and dtype.char in _PREFIXES and 0 not in shape


def for_each_matrix(
    function: Callable[..., Any], outputs: Sequence[Any], multiple: bool
) -> Callable[..., Any]:
    """`function` takes the part of each operand that belongs to one of the first's matrices."""

    def looped(*operands: Any) -> Any:
        require(np.isfinite(operands[0]).all())
        batch = operands[0].shape[:-2]
        results = [np.empty(each.shape, each.dtype) for each in outputs]
        for index in np.ndindex(batch) if batch else [()]:
            parts = function(*[x[index] for x in operands])
            for result, part in zip(results, parts if multiple else [parts], strict=True):
                result[index] = part
        return results if multiple else results[0]

    return looped


def _routine(library: Any, name: str, a: Any) -> Any:
    return getattr(library, _PREFIXES[a.dtype.char] + name)


def succeeding(name: str, a: Any, *arguments: Any, **options: Any) -> list[Any]:
    """The routine's results, without its status."""
    *results, status = _routine(lapack, name, a)(a, *arguments, **options)
    require(status == 0)
    return results


def lu(a: Any) -> tuple[Any, Any]:
    """The packed factors, and the pivots."""
    return tuple(succeeding("getrf", a))


def cholesky(a: Any) -> Any:
    """Of the lower triangle."""
    return succeeding("potrf", a, lower=True)[0]


def eigh(a: Any, lower: bool = True) -> list[Any]:
    return succeeding("heevd" if a.dtype.kind == "c" else "syevd", a, lower=lower)


def qr(a: Any, full_matrices: bool = False) -> tuple[Any, Any]:
    packed, scales, _ = succeeding("geqrf", a, lwork=64 * a.shape[1])
    width = len(a) if full_matrices else len(scales)
    q = np.zeros((len(a), width), a.dtype, order="F")
    q[:, : len(scales)] = packed[:, : len(scales)]
    name = "ungqr" if a.dtype.kind == "c" else "orgqr"
    q = succeeding(name, q, scales, lwork=64 * width, overwrite_a=True)[0]
    return q, np.triu(packed[:width])


def triangle_solved(a: Any, b: Any, *, lower: bool, transposed: bool, unit: bool) -> Any:
    solve = functools.partial(
        _routine(blas, "trsm", a),
        1.0,
        np.asfortranarray(a),
        lower=lower,
        trans_a=transposed,
        diag=unit,
    )
    if b.size <= _ONE_THREAD or len(a) > _ONE_THREAD // 4:
        return solve(b)
    # SciPy's BLAS has threads of its own, which would wait for the cores that NumPy's spin on.
    width = _ONE_THREAD // len(a)
    return np.hstack([solve(b[:, at : at + width]) for at in range(0, b.shape[1], width)])
