"""Derivatives that SciPy lacks, and whose usual formulas would cancel. They take NumPy's arrays."""

import math
from typing import Any

import numpy as np
import scipy.special

_ASYMPTOTIC_FROM, _TERMS = 8, 30


def faddeeva_derivative(z: Any, n: Any) -> Any:
    """The `n`th derivative of `wofz`. Far from 0 its recurrence loses two digits per decade."""
    z, n = np.asarray(z, complex), int(n)
    with np.errstate(all="ignore"):
        before, near = -1j / math.sqrt(math.pi), scipy.special.wofz(z)
        for k in range(n):
            before, near = near, -2 * (z * near + max(k, 1) * before)
        far = term = 1j / math.sqrt(math.pi) * math.factorial(n) * (-1 / z) ** n / z
        for k in range(1, _TERMS):
            term = term * ((2 * k + n - 1) * (2 * k + n) / (4 * k)) / z / z
            far = far + term
        # The series leaves out this term, which appears as the real axis is crossed.
        gaussian = (-1) ** n * np.polynomial.hermite.hermval(z, [0] * n + [1]) * np.exp(-z * z)
        far = far + np.where(z.imag > 0, 0, np.where(z.imag < 0, 2, 1) * gaussian)
    return np.where(abs(z) < _ASYMPTOTIC_FROM, near, far)


def elliptic_moment(phi: Any, m: Any, n: Any, p: Any) -> Any:
    """The integral to `phi` of `sin**(2 * n) * (1 - m * sin**2)**(p - n)`, for `p` of 1/2 or -1/2.

    But for a factor, it is the `n`th derivative by `m` of the elliptic integral E or F.
    """
    phi, m = np.asarray(phi, float), np.asarray(m, float)
    turns = np.where(abs(phi) <= math.pi / 2, 0, np.rint(phi / math.pi))
    with np.errstate(all="ignore"):
        rest = _moment(phi - math.pi * turns, m, int(n), float(p))
        if not turns.any():
            return rest
        return rest + np.where(turns, 2 * turns * _moment(math.pi / 2, m, int(n), float(p)), 0)


def _moment(phi: Any, m: Any, n: int, p: float) -> Any:
    if n > 1:
        return np.vectorize(_by_quadrature, [float])(phi, m, n, p)
    sine, cosine = np.sin(phi), np.where(abs(phi) == math.pi / 2, 0, np.cos(phi))
    root = (1 - m) + m * cosine**2
    return sine**3 / 3 * scipy.special.elliprd(cosine**2, *((root, 1.0) if p > 0 else (1.0, root)))


def _by_quadrature(phi: float, m: float, n: int, p: float) -> float:
    from scipy.integrate import quad  # Its import is slow, and only higher derivatives need it.

    def integrand(t: float) -> float:
        return np.sin(t) ** (2 * n) * ((1 - m) + m * np.cos(t) ** 2) ** (p - n)

    if not m * np.sin(phi) ** 2 < 1:
        return math.nan
    return quad(integrand, 0, phi, epsabs=0, epsrel=1e-12, limit=200)[0]
