"""Changes below rounding that let a rule tell an unused tie from a gradient that happens to be 0.

At the identity, `(v * log(w)) @ v.T` passes a gradient of exactly 0 to both `w` and `v` if the loss
reads only off-diagonal elements, yet its true gradient is not 0. That needs a basis that is aligned
with the loss. Once the tied vectors are stirred a little, `w` gets a gradient, which the rule sees.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import conjugated, op
from autotape.gradients.tracker import Tracker
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.spec import Spec
from autotape.ops.elementwise.selection import where
from autotape.ops.linalg.matrices import as_row, epsilon
from autotape.ops.linalg.precise import precise_kernel, product
from autotape.ops.reductions.basic import any, sum
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Tensor

_NUDGE_IN_ULPS = 4
_FAINT_IN_FLOAT16 = 2.0**-13  # The square of float32's epsilon would be rounded to 0.


def may_be_differentiated(x: Tensor) -> bool:
    """A trace's journal cannot know whether a tape will be around the call."""
    return True in [not isinstance(r, Tracker) or r.tracks(x) for r in active_recorders()]


def _arbitrary(like: Any, rows: int, columns: int, seed: int) -> Any:
    """A fixed matrix without a pattern, whose elements have magnitudes from a half to 1."""
    xp = namespace(like)
    i, j = xp.arange(rows)[:, None] % 1009, xp.arange(columns) % 1013
    mixed = (i * 389 + j * 631 + (i * j + seed) * 97 + 211) % 1021
    mixed = (mixed * mixed + mixed * 347) % 1019
    # Exact, so that projecting one out leaves 0 even if XLA fuses the scaling into the subtraction
    values = ((1024 + mixed) * (1 - mixed % 2 * 2)).astype(like.real.dtype) / 2048
    return values * xp.exp(values * 2j) if like.dtype.kind == "c" else values


def _stirred_spec(vectors: Spec, tied: Spec, null: Spec, *, seed: int) -> Spec:
    rules.require(tied.dtype == null.dtype == rules.BOOL)
    return rules.real(vectors)


@op("Stir", form=families.custom(_stirred_spec), needs_precise_gradient=True)
@precise_kernel
def _stir(vectors: Any, tied: Any, null: Any, *, seed: int) -> Any:
    """For each column, a direction in which it could as well have been chosen, or else 0.

    A vector may turn to those that it is `tied` with. A `null` one, whose singular value is 0, may
    turn anywhere but to the vectors of other values.
    """
    xp = namespace(vectors)
    free = tied.any(-2, keepdims=True) | null
    if xp is np and not free.any():
        return np.zeros_like(vectors)
    rows, columns = vectors.shape[-2:]
    change = vectors @ xp.where(tied, _arbitrary(vectors, columns, columns, seed), 0)
    if null.ndim:
        others, anywhere = xp.where(null, 0, vectors), _arbitrary(vectors, rows, columns, seed)
        anywhere = anywhere - others @ (others.conj().swapaxes(-2, -1) @ anywhere)
        stretch = (vectors.conj() * anywhere).real.sum(-2, keepdims=True)
        change = xp.where(null, anywhere - vectors * stretch, change)
    return xp.where(free, change, 0)


def nudged(
    vectors: Tensor, tied: Tensor, given: Tensor, null: Any = False, seed: int = 0
) -> Tensor:
    """`vectors` of the matrix `given`, moved by a few roundings, or far less where they are 0."""
    ulp = epsilon(vectors)
    change = _stir(vectors, tied, null, seed=seed)
    faint = _FAINT_IN_FLOAT16 if given.dtype == jnp.float16 else ulp**2
    return vectors + where(vectors == 0, change * faint, change * (_NUDGE_IN_ULPS * ulp))


def _probe_gradient(g: Tensor, left: Tensor, right: Tensor, tied: Tensor, null: Tensor) -> Tensor:
    free = any(tied, -2, keepdims=True) | null
    left = left + _stir(left, tied, null, seed=0)
    right = right + _stir(right, tied, null, seed=1)
    signal = sum(conjugated(left) * product(g, right), -2, keepdims=True)
    return where(free, signal * epsilon(left) ** 2, 0)


def _probe_spec(weights: Spec, left: Spec, right: Spec, tied: Spec, null: Spec) -> Spec:
    return rules.real(left, right, weights, shape=(*left.shape[:-1], right.shape[-2]))


@op(
    "TieProbe",
    _probe_gradient,
    holomorphic=False,
    mixes="matrices",
    form=families.custom(_probe_spec, passes=1),
)
def _probe(weights: Any, left: Any, right: Any, tied: Any, null: Any) -> Any:
    """Zeros with the slope of a faint `left * weights @ adjoint(right)`, in stirred vectors."""
    return namespace(left).zeros((*left.shape[:-1], right.shape[-2]), left.dtype)


def with_probe(
    gradient: Tensor, g_values: Tensor, left: Tensor, right: Tensor, tied: Tensor, null: Any = False
) -> Tensor:
    """A rule's `gradient`, whose own derivative shows if `g_values` depends on tied values.

    It is `nudged` for second derivatives, such as that of `sum(w ** 2)` at zero.
    """
    return gradient + _probe(as_row(g_values), left, right, tied, null)
