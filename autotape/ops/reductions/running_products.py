"""The derivatives of products of many factors, of every order and in extended range.

Two ops are each other's gradient. With directions `v1 ... vk`, `running_products` is the k-th
derivative of the running product along them, and `pulled_back` is the gradient of that. Both
multiply polynomials `x + v1 e1 + ... + vk ek` in which each `e * e` is 0, and read off the last
coefficient. That never divides, so zeros are right at every order.

Both work along the last axis. `groups` is ONE_GROUP, or a sorted vector of labels; a product starts
afresh where the label changes. With `last`, only the whole product counts, on an axis of size 1.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.spec import Spec
from autotape.ops.reductions.extended_range import (
    Extended,
    extended,
    is_normal,
    plain_if,
    running_product,
)
from autotape.runtime.tensor import Tensor

ONE_GROUP = False
Polynomial = list[Extended]  # The bits of a position say which `e` that coefficient belongs to.


def _polynomial(constant: Any, slopes: Sequence[Any]) -> Polynomial:
    given = {0: constant} | {2**i: slope for i, slope in enumerate(slopes)}
    zeros = namespace(constant).zeros_like(constant)
    return [extended(given.get(i, zeros)) for i in range(2 ** len(slopes))]


def _coefficient(a: Polynomial, b: Polynomial, position: int, b_is_gradient: bool) -> Extended:
    """Of `a * b`. A zero in a direction or a gradient is no term at all, even against inf."""
    xp, terms = namespace(a[0].mantissa), []
    for i in range(position + 1):
        if i & position == i:
            j = position - i
            term = a[i].times(b[j])
            for factor, may_be_absent in ((a[i], i > 0), (b[j], j > 0 or b_is_gradient)):
                if may_be_absent:
                    term = term._replace(mantissa=xp.where(factor.mantissa == 0, 0, term.mantissa))
            terms.append(term)
    return functools.reduce(Extended.plus, terms)


def _product(a: Polynomial, b: Polynomial, b_is_gradient: bool = False) -> Polynomial:
    return [_coefficient(a, b, position, b_is_gradient) for position in range(len(a))]


class _Rows:
    """Relates each element to the one `distance` places before it, or after it if negative."""

    def __init__(self, groups: Any, x: Any) -> None:
        self._groups, self._length, self._xp = groups, x.shape[-1], namespace(x)

    def fetched(self, values: Any, distance: Any) -> Any:
        return jax.tree.map(lambda x: self._xp.roll(x, distance, -1), values)

    def if_linked(self, distance: Any, linked: Any, alone: Any) -> Any:
        xp = self._xp
        other = xp.arange(self._length) - distance
        exists = (other >= 0) & (other < self._length)
        if self._groups.ndim:
            exists &= xp.roll(self._groups, distance) == self._groups
        return jax.tree.map(
            lambda a, b: xp.where(xp.broadcast_to(exists, a.shape), a, b), linked, alone
        )

    def scanned(self, step: Callable[[Any, Any], Any], state: Any) -> Any:
        """Runs `state = step(state, distance)` for the distances 1, 2, 4 and so on."""
        count = (self._length - 1).bit_length()
        if self._xp is np:
            return functools.reduce(step, [1 << power for power in range(count)], state)
        return jax.lax.fori_loop(0, count, lambda power, state: step(state, 1 << power), state)

    def products(self, factors: Polynomial) -> Polynomial:
        def step(state: Polynomial, distance: Any) -> Polynomial:
            return self.if_linked(distance, _product(self.fetched(state, distance), state), state)

        return self.scanned(step, factors)

    def sums_ahead(self, factors: Polynomial, terms: Polynomial) -> Polynomial:
        """Each term, plus each later one times the factors after this term and up to that one."""

        def step(state: Any, distance: Any) -> Any:
            (bridge, total), (next_bridge, next_total) = state, self.fetched(state, -distance)
            total = list(map(Extended.plus, total, _product(bridge, next_total, True)))
            return self.if_linked(-distance, (_product(bridge, next_bridge), total), state)

        return self.scanned(step, (self.fetched(factors, -1), terms))[1]


def _working(x: Any, *others: Any) -> list[Any]:
    dtype = x.dtype if x.dtype.itemsize >= 4 else rules.FLOAT32
    return [each.astype(dtype) for each in (x, *others)]


def _by_directions(directions: Sequence[Tensor], wanted: Sequence[bool], pull: Callable) -> list:
    return [
        pull(*directions[:i], *directions[i + 1 :]) if w else None for i, w in enumerate(wanted)
    ]


def _products_gradient(
    g: Tensor, groups: Tensor, x: Tensor, directions: tuple, last: bool, wanted: Sequence[bool]
) -> list[Tensor | None]:
    pull = functools.partial(pulled_back, groups, x, g, last=last)
    return [
        None,
        pull(*directions) if wanted[1] else None,
        *_by_directions(directions, wanted[2:], pull),
    ]


def _products_spec(groups: Spec, x: Spec, *directions: Spec, last: bool) -> Spec:
    return rules.real(x, *directions, shape=(*x.shape[:-1], 1) if last else x.shape)


@op("RunningProducts", joint=_products_gradient, form=families.custom(_products_spec, passes=100))
def running_products(groups: Any, x: Any, *directions: Any, last: bool) -> Any:
    factors, *slopes = _working(x, *directions)
    out = _Rows(groups, x).products(_polynomial(factors, slopes))[-1].rounded()
    return (out[..., -1:] if last else out).astype(x.dtype)


def _pulled_back_gradient(
    g: Tensor, groups: Tensor, x: Tensor, seed: Tensor, directions: tuple, last: bool, wanted: Any
) -> list[Tensor | None]:
    pull = functools.partial(pulled_back, groups, x, seed, g, last=last)
    return [
        None,
        pull(*directions) if wanted[1] else None,
        running_products(groups, x, g, *directions, last=last) if wanted[2] else None,
        *_by_directions(directions, wanted[3:], pull),
    ]


def _in_extended_range(groups: Any, x: Any, seed: Any, slopes: Sequence[Any], last: bool) -> Any:
    xp, rows, factors = namespace(x), _Rows(groups, x), _polynomial(x, slopes)
    flat = [xp.zeros_like(x)] * len(slopes)
    if last:
        seed = xp.concatenate([xp.zeros_like(x[..., 1:]), seed], -1)
    one = _polynomial(xp.ones_like(x), flat)
    before = rows.if_linked(1, rows.fetched(rows.products(factors), 1), one)
    after = rows.sums_ahead(factors, _polynomial(seed, flat))
    return _coefficient(before, after, len(factors) - 1, True).rounded()


def _products_before(x: Any) -> Extended:
    xp = namespace(x)
    return running_product(xp.concatenate([xp.ones_like(x[..., :1]), x[..., :-1]], -1), x.ndim - 1)


def _first_in_extended_range(groups: Any, x: Any, seed: Any, last: bool) -> Any:
    """A shortcut for the usual case: a first derivative, of one group."""
    if last:
        later = Extended(*(part[..., ::-1] for part in _products_before(x[..., ::-1])))
        after = _product([later], [extended(seed)], True)
    else:
        after = _Rows(groups, x).sums_ahead([extended(x)], [extended(seed)])
    return _coefficient([_products_before(x)], after, 0, True).rounded()


def _by_division(x: Any, seed: Any, last: bool) -> tuple[Any, Any]:
    """Whether division gives the first derivative, and what it gives."""
    xp = namespace(x)
    # XLA flushes a partial product that underflows. NumPy would go on with fewer digits.
    products = xp.prod(x, -1, keepdims=True) if last and xp is not np else xp.cumprod(x, -1)
    totals = terms = seed * (products[..., -1:] if last else products)
    if not last and xp is np:
        totals = np.cumsum(terms[..., ::-1], -1, np.float64)[..., ::-1].astype(x.dtype)
    elif not last:
        totals = jax.lax.cumsum(terms, x.ndim - 1, reverse=True)
    usable = (is_normal(terms) | (seed == 0)) & xp.isfinite(totals)
    return is_normal(products).all() & usable.all(), totals / x


@op(
    "RunningProductsGradient",
    joint=_pulled_back_gradient,
    form=families.custom(lambda groups, *specs, last: rules.real(*specs), passes=20),
)
def pulled_back(groups: Any, x: Any, seed: Any, *directions: Any, last: bool) -> Any:
    factors, seed, *slopes = _working(x, seed, *directions)
    if slopes or groups.ndim:
        out = _in_extended_range(groups, factors, seed, slopes, last)
    else:
        exact = functools.partial(_first_in_extended_range, groups, factors, seed, last)
        out = plain_if(*_by_division(factors, seed, last), exact)
    return out.astype(x.dtype)
