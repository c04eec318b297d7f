"""The derivatives of an initial value problem's solution, of every order.

The solver's states satisfy the equations of Radau collocation on a mesh of cells, so they are a
root, as in `implicit.py`: a recorded Newton step changes no value, and makes one more order exact.
The cells are refined until they resolve the tangent equation, for a few directions.

That equation is only as good as the path along which it is linearised. A solver can cross a steep
switch at the wrong speed with little harm to its states, and yet change their derivatives wholly.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.scipy._scientific.rules import is_recorded, numbers, remainder, with_rule
from autotape.scipy._scientific.solvers.calling import own_copy
from autotape.scipy._scientific.solvers.function import Points, random_weights
from autotape.scipy._scientific.solvers.limits import change
from autotape.scipy._scientific.solvers.mesh import Mesh, lagrange
from autotape.scipy._scientific.solvers.stages import INTEGRALS, NODES, STAGES, stages_of
from autotape.scipy._scientific.solvers.switches import Switch, Switches

_START = lagrange(NODES[1:], NODES[:1])[0]  # From the stages' slopes, to their fit at the start
Moving = Sequence[tuple[int, Switch]]  # Each with the cell that follows it
_DERIVATIVES = np.linalg.inv(INTEGRALS)
_ERROR_PER_DEFECT = 0.02  # About, within a cell. At its end the error is far smaller.
_MAX_ROUNDS = 60


class Accuracy(NamedTuple):
    """What the solver was asked for, and what kind of method it used."""

    rtol: Any
    atol: Any
    is_stiff: bool
    is_multistep: bool


class _Linearised:
    """The collocation equations' Jacobian, which is block triangular in time.

    Its vectors have an axis of cells, one of a cell's start and stages, and one of the state.
    """

    def __init__(self, mesh: Mesh, switches: Moving, is_stiff: bool) -> None:
        self.cells = stages_of(mesh, is_stiff)
        self._switches: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
        for cell, switch in switches:
            self._switches.setdefault(cell, []).append((switch.jump, switch.delay))

    def forward(self, b: np.ndarray) -> np.ndarray:
        """`b` has a last axis of columns."""
        x, solve, state = np.empty(b.shape), self.cells.solve, np.zeros(b.shape[2:])
        flat = x.reshape(len(b), -1, b.shape[-1])[:, b.shape[2] :]
        for cell in range(len(b)):
            for jump, delay in self._switches.get(cell, ()):
                state = state + np.outer(jump, delay @ state)
            x[cell, 0] = state = state + b[cell, 0]
            flat[cell] = solve(cell, (b[cell, 1:] + state).reshape(-1, b.shape[-1]), False)
            state = x[cell, -1]
        return x

    def backward(self, g: np.ndarray) -> np.ndarray:
        x, solve, state = np.array(g), self.cells.solve, np.zeros(g.shape[2])
        flat, ones = x.reshape(len(g), -1)[:, g.shape[2] :], np.ones(len(NODES))
        for cell in reversed(range(len(g))):
            x[cell, -1] += state
            flat[cell] = solve(cell, flat[cell], True)
            x[cell, 0] = state = ones @ x[cell]
            for jump, delay in self._switches.get(cell, ()):
                state = state + delay * (jump @ state)
        return x

    def solved(self, name: str, b: Any, is_transposed: bool = False) -> Any:
        """Recorded."""
        values = np.asarray(numbers(b), float)
        if values.any():
            with np.errstate(all="ignore"):
                values = (
                    self.backward(values)
                    if is_transposed
                    else self.forward(values[..., None])[..., 0]
                )
        rule = lambda gradients, *_: [self.solved(name, gradients[0], not is_transposed)]  # noqa: E731
        return with_rule(name, [b], [values], rule)[0]


def _errors(
    mesh: Mesh, system: _Linearised, switches: Moving, start_moves: bool, is_late: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's relative error in the tangents, and the absolute error of the solver's states.

    Then the two columns that `_path_error` takes.
    """
    h, points, n = mesh.widths[:, None, None], mesh.points, mesh.function.size
    used = system.cells.forcing.any(axis=(0, 1, 2))
    forcing = system.cells.forcing[..., used]
    forcing = np.concatenate([forcing, np.zeros((*forcing.shape[:3], 2))], axis=3)
    b = np.zeros(forcing.shape)
    b[:, 1:] = (h * (INTEGRALS @ forcing[:, 1:].reshape(len(b), STAGES, -1))).reshape(
        b[:, 1:].shape
    )
    if start_moves:
        sizes = abs(points.y).max(axis=(0, 1))
        b[0, 0, :, -1] = np.where(sizes > 0, sizes, sizes.max() or 1) * random_weights(n)
    for cell, switch in switches:
        b[cell, 0, :, -2] += switch.jump
    with np.errstate(all="ignore"):
        residuals = h * (INTEGRALS @ points.value[:, 1:]) - (points.y[:, 1:] - points.y[:, :1])
        path = np.zeros((*points.y.shape, 2))
        path[:, 1:, :, 0] = _DERIVATIVES @ residuals
        path[:, 1:, :, 1] = INTEGRALS @ system.cells.times(path[..., :1])[:, 1:, :, 0]
        path[:, 1:, :, 0] = residuals
        solved = system.forward(np.concatenate([b, path], axis=3))
        tangents = solved[..., :-2]
        slopes = system.cells.times(tangents) + forcing
        defects = h * (np.tensordot(_START, slopes[:, 1:], (0, 1)) - slopes[:, 0])
        missed = residuals[:, -1]
        damped = abs(system.cells.damped(np.concatenate([defects, missed[..., None]], axis=2)))
        sizes = abs(tangents).max(axis=1)
        largest = sizes.max(axis=0)
        scale = sizes + 1e-3 * largest + 1e-7 * largest.max(axis=0) + 1e-300
        if is_late:  # What is left may be the rounding of terms that cancel.
            scale += 1e-6 * abs(points.y).max(axis=(0, 1))[:, None]
        errors = _ERROR_PER_DEFECT * (damped[..., :-1] / scale).max(axis=(1, 2))
    return errors, damped[..., -1], solved[..., -2:]


def _path_error(
    mesh: Mesh, system: _Linearised, path: np.ndarray, accuracy: Accuracy, order: int
) -> float:
    """The derivatives' relative error that is due to the path, or 0 if the states are as inexact.

    One tangent is known: along a true solution, the Jacobians account for all that the state's
    motion changes in the rate. `path` has the states' errors, and what the Jacobians leave over.
    """
    points, span = mesh.points, mesh.widths.sum()
    rates, sizes = abs(points.value), abs(points.y).max(axis=(0, 1))
    least = accuracy.atol + 1e3 * mesh.function.precision * sizes + 1e-300
    with np.errstate(all="ignore"):
        products = system.cells.times(np.stack([path[..., 0], points.value], axis=3))
        # A stiff mode turns a small error of the state into a large one of the rate, harmlessly.
        errors = np.minimum(abs(path[..., 1]), abs(path[..., 1] - products[..., 0]))
        usual = (mesh.widths @ rates.mean(axis=1) + least) / span
        scale, bends = rates + usual, abs(products[..., 1])
        error, steepness = np.nan_to_num(errors / scale).max(), bends / scale
        for _ in range(1, order):
            # The next order sums terms that cancel, each as large as a change of the Jacobian.
            held = np.broadcast_to(errors.mean(axis=1, keepdims=True), errors.shape)[..., None]
            added = np.zeros(held.shape)
            added[:, 1:] = abs(np.diff(system.cells.times(held), axis=1)).cumsum(axis=1)
            errors = abs(system.forward(added)[..., 0])
            scale = scale * (steepness + (mesh.widths @ bends.mean(axis=1) / usual + 1) / span)
            error = max(error, np.nan_to_num(errors / scale).max())
        in_states = (abs(path[..., 0]) / (np.ptp(points.y, axis=(0, 1)) + 1e3 * least)).max()
    if in_states > 1:  # As in chaos, where a more exact path has nothing to do with the solver's
        return 0.0
    is_steep = not accuracy.is_stiff and steepness.max() * mesh.longest_reach > 20
    return error if is_steep or error > 3 * in_states else 0.0


def _higher_errors(mesh: Mesh, order: int) -> np.ndarray:
    """Of integrating the function's own higher derivatives."""
    slopes = mesh.function.all_slopes(mesh.points.flat(), order).reshape(*mesh.points.t.shape, -1)
    h = mesh.widths[:, None]
    total = (h * abs(slopes).max(axis=1)).sum(axis=0)
    total += 1e-6 * total.max() + 1e-300
    return _ERROR_PER_DEFECT * (h * mesh.misfits(mesh.cells, slopes) / total).max(axis=1)


def changes(mesh: Mesh, start: Any, order: int, accuracy: Accuracy, allowed: float) -> Any:
    """Zeros with the derivatives of the states at the samples, given those of the first state.

    Gives None if the path causes a relative error above `allowed`.
    """
    function, (rtol, atol, is_stiff, _) = mesh.function, accuracy
    examined, start_moves = Switches(mesh, order), is_recorded(start)
    for attempt in range(_MAX_ROUNDS):
        switches = examined.moving()
        system = _Linearised(mesh, switches, is_stiff)
        errors, missed, path = _errors(mesh, system, switches, start_moves, attempt > 1)
        errors = np.maximum(errors, _higher_errors(mesh, order)) if order > 1 else errors
        errors = np.nan_to_num(errors, nan=1.0)
        tolerance = max(min(10 * rtol, 1e-4), 1e-10, 10 * function.precision)
        can_split = mesh.widths > 64 * mesh.resolution(mesh.cells[:, 0])
        if not (which := (errors > tolerance) & can_split).any():
            break
        counts = np.ceil(1.2 * (errors[which] / tolerance) ** (1 / len(NODES))).clip(2, 8)
        mesh.split(which, np.minimum(np.arange(9) / counts[:, None], 1))
    if errors.max() > max(tolerance, 1e-2) or which.any():
        raise function.error(
            "the equation for its derivative could not be integrated. Check that the function has "
            "finite derivatives along the solution."
        )
    sizes = abs(mesh.points.y).max(axis=(0, 1))
    if np.any(missed > max(1e-3, 50 * rtol) * sizes + 1e3 * atol):
        raise function.error(
            "the solver stepped over a part of its function, so the solution is wrong. Set "
            "max_step or hmax below the length of its shortest pulse."
        )
    if _path_error(mesh, system, path, accuracy, order) > allowed:
        return None
    return _newton_steps(mesh, system, switches, start, order)


def _newton_steps(mesh: Mesh, system: _Linearised, switches: Moving, start: Any, order: int) -> Any:
    function, shape = mesh.function, mesh.points.y.shape
    stages: Points = mesh.points.take(np.s_[:, 1:]).flat()
    dy: Any = np.zeros(shape)
    for step in range(order):
        moved = dy[:, 1:].reshape(-1, shape[2]) if step else None
        slopes = change(function.recorded(stages, None, moved)).reshape(-1, STAGES, shape[2])
        gained = mesh.widths[:, None, None] * (INTEGRALS @ slopes)
        starts = np.concatenate([start[None], dy[:-1, -1]])
        if switches:
            jumps = np.stack([s.added(function, dy[cell - 1, -1], order) for cell, s in switches])
            starts = own_copy(np.zeros(starts.shape)) + starts
            np.add.at(starts, [cell for cell, _ in switches], jumps)
        wanted = np.concatenate([starts[:, None], gained + dy[:, :1]], axis=1)
        dy = dy + system.solved(function.name, wanted - dy)
    return dy + remainder(function.name, dy, order)


def interpolated(mesh: Mesh, dy: Any, t: np.ndarray) -> Any:
    """The rows of `changes` at any times."""
    cell = np.searchsorted(mesh.cells[:-1, 1], t)
    fractions = np.clip((t - mesh.cells[cell, 0]) / mesh.widths[cell], 0, 1)
    return (lagrange(NODES, fractions)[:, :, None] * dy[cell]).sum(axis=1)


def sampled(steps: np.ndarray, solution: Callable[[np.ndarray], np.ndarray]) -> Callable:
    """A solution as a polynomial for each step, which is continuous and quick at many times."""
    nodes = (1 - np.cos(np.linspace(0, np.pi, 8))) / 2
    widths = np.diff(steps)
    times = np.minimum(steps[:-1, None] + widths[:, None] * nodes[:-1], steps[1:, None])
    values = solution(np.append(times, steps[-1]))
    table = values[7 * np.arange(len(widths))[:, None] + np.arange(8)]
    starts = table[:, 0]
    # In powers of -1 to 1, and from each step's start, so that a constant state stays exactly so
    powers = np.linalg.inv(np.vander(2 * nodes - 1)) @ (table - starts[:, None])

    def state(t: np.ndarray) -> np.ndarray:
        step = np.searchsorted(steps[1:-1], t, "right")
        x = 2 * (t - steps[step]) / widths[step] - 1
        return starts[step] + (np.vander(x, 8)[:, None] @ powers[step])[:, 0]

    return state
