"""`eigsh`, and the derivatives of a few known eigenpairs of a Hermitian matrix or pencil."""

import functools
import inspect
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as real

from autotape.errors import FailedPreconditionError
from autotape.gradients.forward import forward_errors_postponed
from autotape.gradients.plan import Mask
from autotape.numpy._arrays.host import adopted
from autotape.scipy._scientific.formulas import is_constant, require_known
from autotape.scipy._scientific.rules import numbers, refusing, with_rule
from autotape.scipy._scientific.sparse.array import Sparse, exported, operand
from autotape.scipy._scientific.sparse.solving import splu
from autotape.scipy._scientific.versions import unsupported

_TIE = 1e-12  # A gap between eigenvalues that is rounding, as a share of the matrix's size


def _entries(matrix: Any) -> Any:
    return matrix._data if isinstance(matrix, Sparse) else matrix


class Eigenpairs:
    """Solutions of `A v = w M v` with `v^H M v = 1`. `matrices` is `A`, then `M` if there is one.

    The eigenvalues and the vectors are separate ops, so that a derivative which needs only the
    eigenvalues solves no system, and holds at ties.
    """

    def __init__(self, name: str, matrices: list[Any], values: Any, vectors: Any) -> None:
        self._name, self._values, self._vectors = name, values, vectors
        self._matrices = [matrix.copy() for matrix in matrices]
        self._inputs = list(map(_entries, self._matrices))
        weighted = exported(matrices[1]) @ vectors if matrices[1:] else vectors
        self._overlaps = vectors.conj().T @ weighted
        excess = abs(self._overlaps - np.eye(len(values)))
        self._is_orthonormal = excess.max() < np.sqrt(np.finfo(vectors.dtype).eps)

    def values(self) -> Any:
        return with_rule(self._name, self._inputs, [self._values], self._of_values)[0]

    def vectors(self) -> Any:
        if not self._is_orthonormal:
            reason = "SciPy's eigenvectors are not orthonormal. Use linalg.eigh on a dense matrix."
            return refusing(self._name, self._inputs, self._vectors, reason)
        with forward_errors_postponed():
            return with_rule(self._name, self._inputs, [self._vectors], self._of_vectors)[0]

    def _of_values(self, gradients: list[Any], _: Any, outputs: list[Any], wanted: Mask) -> Any:
        right = left = self.vectors()
        if not self._is_orthonormal:
            left = right @ np.linalg.inv(self._overlaps)
        left = left * gradients[0]
        return self._outer([left, -left * outputs[0]], right, wanted)

    def _of_vectors(self, gradients: list[Any], _: Any, outputs: list[Any], wanted: Mask) -> Any:
        g, vectors, values = gradients[0], outputs[0], self.values()
        weighted = self._matrices[1] @ vectors if self._matrices[1:] else vectors
        along = np.sum(vectors.conj() * g, 0)
        sides = g - weighted * along
        columns = [self._solved(k, values[k], sides[:, k]) for k in range(len(values))]
        solved = np.stack(columns, 1)
        solved = solved - vectors * np.sum(weighted.conj() * solved, 0)
        return self._outer([-solved, solved * values - vectors * along.real / 2], vectors, wanted)

    def _solved(self, k: int, value: Any, side: Any) -> Any:
        """A solution of the singular system `(A - w M) z = side`, by Nelson's method.

        Adding to the diagonal where the eigenvector is largest picks the solution that is 0 there,
        and keeps the matrix sparse.
        """
        size, dtype = len(side), self._vectors.dtype
        a, *rest = self._matrices
        scale = abs(numbers(_entries(a))).max(initial=0) or 1.0
        pin = scale * (np.arange(size) == np.argmax(abs(self._vectors[:, k])))
        probe = np.random.default_rng(0).standard_normal(size)
        try:
            if all(isinstance(matrix, Sparse) for matrix in self._matrices):
                m = rest[0] if rest else operand(scipy.sparse.eye_array(size, dtype=dtype))
                shifted = a - m * value + operand(scipy.sparse.diags_array(pin))
                solve = splu(shifted.astype(np.result_type(dtype, float))).solve
            else:
                a, *rest = (x.toarray() if isinstance(x, Sparse) else x for x in self._matrices)
                shifted = a - value * (rest[0] if rest else np.eye(size)) + np.diag(pin)
                solve = functools.partial(np.matmul, np.linalg.inv(shifted))
            growth = abs(numbers(solve(probe))).max()
        except (np.linalg.LinAlgError, RuntimeError) as error:
            if "singular" not in str(error).lower():
                raise
            growth = np.inf
        if not growth * scale * max(_TIE, np.finfo(dtype).eps) < 1:
            raise FailedPreconditionError(
                f"An eigenvector from {self._name} cannot be differentiated, since its eigenvalue "
                f"{self._values[k]:.6g} is repeated. Use only first derivatives of the "
                "eigenvalues, or break the symmetry that causes the tie."
            )
        return solve(side)

    def _outer(self, lefts: list[Any], right: Any, wanted: Mask) -> list[Any]:
        """For each matrix, the stored entries of the Hermitian part of `left @ right^H`."""

        def entries(matrix: Any, left: Any) -> Any:
            if not isinstance(matrix, Sparse):
                half = left @ right.conj().T / 2
                return half + half.conj().T
            rows, columns = matrix._coordinates()
            terms = left[rows] * right[columns].conj() + right[rows] * left[columns].conj()
            return np.sum(terms, 1) / 2

        parts = zip(self._matrices, lefts, wanted, strict=False)
        return [entries(matrix, left) if is_wanted else None for matrix, left, is_wanted in parts]


@functools.wraps(real.eigsh, updated=())
def eigsh(*args: Any, **kwargs: Any) -> Any:
    options = inspect.signature(real.eigsh).bind(*args, **kwargs).arguments
    given = [options[name] for name in ("A", "M") if options.get(name) is not None]
    if is_constant(list(map(_entries, given))):
        return adopted(real.eigsh(**exported(options)))
    require_known("eigsh", list(map(_entries, given)))
    if any(hasattr(matrix, "matvec") for matrix in given):
        raise unsupported("eigsh", "a LinearOperator beside a recorded matrix")
    matrices = [operand(matrix) for matrix in given]
    values, vectors = real.eigsh(**exported(options) | {"return_eigenvectors": True})
    has_vectors = options.get("return_eigenvectors", True)
    if not has_vectors:  # SciPy sorts them in another way then.
        order = np.argsort(values)[np.argsort(np.argsort(real.eigsh(**exported(options))))]
        values, vectors = values[order], vectors[:, order]
    pairs = Eigenpairs("eigsh", matrices, values, vectors)
    return (pairs.values(), pairs.vectors()) if has_vectors else pairs.values()
