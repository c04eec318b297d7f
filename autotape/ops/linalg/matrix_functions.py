"""Sylvester's equation, and the square root, logarithm and polar factor, computed by SciPy.

No rule here divides by a gap between eigenvalues, so tied and defective ones need no care.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from autotape.ops.linalg.matrices import adjoint, hermitian_part, remaining_directions, skew_part
from autotape.ops.linalg.precise import product
from autotape.ops.linalg.solvers import solve
from autotape.ops.on_host import host_op
from autotape.runtime.tensor import Tensor
from autotape.runtime.tensor_spec import TensorSpec


def _result(*inputs: Any, as_complex: bool = False) -> TensorSpec:
    """Matrices like the last input's, in the dtype and the batch that all the inputs share."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in inputs))
    dtype = np.result_type(*(x.dtype for x in inputs), np.complex64 if as_complex else np.float32)
    return TensorSpec(batch + inputs[-1].shape[-2:], dtype)


def _each(function: Callable[..., Any], *stacks: Any, as_complex: bool = False) -> np.ndarray:
    """`function` of each matrix; NaN if one is not finite, or a real result does not exist."""
    spec: Any = _result(*stacks, as_complex=as_complex)
    out, batch = np.full(spec.shape, np.nan, spec.dtype), spec.shape[:-2]
    for index in np.ndindex(batch) if out.size else ():
        matrices = [np.broadcast_to(x, batch + x.shape[-2:])[index] for x in stacks]
        if all(np.isfinite(x).all() for x in matrices):
            result = function(*map(np.array, matrices))
            if np.can_cast(result.dtype, out.dtype, "same_kind"):
                out[index] = result
    return out


def _unique_solution(a: np.ndarray, b: np.ndarray, q: np.ndarray) -> np.ndarray:
    """LAPACK would perturb a singular equation, and so pass off a large number as a derivative."""
    left = np.linalg.eigvals(a)
    sums = left[:, None] + (left if np.array_equal(a, b) else np.linalg.eigvals(b))
    if abs(sums).min() <= 2 * np.finfo(q.dtype).eps * max(abs(a).max(), abs(b).max()):
        return np.full_like(q, np.nan)
    return scipy.linalg.solve_sylvester(a, b, q)


def _sylvester_gradient(
    g: Tensor, a: Tensor, b: Tensor, out: Tensor, wanted: Sequence[bool]
) -> list[Any]:
    y = sylvester(a.mT, b.mT, g)
    of_a = -product(y, out.mT) if wanted[0] else None
    return [of_a, -product(out.mT, y) if wanted[1] else None, y]


@host_op("Sylvester", _result, joint=_sylvester_gradient, mixes="matrices")
def sylvester(a: Any, b: Any, q: Any) -> Any:
    """The `x` with `a @ x + x @ b == q`, or NaN if there is not exactly one."""
    dtype = np.result_type(a, b, q, np.float32)  # SciPy is wrong if only some are complex.
    return _each(_unique_solution, *(x.astype(dtype) for x in (a, b, q)))


@host_op("Sqrtm", _result, lambda g, out: sylvester(out.mT, out.mT, g), mixes="matrices")
def square_root(x: Any, *, as_complex: bool) -> Any:
    return _each(scipy.linalg.sqrtm, x, as_complex=as_complex)


def _log_derivative(x: np.ndarray, *directions: np.ndarray, as_complex: bool) -> np.ndarray:
    """The corner of the logarithm of `[[x, direction], [0, x]]`, nested for each direction."""
    # In Schur form the blocks have the very eigenvalues of `x`, and so its side of the branch cut.
    block, basis = scipy.linalg.schur(x)
    if not np.iscomplexobj(block):
        block, basis = scipy.linalg.rsf2csf(block, basis)
    size, factor = len(x), 1.0
    if not block.diagonal().all():
        return np.full_like(x, np.nan)
    for direction in directions:
        if not direction.any():
            return np.zeros_like(x)
        scale = abs(direction).max() / abs(x).max()  # The error is relative to the whole matrix.
        corner = np.kron(np.eye(len(block) // size), basis.conj().T @ (direction / scale) @ basis)
        block, factor = np.block([[block, corner], [np.zeros_like(block), block]]), factor * scale
    with warnings.catch_warnings(action="ignore"):  # They would be about a matrix of our making.
        result = basis @ scipy.linalg.logm(block)[:size, -size:] @ basis.conj().T * factor
    if as_complex or any(map(np.iscomplexobj, (x, *directions))):
        return result
    is_real = (block.diagonal().imag != 0) | (block.diagonal().real > 0)
    return result.real if is_real.all() else result


def _log_gradient(
    g: Tensor, x: Tensor, directions: Sequence[Tensor], as_complex: bool, wanted: Sequence[bool]
) -> list[Any]:
    # As for `expm`, these are derivatives of a trace, and so symmetric in all the directions.
    return [
        logarithm(x, *rest, g.mT, as_complex=as_complex).mT if want else None
        for rest, want in zip(remaining_directions(directions), wanted, strict=True)
    ]


@host_op("Logm", _result, joint=_log_gradient, mixes="matrices")
def logarithm(x: Any, *directions: Any, as_complex: bool) -> Any:
    """The logarithm, differentiated along each of `directions`."""
    derivative = functools.partial(_log_derivative, as_complex=as_complex)
    function = derivative if directions else scipy.linalg.logm
    return _each(function, x, *directions, as_complex=as_complex)


def _polar_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    if x.shape[-2] < x.shape[-1]:
        return _polar_gradient(g.mT, x.mT, out.mT).mT
    stretch, overlaps = hermitian_part(product(adjoint(out), x)), product(adjoint(out), g)
    turn = product(out, skew_part(sylvester(stretch, stretch, overlaps - adjoint(overlaps))))
    if x.shape[-2] == x.shape[-1]:
        return turn
    return turn + adjoint(solve(stretch, adjoint(g - product(out, overlaps))))


@host_op("PolarFactor", _result, _polar_gradient, holomorphic=False, mixes="matrices")
def polar_factor(x: Any) -> Any:
    """The nearest matrix with orthonormal columns, or rows if it is wide."""
    return _each(lambda matrix: scipy.linalg.polar(matrix)[0], x)
