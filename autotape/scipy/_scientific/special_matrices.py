"""`scipy.linalg`'s structured matrices. SciPy lays out positions, and the values are gathered."""

from typing import Any

import numpy as np
import scipy.linalg

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function
from autotape.numpy._arrays.views import atleast_1d, atleast_2d
from autotape.scipy._scientific.versions import checked_version


def _laid_out(real: Function, *operands: Any, **options: Any) -> Any:
    """For a function that only copies its arguments' elements among zeros."""
    arrays = [asarray(x) for x in operands]
    ends = np.cumsum([1, *(x.size for x in arrays)])
    positions = [
        end + np.arange(x.size).reshape(x.shape) for x, end in zip(arrays, ends, strict=False)
    ]
    elements = np.concatenate([np.zeros(1, arrays[0].dtype), *(x.ravel() for x in arrays)])
    return elements[real(*positions, **options)]


@checked_version(scipy.linalg.block_diag, reads_values=False)
def block_diag(*arrs: Any) -> Any:
    blocks = [atleast_2d(asarray(x)) for x in arrs]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    rows, start, width = [], 0, sum(x.shape[-1] for x in blocks)
    for x in blocks:
        margins = [(0, 0)] * (len(batch) + 1) + [(start, width - start - x.shape[-1])]
        rows.append(np.pad(np.broadcast_to(x, batch + x.shape[-2:]), margins))
        start += x.shape[-1]
    return np.concatenate(rows, -2)


@checked_version(scipy.linalg.toeplitz, reads_values=False)
def toeplitz(c: Any, r: Any = None) -> Any:
    return _laid_out(scipy.linalg.toeplitz, c, asarray(c).conj() if r is None else r)


@checked_version(scipy.linalg.hankel, reads_values=False)
def hankel(c: Any, r: Any = None) -> Any:
    return _laid_out(scipy.linalg.hankel, c, *([] if r is None else [r]))


@checked_version(scipy.linalg.circulant, reads_values=False)
def circulant(c: Any) -> Any:
    return _laid_out(scipy.linalg.circulant, c)


@checked_version(scipy.linalg.convolution_matrix, reads_values=False)
def convolution_matrix(a: Any, n: int, mode: str = "full") -> Any:
    return _laid_out(scipy.linalg.convolution_matrix, a, n=n, mode=mode)


@checked_version(scipy.linalg.leslie, reads_values=False)
def leslie(f: Any, s: Any) -> Any:
    return _laid_out(scipy.linalg.leslie, f, s)


@checked_version(scipy.linalg.fiedler, reads_values=False)
def fiedler(a: Any) -> Any:
    a = atleast_1d(asarray(a))
    return abs(a[..., None] - a[..., None, :])


def _of_polynomial(real: Function, a: Any) -> Any:
    """For a function whose elements are 0, 1 and `-a[k] / a[0]`."""
    a = atleast_1d(asarray(a))
    positions = real(np.r_[1, -np.arange(2, a.shape[-1] + 1)]).astype(int)
    ratios = -a[..., 1:] / a[..., :1]
    constants = np.broadcast_to(np.arange(2, dtype=ratios.dtype), (*a.shape[:-1], 2))
    return np.concatenate([constants, ratios], -1)[..., positions]


@checked_version(scipy.linalg.companion)
def companion(a: Any) -> Any:
    return _of_polynomial(scipy.linalg.companion, a)


@checked_version(scipy.linalg.fiedler_companion)
def fiedler_companion(a: Any) -> Any:
    return _of_polynomial(scipy.linalg.fiedler_companion, a)
