"""Sparse linear solvers. SciPy solves, and a derivative solves again with the same factors."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as real

from autotape.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from autotape.gradients.plan import Mask
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import can_be_read, is_plain
from autotape.numpy._arrays.stand_ins import StandIn, converts
from autotape.runtime.host_op import define_host_op
from autotape.runtime.state import current_trace, recording_only
from autotape.runtime.tensor import Tensor, can_be_computed, given_tensor, is_traced_by_jax, spec_of
from autotape.scipy._scientific.rules import as_tensor, numbers, refusing, with_rule
from autotape.scipy._scientific.sparse.array import CLASSES, Sparse, exported, is_sparse, operand

# Solves with a matrix, or with its conjugate transpose, for the columns of a NumPy array
Solver = Callable[[np.ndarray, bool], np.ndarray]


class _System:
    """A matrix as it was when a solver was given it. With no `solver`, its values are not known."""

    def __init__(self, name: str, matrix: Any, solver: Solver | None) -> None:
        self._name, self._solver = name, solver
        self._is_sparse = isinstance(matrix, Sparse)
        self._layout = matrix._layout if self._is_sparse else None
        self._data = as_tensor(matrix._data if self._is_sparse else matrix)

    def solve(self, b: Any, adjoint: bool = False, known: Any = None) -> Any:
        """A recorded solution, whose value may already be `known`."""

        def rule(gradients: list[Any], _: Any, outputs: list[Any], wanted: Mask) -> list[Any]:
            of_b = self.solve(gradients[0], not adjoint)
            left, right = (outputs[0], of_b) if adjoint else (of_b, outputs[0])
            return [self._outer(-left, np.conj(right)) if wanted[0] else None, of_b]

        b = as_tensor(asarray(b, np.result_type(self._data.dtype, b.dtype)))
        value = in_64_bits(self._solved, b._alias(), adjoint) if known is None else known
        return with_rule(self._name, [self._data, b], [value], rule)[0]

    def _outer(self, left: Any, right: Any) -> Any:
        """The stored entries of `left @ right.T`."""
        if not self._is_sparse:
            return np.outer(left, right)
        rows, columns = self._layout.tocoo(copy=False).coords  # type: ignore[union-attr]
        products = left[rows] * right[columns]
        return products if products.ndim == 1 else products.sum(axis=1)

    def _solved(self, b: Tensor, adjoint: bool) -> Tensor:
        spec = spec_of(b)
        has_values = can_be_computed(b) and not (current_trace() or is_traced_by_jax(b))
        if self._solver is None or spec.across is not None or not has_values:
            if self._layout is None:
                return _call_solver(b, solver=self._solver, adjoint=adjoint)
            rows, columns = self._layout.tocoo(copy=False).coords
            return _solve_on_host(self._data._alias(), rows, columns, b, adjoint=adjoint)
        # The elements of a batch are further columns.
        stored = np.moveaxis(np.asarray(b._stored()), len(spec.axes), 0)
        columns = stored.reshape(len(stored), stored[:1].size)
        solved = self._solver(columns, adjoint).reshape(stored.shape)
        return given_tensor(spec, np.array(np.moveaxis(solved, 0, len(spec.axes)), spec.dtype))


def _by_factors(factors: Any, dtype: np.dtype) -> Solver:
    def solve(b: np.ndarray, adjoint: bool) -> np.ndarray:
        trans = "H" if adjoint else "N"
        if b.dtype.kind == "c" and dtype.kind != "c":
            # A function that called itself would keep the factors in a reference cycle.
            re, im = (factors.solve(part.astype(dtype), trans) for part in (b.real, b.imag))
            return re + 1j * im
        return factors.solve(b.astype(dtype, copy=False), trans)

    return solve


def _factor_and_solve(data: Any, rows: Any, columns: Any, b: Any, *, adjoint: bool) -> Any:
    matrix = scipy.sparse.csc_array((data, (rows, columns)), (len(b), len(b)), b.dtype)
    return _by_factors(real.splu(matrix), b.dtype)(b, adjoint)


_solve_on_host = define_host_op("SparseSolve", _factor_and_solve, lambda data, rows, columns, b: b)
_call_solver = define_host_op(
    "SolveByFactors",
    lambda b, *, solver, adjoint: solver(b.reshape(len(b), -1), adjoint).reshape(b.shape),
    lambda b: b,
)


def _square(name: str, A: Any, dtype: Any = np.float32) -> Sparse:
    matrix = operand(A) if is_sparse(A) else CLASSES["csc_array"](A)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} needs a square matrix, and got one of shape {matrix.shape}.")
    return matrix._like(asarray(matrix._data, np.result_type(matrix.dtype, dtype)))


def _right_side(name: str, shape: tuple[int, int], b: Any) -> Any:
    b = operand(b).toarray() if is_sparse(b) else asarray(b)
    if b.ndim not in (1, 2) or len(b) != shape[0]:
        raise ValueError(
            f"{name} got a matrix of shape {shape} and a right side of shape {b.shape}. Give it a "
            f"vector or a matrix with {shape[0]} rows."
        )
    return b


def _has_values(x: Any) -> bool:
    return current_trace() is None and can_be_read(x)


class SuperLU(StandIn):
    """The factors from `splu`. `solve` is differentiable by its argument and by the matrix."""

    def __init__(self, matrix: Sparse, options: dict[str, Any], name: str = "splu") -> None:
        self.shape, self._data = matrix.shape, matrix._data.copy()
        self._factors = solver = None
        if _has_values(matrix._data):
            self._factors = real.splu(exported(matrix).tocsc(copy=True), **options)
            solver = _by_factors(self._factors, matrix.dtype)
        self._system = _System(name, matrix, solver)

    @property
    def _stands_for(self) -> type:
        return real.SuperLU

    def _arrays(self) -> Any:
        return self._data

    def _exported(self) -> Any:
        numbers(self._data)  # This raises if they are traced or batched.
        return self._factors

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        """Solves with the matrix ("N"), its transpose ("T") or its conjugate transpose ("H")."""
        if trans not in ("N", "T", "H"):
            raise ValueError(f'trans must be "N", "T" or "H", not {trans!r}.')
        b = _right_side("solve", self.shape, rhs)
        if trans == "T":
            return np.conj(self._system.solve(np.conj(b), adjoint=True))
        return self._system.solve(b, adjoint=trans == "H")

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "nnz", "perm_c", "perm_r") or self._factors is None:
            raise AttributeError(f"These factors have no {name!r}.")
        value = getattr(self._factors, name)
        if name not in ("L", "U"):
            return value
        reason = "only `solve` has a derivative. Use a dense factorisation for the factors'."
        factor = operand(value)
        return factor._like(refusing("splu", [self._data], factor._data, reason))


@converts(real.SuperLU)
def _of_factors(factors: Any) -> SuperLU:
    """SciPy does not keep the matrix, and shows its dtype most cheaply in a solution."""
    dtype = factors.solve(np.zeros(factors.shape[0], bool)).dtype
    made = object.__new__(SuperLU)
    made.shape, made._factors, made._data = factors.shape, factors, asarray(np.zeros(0, dtype))
    made._system = _System("splu", made._data, _by_factors(factors, dtype))
    return made


def splu(
    A: Any,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: dict[str, Any] | None = None,
) -> SuperLU:
    """SciPy's `splu`. A singular matrix raises its RuntimeError."""
    given = {"permc_spec": permc_spec, "diag_pivot_thresh": diag_pivot_thresh, "relax": relax}
    return SuperLU(_square("splu", A), given | {"panel_size": panel_size, "options": options or {}})


def factorized(A: Any) -> Callable[[Any], Any]:
    """`splu(A).solve`."""
    return splu(A).solve


def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """SciPy's `spsolve`. A singular matrix gives its warning and NaN, with no derivative."""
    is_sparse_result = is_sparse(b) and b.ndim == 2 and b.shape[1] > 1
    matrix = _square("spsolve", A)
    b = _right_side("spsolve", matrix.shape, b)
    b, matrix = b[:, 0] if b.shape[1:] == (1,) else b, _square("spsolve", matrix, b.dtype)
    try:
        x = SuperLU(matrix, {"permc_spec": permc_spec}, "spsolve").solve(b)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        warnings.warn("Matrix is exactly singular", real.MatrixRankWarning, stacklevel=2)
        nan = np.full(b.shape, np.nan, matrix.dtype)
        x = refusing("spsolve", [matrix._data, b], nan, "the matrix is singular.")
    return CLASSES["csc_array"](x) if is_sparse_result else x


def _iterative(solver: Callable[..., Any], is_hermitian: bool = False) -> Callable[..., Any]:
    name = solver.__name__

    @functools.wraps(solver, updated=())
    def solve(A: Any, b: Any, x0: Any = None, **options: Any) -> tuple[Any, int]:
        is_operator = hasattr(A, "matvec")
        b, matrix = asarray(b), asarray(np.zeros(0)) if is_operator else operand(A)
        data = matrix._data if isinstance(matrix, Sparse) else matrix
        if not (_has_values(data) and _has_values(b)):
            raise UnimplementedError(
                f"{name} cannot be traced or batched. Use spsolve, or call it outside."
            )
        with recording_only(()):
            given, options = A if is_operator else exported(matrix.copy()), exported(options)
            x, info = solver(given, numbers(b), numbers(x0), **options)
        if is_operator:
            _require_constant(name, A, x)
        if is_plain([data, b]):
            return of_numpy(x), info
        if info:
            reason = (
                f"it did not converge (info={info}). Raise maxiter, or pass a preconditioner M."
            )
            return refusing(name, [data, b], x, reason), info
        again = _by_iterating(
            solver, given, is_hermitian and is_operator, options, np.linalg.norm(numbers(b))
        )
        system = _System(name, asarray(np.zeros(0, x.dtype)) if is_operator else matrix, again)
        return system.solve(b.ravel(), known=x), info

    return solve


def _require_constant(name: str, operator: Any, x: np.ndarray) -> None:
    try:
        operator.matvec(x)
    except InvalidArgumentError as error:  # SciPy converts the product to NumPy's own array.
        raise InvalidArgumentError(
            f"{name} got a LinearOperator that uses a recorded value, and would lose "
            "its gradient. Give it a sparse array, or solve the equation with optimize.root."
        ) from error


def _by_iterating(
    solver: Callable[..., Any], matrix: Any, is_hermitian: bool, options: dict[str, Any], size: Any
) -> Solver:
    # A gradient has a scale of its own, so only a relative tolerance means anything for it.
    rtol = options.get("rtol", 1e-5) or options.get("atol", 0) / (size or 1)
    forward = {k: v for k, v in options.items() if not k.startswith("callback")}
    forward |= {"rtol": min(rtol, 1e-5), "atol": 0.0}

    def solve(columns: np.ndarray, adjoint: bool) -> np.ndarray:
        system, settings = real.aslinearoperator(matrix), forward
        if adjoint and not is_hermitian:
            system, settings = system.H, forward | {"M": _transposed(forward.get("M"))}
        with recording_only(()):
            sizes = abs(columns).max(axis=0)  # Some solvers take a tiny number for a breakdown.
            scaled = columns / np.where(sizes, sizes, 1)
            results = [solver(system, column, **settings) for column in scaled.T]
        if any(info for _, info in results):
            raise FailedPreconditionError(
                f"{solver.__name__} did not converge while solving for a derivative. Raise "
                "maxiter, or pass a preconditioner M that has an rmatvec."
            )
        return np.array([x for x, _ in results]).T * sizes

    return solve


def _transposed(preconditioner: Any) -> Any:
    """Any preconditioner gives the right solution, so one with no transpose stands for its own."""
    if preconditioner is None:
        return None
    operator = real.aslinearoperator(preconditioner)
    try:
        operator.rmatvec(np.zeros(operator.shape[0], operator.dtype))
    except NotImplementedError:
        return operator
    return operator.H


VERSIONS: dict[str, Any] = {
    "SuperLU": SuperLU,
    "bicgstab": _iterative(real.bicgstab),
    "cg": _iterative(real.cg, is_hermitian=True),
    "factorized": factorized,
    "gmres": _iterative(real.gmres),
    "splu": splu,
    "spsolve": spsolve,
}
