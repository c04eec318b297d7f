"""The LU decomposition, with SciPy's pivots. Its derivative is that at fixed pivots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from autotape.ops.indexing.taking import gather_along_axis
from autotape.ops.linalg.precise import product
from autotape.ops.linalg.solvers import solve_triangular
from autotape.ops.on_host import host_op
from autotape.ops.shaping.diagonals import tril, triu
from autotape.ops.shaping.joining import concat
from autotape.runtime.tensor import Tensor
from autotape.runtime.tensor_spec import TensorSpec


@host_op("RowOrder", lambda pivots, rows: TensorSpec((*pivots.shape[:-1], rows), np.int32))
def row_order(pivots: Any, *, rows: int) -> Any:
    """For each row of a matrix, where LAPACK's swaps leave it."""
    order = np.broadcast_to(np.arange(rows), (*pivots.shape[:-1], rows)).copy()
    for *batch, row in np.ndindex(pivots.shape):
        each, other = order[tuple(batch)], pivots[(*batch, row)]
        each[row], each[other] = each[other], each[row]
    return np.argsort(order)


def _gradient(g: Sequence[Tensor], out: Sequence[Tensor]) -> list[Tensor]:
    (packed, pivots), whole = out, g[0]
    rows, columns = packed.shape[-2:]
    rank = min(rows, columns)
    square, g_square = packed[..., :rank, :rank], whole[..., :rank, :rank]

    def by_lower(x: Tensor) -> Tensor:
        return solve_triangular(square, x, "T", lower=True, unit_diagonal=True)

    def by_upper(x: Tensor) -> Tensor:
        return solve_triangular(square, x.mT).mT

    # What lies outside the leading square comes from a solve with one of that square's factors.
    if rows < columns:
        rest = by_lower(whole[..., rank:])
        g_square = g_square - tril(product(rest, packed[..., rank:].mT), -1)
    elif rows > columns:
        rest = by_upper(whole[..., rank:, :])
        g_square = g_square - triu(product(packed[..., rank:, :].mT, rest))
    below = tril(g_square, -1)
    inner = below + tril(product(tril(square, -1).mT, below), -1)
    inner = inner + triu(product(triu(g_square), triu(square).mT))
    gradient = by_upper(by_lower(inner))
    if rows != columns:
        gradient = concat([gradient, rest], -1 if rows < columns else -2)
    return [gather_along_axis(gradient, row_order(pivots, rows=rows)[..., None], -2)]


def _factors(x: Any) -> tuple[TensorSpec, TensorSpec]:
    return x, TensorSpec((*x.shape[:-2], min(x.shape[-2:])), np.int32)


@host_op("Lu", _factors, joint=_gradient, mixes="matrices")
def packed_lu(x: Any) -> Any:
    """What `scipy.linalg.lu_factor` gives, without its warning for a singular matrix."""
    pivots = np.zeros((*x.shape[:-2], min(x.shape[-2:])), np.int32)
    getrf = scipy.linalg.get_lapack_funcs("getrf", (x,))
    for index in np.ndindex(x.shape[:-2]) if x.size else ():
        x[index], pivots[index], _ = getrf(x[index])
    return x, pivots
