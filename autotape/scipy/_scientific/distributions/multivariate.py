"""The multivariate normal, Dirichlet and multinomial distributions.

Where SciPy raises for the values of its arguments, these ask it to. Traced values give NaN instead.
The arguments that they ignore are those of a frozen distribution.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats
from scipy import special

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import can_be_read, values_of
from autotape.numpy._arrays.views import atleast_2d
from autotape.ops.linalg.cholesky import cholesky
from autotape.ops.linalg.precise import product
from autotape.ops.linalg.solvers import solve_triangular
from autotape.scipy._scientific.distributions.masks import (
    constant,
    floats,
    log_powers,
    mass_from,
    on_arrays,
    or_nan,
    replaced,
    without_zeros,
)

Function = Callable[..., Any]
_LOG_2PI = math.log(2 * math.pi)
_NEGLIGIBLE = 1e6 * float(np.finfo(float).eps)  # Of the largest eigenvalue, as in SciPy
# Older versions change the last probability so that the sum is 1. Newer ones give NaN.
_REPAIRS_PROBABILITIES = np.lib.NumpyVersion(scipy.__version__) < "1.18.0"
_product = on_arrays(product)


class _Normal:
    """It reads the lower triangle of `cov`, as SciPy does."""

    def __init__(self, mean: Any, cov: Any, allow_singular: bool) -> None:
        mean, cov = None if mean is None else floats(mean), floats(1.0 if cov is None else cov)
        is_known = can_be_read(cov)
        example = np.eye(*cov.shape) if cov.ndim == 2 else np.ones(cov.shape)
        checked = scipy.stats.multivariate_normal(
            None if mean is None else np.zeros(mean.shape),
            values_of(cov) if is_known else example,
            allow_singular,
        )
        self.size = self.rank = size = checked.dim
        self.mean = 0.0 if mean is None else mean.reshape(size)
        cov = cov * np.eye(size) if cov.ndim < 2 or size == 1 else cov
        cov = np.where(np.tri(size, dtype=bool), cov, cov.T).reshape(size, size)
        self.is_singular = checked.cov_object.rank < size if is_known else allow_singular
        self.log_det: Any = 0.0
        self.factor = on_arrays(cholesky)(self._made_regular(cov) if self.is_singular else cov)
        self.log_det += 2 * np.sum(np.log(np.diagonal(self.factor)))

    def _made_regular(self, cov: Any) -> Any:
        """`cov` on its range, and a multiple of the identity on its null space.

        Those spaces are constants, since eigenvectors have no derivatives at ties. `tilt` is 0,
        and says how the range turns as `cov` changes, which makes all orders right at equal rank.
        """
        values, vectors = np.linalg.eigh(constant(cov))
        top, identity = np.max(abs(values)), np.eye(self.size)
        is_null = values <= _NEGLIGIBLE * top
        self.null, self.tolerance = _product(vectors * is_null, vectors.T), 1e3 * _NEGLIGIBLE * top
        self.rank, top = self.size - np.sum(is_null), np.where(top > 0, top, 1.0)
        onto = identity - self.null
        regular = _product(onto, cov, onto) + top * self.null
        regular = or_nan(regular, values[0] >= -_NEGLIGIBLE * top)
        tilt = np.linalg.solve(regular, _product(onto, cov, self.null))
        metric = identity + _product(tilt, tilt.T)
        self.coordinates = np.linalg.solve(metric, onto + tilt)
        self.log_det = np.linalg.slogdet(metric)[1] - (self.size - self.rank) * np.log(top)
        return regular

    def _whitened(self, rows: Any) -> Any:
        """A column for each row, whose covariance is the identity."""
        columns = _product(self.coordinates, rows.T) if self.is_singular else rows.T
        return on_arrays(solve_triangular)(self.factor, columns, lower=True)

    def _is_outside(self, rows: Any) -> Any:
        return np.linalg.norm(_product(rows, self.null), axis=-1) >= self.tolerance

    def log_density(self, x: Any) -> Any:
        x = floats(x)
        offset = atleast_2d(x[..., None] if self.size == 1 and x.ndim == 1 else x) - self.mean
        offset = np.broadcast_to(offset, (*offset.shape[:-1], self.size))
        rows = offset.reshape(-1, self.size)
        white = self._whitened(rows)
        out = -0.5 * (np.sum(white * white, 0) + (self.rank * _LOG_2PI + self.log_det))
        if self.is_singular:
            out = replaced(out, self._is_outside(constant(rows)), -np.inf)
        return np.squeeze(out.reshape(offset.shape[:-1]))


class _FactoredNormal(_Normal):
    """A `Covariance` is a constant with its own factor and rank, which its matrix may not show."""

    def __init__(self, mean: Any, cov: Any) -> None:
        self.cov, self.size, self.rank, self.log_det = cov, cov.shape[-1], cov.rank, cov.log_pdet
        self.mean = np.broadcast_to(floats(0.0 if mean is None else mean), self.size)
        self.is_singular = self.rank < self.size

    def _whitened(self, rows: Any) -> Any:
        return _product(rows, self.cov.whiten(np.eye(self.size))).T

    def _is_outside(self, rows: Any) -> Any:
        if can_be_read(rows):  # Each kind of `Covariance` has its own tolerance.
            return scipy.stats.multivariate_normal.logpdf(values_of(rows), cov=self.cov) == -np.inf
        whitening = self.cov.whiten(np.eye(self.size))
        off_range = rows - _product(rows, whitening @ (whitening.T @ self.cov.covariance))
        return np.linalg.norm(off_range, axis=-1) > _NEGLIGIBLE * np.linalg.norm(rows, axis=-1)


def _normal(mean: Any, cov: Any, allow_singular: bool) -> _Normal:
    if isinstance(cov, scipy.stats.Covariance):
        return _FactoredNormal(mean, cov)
    return _Normal(mean, cov, allow_singular)


def _normal_logpdf(
    x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
) -> Any:
    if not isinstance(cov, scipy.stats.Covariance) and cov is not None:
        if (density := _at_one_point(floats(x), mean, floats(cov))) is not None:
            return density
    return _normal(mean, cov, allow_singular).log_density(x)


def _at_one_point(x: Any, mean: Any, cov: Any) -> Any:
    """The log density, if `cov` is small and well conditioned, as at each step of a filter.

    `solve` and `det` take microseconds there, and nothing is left for SciPy to check.
    """
    size = x.size
    if x.ndim != 1 or not 0 < size <= 32 or cov.shape != (size, size) or not can_be_read(cov):
        return None
    if mean is not None and (mean := floats(mean)).shape != x.shape:
        return None
    if not np.isfinite(values := values_of(cov)).all():
        return None
    least, most = np.linalg.eigvalsh(values)[[0, -1]].tolist()
    if not least > 1e-6 * most > 0:
        return None
    scaled = np.where(np.tri(size, dtype=bool), cov, cov.T) / most  # So `det` cannot overflow
    offset = x if mean is None else x - mean
    distance = offset @ np.linalg.solve(scaled, offset) / most
    return -0.5 * (distance + np.log(np.linalg.det(scaled)) + size * (_LOG_2PI + math.log(most)))


def _normal_entropy(
    mean: Any = None, cov: Any = 1, allow_singular: bool = True, seed: Any = None
) -> Any:
    normal = _normal(mean, cov, allow_singular)
    return 0.5 * (normal.rank * (_LOG_2PI + 1) + normal.log_det)


def _dirichlet_logpdf(x: Any, alpha: Any, seed: Any = None) -> Any:
    given = x, alpha = floats(x), floats(alpha)
    if alpha.ndim != 1 or x.ndim == 0 or len(alpha) - len(x) not in (0, 1):
        raise ValueError(
            f"dirichlet got x of shape {x.shape} and alpha of shape {alpha.shape}. Pass a vector "
            "alpha, and as many rows of x or one fewer."
        )
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    powers = alpha.reshape(-1, *[1] * (x.ndim - 1)) - 1
    valid = np.all((powers > -1) & ((x > 0) | ((x == 0) & (powers >= 0))), 0)
    valid = valid & (abs(np.sum(x, 0) - 1) <= 1e-9)
    if can_be_read(valid) and not np.all(valid):
        scipy.stats.dirichlet.logpdf(*values_of(given))
    vanishes = (x == 0) & (powers > 0)
    out = np.sum(special.xlogy(powers, replaced(x, vanishes, 1.0)), 0)
    out = out + (special.gammaln(np.sum(alpha)) - np.sum(special.gammaln(alpha)))
    return np.squeeze(or_nan(replaced(out, np.any(vanishes, 0), -np.inf), valid))


def _multinomial(x: Any, n: Any, p: Any, seed: Any = None, *, logged: bool) -> Any:
    rounding = 10 * np.finfo(np.result_type(asarray(p).dtype, np.float32)).eps
    x, n, p = floats(x), floats(n), floats(p)
    n = n - constant(np.where(np.isfinite(n), n - np.trunc(n), 0.0))  # `trunc`, with a slope of 1
    if x.ndim == 0 or x.shape[-1:] != p.shape[-1:]:
        raise ValueError(
            f"multinomial got x of shape {x.shape} and p of shape {p.shape}. Give both a last axis "
            "with one element for each category."
        )
    excess, size = np.sum(p, -1, keepdims=True) - 1, p.shape[-1]
    is_off, valid = abs(excess) > rounding, n >= 0
    if _REPAIRS_PROBABILITIES:
        p = replaced(p, is_off & (np.arange(size) == size - 1), p - excess)
    else:
        valid = valid & ~is_off[..., 0]
    outside = np.any((x < 0) | (x != np.floor(x)), -1) | (np.sum(x, -1) != n)
    x = replaced(x, outside[..., None], 0.0)
    powers, zeros = ([(x, p, False)], 1.0) if logged else without_zeros([(x, p, False)])
    terms = log_powers(powers, outside[..., None]) - special.gammaln(x + 1)
    out = replaced(np.sum(terms, -1) + special.gammaln(n + 1), outside, -np.inf)
    out = out if logged else mass_from(out, np.prod(zeros * np.ones(size), -1))
    return or_nan(out, valid & np.all((p >= 0) & (p <= 1), -1))


def _with_density(logpdf: Function) -> dict[str, Function]:
    return {"logpdf": logpdf, "pdf": lambda *args, **kwargs: np.exp(logpdf(*args, **kwargs))}


VERSIONS: dict[str, dict[str, Function]] = {
    "dirichlet": _with_density(_dirichlet_logpdf),
    "multinomial": {
        "logpmf": functools.partial(_multinomial, logged=True),
        "pmf": functools.partial(_multinomial, logged=False),
    },
    "multivariate_normal": _with_density(_normal_logpdf) | {"entropy": _normal_entropy},
}
