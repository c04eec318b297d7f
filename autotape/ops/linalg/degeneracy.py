"""What the rules of decompositions do at tied or zero values, and about arbitrary bases.

The vectors of tied values are one basis of many. A result that ignores the choice has its true
gradient. One that needs more than first derivatives can tell gets NaN.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import conj, op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.spec import Spec
from autotape.ops.elementwise.arithmetic import abs, sign
from autotape.ops.elementwise.casts import like
from autotape.ops.elementwise.complex_parts import real
from autotape.ops.elementwise.selection import maximum, where
from autotape.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    epsilon,
    main_diagonal,
    skew_part,
)
from autotape.ops.linalg.precise import product
from autotape.ops.reductions.basic import any, sum
from autotape.ops.shaping.diagonals import diagonal_matrices
from autotape.runtime.tensor import Tensor, spec_of

_ROUNDING_IN_ULPS = 8
_SPLIT_IN_ULPS = 32  # LAPACK split a double value by up to 14 in matrices of up to 100 rows.


def _must_vanish_gradient(g: Tensor, mask: Tensor, both_ways: bool, exactly: bool) -> Tensor:
    if not both_ways:
        return where(False, g, 0)
    return must_vanish(g, mask, g, both_ways=True, exactly=exactly)


def _vanished_spec(x: Spec, mask: Spec, scale: Spec, **attrs: bool) -> Spec:
    shape = rules.broadcast_shape(x.shape, mask.shape, (*scale.shape[:-2], 1, 1))
    return rules.real(x, scale, shape=shape)


@op("MustVanish", _must_vanish_gradient, holomorphic=False, form=families.custom(_vanished_spec))
def must_vanish(
    x: Any, mask: Any, scale: Any, *, both_ways: bool = False, exactly: bool = False
) -> Any:
    """Zeros, but NaN where `mask` holds and `x` is more than rounding against the matrix `scale`.

    With `both_ways` it stands for a division by zero, so forward mode checks tangents likewise.
    With `exactly`, no rounding is allowed.
    """
    xp = namespace(x)
    size = xp.max(xp.abs(scale), (-2, -1), keepdims=True, initial=0)
    limit = xp.zeros_like(size) if exactly else epsilon(x) ** (2 / 3) * size
    return xp.where(mask & (xp.abs(x) > limit), np.nan, xp.zeros_like(x))


def must_be_unused(g: Tensor, mask: Tensor, both_ways: bool = False) -> Tensor:
    """Zeros, but NaN where `mask` holds and `g` is not exactly 0."""
    return must_vanish(g, mask, g, both_ways=both_ways, exactly=True)


def _negligible_spec(x: Spec, values: Spec) -> Spec:
    shape = rules.broadcast_shape(rules.real(x, values).shape, (*values.shape[:-1], 1, 1))
    return rules.flags(shape)


@op("Negligible", form=families.custom(_negligible_spec))
def negligible(x: Any, values: Any) -> Any:
    """Where the matrix `x` is zero, up to the rounding of a decomposition with these `values`."""
    xp = namespace(x)
    largest = xp.max(xp.abs(values), -1, initial=0)[..., None, None]
    return xp.abs(x) <= _ROUNDING_IN_ULPS * epsilon(values) * largest


def ties_kernel(values: Any) -> Any:
    """At `[i, j]`, whether these are two values that only rounding may have set apart."""
    xp = namespace(values)
    sizes = xp.abs(values)
    rounding = epsilon(values) * xp.max(sizes, -1, initial=0)[..., None, None]
    # Values far below the largest may be exact, as in a diagonal matrix, so they get less room.
    room = xp.minimum(_SPLIT_IN_ULPS * rounding, xp.maximum(as_row(sizes), as_column(sizes)) / 1024)
    close = xp.abs(gaps(values)) <= xp.maximum(room, _ROUNDING_IN_ULPS * rounding)
    return close & ~xp.eye(values.shape[-1], dtype=bool)


def _ties_spec(values: Spec) -> Spec:
    return rules.flags((*rules.real(values).shape, values.shape[-1]))


ties = op("Ties", form=families.custom(_ties_spec))(ties_kernel)


def gaps(values: Tensor) -> Tensor:
    """`values[j] - values[i]` at `[i, j]`."""
    return as_row(values) - as_column(values)


def quotient(x: Tensor, divisor: Tensor, singular: Tensor) -> Tensor:
    return where(singular, 0, x / where(singular, 1, divisor))


def has_twin(tied: Tensor) -> Tensor:
    """As a row, which values are tied with another."""
    return any(tied, -2, keepdims=True)


def values_gradient(g: Tensor, values: Tensor) -> Tensor:
    """`g` split equally among tied values, which is right whichever basis they have."""
    sizes = abs(values)
    limit = _ROUNDING_IN_ULPS * epsilon(values) * maximum(as_row(sizes), as_column(sizes))
    equal = abs(gaps(values)) <= limit
    # Closeness is not transitive. Each value keeps what it does not trade, so no share is lost.
    counts = maximum(sum(like(equal, sizes), -1), 1)
    weights = like(equal, sizes) / maximum(as_row(counts), as_column(counts))
    shared = sum(where(equal, weights * as_row(g), 0), -1) + g * (1 - sum(weights, -1))
    return where(values == values, shared, values)


def hidden_slope(g: Tensor, values: Tensor, free: Tensor, *g_vectors: Tensor | None) -> Tensor:
    """Zeros, but NaN for a used value whose vectors are `free` to be others, and may be used too.

    The result may be `vectors @ diag(f(values)) @ adjoint(vectors)`, which needs the slope of `f`.
    Any gradient counts as use, since that which `nudges.py` brings out is faint.
    """
    g, row = as_row(g), as_row(values)
    # Rounding gives a value that should be 0 a faint gradient even where `f` is flat. There the
    # vectors' gradient, which is proportional to `f`, shows the slope.
    noise = free & negligible(row, values) & (row != 0)
    undefined = must_be_unused(g, free & ~noise) + must_vanish(g, noise, g)
    for each in g_vectors:
        if each is not None:
            slopes = must_vanish(each / where(noise, row, 1), noise, g)
            undefined = undefined + sum(slopes, -2, keepdims=True)
    return undefined[..., 0, :]


def _even_tangents_gradient(g: Tensor, values: Tensor, tied: Tensor) -> Tensor:
    rates = main_diagonal(g)
    rates = rates if spec_of(values).is_complex else real(rates)
    uneven = diagonal_matrices(rates - values_gradient(rates, values))
    return must_vanish(like(uneven, g), has_twin(tied), g, both_ways=True)


@op(
    "EvenTangents",
    _even_tangents_gradient,
    holomorphic=False,
    form=families.custom(lambda overlaps, values, tied: rules.real(overlaps), passes=1),
)
def even_tangents(overlaps: Any, values: Any, tied: Any) -> Any:
    """Zeros. In forward mode, vectors get NaN if the tangents of their tied values differ.

    Those tangents are averaged, so a matrix that is rebuilt from them would have the wrong one.
    """
    return namespace(overlaps).zeros_like(overlaps)


def rotation_gradient(
    overlaps: Tensor, values: Tensor, tied: Tensor, scale: Tensor, values_used: bool
) -> Tensor:
    """The share of orthonormal vectors turning into each other, given `adjoint(vectors) @ g`.

    At a tie, a projector and `vectors @ diag(f(values)) @ adjoint(vectors)` both give Hermitian
    overlaps. The first has no share; that of the second needs the slope of `f`, which is unknown.
    """
    gap, turn = gaps(values), skew_part(overlaps)
    share = quotient(turn, gap, tied | (gap == 0))
    if not values_used:
        return share + must_vanish(turn, tied, scale, both_ways=True)
    undefined = must_vanish(overlaps, tied, scale, both_ways=True)
    return share + undefined + even_tangents(overlaps, values, tied)


@op("LargestInColumn")
def _largest_in_column(x: Any) -> Any:
    return jnp.arange(x.shape[-2])[:, None] == jnp.argmax(jnp.abs(x), -2, keepdims=True)


def unit_phases(vectors: Tensor) -> Tensor:
    """The factors that make each column's largest element real and positive.

    The rules assume that phases do not matter, which fixing them in recorded ops makes true.
    """
    return conj(sign(sum(where(_largest_in_column(vectors), vectors, 0), -2, keepdims=True)))


def _complement_gradient(g: Tensor, basis: Tensor, out: Tensor) -> Tensor:
    turn = must_vanish(skew_part(product(adjoint(out), g)), True, g)
    return sum(turn, (-2, -1), keepdims=True) - product(out, product(adjoint(g), basis))


@op(
    "Complement",
    _complement_gradient,
    holomorphic=False,
    mixes="matrices",
    needs_precise_gradient=True,
)
def complement(basis: Any) -> Any:
    """Orthonormal columns that complete those of `basis` to a unitary matrix."""
    return jnp.linalg.qr(basis, mode="complete")[0][..., basis.shape[-1] :]
