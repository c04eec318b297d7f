"""The QR decomposition. It has a derivative where the leading columns are independent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ops.casts import widened
from autotape.ops.creation import zeros
from autotape.ops.diagonals import triu
from autotape.ops.joining import concat
from autotape.ops.linalg import lapack_forms
from autotape.ops.linalg.cholesky import from_triangle
from autotape.ops.linalg.degeneracy import complement
from autotape.ops.linalg.matrices import adjoint, hermitian_part, matrices, narrowed
from autotape.ops.linalg.solvers import solve_triangular
from autotape.runtime.tensor import Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _qr_gradient(g: Sequence[Tensor], out: Sequence[Tensor]) -> list[Tensor]:
    (q, r), (g_q, g_r) = out, g
    inner = hermitian_part(from_triangle(triu(g_r) @ adjoint(r) - adjoint(q) @ g_q, lower=False))
    return [adjoint(solve_triangular(r, adjoint(g_q + q @ inner)))]


@op("Qr", joint=_qr_gradient, holomorphic=False, form=lapack_forms.QR, mixes="matrices")
def _tall_qr(x: Any) -> Any:
    return tuple(jnp.linalg.qr(x))


def qr(x: Any, /, mode: str = "reduced") -> Any:
    """`(Q, R)` with orthonormal columns in `Q`, `R` upper triangular and `Q @ R == x`.

    `mode` "complete" makes `Q` square, and "r" gives only `R`.
    """
    if mode not in ("reduced", "complete", "r"):
        raise InvalidArgumentError(f'qr got mode={mode!r}. Use "reduced", "complete" or "r".')
    x = matrices("qr", x)
    *batch, rows, columns = x.shape
    wide = widened(x)
    q, r = _tall_qr(wide[..., :rows] if rows < columns else wide)
    if rows < columns:
        r = concat([r, adjoint(q) @ wide[..., rows:]], -1)
    elif rows > columns and mode == "complete":
        q = concat([q, complement(q)], -1)
        r = concat([r, zeros((*batch, rows - columns, columns), r.dtype)], -2)
    return narrowed(r, x) if mode == "r" else QRResult(narrowed(q, x), narrowed(r, x))
