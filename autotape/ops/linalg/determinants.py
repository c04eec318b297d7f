"""Determinants. `det` is a polynomial, and has its derivatives at singular matrices too."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg

from autotape.gradients.declare import conj, op
from autotape.ops.elementwise.casts import stop_gradient, widened
from autotape.ops.linalg import lapack_forms
from autotape.ops.linalg.matrices import adjoint, matrices, narrowed, remaining_directions
from autotape.ops.linalg.precise import precise_kernel
from autotape.ops.linalg.solvers import inv
from autotape.ops.linalg.svd import svd_kernel
from autotape.runtime.tensor import Tensor, spec_of


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _products_of_others(values: Any, count: int) -> Any:
    """At `[..., i, j, ...]`, the product of the non-negative `values` but those `count` ones.

    It is 0 where an index repeats. Exponents are added apart, so no partial product overflows.
    """
    size = values.shape[-1]
    indices = jnp.indices((size,) * count, sparse=True)

    def sum_of_others(terms: Any) -> Any:
        total = terms.sum(-1).reshape(terms.shape[:-1] + (1,) * count)
        return total - sum(terms[..., index] for index in indices)

    mantissas, exponents = jnp.frexp(jnp.where(values == 0, 1, values))
    logarithm = sum_of_others(jnp.log2(mantissas))
    whole = jnp.round(logarithm)
    product = jnp.ldexp(jnp.exp2(logarithm - whole), sum_of_others(exponents) + whole.astype(int))
    vanishes = sum_of_others((values == 0).astype(int)) > 0
    for first, second in itertools.combinations(indices, 2):
        vanishes |= first == second
    return jnp.where(vanishes, 0, product)


def _det_of_factors(lu: Any, pivots: Any) -> Any:
    diagonal = jnp.diagonal(lu, 0, -2, -1)
    plain = diagonal.prod(-1)
    scaled = jnp.sign(diagonal).prod(-1) * _products_of_others(jnp.abs(diagonal), 0)
    product = jnp.where(jnp.isfinite(plain) & (plain != 0), plain, scaled)
    # As in NumPy, a zero pivot gives 0 whatever the others are, and an infinite one gives infinity.
    unbounded = jnp.sign(diagonal).prod(-1) * jnp.abs(diagonal).sum(-1)
    product = jnp.where(jnp.isfinite(diagonal).all(-1), product, unbounded)
    product = jnp.where((diagonal == 0).any(-1), 0, product)
    swaps = (pivots != jnp.arange(lu.shape[-1])).sum(-1)
    return jnp.where((swaps % 2 == 1) & (product != 0), -product, product)


def _det_kernel(a: Any) -> Any:
    return _det_of_factors(*jax.lax.linalg.lu(a)[:2])


def _cofactors_by_svd(a: Any, *directions: Any) -> Any:
    """Leibniz's formula where `a` is diagonal: each row is a direction's, or its own."""
    u, values, vh = svd_kernel(a)
    last = len(directions)
    weights = _products_of_others(values, last + 1)
    rotated = [u.mT.conj() @ direction @ vh.mT.conj() for direction in directions]
    total = jnp.zeros_like(a)
    for columns in itertools.permutations(range(last + 1)):
        operands = [weights, (..., *range(last + 1))]
        for row, direction in enumerate(rotated):
            operands += [direction, (..., row, columns[row])]
        if columns[last] == last:
            term = jnp.einsum(*operands, (..., last))[..., None]
            term = jnp.where(jnp.eye(a.shape[-1], dtype=bool), term, 0)
        else:
            term = jnp.einsum(*operands, (..., last, columns[last]))
        total += term * (-1) ** sum(i > j for i, j in itertools.combinations(columns, 2))
    return jnp.sign(_det_kernel(u @ vh))[..., None, None] * (u.conj() @ total @ vh.conj())


def _cofactors_gradient(
    g: Tensor, a: Tensor, directions: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Any]:
    # A derivative of any order is symmetric in its directions, of which `g` is one more.
    others = remaining_directions(directions)
    return [
        _cofactors(a, *rest, g) if want else None for rest, want in zip(others, wanted, strict=True)
    ]


@op("Cofactors", joint=_cofactors_gradient, form=lapack_forms.COFACTORS, mixes="matrices")
@precise_kernel
def _cofactors(a: Any, *directions: Any) -> Any:
    """The gradient of `det`, differentiated along each of `directions`."""
    if not a.size:
        return a
    if directions:
        return _cofactors_by_svd(a, *directions)
    lu, pivots, _ = jax.lax.linalg.lu(a)
    determinant = _det_of_factors(lu, pivots)[..., None, None]
    identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    quick = determinant * jax.scipy.linalg.lu_solve((lu, pivots), identity).mT
    usable = (jnp.isfinite(quick) & (determinant != 0)).all((-2, -1), keepdims=True)
    return jax.lax.cond(
        usable.all(), lambda: quick, lambda: jnp.where(usable, quick, _cofactors_by_svd(a))
    )


@op("Det", lambda g, a: g[..., None, None] * _cofactors(a), form=lapack_forms.DET, mixes="matrices")
def _det(a: Any) -> Any:
    return _det_kernel(a)


def det(a: Any, /) -> Tensor:
    """The determinant of each matrix.

    Args:
        a: Square matrices in the last two axes.

    >>> at.linalg.det([[2.0, 1.0], [0.0, 4.0]])
    Tensor(8., shape=(), dtype=float32)
    """
    a = matrices("det", a, square=True)
    return narrowed(_det(widened(a)), a)


def _slogdet_gradient(g: Sequence[Tensor], a: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    weight = g[1]
    if spec_of(a).is_complex:
        turn = g[0] * conj(out[0])
        weight = weight + (turn - conj(turn)) * 0.5
    return [weight[..., None, None] * adjoint(inv(a))]


@op(
    "Slogdet",
    joint=_slogdet_gradient,
    holomorphic=False,
    form=lapack_forms.SLOGDET,
    mixes="matrices",
)
def _slogdet(a: Any) -> Any:
    return tuple(jnp.linalg.slogdet(a))


def slogdet(a: Any, /) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude: (0, -inf) if singular."""
    a = matrices("slogdet", a, square=True)
    sign, logarithm = _slogdet(widened(a))
    # A real sign is constant, also where the logarithm's slope is infinite.
    sign = sign if spec_of(a).is_complex else stop_gradient(sign)
    return SlogdetResult(narrowed(sign, a), narrowed(logarithm, a))
