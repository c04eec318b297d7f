"""The formulas of rotations, on unit quaternions whose last axis is `(x, y, z, w)`."""

import math
from typing import Any

import numpy as np
import scipy.linalg
from numpy.polynomial import polynomial
from scipy.spatial import transform

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.views import atleast_1d, atleast_2d
from autotape.ops.linalg.matrix_functions import polar_factor
from autotape.scipy._scientific.formulas import is_known
from autotape.scipy._scientific.rules import numbers, refusing
from autotape.scipy._scientific.versions import run

# A root has no slope at 0, so small angles use these series in their squares.
_SMALL = 1e-2
_SINC, _COS = ([(-1) ** k / math.factorial(2 * k + odd) for k in range(7)] for odd in (1, 0))
_ATAN = [(-1) ** k / (2 * k + 1) for k in range(11)]


def _takes_nearest_rotation() -> bool:
    """Whether `from_matrix` does so for a matrix that is not orthogonal, as from SciPy 1.15 on."""
    matrix = np.triu(np.ones((3, 3)))
    found = transform.Rotation.from_matrix(matrix).as_matrix()
    return np.allclose(found, scipy.linalg.polar(matrix)[0])


def _table_of_products() -> np.ndarray:
    """`p * q` is the sum of `p[i] * q[j] * table[i, j]`."""
    table = np.zeros((4, 4, 4))
    table[:3, :3, :3] = np.cross(np.eye(3)[:, None], np.eye(3))
    table[:3, :3, 3] = -np.eye(3)
    table[3], table[:, 3] = np.eye(4), np.eye(4)
    return table


_ORTHOGONALIZES, _PRODUCTS = _takes_nearest_rotation(), _table_of_products()
_CONJUGATE = np.array([-1.0, -1, -1, 1])
# The matrix is the sum of `q[i] * q[j] * MATRIX[i, j]`, which turns `v` into `q * v * inverse(q)`.
MATRIX = np.einsum("icm,mjr,j->ijrc", _PRODUCTS, _PRODUCTS, _CONJUGATE)[..., :3, :3]
MATRIX = (MATRIX + MATRIX.swapaxes(0, 1)) / 2


def _squares(x: Any) -> Any:
    return np.sum(x * x, -1, keepdims=True)


def _outer(p: Any, q: Any) -> Any:
    products = p[..., :, None] * q[..., None, :]
    return products.reshape(*products.shape[:-2], 16)


def _radians(angles: Any, degrees: bool) -> Any:
    angles = asarray(angles, float)
    return angles * (math.pi / 180) if degrees else angles


def normalized(q: Any) -> Any:
    return q / np.sqrt(_squares(q))


def product(p: Any, q: Any) -> Any:
    return _outer(p, q) @ _PRODUCTS.reshape(16, 4)


def inv(q: Any) -> Any:
    return q * _CONJUGATE


def power(q: Any, n: Any, modulus: None = None) -> Any:
    if isinstance(n, int | float) and n in (1, -1):  # SciPy keeps the quaternion's sign then.
        return q.copy() if n == 1 else inv(q)
    return from_rotvec(n * as_rotvec(q))


def from_quat(
    quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> Any:
    q = asarray(quat, float, copy=True)
    q = np.roll(q, -1, -1) if scalar_first else q
    return normalized(q) if normalize else q


def from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
    half = _radians(rotvec, degrees) / 2
    square = _squares(half)
    small = square < _SMALL
    angle, near = np.sqrt(np.where(small, 1.0, square)), np.where(small, square, 0.0)
    scale = np.where(small, polynomial.polyval(near, _SINC), np.sin(angle) / angle)
    cosine = np.where(small, polynomial.polyval(near, _COS), np.cos(angle))
    return np.concatenate([half * scale, cosine], -1)


def from_mrp(mrp: Any) -> Any:
    mrp = asarray(mrp, float)
    square = _squares(mrp)
    return np.concatenate([2 * mrp, 1 - square], -1) / (1 + square)


def from_matrix(matrix: Any, *, assume_valid: bool = False) -> Any:
    matrix = asarray(matrix, float)
    if _ORTHOGONALIZES and not assume_valid:
        matrix = run(polar_factor, matrix)
        if not is_known(matrix):  # SciPy refuses a reflection.
            matrix = (
                matrix * asarray(np.where(np.linalg.det(matrix) > 0, 1, np.nan))[..., None, None]
            )
    batch = matrix.shape[:-2]
    # This is 4 q q^T, so its row with the largest diagonal element is q, and well conditioned.
    outer = (matrix.reshape(*batch, 9) @ MATRIX.reshape(16, 9).T).reshape(*batch, 4, 4) + np.eye(4)
    best = asarray(np.argmax(np.diagonal(outer, 0, -2, -1), -1))
    return normalized(np.take_along_axis(outer, best[..., None, None], -2)[..., 0, :])


def _composed(axes: Any, angles: Any, is_extrinsic: bool) -> Any:
    half = angles[..., None] / 2
    turns = np.concatenate([np.sin(half) * axes, np.cos(half)], -1)
    q = turns[..., 0, :]
    for k in range(1, turns.shape[-2]):
        q = product(turns[..., k, :], q) if is_extrinsic else product(q, turns[..., k, :])
    return q


def _axes_of(seq: str) -> list[int]:
    transform.Rotation.from_euler(seq, np.zeros(len(seq)))  # It checks the letters.
    return ["xyz".index(letter) for letter in seq.lower()]


def from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
    angles = atleast_1d(_radians(angles, degrees))
    angles = angles[..., None] if len(seq) == 1 != angles.shape[-1] else angles
    return _composed(np.eye(3)[_axes_of(seq)], angles, seq.islower())


def from_davenport(axes: Any, order: str, angles: Any, degrees: bool = False) -> Any:
    axes, angles = atleast_2d(asarray(axes, float)), atleast_1d(_radians(angles, degrees))
    angles = angles[..., None] if axes.shape[-2] == 1 != angles.shape[-1] else angles
    is_extrinsic = {"e": True, "extrinsic": True, "i": False, "intrinsic": False}[order]
    return _composed(normalized(axes), angles, is_extrinsic)


def _canonical(q: Any) -> Any:
    """With the sign that makes the first of w, x, y and z that is not 0 positive."""
    signs = np.where(q > 0, 1.0, 0.0) - np.where(q < 0, 1.0, 0.0)
    return q * np.where(np.sum(signs * [4, 2, 1, 8], -1, keepdims=True) < 0, -1.0, 1.0)


def as_quat(q: Any, canonical: bool = False, *, scalar_first: bool = False) -> Any:
    q = _canonical(q) if canonical else q.copy()
    return np.roll(q, 1, -1) if scalar_first else q


def as_matrix(q: Any) -> Any:
    return (_outer(q, q) @ MATRIX.reshape(16, 9)).reshape(*q.shape[:-1], 3, 3)


def as_rotvec(q: Any, degrees: bool = False) -> Any:
    q = _canonical(q)
    vector, cosine = q[..., :3], q[..., 3:]
    square = _squares(vector)
    small = square < _SMALL
    sine, near = np.sqrt(np.where(small, 1.0, square)), np.where(small, cosine, 1.0)
    series = polynomial.polyval(square / near**2, _ATAN) / near
    scale = np.where(small, series, np.arctan2(sine, cosine) / sine)
    return vector * scale * (360 / math.pi if degrees else 2)


def as_mrp(q: Any) -> Any:
    q = q * np.where(q[..., 3:] < 0, -1.0, 1.0)
    return q[..., :3] / (1 + q[..., 3:])


def as_euler(q: Any, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Any:
    # Turns about fixed axes are those about moving ones, in the other order.
    i, j, last = _axes_of(seq)[:: -1 if seq.islower() else 1]
    k, parity = 3 - i - j, 1 if (j - i) % 3 == 1 else -1
    m = np.moveaxis(as_matrix(q), (-2, -1), (0, 1))
    if last == i:
        reach = np.hypot(m[i, j], m[i, k])
        sides = [(m[j, i], -parity * m[k, i]), (reach, m[i, i]), (m[i, j], parity * m[i, k])]
    else:
        reach = np.hypot(m[i, i], m[i, j])
        sides = [
            (-parity * m[j, k], m[k, k]),
            (parity * m[i, k], reach),
            (-parity * m[i, j], m[i, i]),
        ]
    angles = np.stack([np.arctan2(*pair) for pair in sides[:: -1 if seq.islower() else 1]], -1)
    angles, locked = angles * (180 / math.pi if degrees else 1), asarray(reach <= 1e-7)
    if not is_known(q):
        return angles * np.where(locked, np.nan, 1.0)[..., None]
    if np.any(numbers(locked)):
        reason = "the angles jump at gimbal lock. Use other axes, as_rotvec or as_matrix."
        return refusing("as_euler", [q], numbers(angles), reason)
    return angles


def magnitude(q: Any) -> Any:
    return np.linalg.norm(as_rotvec(q), axis=-1)


def apply(q: Any, vectors: Any, inverse: bool = False) -> Any:
    matrix, vectors = as_matrix(inv(q) if inverse else q), asarray(vectors, float)
    return vectors @ matrix.T if q.ndim == 1 else np.sum(matrix * vectors[..., None, :], -1)
