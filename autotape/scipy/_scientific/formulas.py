"""Versions whose values, dtypes, errors and warnings are SciPy's, and whose slopes are a formula's.

A traced function or a batch has no values for SciPy, so there the formula gives the result too.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autotape.numpy._arrays.conversion import asarray, unwrapped
from autotape.numpy._arrays.functions import Function, version_of, without_overwriting
from autotape.numpy._arrays.host import adopted, is_plain, needs_ops, substituted
from autotape.ops.linalg.linear_maps import LinearMap, linear_map
from autotape.runtime.state import current_trace
from autotape.scipy._scientific.rules import as_tensor, numbers, with_rule
from autotape.scipy._scientific.versions import has_values, run, unsupported


def is_known(*nest: Any) -> bool:
    """Whether its values may be read. A trace would keep those of a Variable as constants."""
    return current_trace() is None and has_values(nest)


def is_constant(*nest: Any) -> bool:
    """Whether computing on its values loses no derivative."""
    return all(is_plain(x) or not needs_ops(as_tensor(x)) for x in jax.tree.leaves(nest))


def require_known(name: str, *nest: Any) -> None:
    if not (is_constant(nest) or is_known(nest)):
        raise unsupported(name, "arguments that are traced or batched")


def copies(nest: Any) -> Any:
    """The values of a nest, in writable arrays, as SciPy's Cython needs them."""
    return substituted(nest, lambda x: np.array(numbers(x))[()])


def with_value(name: str, x: Any, value: Any) -> Any:
    """`value`, with the derivatives of `x`, which equals it but for rounding."""
    if is_plain(x):
        return adopted(value)
    array = np.asarray(value)
    x = asarray(x, array.dtype)
    x = x if x.shape == array.shape else x.reshape(array.shape)
    (result,) = with_rule(name, [x], [array], lambda gradients, *_: gradients)
    return result if isinstance(value, np.ndarray) else unwrapped(result)


def by_formula(name: str, real: Function, formula: Function, *args: Any, **kwargs: Any) -> Any:
    """The result of `real`, with the derivatives of `formula`."""
    if not is_known(args, kwargs):
        return formula(*args, **kwargs)
    theirs = real(*copies(args), **copies(kwargs))
    if is_constant(args, kwargs):
        return adopted(theirs)
    with np.errstate(all="ignore"):
        return jax.tree.map(functools.partial(with_value, name), formula(*args, **kwargs), theirs)


def formula_of(real: Function) -> Callable[[Function], Function]:
    """Registers a version of `real` with this formula's derivatives, and gives the formula."""

    def decorate(formula: Function) -> Function:
        in_scipy = without_overwriting(real)
        version_of(real)(functools.partial(by_formula, real.__name__, in_scipy, formula))
        return formula

    return decorate


def floating(x: Any) -> Any:
    """As an array, in double precision if it holds integers."""
    x = asarray(x)
    return x if x.dtype.kind in "fc" else asarray(x, float)


def mapped(by: LinearMap, x: Any, coefficients: Any = None) -> Any:
    """`linear_map`, on arrays."""
    coefficients = np.zeros(0, bool) if coefficients is None else coefficients
    return run(linear_map, asarray(x), asarray(coefficients), by=by)


def ratio(top: Any, bottom: Any) -> Any:
    """`top / bottom`, but 0 where `bottom` is, with no NaN in a gradient."""
    vanishes = bottom == 0
    return np.where(vanishes, 0, top / np.where(vanishes, 1, bottom))
