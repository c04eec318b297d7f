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
from autotape.ops.arithmetic import abs, sign
from autotape.ops.linalg.matrices import adjoint, as_column, as_row, epsilon, skew_part
from autotape.ops.reductions import any, sum
from autotape.ops.selection import where
from autotape.runtime.tensor import Tensor

_ROUNDING_IN_ULPS = 8


def _must_vanish_gradient(g: Tensor, mask: Tensor, both_ways: bool) -> Tensor:
    return must_vanish(g, mask, g, both_ways=True) if both_ways else where(False, g, 0)


def _vanished_spec(x: Spec, mask: Spec, scale: Spec, *, both_ways: bool) -> Spec:
    shape = rules.broadcast_shape(x.shape, mask.shape, (*scale.shape[:-2], 1, 1))
    return rules.real(x, scale, shape=shape)


@op("MustVanish", _must_vanish_gradient, holomorphic=False, form=families.custom(_vanished_spec))
def must_vanish(x: Any, mask: Any, scale: Any, *, both_ways: bool = False) -> Any:
    """Zeros, but NaN where `mask` holds and `x` is more than rounding against the matrix `scale`.

    With `both_ways` it stands for a division by zero, so forward mode checks tangents likewise.
    """
    xp = namespace(x)
    limit = epsilon(x) ** (2 / 3) * xp.max(xp.abs(scale), (-2, -1), keepdims=True, initial=0)
    return xp.where(mask & (xp.abs(x) > limit), np.nan, xp.zeros_like(x))


def _negligible_spec(x: Spec, values: Spec) -> Spec:
    shape = rules.broadcast_shape(rules.real(x, values).shape, (*values.shape[:-1], 1, 1))
    return rules.flags(shape)


@op("Negligible", form=families.custom(_negligible_spec))
def negligible(x: Any, values: Any) -> Any:
    """Where the matrix `x` is zero, up to the rounding of a decomposition with these `values`."""
    xp = namespace(x)
    largest = xp.max(xp.abs(values), -1, initial=0)[..., None, None]
    return xp.abs(x) <= _ROUNDING_IN_ULPS * epsilon(values) * largest


@op("OffDiagonal", form=families.custom(lambda mask: rules.strong(mask, kinds="b")))
def off_diagonal(mask: Any) -> Any:
    return mask & ~namespace(mask).eye(mask.shape[-1], dtype=bool)


def gaps(values: Tensor) -> Tensor:
    """`values[j] - values[i]` at `[i, j]`."""
    return as_row(values) - as_column(values)


def quotient(x: Tensor, divisor: Tensor, singular: Tensor) -> Tensor:
    return where(singular, 0, x / where(singular, 1, divisor))


def values_gradient(g: Tensor, values: Tensor, vectors_used: bool) -> Tensor:
    """`g` split equally among tied values, which is right whichever basis they have."""
    tied = abs(gaps(values)) <= _ROUNDING_IN_ULPS * epsilon(values) * abs(as_row(values))
    shares = as_row(g / sum(tied, -2))
    shared = sum(where(tied, shares, 0), -1)
    shared = where(values == values, shared, values)
    if not vectors_used:
        return shared
    # The result may be a rebuilt matrix. Where `f` is 0, its vectors' gradient does not show that.
    has_twin = any(off_diagonal(negligible(gaps(values), values)), -2, keepdims=True)
    return shared + must_vanish(as_row(g), has_twin, as_row(g))[..., 0, :]


def rotation_gradient(overlaps: Tensor, values: Tensor, values_used: bool) -> Tensor:
    """The share of orthonormal vectors turning into each other, given `adjoint(vectors) @ g`.

    At a tie, a projector and `vectors @ diag(f(values)) @ adjoint(vectors)` both give Hermitian
    overlaps. The first has no share; that of the second needs the slope of `f`, which is unknown.
    """
    gap, turn = gaps(values), skew_part(overlaps)
    tied = negligible(gap, values)
    checked = overlaps if values_used else turn
    return quotient(turn, gap, tied) + must_vanish(
        checked, off_diagonal(tied), overlaps, both_ways=True
    )


@op("LargestInColumn")
def _largest_in_column(x: Any) -> Any:
    return jnp.arange(x.shape[-2])[:, None] == jnp.argmax(jnp.abs(x), -2, keepdims=True)


def unit_phases(vectors: Tensor) -> Tensor:
    """The factors that make each column's largest element real and positive.

    The rules assume that phases do not matter, which fixing them in recorded ops makes true.
    """
    return conj(sign(sum(where(_largest_in_column(vectors), vectors, 0), -2, keepdims=True)))


def _complement_gradient(g: Tensor, basis: Tensor, out: Tensor) -> Tensor:
    turn = must_vanish(skew_part(adjoint(out) @ g), True, g)
    return sum(turn, (-2, -1), keepdims=True) - out @ (adjoint(g) @ basis)


@op("Complement", _complement_gradient, holomorphic=False, mixes="matrices")
def complement(basis: Any) -> Any:
    """Orthonormal columns that complete those of `basis` to a unitary matrix."""
    return jnp.linalg.qr(basis, mode="complete")[0][..., basis.shape[-1] :]
