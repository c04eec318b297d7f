"""The QR decomposition. It has a derivative where the leading columns are independent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.spec import Spec
from autotape.ops.elementwise.casts import stop_gradient, widened
from autotape.ops.linalg import lapack_forms
from autotape.ops.linalg.cholesky import from_triangle
from autotape.ops.linalg.degeneracy import complement, must_be_unused
from autotape.ops.linalg.matrices import adjoint, epsilon, hermitian_part, matrices, narrowed
from autotape.ops.linalg.precise import product
from autotape.ops.linalg.solvers import solve_triangular
from autotape.ops.reductions.basic import sum
from autotape.ops.shaping.creation import ones, zeros
from autotape.ops.shaping.diagonals import diagonal_matrices, triu
from autotape.ops.shaping.joining import concat
from autotape.runtime.tensor import Tensor

_ROUNDING_IN_ULPS = 32


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _dependent_spec(r: Spec, inverse: Spec) -> Spec:
    return rules.flags((*rules.real(r, inverse).shape[:-2], 1, r.shape[-1]))


@op("DependentColumns", form=families.custom(_dependent_spec))
def _dependent_columns(r: Any, inverse: Any) -> Any:
    """As a row, the first column that those before it span up to rounding, and all after it."""
    xp = namespace(r)
    sizes = xp.max(xp.abs(r), -2, initial=0)[..., None]
    # Unlike the diagonal of `r`, this also shows a small column that is a difference of large ones.
    growth = xp.max(xp.abs(xp.triu(inverse)) * sizes, -2, keepdims=True, initial=0)
    return xp.cumsum(growth > 1 / (_ROUNDING_IN_ULPS * epsilon(r)), -1) > 0


def _qr_gradient(g: Sequence[Tensor], out: Sequence[Tensor]) -> list[Tensor]:
    (q, r), (g_q, g_r) = out, g
    overlaps = product(triu(g_r), adjoint(r)) - product(adjoint(q), g_q)
    inner = hermitian_part(from_triangle(overlaps, lower=False))
    fixed = stop_gradient(r)
    inverse = solve_triangular(fixed, diagonal_matrices(ones(r.shape[-1], r.dtype)))
    dependent = _dependent_columns(fixed, inverse)
    undefined = must_be_unused(g_q, dependent, both_ways=True) + sum(
        must_be_unused(triu(g_r), dependent, both_ways=True), -2, keepdims=True
    )
    return [adjoint(solve_triangular(r, adjoint(g_q + product(q, inner)))) + undefined]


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
        r = concat([r, product(adjoint(q), wide[..., rows:])], -1)
    elif rows > columns and mode == "complete":
        q = concat([q, complement(q)], -1)
        r = concat([r, zeros((*batch, rows - columns, columns), r.dtype)], -2)
    return narrowed(r, x) if mode == "r" else QRResult(narrowed(q, x), narrowed(r, x))
