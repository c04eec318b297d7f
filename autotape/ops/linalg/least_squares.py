"""Rank, the pseudo-inverse and least squares. Derivatives are those at constant rank."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import conjugated, op
from autotape.ops.elementwise.casts import like, widened
from autotape.ops.elementwise.selection import where
from autotape.ops.linalg.cholesky import hermitian_from_lower
from autotape.ops.linalg.degeneracy import negligible
from autotape.ops.linalg.matrices import adjoint, as_column, as_row, epsilon, matrices, narrowed
from autotape.ops.linalg.norms import norm_scale
from autotape.ops.linalg.precise import precise_kernel, product
from autotape.ops.linalg.solvers import linear_system
from autotape.ops.linalg.svd import reduced_svd, svd_kernel, svdvals
from autotape.ops.reductions.basic import sum
from autotape.ops.shaping.creation import zeros
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _relative_tolerance(x: Tensor, rtol: Any) -> Tensor:
    return to_tensor(max(x.shape[-2:]) * epsilon(x) if rtol is None else rtol)


def _one_of(name: str, **tolerances: Any) -> Any:
    given = [value for value in tolerances.values() if value is not None]
    if len(given) > 1:
        raise InvalidArgumentError(f"{name} got both {' and '.join(tolerances)}. Pass only one.")
    return given[0] if given else None


def _kept(values: Any, rtol: Any) -> Any:
    return values > rtol[..., None] * values[..., :1]


def _truncation_gradient(g: Tensor, x: Tensor, rtol: Tensor) -> Tensor:
    """What singular values that are cut off, but are not zero, add to the gradient."""
    u, values, vh = reduced_svd(x)
    kept = _kept(values, rtol)
    pairs = as_column(kept) & ~as_row(kept) & ~negligible(as_row(values), values)
    large = where(pairs, as_column(values), 1)
    ratio = where(pairs, as_row(values), 0) / large
    weight = ratio / ((1 - ratio) * (1 + ratio)) / large / large
    rotated, mirrored = product(vh, g, u), weight * ratio
    inner = (weight + weight.mT) * rotated + (mirrored + mirrored.mT) * adjoint(rotated)
    return product(u, inner, vh)


def _pinv_gradient(g: Tensor, x: Tensor, rtol: Tensor, out: Tensor, truncates: bool) -> Tensor:
    # Ordered so that no product has more elements than `x`, and scaled so that none overflows.
    if x.shape[-2] < x.shape[-1]:
        return _pinv_gradient(g.mT, x.mT, rtol, out.mT, truncates).mT
    g_h, out_h = adjoint(g), adjoint(out)
    scale, inner = norm_scale(out, axis=(out.ndim - 2, out.ndim - 1), p=2.0), product(out, g_h)
    left = product(g_h - product(x, inner), product(out / scale, out_h)) * scale
    right = product(out_h, inner)
    gradient = left + (right - product(right, product(out, x))) - product(out_h, adjoint(inner))
    return gradient + _truncation_gradient(g, x, rtol) if truncates else gradient


@op("Pinv", _pinv_gradient, holomorphic=False, mixes="matrices")
@precise_kernel
def _pinv(x: Any, rtol: Any, *, truncates: bool) -> Any:
    u, values, vh = svd_kernel(x)
    reciprocals = jnp.where(_kept(values, rtol), 1 / values, 0)
    return ((u * as_row(reciprocals)) @ vh).mT.conj()


def pinv(x: Any, /, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol` (or `rcond`) times the largest count as 0.

    The default is the larger size of a matrix times the dtype's epsilon. With `hermitian`, `x` is
    taken to be Hermitian, and only its lower triangle is read.
    """
    x = hermitian_from_lower("pinv", x) if hermitian else x
    x, rtol = matrices("pinv", x), _one_of("pinv", rcond=rcond, rtol=rtol)
    wide = widened(x)
    return narrowed(_pinv(wide, _relative_tolerance(wide, rtol), truncates=rtol is not None), x)


def matrix_rank(x: Any, /, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """The number of singular values above `tol`, or that `pinv` keeps with this `rtol`.

    With `hermitian`, `x` is taken to be Hermitian, and only its lower triangle is read.
    """
    _one_of("matrix_rank", tol=tol, rtol=rtol)
    x = to_tensor(x)
    x = hermitian_from_lower("matrix_rank", x) if hermitian and x.ndim >= 2 else x
    x = widened(matrices("matrix_rank", x.reshape(1, x.size) if x.ndim < 2 else x))
    if tol is not None:
        return sum(svdvals(x) > as_column(to_tensor(tol)), -1)
    return sum(_kept(svdvals(x), _relative_tolerance(x, rtol)), -1)


def lstsq(a: Any, b: Any, rcond: Any = None) -> LstsqResult:
    """The shortest `x` that minimises `norm(a @ x - b)`, with NumPy's three further results.

    The squared residuals are empty unless `a` is tall; unlike NumPy's, they are there at any rank.
    """
    given, b = linear_system("lstsq", a, b, square=False)
    a, columns = widened(given), widened(as_column(b) if b.ndim == 1 else b)
    if isinstance(rcond, int | float) and rcond < 0:
        rcond = epsilon(a)
    solution, values = product(pinv(a, rcond), columns), svdvals(a)
    if a.shape[-2] > a.shape[-1]:
        errors = product(a, solution) - columns
        residuals = sum(like(errors * conjugated(errors), values), -2)
    else:
        residuals = zeros((*solution.shape[:-2], 0), values.dtype)
    return LstsqResult(
        narrowed(solution[..., 0] if b.ndim == 1 else solution, given),
        narrowed(residuals, given),
        sum(_kept(values, _relative_tolerance(a, rcond)), -1),
        narrowed(values, given),
    )
