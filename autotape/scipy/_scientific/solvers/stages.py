"""The linearised equations of each cell's Radau stages, held in one of three ways.

Each class has `forcing`, the function's slopes by some directions of the parameters at all samples.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from autotape.gradients.backward import gradients_of
from autotape.gradients.transpose import Transposed
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import of_tensor
from autotape.numpy._arrays.conversion import asarray
from autotape.runtime.state import recording_only
from autotape.runtime.tensor import spec_of
from autotape.scipy._scientific.rules import as_tensor
from autotape.scipy._scientific.solvers.function import COLUMNS, Function
from autotape.scipy._scientific.solvers.mesh import Mesh, gauss, lagrange, rule_of

STAGES = 5
_ROOTS = np.polynomial.legendre.legroots([0] * (STAGES - 1) + [-1, 1]).real
NODES = np.r_[0, (_ROOTS[:-1] + 1) / 2, 1]  # A cell's start, and then its stages
RULE = rule_of(NODES, slice(1, None))
# From the slopes at the stages, to their integrals up to each stage
INTEGRALS = np.array(
    [c * gauss(STAGES)[1] @ lagrange(NODES[1:], c * gauss(STAGES)[0]) for c in NODES[1:]]
)
_MAX_DENSE_STATES = 24
_MAX_ASSEMBLED_STATES = 100  # Unless the problem is stiff


def stages_of(mesh: Mesh, is_stiff: bool) -> Any:
    if mesh.function.size <= _MAX_DENSE_STATES:
        return _Dense(mesh)
    return (
        _Sparse(mesh)
        if is_stiff or mesh.function.size <= _MAX_ASSEMBLED_STATES
        else _Products(mesh)
    )


class _Dense:
    """The Jacobians at all samples, and the equations of each cell's stages."""

    def __init__(self, mesh: Mesh) -> None:
        count, n = len(mesh.cells), mesh.function.size
        slopes: np.ndarray = np.empty((count * len(NODES), n, n + COLUMNS))
        for rows, i, found in mesh.function.slopes(mesh.points.flat(), np.eye(n)):
            slopes[rows, i] = found
        _require_finite(mesh, slopes)
        slopes = slopes.reshape(count, len(NODES), n, -1)
        self._jacobians, self.forcing, self._h = slopes[..., :n], slopes[..., n:], mesh.widths
        scaled = (self._h[:, None, None, None] * self._jacobians[:, 1:]).swapaxes(1, 2)
        blocks = (INTEGRALS[:, None, :, None] * scaled[:, None]).reshape(count, STAGES * n, -1)
        self._inverses = np.linalg.inv(np.eye(STAGES * n) - blocks)

    def solve(self, cell: int, b: np.ndarray, is_transposed: bool) -> np.ndarray:
        return (self._inverses[cell].T if is_transposed else self._inverses[cell]) @ b

    def times(self, tangents: np.ndarray) -> np.ndarray:
        return self._jacobians @ tangents

    def damped(self, defects: np.ndarray) -> np.ndarray:
        """A stiff mode's defect is far larger than the error that it causes."""
        steps = 0.15 * self._h[:, None, None] * self._jacobians[:, 0]
        return np.linalg.solve(np.eye(defects.shape[1]) - steps, defects)


class _Sparse:
    """`_Dense`, for a large state."""

    def __init__(self, mesh: Mesh) -> None:
        points, n = mesh.points.flat(), mesh.function.size
        forcing, entries = np.empty((len(points.t), n, COLUMNS)), []
        for rows, i, found in mesh.function.slopes(points, np.eye(n)):
            _require_finite(mesh, found)
            forcing[rows, i] = found[:, n:]
            at, j = np.nonzero(found[:, :n])
            entries.append((found[at, j], rows[at] * n + i, rows[at] * n + j))
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        self._jacobians = scipy.sparse.csr_array((values, places), (len(points.t) * n,) * 2)
        self.forcing, self._h, self._n = forcing.reshape(-1, len(NODES), n, COLUMNS), mesh.widths, n
        mixing = scipy.sparse.kron(INTEGRALS, scipy.sparse.eye_array(n), "csr")
        self._factors = [
            _factored(h * mixing @ self._block(cell, 1, len(NODES)))
            for cell, h in enumerate(self._h)
        ]

    def _block(self, cell: int, first: int, last: int) -> Any:
        part = slice((cell * len(NODES) + first) * self._n, (cell * len(NODES) + last) * self._n)
        return self._jacobians[part, part]

    def solve(self, cell: int, b: np.ndarray, is_transposed: bool) -> np.ndarray:
        return self._factors[cell].solve(b, "T" if is_transposed else "N")

    def times(self, tangents: np.ndarray) -> np.ndarray:
        return (self._jacobians @ tangents.reshape(-1, tangents.shape[-1])).reshape(tangents.shape)

    def damped(self, defects: np.ndarray) -> np.ndarray:
        return np.array([
            _factored(0.15 * h * self._block(cell, 0, 1)).solve(defects[cell])
            for cell, h in enumerate(self._h)
        ])  # fmt: skip


class _Products:
    """`_Dense`, with no Jacobian. Iterating converges quickly if the problem is not stiff."""

    def __init__(self, mesh: Mesh) -> None:
        function, self._h = mesh.function, mesh.widths
        self._function = function
        moves = [
            as_tensor(function.weights(x).sum(axis=1).reshape(x.shape).astype(x.dtype))
            for x in function.parameters.values()
        ]
        with recording_only(()):
            self._cells = [_products(function, t, y) for t, y in zip(*mesh.points[:2], strict=True)]
            still = np.zeros(mesh.points.y.shape[1:])
            self.forcing = np.array([push(still, *moves) for push, _ in self._cells])[..., None]
        _require_finite(mesh, self.forcing)

    def solve(self, cell: int, b: np.ndarray, is_transposed: bool) -> np.ndarray:
        if b.ndim == 2:
            return np.stack([self.solve(cell, column, is_transposed) for column in b.T], axis=1)
        (push, pull), mixing = self._cells[cell], self._h[cell] * INTEGRALS

        def product(x: np.ndarray) -> np.ndarray:
            stages = x.reshape(STAGES, -1)
            stages = np.vstack([0 * stages[0], mixing.T @ stages if is_transposed else stages])
            return x - (pull(stages)[1:] if is_transposed else mixing @ push(stages)[1:]).ravel()

        operator = scipy.sparse.linalg.LinearOperator((len(b), len(b)), product, dtype=float)
        rtol = max(1e-10, 10 * self._function.precision)
        with recording_only(()):
            x, status = scipy.sparse.linalg.gmres(operator, b, rtol=rtol, restart=60, maxiter=5)
        if status and np.isfinite(b).all():
            raise self._function.error('its derivative is stiff. Use method="BDF" or "Radau".')
        return x if not status else b * np.nan

    def times(self, tangents: np.ndarray) -> np.ndarray:
        with recording_only(()):
            return np.array([
                np.stack([push(column) for column in np.moveaxis(block, -1, 0)], axis=-1)
                for (push, _), block in zip(self._cells, tangents, strict=True)
            ])  # fmt: skip

    def damped(self, defects: np.ndarray) -> np.ndarray:
        return defects


def _products(function: Function, t: np.ndarray, y: np.ndarray) -> tuple[Callable, Callable]:
    """By the Jacobians at a cell's samples, and by their transposes."""
    sources = [states := as_tensor(y), *function.parameters.values()]
    with function.tape() as tape:
        tape._track(sources)
        pairs = zip(t.tolist(), of_tensor(states), strict=True)
        value = as_tensor(asarray([function.f(time, state.copy()) for time, state in pairs], float))
    transposed = in_64_bits(
        Transposed,
        lambda seeds, linear: gradients_of(tape._recording, [value], seeds, sources, linear),
        [spec_of(value)],
        tape._options,
    )

    def push(dy: np.ndarray, *moves: Any) -> np.ndarray:
        (found,) = transposed.push([as_tensor(dy), *(moves or [None] * (len(sources) - 1))])
        return np.zeros(y.shape) if found is None else found.numpy()

    def pull(g: np.ndarray) -> np.ndarray:
        return tape._gradient(value, states, as_tensor(g), "zero").numpy()

    return functools.partial(in_64_bits, push), pull


def _factored(matrix: Any) -> Any:
    return scipy.sparse.linalg.splu((scipy.sparse.eye_array(matrix.shape[0]) - matrix).tocsc())


def _require_finite(mesh: Mesh, slopes: np.ndarray) -> None:
    if not np.isfinite(slopes).all():
        raise mesh.function.error(
            "a slope of its function is not finite along the solution. Keep the state away from "
            "where that happens, such as the 0 of a square root."
        )
