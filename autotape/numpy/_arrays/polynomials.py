"""`np.poly*`, whose coefficients begin with the highest power."""

from typing import Any

import numpy as np

from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.functions import version_of
from autotape.numpy._arrays.host import can_be_read, values_of
from autotape.numpy._arrays.linear_algebra import is_real, precise_product
from autotape.numpy._arrays.views import atleast_1d
from autotape.runtime.state import highest_order


def _coefficients(p: Any) -> Any:
    return atleast_1d(asarray(p))


@version_of(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = asarray(x)
    total = np.zeros_like(x)
    for coefficient in asarray(p):
        total = total * x + coefficient
    return total


@version_of(np.polyadd)
def _polyadd(a1: Any, a2: Any) -> Any:
    a1, a2 = _coefficients(a1), _coefficients(a2)
    size = max(len(a1), len(a2))
    return np.pad(a1, (size - len(a1), 0)) + np.pad(a2, (size - len(a2), 0))


@version_of(np.polysub)
def _polysub(a1: Any, a2: Any) -> Any:
    return _polyadd(a1, -_coefficients(a2))


@version_of(np.polymul)
def _polymul(a1: Any, a2: Any) -> Any:
    # NumPy drops leading zeros, which would drop their gradients too.
    return np.convolve(_coefficients(a1), _coefficients(a2))


@version_of(np.polydiv)
def _polydiv(u: Any, v: Any) -> tuple:
    u, v = _coefficients(u), _coefficients(v)
    rest = array(u, np.result_type(u, v, 0.0))
    steps = max(len(u) - len(v) + 1, 0)
    quotient = np.zeros_like(rest, shape=max(steps, 1))
    for k in range(steps):
        quotient[k] = rest[k] / v[0]
        rest[k : k + len(v)] -= quotient[k] * v
    return quotient, rest[min(steps, len(rest) - 1) :]


@version_of(np.polyder)
def _polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("The order of a derivative cannot be negative. Use polyint.")
    p = _coefficients(p)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@version_of(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    if m < 0:
        raise ValueError("The order of an integral cannot be negative. Use polyder.")
    p, constants = _coefficients(p), _coefficients(0.0 if k is None else k)
    for order in range(m):
        constant = constants[0 if len(constants) == 1 else order]
        p = np.append(p / np.arange(len(p), 0, -1), constant)
    return p


@version_of(np.poly)
def _poly(seq_of_zeros: Any) -> Any:
    given = _coefficients(seq_of_zeros)
    if given.ndim == 2:  # Faddeev and LeVerrier's recurrence is smooth at repeated eigenvalues too.
        terms, power = [given.dtype.type(1)], np.zeros_like(given)
        for k in range(1, len(given) + 1):
            power = precise_product(
                given, power + terms[-1] * np.eye(len(given), dtype=given.dtype)
            )
            terms.append(-np.trace(power) / k)
        return array(terms)
    product = of_numpy(np.ones(1, given.dtype))
    for root in given:
        product = np.convolve(product, array([1, -root], given.dtype))
    has_real_terms = can_be_read(given) and np.isrealobj(np.poly(values_of(given)))
    return product.real.copy() if has_real_terms else product


@version_of(np.roots)
def _roots(p: Any) -> Any:
    p = whole = _coefficients(p)
    p = np.trim_zeros(p, "f") if can_be_read(p) else p
    if len(p) < 2:
        return of_numpy(np.zeros(0))
    companion = of_numpy(np.eye(len(p) - 1, k=-1, dtype=np.result_type(p, 0.0)))
    companion[0] = -p[1:] / p[0]
    roots = np.linalg.eigvals(companion)
    roots = roots.real.copy() if is_real(companion, roots) else roots
    return _following(whole, roots) if len(p) < len(whole) else roots


def _following(p: Any, roots: Any) -> Any:
    """The same roots, which also move with the leading zeros that `np.roots` drops.

    Each step of Newton's method is zero here, and makes one more order of derivatives right.
    """
    with np.errstate(all="ignore"):
        factors = 1 / np.polyval(np.polyder(values_of(p)), values_of(roots))
        is_simple = np.isfinite(factors * np.polyval(values_of(p), values_of(roots)))
    for _ in range(highest_order() + 1):  # One more, for a persistent tape that records its own
        residuals = np.polyval(p, np.where(is_simple, roots, 0))
        roots = roots - (residuals - values_of(residuals)) * np.where(is_simple, factors, 0)
    return roots


@version_of(np.polyfit)
def _polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y = asarray(x) + 0.0, asarray(y) + 0.0
    basis, per_row = np.vander(x, deg + 1), (-1, *[1] * (y.ndim - 1))
    if w is not None:
        basis, y = basis * asarray(w)[:, None], y * asarray(w).reshape(per_row)
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    scale = np.linalg.norm(basis, axis=0)
    scaled = basis / scale
    solution, residuals, rank, singular_values = np.linalg.lstsq(scaled, y, rcond)
    coefficients = solution / scale.reshape(per_row)
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if not cov:
        return coefficients
    unscaled = np.linalg.inv(precise_product(scaled.T, scaled)) / np.outer(scale, scale)
    factor = 1 if cov == "unscaled" else residuals / (len(x) - deg - 1)
    return coefficients, (unscaled if y.ndim == 1 else unscaled[..., None]) * factor
