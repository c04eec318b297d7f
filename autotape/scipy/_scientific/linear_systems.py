"""Conversions between the forms of a linear time-invariant system."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.signal

from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.views import atleast_2d
from autotape.scipy._scientific import matrix_functions  # noqa: F401  It registers `expm`.
from autotape.scipy._scientific.versions import (
    checked_version,
    from_scipy,
    has_values,
    in_double,
    unsupported,
)

_WEIGHTS = {"bilinear": 0.5, "tustin": 0.5, "euler": 0, "forward_diff": 0, "backward_diff": 1}


def _require_values(name: str, *operands: Any) -> None:
    if not has_values(*operands):
        raise unsupported(name, "traced or batched coefficients, since zeros decide the order")


def _normalized(name: str, b: Any, a: Any) -> tuple[Any, Any]:
    """Rows of numerators and a monic denominator, with the leading zeros that SciPy keeps."""
    b, a = atleast_2d(in_double(b)), in_double(a).reshape(-1)
    _require_values(name, b, a)
    kept_b, kept_a = from_scipy(scipy.signal.normalize, b, a)
    a = a[len(a) - len(kept_a) :]
    return b[:, b.shape[1] - kept_b.shape[-1] :] / a[0], a / a[0]


@checked_version(scipy.signal.tf2zpk)
def tf2zpk(b: Any, a: Any) -> tuple[Any, Any, Any]:
    (b,), a = _normalized("tf2zpk", b, a)
    return np.roots(b / b[0]), np.roots(a), b[0]


@checked_version(scipy.signal.tf2ss)
def tf2ss(num: Any, den: Any) -> tuple[Any, ...]:
    """The controller canonical form. A numerator's leading zeros keep their gradients."""
    rows = from_scipy(scipy.signal.tf2ss, num, den)[0]
    _, a = _normalized("tf2ss", num, den)
    order, den = len(a) - 1, in_double(den).reshape(-1)
    b = (atleast_2d(in_double(num)) / den[-len(a)])[:, -len(a) :]
    if not order:
        return array(rows), array(np.zeros((1, 1))), array(np.zeros((len(b), 1))), b
    b = np.concatenate([np.zeros((len(b), len(a) - b.shape[1])), b], 1)
    state = np.concatenate([-a[None, 1:], np.eye(order - 1, order)])
    return state, array(np.eye(order, 1)), b[:, 1:] - b[:, :1] * a[1:], b[:, :1]


@checked_version(scipy.signal.cont2discrete)
def cont2discrete(system: Any, dt: Any, method: str = "zoh", alpha: Any = None) -> tuple:
    if not isinstance(system, tuple | list) or len(system) != 4:
        raise unsupported("cont2discrete", "a system that is not given as (A, B, C, D)")
    if method not in (*_WEIGHTS, "gbt", "zoh"):
        raise unsupported("cont2discrete", f"method={method!r}")
    a, b, c, d = map(asarray, system)
    n = len(a)
    if method == "zoh":
        top = np.concatenate([a, b], 1)
        whole = np.concatenate([top, np.zeros((b.shape[1], top.shape[1]))])
        step = function_for(scipy.linalg.expm)(dt * whole)
        return step[:n, :n], step[:n, n:], c, d, dt
    alpha = _WEIGHTS.get(method, alpha)
    if not 0 <= alpha <= 1:
        raise ValueError("alpha must be between 0 and 1.")
    implicit = np.eye(n) - alpha * dt * a
    step = np.linalg.solve(implicit, np.eye(n) + (1 - alpha) * dt * a)
    drive = np.linalg.solve(implicit, dt * b)
    return step, drive, np.linalg.solve(implicit.T, c.T).T, d + alpha * (c @ drive), dt
