"""Repeated matrix products: powers, chains and the exponential."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ops.arguments import integer
from autotape.ops.elementwise.casts import identity, widened
from autotape.ops.elementwise.selection import where
from autotape.ops.linalg.matrices import check_matrices, matrices, narrowed, remaining_directions
from autotape.ops.linalg.precise import precise_kernel
from autotape.ops.linalg.solvers import inv
from autotape.ops.shaping.creation import ones
from autotape.ops.shaping.diagonals import diagonal_matrices
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor

# The [13/13] Padé approximant is exact in float64 up to a norm of 5.37 (Higham, 2005), but its
# denominator cancels less at a smaller one.
_PADE_NORM = 2.0
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]


def matrix_power(x: Any, n: int, /) -> Tensor:
    """Each matrix to the integer power `n`, by products; a negative `n` inverts it first."""
    x, n = check_matrices("matrix_power", to_tensor(x), square=True), integer("matrix_power", n)
    if n == 0:  # Through `where`, so that the gradient is zero instead of missing
        return where(False, x, diagonal_matrices(ones(x.shape[-1], x.dtype)))
    base = inv(x) if n < 0 else identity(x)
    result = base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def multi_dot(arrays: Iterable[Any]) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. Its ends may be vectors."""
    chain = [to_tensor(x) for x in arrays]
    ndims = [x.ndim for x in chain]
    if len(chain) < 2 or set(ndims[1:-1]) - {2} or set(ndims) - {1, 2}:
        raise InvalidArgumentError(
            f"multi_dot got the shapes {[x.shape for x in chain]}. Pass two or more matrices; "
            "only the first and the last may be vectors."
        )
    sizes = [math.prod(chain[0].shape[:-1]), *(x.shape[0] for x in chain[1:])]
    sizes.append(math.prod(chain[-1].shape[1:]))

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of a part of the chain, and where to split it."""
        outer = sizes[start] * sizes[stop]
        options = (
            (cheapest(start, i)[0] + cheapest(i, stop)[0] + outer * sizes[i], i)
            for i in range(start + 1, stop)
        )
        return min(options, default=(0, start))

    return _chain_product(chain, cheapest, 0, len(chain))


def _chain_product(chain: Sequence[Tensor], cheapest: Any, start: int, stop: int) -> Tensor:
    if stop == start + 1:
        return chain[start]
    split = cheapest(start, stop)[1]
    return _chain_product(chain, cheapest, start, split) @ _chain_product(
        chain, cheapest, split, stop
    )


def _scale_and_square(x: Any) -> Any:
    size = jnp.abs(jax.lax.stop_gradient(x)).sum(0).max(initial=0)
    halvings = jnp.where(jnp.isfinite(size), jnp.maximum(jnp.frexp(size / _PADE_NORM)[1], 0), 0)
    x = x * jnp.ldexp(jnp.ones_like(size), -halvings)
    powers = [jnp.eye(len(x), dtype=x.dtype), x @ x]
    while len(powers) < len(_PADE) // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(c * p for c, p in zip(_PADE[i::2], powers, strict=True)) for i in (0, 1))
    odd = x @ odd
    start = jnp.linalg.solve(even - odd, 2 * odd), jnp.ones(len(x), size.dtype)
    rest, ones = jax.lax.fori_loop(0, halvings, lambda _, parts: _squared(*parts), start)
    return rest + jnp.diag(ones)


def _squared(rest: Any, ones: Any) -> tuple[Any, Any]:
    """The square of `rest + diag(ones)`, in the same form. Each of `ones` is 1 or 0.

    If a matrix is badly scaled or stiff, halving it makes some entries too small to change a 1 on
    the diagonal. So each 1 is kept apart, until its entry has decayed enough to cancel against it.
    """
    decayed = jnp.where(jnp.abs(jnp.diagonal(rest) + ones) < 0.5, ones, 0)
    rest, ones = rest + jnp.diag(decayed), ones - decayed
    return rest @ rest + (ones[:, None] + ones) * rest, ones


def _exponential(x: Any, *directions: Any) -> Any:
    if not directions:
        return _scale_and_square(x)
    return jax.jvp(lambda x: _exponential(x, *directions[1:]), (x,), directions[:1])[1]


def _expm_gradient(
    g: Tensor, x: Tensor, directions: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Any]:
    # These are derivatives of trace(expm(x)), so they are symmetric in `g.mT` and the directions.
    others = remaining_directions(directions)
    return [
        _expm(x, *rest, g.mT).mT if want else None
        for rest, want in zip(others, wanted, strict=True)
    ]


@op("Expm", joint=_expm_gradient, mixes="matrices")
@precise_kernel
def _expm(x: Any, *directions: Any) -> Any:
    """The exponential, differentiated along each of `directions`."""
    signature = ",".join(["(n,n)"] * (1 + len(directions))) + "->(n,n)"
    return jnp.vectorize(_exponential, signature=signature)(x, *directions) if x.size else x


def expm(x: Any, /) -> Tensor:
    """The exponential of each matrix."""
    x = matrices("expm", x, square=True)
    return narrowed(_expm(widened(x)), x)


def expm_derivative(x: Tensor, direction: Tensor) -> Tensor:
    """The derivative of `expm` at `x` along `direction`, which has the same dtype."""
    return _expm(x, direction)
