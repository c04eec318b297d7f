"""Banded systems, solved by SciPy. The rule stays in the band, so it too is linear in the size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from autotape.ops.on_host import host_op
from autotape.ops.reductions.basic import sum
from autotape.ops.shaping.joining import stack
from autotape.ops.shaping.padding import pad
from autotape.runtime.tensor import Tensor
from autotape.runtime.tensor_spec import TensorSpec


def _solution(band: Any, b: Any) -> TensorSpec:
    batch = np.broadcast_shapes(band.shape[:-2], b.shape[:-2])
    return TensorSpec(batch + b.shape[-2:], np.result_type(band.dtype, b.dtype))


def _gradient(
    g: Tensor, band: Tensor, out: Tensor, upper: int, transposed: bool, wanted: Sequence[bool]
) -> list[Any]:
    y = banded_solve(band, g, upper=upper, transposed=not transposed)
    if not wanted[0]:
        return [None, y]
    (count, size), (rows, columns) = band.shape[-2:], (out, y) if transposed else (y, out)
    rows = pad(rows, [(0, 0)] * (rows.ndim - 2) + [(upper, count - 1 - upper), (0, 0)])
    return [-stack([sum(rows[..., k : k + size, :] * columns, -1) for k in range(count)], -2), y]


@host_op("SolveBanded", _solution, joint=_gradient, mixes="columns")
def banded_solve(band: Any, b: Any, *, upper: int, transposed: bool) -> Any:
    """Solves for the matrix that has `band[upper + i - j, j]` at `[i, j]`, or for its transpose."""
    lower = band.shape[-2] - 1 - upper
    if transposed:  # What rolls around lands in the corners, which are not read.
        rows = [np.roll(band[..., k, :], k - upper, -1) for k in range(lower + upper + 1)]
        band, lower, upper = np.stack(rows[::-1], -2), upper, lower

    def solve(band: np.ndarray, b: np.ndarray) -> np.ndarray:
        return scipy.linalg.solve_banded((lower, upper), band, b, check_finite=False)

    dtype = np.result_type(band, b)
    each = np.vectorize(solve, [dtype], signature="(m,n),(n,k)->(n,k)")
    return each(band.astype(dtype, copy=False), b.astype(dtype, copy=False))
